/* The side of `heapgraph attach` that runs in the target, on a thread of its own.
 *
 * The target runs no Python for it. The thread takes the GIL, forks, and waits for the child, which
 * gets its code from the command and sends the snapshot back. All three talk through one request,
 * which lies at the end of a file that they map. */
#ifndef HG_ATTACH_H
#define HG_ATTACH_H

#include <Python.h>

#include "child.h"
#include "gpus.h"

#define HG_REQUEST_ALIGNMENT (1 << 16) /* the largest size of a page */
#define HG_REQUEST_BYTES (HG_WINDOW_BYTES + HG_REQUEST_ALIGNMENT)

typedef enum { HG_SENT, HG_LOADED, HG_FORKED, HG_ENDED } HgProgress;

typedef struct {
    /* At first the window has a marshalled pair: a module's code, and the argument of its `main`.
     * Afterwards it has the child's question while it is full, and else the command's answer. */
    HgChannel channel;
    double seconds_to_fork; /* after which the request lapses, in case the command has been killed */
    double seconds, patience; /* as for hg_fork */
    double gpu_seconds; /* for which the job may wait for the driver; 0 if that is not to be asked */
    uint32_t progress, is_withdrawn;
    int32_t error; /* of a fork that has failed */
    int32_t code;  /* as in HgChild */
} HgRequest;

HgRequest *hg_map_request(int descriptor); /* NULL with errno set */
void hg_unmap_request(HgRequest *request);

/* In the command: has the target end its child and its thread. */
void hg_withdraw(HgRequest *request);

/* In the child: the request that it serves. */
HgRequest *hg_own_request(void);

/* In the child: passes the window to the command, and waits for the answer. It exits if none comes. */
void hg_ask_command(void);

/* In the child: what hg_cuda_contexts gave in the target, just before the fork. */
int hg_contexts_at_fork(const HgCudaContext **contexts);

/* In the child: a new file in memory, which its own children inherit. -1 with errno set. */
int hg_new_memory_file(void);

/* In the child: loads a library for good. Returns NULL, or the dynamic linker's error. */
const char *hg_load_library(const char *path);

#endif
