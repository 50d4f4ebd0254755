/* The first pass: finds every object's address, and counts the edges out of each chunk. */
#ifndef HG_DISCOVER_H
#define HG_DISCOVER_H

#include "walker.h"

/* Adds the objects that the collector tracks to the set, and counts them. */
void hg_list_tracked(HgWalker *w);
/* Finds all other objects. `helper` may be NULL. Afterwards, `w` has the counts of edges and roots. */
void hg_discover(HgWalker *w, HgWalker *helper);

#endif
