/* A growable byte vector and an integer map. They use the C allocator, never Python's, so that
 * a walk leaves the heap it reads as it was. A function that can allocate reports failure. */
#ifndef HG_CONTAINERS_H
#define HG_CONTAINERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __GNUC__
#define HG_PREFETCH(address) __builtin_prefetch((const void *)(address))
#else
#define HG_PREFETCH(address) ((void)0)
#endif

/* When positive, counts allocations down, and the one that reaches zero fails. For tests. */
extern long hg_allocations_until_failure;

void *hg_allocate_zeroed(size_t bytes);

typedef struct {
    char *data;
    size_t used, capacity;
} HgVector;

#define HG_ITEMS(vector, type) ((type *)(void *)(vector).data)
#define HG_COUNT(vector, type) ((vector).used / sizeof(type))

bool hg_vector_reserve(HgVector *vector, size_t capacity);
void hg_vector_free(HgVector *vector);

/* Returns room for `bytes` more at the end, or NULL. */
static inline void *hg_vector_extend(HgVector *vector, size_t bytes)
{
    size_t needed = vector->used + bytes;
    if (needed > vector->capacity && !hg_vector_reserve(vector, needed + needed / 2 + 256))
        return NULL;
    vector->used = needed;
    return vector->data + needed - bytes;
}

/* Open addressing. The value 0 means "absent". */
typedef struct {
    uint64_t key;
    uintptr_t value;
} HgMapSlot;

typedef struct {
    HgMapSlot *slots;
    size_t mask, count;
} HgMap;

static inline HgMapSlot *hg_map_slot(const HgMap *map, uint64_t key)
{
    size_t at = (size_t)((key * UINT64_C(0x9E3779B97F4A7C15)) >> 32) & map->mask;
    while (map->slots[at].value && map->slots[at].key != key)
        at = (at + 1) & map->mask;
    return &map->slots[at];
}

static inline uintptr_t hg_map_get(const HgMap *map, uint64_t key)
{
    return map->slots ? hg_map_slot(map, key)->value : 0;
}

bool hg_map_put(HgMap *map, uint64_t key, uintptr_t value);
void hg_map_free(HgMap *map);

#endif
