/* Runs a pass on one thread or two, and stops both when either fails. */
#include "passes.h"

bool hg_should_stop(HgWalker *w)
{
    if (!w->status && !w->is_helper && w->options->takes_ctrl_c && w->options->takes_ctrl_c())
        w->status = HG_INTERRUPTED;
    if (w->status)
        HG_STORE(w->shared->is_stopped, 1);
    return HG_LOAD(w->shared->is_stopped);
}

void hg_run_both(void (*work)(void *), HgWalker *w, HgWalker *helper)
{
    w->shared->has_helper = helper != NULL;
    HgHelper *thread = helper ? hg_helper_start(work, helper) : NULL;
    work(w);
    if (thread)
        hg_helper_join(thread);
    else if (helper)
        work(helper);
    w->shared->has_helper = false;
    if (helper && !w->status)
        w->status = helper->status;
}
