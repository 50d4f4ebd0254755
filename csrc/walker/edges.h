/* Writes an object's edges, or in the first pass only counts them and finds their targets. */
#ifndef HG_EDGES_H
#define HG_EDGES_H

#include "walker.h"

/* Returns the new edge's id, or -1 if a traverse said more than it did the first time. */
static inline int32_t hg_start_edge(HgWalker *w, uint32_t name)
{
    if (w->edge_count == w->edge_capacity) {
        w->rows->failed_traversals++;
        return -1;
    }
    w->names[w->edge_count] = name;
    return (int32_t)w->edge_count++;
}

/* Up to this many of a traverse's reports are searched one by one. More are counted by node. */
#define HG_FEW_REPORTS 24

void hg_flush(HgWalker *w);
/* Every edge is subtracted from its target's count at the end. This corrects that count. */
void hg_correct(HgWalker *w, void *object, int32_t amount);
void hg_holds_now(HgWalker *w, HgSlot slot, uint32_t name);
bool hg_claim_among_many(HgWalker *w, void *object);
HgChunk *hg_chunk_under_lock(HgWalker *w, uintptr_t address);

/* In the first pass: the chunk of an address, which is made if need be. NULL if that fails. */
static inline HgChunk *hg_chunk_for(HgWalker *w, uintptr_t address)
{
    uint64_t key = address >> HG_CHUNK_SHIFT;
    HgMapSlot *slot = &w->set->direct[key % HG_DIRECT_SLOTS];
    return HG_LOAD(slot->key) == key && key ? (HgChunk *)slot->value : hg_chunk_under_lock(w, address);
}

/* In the second pass: takes one of the current object's reports of this one, if any is left. */
static inline bool hg_claim(HgWalker *w, void *object)
{
    PyObject **reported = HG_ITEMS(w->reported, PyObject *);
    size_t count = HG_COUNT(w->reported, PyObject *);
    if (count > HG_FEW_REPORTS)
        return hg_claim_among_many(w, object);
    for (size_t i = 0; object && i < count; i++)
        if (reported[i] == object) {
            reported[i] = NULL;
            return true;
        }
    return false;
}

static inline void hg_enqueue(HgWalker *w, PyObject *object, int32_t edge)
{
    w->batch[w->batched].object = object;
    w->batch[w->batched].edge = edge;
    if (++w->batched == HG_BATCH)
        hg_flush(w);
}

/* In the second pass: an edge to an object that the first has seen. */
static inline void hg_add_edge(HgWalker *w, HgSlot slot, uint32_t name)
{
    int32_t edge = hg_start_edge(w, name);
    if (edge < 0)
        return;
    hg_enqueue(w, slot.object, edge);
    if (!slot.counted)
        hg_correct(w, slot.object, 1);
}

/* A reference that is certain to be there. `is_leaf` saves the first pass a look at its target. */
static inline void hg_holds_as(HgWalker *w, HgSlot slot, uint32_t name, bool is_leaf)
{
    if (!slot.object)
        return;
    if (w->discovering) {
        w->edge_count++;
        hg_enqueue(w, slot.object, is_leaf);
        return;
    }
    if (w->matching)
        hg_claim(w, slot.object);
    hg_add_edge(w, slot, name);
}

static inline void hg_holds_slot(HgWalker *w, HgSlot slot, uint32_t name) { hg_holds_as(w, slot, name, false); }

static inline void hg_holds(HgWalker *w, void *object, uint32_t name)
{
    hg_holds_slot(w, (HgSlot){object, true}, name);
}

/* A name for a reference, if the object's traverse reported one to `slot`. Never read through. */
static inline void hg_offers_slot(HgWalker *w, HgSlot slot, uint32_t name)
{
    if (!w->matching)
        hg_holds_slot(w, slot, name);
    else if (!w->discovering && hg_claim(w, slot.object))
        hg_add_edge(w, slot, name);
}

static inline void hg_offers(HgWalker *w, void *object, uint32_t name)
{
    hg_offers_slot(w, (HgSlot){object, true}, name);
}

/* A reference whose target is not safe to read: it counts if something else found the target. */
static inline void hg_mentions(HgWalker *w, HgSlot slot, uint32_t name)
{
    if (w->discovering)
        w->edge_count++;
    else if (slot.object)
        hg_holds_now(w, slot, name);
}

#endif
