/* Wins address space for the child of a job that has used up a hard limit, as `ulimit -v` sets. */
#ifndef HG_RECLAIM_H
#define HG_RECLAIM_H

/* In a child on Linux: unmaps what no snapshot reads.
 * That is the data of large arrays and byte strings, and what libraries have merely reserved.
 * The child's own memory may then lie among the job's, so native memory cannot be searched. */
void hg_reclaim(void);

#endif
