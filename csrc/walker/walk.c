/* A walk from start to finish. */
#include "discover.h"

#include "interpreter.h"
#include "layouts.h"
#include "record.h"
#include "text.h"
#include "walk.h"

/* A binary built for another release may look for the collector's lists in the wrong place. */
static HgStatus check_layout(void)
{
    PyObject *probe = PyList_New(0);
    if (!probe) {
        PyErr_Clear();
        return HG_NO_MEMORY;
    }
    bool youngest = hg_gc_link(_Py_AS_GC(probe)->_gc_next) == &hg_generation(0)->head;
    Py_DECREF(probe);
    return youngest ? HG_DONE : HG_UNKNOWN_LAYOUT;
}

static HgWalker *new_walker(const HgOptions *options, HgHeap *heap, HgHeap *rows, HgShared *shared)
{
    HgWalker *w = hg_allocate_zeroed(sizeof *w);
    if (w) {
        w->options = options;
        w->heap = heap;
        w->rows = rows;
        w->shared = shared;
        w->set = &shared->set;
        w->is_helper = rows != heap;
        w->discovering = true;
        w->interned_strings = hg_interned_strings();
    }
    return w;
}

static void free_walker(HgWalker *w)
{
    if (!w)
        return;
    hg_map_free(&w->layouts);
    hg_map_free(&w->descriptors);
    hg_map_free(&w->constants);
    hg_map_free(&w->itemised_labels);
    HgVector *vectors[] = {&w->undiscovered, &w->handed_over, &w->reported,
                           &w->cell_names,   &w->corrections, &w->threads};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(vectors); i++)
        hg_vector_free(vectors[i]);
    if (w->is_helper) {
        hg_vector_free(&w->rows->descriptors);
        hg_vector_free(&w->rows->address_runs);
        hg_vector_free(&w->rows->arrays);
        hg_vector_free(&w->rows->inspect);
        hg_vector_free(&w->rows->positions);
        hg_vector_free(&w->rows->shapes);
    }
    free(w->unnamed);
    free(w);
}

static void free_shared(HgShared *shared)
{
    hg_free_layouts(&shared->layouts);
    hg_free_texts(&shared->text_blocks);
    hg_set_free(&shared->set);
    hg_map_free(&shared->phrases);
    hg_map_free(&shared->recorded);
    hg_vector_free(&shared->recordings);
    free(shared->text_of);
    free(shared->seeds);
}

HgStatus hg_walk(const HgOptions *options, HgHeap *heap)
{
    HgShared shared = {0};
    HgHeap helpers_rows = {0};
    HgWalker *w = new_walker(options, heap, heap, &shared), *helper = NULL;
    if (!w)
        return HG_NO_MEMORY;
    w->status = check_layout();
    heap->collecting = !w->status && hg_is_collecting();
    heap->interpreter_is_unknown = !hg_shifted_state();
    if (!hg_set_init(w->set))
        w->status = HG_NO_MEMORY;
    if (!w->status)
        hg_list_tracked(w);
    if (!w->status && w->tracked_count >= options->min_tracked_for_helper && hg_has_second_core()
        && !(helper = new_walker(options, heap, &helpers_rows, &shared)))
        w->status = HG_NO_MEMORY;
    if (!w->status)
        hg_discover(w, helper);
    if (!w->status)
        hg_record(w, helper);
    if (!w->status)
        hg_join_texts(w);

    HgStatus status = w->status;
    bool had_helper = helper != NULL;
    free_walker(helper);
    free_walker(w);
    free_shared(&shared);
    if (had_helper)
        hg_helper_return_memory();
    return status;
}
