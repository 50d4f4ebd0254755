/* Cuts a new child off from all that it shares with the job, and records how the job was. */
#ifndef HG_DETACH_H
#define HG_DETACH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whether a child may start on its parent's table of descriptors, and so never have copies. */
bool hg_can_unshare_descriptors(void);

/* A child's first step. It takes no lock and does not call malloc, so it cannot stall.
 *
 * A copy of a descriptor would keep a port bound and a file locked after the job has closed them,
 * and so would a shared mapping. Those read as zeros afterwards, except the one at `kept`. */
void hg_detach(bool shares_descriptors, const void *kept);

/* In a child on Linux: /proc/self/maps and /proc/self/status as they were at the fork. Else "". */
const char *hg_maps_at_fork(void);
const char *hg_status_at_fork(void);

/* In a child on Linux: gives up the whole pages of a range, which read as zeros afterwards. It
 * does nothing in the parent, or to a range that the child did not inherit. */
void hg_discard_pages(uintptr_t address, size_t bytes);

/* Ends the discarding, for a child whose own memory may come to lie where the job's was. */
void hg_forget_inherited(void);

#endif
