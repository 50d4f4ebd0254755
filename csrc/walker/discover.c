#include "discover.h"

#include "edges.h"
#include "frames.h"
#include "passes.h"
#include "references.h"

#define LIST_AHEAD 512 /* bytes */
#define ROUND 256       /* untracked objects that are enumerated together */

static void add_tracked(HgWalker *w, PyGC_Head *link, bool frozen)
{
    uintptr_t address = (uintptr_t)(link + 1);
    bool failed = false;
    HgChunk *chunk = hg_set_add(w->set, address, &failed);
    if (chunk && frozen && !chunk->frozen)
        failed = !(chunk->frozen = hg_allocate_zeroed(sizeof chunk->odd));
    if (failed) {
        w->status = HG_NO_MEMORY;
    } else if (chunk) {
        w->tracked_count++;
        chunk->words[hg_word_of(address)].tracked |= hg_bit_of(address);
        if (frozen)
            chunk->frozen[hg_word_of(address)] |= hg_bit_of(address);
    }
}

/* Each step along a list is a cache miss, so both ends are walked at once. */
static void list_generation(HgWalker *w, int generation)
{
    PyGC_Head *head = &hg_generation(generation)->head;
    PyGC_Head *front = hg_gc_link(head->_gc_next), *back = hg_gc_link(head->_gc_prev);
    bool frozen = generation == HG_GENERATIONS - 1;
    while (front != head && !w->status) {
        PyGC_Head *next = hg_gc_link(front->_gc_next), *previous = hg_gc_link(back->_gc_prev);
        HG_PREFETCH((uintptr_t)front + LIST_AHEAD); /* a guess: lists tend to run upwards */
        HG_PREFETCH((uintptr_t)back - LIST_AHEAD);
        add_tracked(w, front, frozen);
        add_tracked(w, back, frozen);
        if (front == back || next == back)
            break;
        front = next;
        back = previous;
    }
}

void hg_list_tracked(HgWalker *w)
{
    for (int generation = 0; generation < HG_GENERATIONS; generation++)
        list_generation(w, generation);
    hg_set_sort(w->set);
}

/* Returns the number of its edges. */
static inline int64_t discover_from(HgWalker *w, PyObject *object)
{
    HgLayout *layout = hg_layout(w, Py_TYPE(object));
    if (!layout || layout->reading == HG_LEAF || !hg_is_intact(object))
        return 0;
    int64_t before = w->edge_count;
    if (w->is_helper && hg_needs_interpreter(object, layout))
        HG_PUSH(w, w->handed_over, PyObject *, object);
    else
        hg_enumerate(w, object, layout);
    return w->edge_count - before;
}

static void discover_untracked(HgWalker *w)
{
    for (hg_flush(w); w->undiscovered.used && !w->status;) {
        size_t count = Py_MIN(HG_COUNT(w->undiscovered, PyObject *), (size_t)ROUND);
        w->undiscovered.used -= count * sizeof(PyObject *);
        memcpy(w->members, w->undiscovered.data + w->undiscovered.used, count * sizeof(PyObject *));
        for (size_t at = 0; at < count; at++) {
            int64_t edges = discover_from(w, hg_member(w, at, count));
            HgChunk *chunk = edges ? hg_chunk_for(w, (uintptr_t)w->members[at]) : NULL;
            if (chunk)
                (void)HG_FETCH_ADD(chunk->edges, edges);
        }
        if (!w->undiscovered.used)
            hg_flush(w);
    }
}

/* Each walker takes the next chunk that the other has not. */
static void sweep(void *walker)
{
    HgWalker *w = walker;
    HgShared *shared = w->shared;
    for (size_t i; (i = HG_FETCH_ADD(shared->next_seed, 1)) < shared->seed_count && !hg_should_stop(w);) {
        HgChunk *chunk = shared->seeds[i];
        int64_t edges = 0;
        for (size_t at = 0, count = hg_list_members(w, chunk, true); at < count; at++)
            edges += discover_from(w, hg_member(w, at, count));
        (void)HG_FETCH_ADD(chunk->edges, edges);
        discover_untracked(w);
    }
}

void hg_discover(HgWalker *w, HgWalker *helper)
{
    HgShared *shared = w->shared;
    shared->seed_count = HG_COUNT(w->set->chunks, HgChunk *); /* a copy, since more will be added */
    if (!(shared->seeds = hg_allocate_zeroed(w->set->chunks.used))) {
        w->status = HG_NO_MEMORY;
        return;
    }
    memcpy(shared->seeds, w->set->chunks.data, w->set->chunks.used);
    hg_run_both(sweep, w, helper);
    if (helper) {
        w->edge_count += helper->edge_count;
        hg_vector_free(&helper->undiscovered);
        hg_vector_free(&w->undiscovered);
        w->undiscovered = helper->handed_over;
        helper->handed_over = (HgVector){0};
    }
    hg_list_threads(w);
    hg_enumerate_roots(w);
    discover_untracked(w);
    hg_vector_free(&w->undiscovered);
}
