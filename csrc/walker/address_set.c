#include "address_set.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_SLAB = 1 << 20, LARGE_SLAB = 8 << 20 };

bool hg_set_init(HgAddressSet *set)
{
    set->direct = hg_allocate_zeroed(HG_DIRECT_SLOTS * sizeof(HgMapSlot));
    return set->direct != NULL;
}

static HgChunk *allocate_chunk(HgAddressSet *set)
{
    HgVector *slab = set->slabs.used ? HG_ITEMS(set->slabs, HgVector) + HG_COUNT(set->slabs, HgVector) - 1 : NULL;
    if (!slab || slab->used + sizeof(HgChunk) > slab->capacity) {
        size_t bytes = slab ? LARGE_SLAB : FIRST_SLAB;
        if (!(slab = hg_vector_extend(&set->slabs, sizeof(HgVector))))
            return NULL;
        *slab = (HgVector){0};
        if (!hg_vector_reserve(slab, bytes))
            return NULL;
    }
    return memset(hg_vector_extend(slab, sizeof(HgChunk)), 0, sizeof(HgChunk));
}

HgChunk *hg_set_new_chunk(HgAddressSet *set, uintptr_t address)
{
    HgChunk **listed = hg_vector_extend(&set->chunks, sizeof(HgChunk *));
    if (!listed)
        return NULL;
    HgChunk *chunk = *listed = allocate_chunk(set);
    if (!chunk) {
        set->chunks.used -= sizeof(HgChunk *);
        return NULL;
    }
    uint64_t key = address >> HG_CHUNK_SHIFT;
    chunk->base = (uintptr_t)key << HG_CHUNK_SHIFT;
    HgMapSlot *slot = &set->direct[key % HG_DIRECT_SLOTS];
    if (!slot->value) { /* another thread may be reading */
        slot->value = (uintptr_t)chunk;
        HG_STORE(slot->key, key);
    }
    return hg_map_put(&set->by_base, key, (uintptr_t)chunk) ? chunk : NULL;
}

static int by_base(const void *left, const void *right)
{
    uintptr_t a = (*(HgChunk *const *)left)->base, b = (*(HgChunk *const *)right)->base;
    return (a > b) - (a < b);
}

void hg_set_sort(HgAddressSet *set)
{
    if (set->chunks.used)
        qsort(set->chunks.data, HG_COUNT(set->chunks, HgChunk *), sizeof(HgChunk *), by_base);
}

uint64_t hg_set_seal(HgAddressSet *set)
{
    hg_set_sort(set);
    uint64_t count = 0;
    for (size_t i = 0; i < HG_COUNT(set->chunks, HgChunk *); i++) {
        HgChunk *chunk = HG_ITEMS(set->chunks, HgChunk *)[i];
        for (size_t word = 0; word < HG_CHUNK_WORDS; word++) {
            chunk->words[word].before = (uint32_t)count;
            count += hg_popcount(chunk->words[word].present);
        }
    }
    return count;
}

void hg_set_free(HgAddressSet *set)
{
    for (size_t i = 0; i < HG_COUNT(set->chunks, HgChunk *); i++)
        free(HG_ITEMS(set->chunks, HgChunk *)[i]->frozen);
    for (size_t i = 0; i < HG_COUNT(set->slabs, HgVector); i++)
        hg_vector_free(&HG_ITEMS(set->slabs, HgVector)[i]);
    hg_vector_free(&set->slabs);
    free(set->direct);
    hg_vector_free(&set->chunks);
    hg_map_free(&set->by_base);
}
