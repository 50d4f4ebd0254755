/* Has the kernel clear the output's pages on another core, just ahead of the walk that fills them.
 * Clearing them in turn can take a third of the walk. Where it cannot, it does nothing. */
#ifndef HG_PREFAULT_H
#define HG_PREFAULT_H

#include "containers.h"

typedef struct HgPrefault HgPrefault;

/* The vectors must not move until the end. May return NULL. */
HgPrefault *hg_prefault_start(const HgVector *const *vectors, size_t count);
void hg_prefault_end(HgPrefault *prefault);

#endif
