#ifdef __linux__
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <sys/mman.h>
#include <unistd.h>
#endif

#include "containers.h"

#include <stdlib.h>

long hg_allocations_until_failure;

static bool allocation_allowed(void)
{
    return hg_allocations_until_failure <= 0 || --hg_allocations_until_failure > 0;
}

/* Faulting in the output 4 KiB at a time would take a quarter of the walk. */
static void ask_for_huge_pages(void *data, size_t bytes)
{
#ifdef MADV_HUGEPAGE
    if (bytes >= (size_t)4 << 20) {
        uintptr_t start = (uintptr_t)data & ~((uintptr_t)sysconf(_SC_PAGESIZE) - 1);
        madvise((void *)start, bytes + ((uintptr_t)data - start), MADV_HUGEPAGE);
    }
#else
    (void)data, (void)bytes;
#endif
}

void *hg_allocate_zeroed(size_t bytes)
{
    return allocation_allowed() ? calloc(bytes ? bytes : 1, 1) : NULL;
}

bool hg_vector_reserve(HgVector *vector, size_t capacity)
{
    if (vector->data && capacity <= vector->capacity)
        return true;
    char *data = allocation_allowed() ? realloc(vector->data, capacity ? capacity : 1) : NULL;
    if (!data)
        return false;
    ask_for_huge_pages(data, capacity);
    vector->data = data;
    vector->capacity = capacity;
    return true;
}

void hg_vector_free(HgVector *vector)
{
    free(vector->data);
    *vector = (HgVector){0};
}

static bool grow(HgMap *map)
{
    size_t size = map->slots ? 2 * (map->mask + 1) : 1024;
    HgMap grown = {hg_allocate_zeroed(size * sizeof(HgMapSlot)), size - 1, map->count};
    if (!grown.slots)
        return false;
    ask_for_huge_pages(grown.slots, size * sizeof(HgMapSlot));
    for (size_t i = 0; map->slots && i <= map->mask; i++)
        if (map->slots[i].value)
            *hg_map_slot(&grown, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = grown;
    return true;
}

bool hg_map_put(HgMap *map, uint64_t key, uintptr_t value)
{
    if (2 * map->count >= map->mask && !grow(map))
        return false;
    HgMapSlot *slot = hg_map_slot(map, key);
    map->count += !slot->value;
    *slot = (HgMapSlot){key, value};
    return true;
}

void hg_map_free(HgMap *map)
{
    free(map->slots);
    *map = (HgMap){0};
}
