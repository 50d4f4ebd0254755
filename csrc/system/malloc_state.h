/* Asks malloc which allocator it is, and for its totals. Off Linux it says nothing.
 * No function releases the GIL or calls Python. */
#ifndef HG_MALLOC_STATE_H
#define HG_MALLOC_STATE_H

#include "containers.h"

typedef enum { HG_UNKNOWN_MALLOC, HG_GLIBC, HG_JEMALLOC, HG_TCMALLOC } HgMalloc;

typedef struct {
    int64_t allocated, free;
    int64_t releasable; /* of the free bytes, by the allocator's own call; not glibc's */
    int64_t mapped;     /* of the allocated bytes, in blocks that glibc has mapped singly */
} HgMallocTotals;

/* Call it once, at import: it takes the loader's lock. */
HgMalloc hg_identify_malloc(void);

/* Returns false if this malloc cannot say. It takes malloc's locks. */
bool hg_malloc_totals(HgMallocTotals *totals);

/* A vector whose memory is the kernel's, so that malloc's lists stay as they are while it grows.
 * Returns room for `bytes` more, at most a page, or NULL. */
void *hg_mapped_vector_extend(HgVector *vector, size_t bytes);
void hg_mapped_vector_free(HgVector *vector);

/* The length of the mapping of a block that glibc has mapped singly, from the two words that start
 * it; 0 if they are no such block's. From glibc 2.43 the size leaves out those words, and the first
 * is 1 for huge pages. `page` is the system's. */
static inline uint64_t hg_mapped_chunk_bytes(uint64_t first, uint64_t second, uint64_t page)
{
    uint64_t size = second - 2; /* without the flag that says it is mapped */
    if (!first && !(size & (page - 1)))
        return size;
    return first <= 1 && !((size + 16) & (page - 1)) ? size + 16 : 0;
}

#endif
