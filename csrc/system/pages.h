/* Asks the kernel which pages are resident or mapped. Off Linux it says nothing.
 * No function releases the GIL or calls Python. */
#ifndef HG_PAGES_H
#define HG_PAGES_H

#include "containers.h"

/* Appends the int64 start and end of each resident part of a range. Returns false if the vector
 * could not grow. */
bool hg_resident_runs(uintptr_t start, uintptr_t end, HgVector *runs);

/* In a child: maps zeros wherever a range has no mapping, and appends those parts' bounds.
 * Returns false if there is no memory for that. */
bool hg_fill_holes(uintptr_t start, uintptr_t end, HgVector *holes);

#endif
