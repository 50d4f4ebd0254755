/* A stand-in for NCCL's communicators: each is a large block of malloc's that starts with a mark. */
#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdlib.h>

enum { SUCCESS, INVALID_ARGUMENT = 4, INVALID_USAGE };
enum { SUSPEND, SUSPENDED, PERSIST, TOTAL };
#define MAGIC 0x0280028002800280
#define PERSISTENT (2 << 20)

typedef struct {
    uint64_t magic, bytes, is_suspended, is_in_error, device;
    void *buffers, *persistent;
    char rest[16 << 20]; /* more than the real NCCL, which is loaded too, may read of it */
} Communicator;

Communicator *standin_communicator(int device, size_t bytes)
{
    Communicator *made = calloc(1, sizeof *made);
    made->magic = MAGIC, made->bytes = bytes, made->device = device;
    cudaSetDevice(device);
    cudaMalloc(&made->buffers, bytes - PERSISTENT);
    cudaMalloc(&made->persistent, PERSISTENT);
    return made;
}

void standin_suspend(Communicator *each) { cudaFree(each->buffers), each->is_suspended = 1; }
void standin_break(Communicator *each) { each->is_in_error = 1; }

int ncclCommCuDevice(Communicator *each, int *device) { return each->magic == MAGIC ? (*device = each->device, SUCCESS) : INVALID_ARGUMENT; }

int ncclCommMemStats(Communicator *each, int stat, uint64_t *value)
{
    if (each->magic != MAGIC || stat < SUSPEND || stat > TOTAL)
        return INVALID_ARGUMENT;
    *value = (uint64_t[]){each->bytes - PERSISTENT, each->is_suspended, PERSISTENT, each->bytes}[stat];
    return each->is_in_error ? INVALID_USAGE : SUCCESS;
}
