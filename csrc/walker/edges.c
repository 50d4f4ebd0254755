/* Looks up the targets of edges, many at a time.
 *
 * Each lookup is a likely cache miss. One by one they would take most of the walk; started
 * together, they overlap. */
#include "edges.h"

void hg_correct(HgWalker *w, void *object, int32_t amount)
{
    int32_t node = hg_set_rank(w->set, object);
    if (node >= 0) {
        HG_PUSH(w, w->corrections, int32_t, node);
        HG_PUSH(w, w->corrections, int32_t, amount);
    }
}

bool hg_claim_among_many(HgWalker *w, void *object)
{
    int32_t node = hg_set_rank(w->set, object);
    bool is_left = node >= 0 && w->unnamed[node];
    if (is_left)
        w->unnamed[node]--;
    return is_left;
}

void hg_holds_now(HgWalker *w, HgSlot slot, uint32_t name)
{
    if (hg_set_rank(w->set, slot.object) >= 0)
        hg_holds_slot(w, slot, name);
}

HgChunk *hg_chunk_under_lock(HgWalker *w, uintptr_t address)
{
    hg_lock(w);
    HgChunk *chunk = hg_set_chunk(w->set, address);
    if (!chunk && !(chunk = hg_set_new_chunk(w->set, address)))
        w->status = HG_NO_MEMORY;
    hg_unlock(w);
    return chunk;
}

static void add_targets(HgWalker *w, size_t count)
{
    HgChunk *chunks[HG_BATCH];
    for (size_t i = 0; i < count; i++) {
        uintptr_t address = (uintptr_t)w->batch[i].object;
        if (!(chunks[i] = hg_chunk_for(w, address)))
            return;
        HG_PREFETCH(&chunks[i]->words[hg_word_of(address)]);
    }
    /* Without a branch, since which targets are new cannot be predicted. */
    uint16_t missing[HG_BATCH];
    size_t missing_count = 0;
    for (size_t i = 0; i < count; i++) {
        uintptr_t address = (uintptr_t)w->batch[i].object;
        missing[missing_count] = (uint16_t)i;
        missing_count += !(HG_LOAD(chunks[i]->words[hg_word_of(address)].present) & hg_bit_of(address));
    }
    for (size_t at = 0; at < missing_count; at++) {
        size_t i = missing[at];
        PyObject *object = w->batch[i].object;
        size_t word = hg_word_of((uintptr_t)object);
        uint32_t bit = hg_bit_of((uintptr_t)object);
        if (HG_FETCH_OR(chunks[i]->words[word].present, bit) & bit)
            continue;
        if ((uintptr_t)object & 8)
            (void)HG_FETCH_OR(chunks[i]->odd[word], bit);
        if (!w->batch[i].edge) {
            HG_PREFETCH(&object->ob_type);
            HG_PUSH(w, w->undiscovered, PyObject *, object);
        }
    }
}

/* The first pass has seen every target, since nothing has run in between. */
static void number_targets(HgWalker *w, size_t count)
{
    const HgChunk *chunks[HG_BATCH];
    for (size_t i = 0; i < count; i++) {
        uintptr_t address = (uintptr_t)w->batch[i].object;
        if ((chunks[i] = hg_set_chunk(w->set, address)))
            HG_PREFETCH(&chunks[i]->words[hg_word_of(address)]);
    }
    for (size_t i = 0; i < count; i++)
        w->indices[w->batch[i].edge] = chunks[i] ? Py_MAX(hg_chunk_rank(chunks[i], (uintptr_t)w->batch[i].object), 0) : 0;
}

void hg_flush(HgWalker *w)
{
    size_t count = w->batched;
    w->batched = 0;
    if (w->discovering)
        add_targets(w, count);
    else
        number_targets(w, count);
}
