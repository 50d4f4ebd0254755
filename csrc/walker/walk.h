/* The walker's interface: the live heap in, flat tables out. */
#ifndef HG_WALK_H
#define HG_WALK_H

#include "tables.h"

/* Holds the GIL throughout, runs no Python code, and takes no references. Whatever the status,
 * the caller frees the vectors. */
HgStatus hg_walk(const HgOptions *options, HgHeap *heap);

#endif
