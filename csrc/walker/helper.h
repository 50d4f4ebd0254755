/* A second thread for a walk, and the atomic operations that sharing with it needs.
 *
 * The helper has no thread state. It only reads objects, which nothing changes while the caller
 * holds the GIL, and it calls nothing that is not CPython's own and free of effects. */
#ifndef HG_HELPER_H
#define HG_HELPER_H

#include <stdbool.h>

#ifdef __GNUC__
#define HG_LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define HG_STORE(place, value) __atomic_store_n(&(place), (value), __ATOMIC_RELEASE)
#define HG_FETCH_ADD(place, value) __atomic_fetch_add(&(place), (value), __ATOMIC_RELAXED)
#define HG_FETCH_OR(place, value) __atomic_fetch_or(&(place), (value), __ATOMIC_RELAXED)
#define HG_SET_IF_ZERO(place, value) __sync_val_compare_and_swap(&(place), 0, (value)) /* gives the old */
#else /* there is no helper */
#define HG_LOAD(place) (place)
#define HG_STORE(place, value) ((place) = (value))
#define HG_FETCH_ADD(place, value) (((place) += (value)) - (value))
#define HG_FETCH_OR(place, value) ((place) & (value) ? (place) : ((place) |= (value)) & ~(value))
#define HG_SET_IF_ZERO(place, value) ((place) ? (place) : ((place) = (value), 0))
#endif

typedef struct HgHelper HgHelper;

/* Whether this process may run on a second core, on a system where there can be a helper. */
bool hg_has_second_core(void);
/* Returns NULL if no thread could be started. */
HgHelper *hg_helper_start(void (*work)(void *), void *argument);
void hg_helper_join(HgHelper *helper);
/* Call this when all that a helper allocated is freed. glibc gave it an arena, whose free end not
 * even malloc_trim() returns. A new thread gets the same one, and so can drop those pages. */
void hg_helper_return_memory(void);
/* Waits for a flag that is held only for moments, and takes it. */
void hg_spin_lock(int *flag);

#endif
