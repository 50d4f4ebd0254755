/* A stretch of memory for the objects that a child makes while it imports heapgraph. They then fill
 * none of the job's free space, and their addresses tell them from the job's objects. */
#ifndef HG_REGION_H
#define HG_REGION_H

#include <stdint.h>

/* In a child: Python allocates in the region until it is closed, or full. Open it only once. */
void hg_open_region(void);
void hg_close_region(void);

/* Its addresses; an empty range if none was opened. */
uintptr_t hg_region_start(void);
uintptr_t hg_region_end(void);

#endif
