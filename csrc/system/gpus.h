/* Asks CUDA's driver on which GPUs this process has a context, without ever loading or starting it. */
#ifndef HG_GPUS_H
#define HG_GPUS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int ordinal;
    char uuid[16];
    int64_t pool_reserved, pool_used; /* of the default pool of cudaMallocAsync; -1 if not known */
} HgCudaContext;

/* Returns the number of contexts, and points to them until the next call. Else -1, with errno set.
 *
 * A call to the driver can wait behind a stuck one, so a new thread makes them, and is given
 * `seconds`. While one is still waiting, this fails at once. The caller must have the GIL. */
int hg_cuda_contexts(double seconds, const HgCudaContext **contexts);

/* Whether such a thread may still be running this code. */
bool hg_is_asking_driver(void);

#endif
