/* What the two passes of a walk have in common. */
#ifndef HG_PASSES_H
#define HG_PASSES_H

#include "walker.h"

#define HG_AHEAD 16 /* objects */

/* Runs `work` for both walkers at once, or else one after the other. A failure becomes `w`'s. */
void hg_run_both(void (*work)(void *), HgWalker *w, HgWalker *helper);
/* Whether either walker has failed, or the user has pressed Ctrl-C. */
bool hg_should_stop(HgWalker *w);

/* numpy releases an element before it overwrites it, so an object can be found half torn down. */
static inline bool hg_is_intact(PyObject *object) { return Py_REFCNT(object) > 0; }

/* Puts a chunk's members, or only its tracked ones, into `w->members`. Returns their number. */
static inline size_t hg_list_members(HgWalker *w, const HgChunk *chunk, bool only_tracked)
{
    size_t count = 0;
    for (size_t word = 0; word < HG_CHUNK_WORDS; word++)
        for (uint32_t left = only_tracked ? chunk->words[word].tracked : chunk->words[word].present; left; left &= left - 1)
            w->members[count++] = (PyObject *)hg_address_at(chunk, word, left & (0 - left));
    for (size_t i = 0; i < count && i < HG_AHEAD; i++)
        HG_PREFETCH(w->members[i]);
    return count;
}

/* A walk mostly waits for memory. So it asks early for an object, and then for what that leads to. */
static inline PyObject *hg_member(HgWalker *w, size_t at, size_t count)
{
    if (at + HG_AHEAD < count) {
        HG_PREFETCH(w->members[at + HG_AHEAD]);
        HG_PREFETCH((char *)w->members[at + HG_AHEAD] + 64);
        HG_PREFETCH((char *)w->members[at + HG_AHEAD] + 128);
    }
    if (at + HG_AHEAD / 2 < count) {
        PyObject *soon = w->members[at + HG_AHEAD / 2];
        if (Py_TYPE(soon) == &PyDict_Type) {
            for (uintptr_t line = 0; line < 4; line++)
                HG_PREFETCH((uintptr_t)((PyDictObject *)soon)->ma_keys + 64 * line);
        } else if (Py_TYPE(soon) == &PyList_Type) {
            HG_PREFETCH(((PyListObject *)soon)->ob_item);
        } else if (Py_TYPE(soon) == &PyFunction_Type && !w->discovering) {
            HG_PREFETCH((uintptr_t)((PyFunctionObject *)soon)->func_qualname + 32);
        }
    }
    return w->members[at];
}

#endif
