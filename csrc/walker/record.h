/* The second pass: writes every object's rows, in address order. */
#ifndef HG_RECORD_H
#define HG_RECORD_H

#include "walker.h"

/* Fills in the heap's tables. `helper` may be NULL. */
void hg_record(HgWalker *w, HgWalker *helper);

#endif
