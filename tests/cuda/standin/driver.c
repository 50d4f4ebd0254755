/* A stand-in for CUDA's runtime and driver, preloaded under the real CUDA build of torch.
 *
 * torch's own allocator, out-of-memory observer, history, graph pools and autograd threads run as
 * they do on a GPU. Kernels do nothing, so tensors' values mean nothing. There are two devices,
 * which share 1 GiB. Device and pinned memory are host pages that a forked child does not inherit.
 *
 *   STANDIN_TRACE=1         print each call
 *   STANDIN_CHILD_LOG=PATH  append each call that a forked child makes
 *   STANDIN_STUCK_FREE=PATH cudaFree makes this file, and hangs until it is removed
 */
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CAPACITY (1ul << 30)
#define MAX_BLOCKS 65536
#define NOTE note(__func__)

int standin_succeed(void);
long standin_calls;         /* for tests, through ctypes */
int standin_events_pending; /* while set, no event has completed */

static pid_t owner;
static size_t used;
static int capturing;
static long last_handle = 0x1000;
static __thread int device;
static __thread cudaError_t last_error;
static struct { void *start; size_t bytes; } blocks[MAX_BLOCKS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void note(const char *call)
{
    const char *log = getenv("STANDIN_CHILD_LOG");
    owner = owner ? owner : getpid();
    standin_calls++;
    if (getenv("STANDIN_TRACE"))
        fprintf(stderr, "[cuda] %s\n", call);
    if (log && getpid() != owner) {
        int file = open(log, O_WRONLY | O_CREAT | O_APPEND, 0644);
        dprintf(file, "%s\n", call);
        close(file);
    }
}

static void *map(size_t bytes)
{
    void *start = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    madvise(start, bytes, MADV_DONTFORK);
    return start;
}

static cudaError_t allocate(void **start, size_t bytes)
{
    pthread_mutex_lock(&lock);
    int fits = used + bytes <= CAPACITY, free_row = 0;
    if (fits) {
        while (blocks[free_row].start)
            free_row++;
        *start = blocks[free_row].start = map(bytes);
        used += blocks[free_row].bytes = bytes;
    }
    pthread_mutex_unlock(&lock);
    return fits ? cudaSuccess : (last_error = cudaErrorMemoryAllocation);
}

static cudaError_t release(void *start)
{
    pthread_mutex_lock(&lock);
    for (int row = 0; start && row < MAX_BLOCKS; row++)
        if (blocks[row].start == start) {
            munmap(start, blocks[row].bytes);
            used -= blocks[row].bytes;
            blocks[row].start = 0;
            break;
        }
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

static void *new_handle(void) { return (void *)(last_handle += 0x100); }

/* Devices and errors */
cudaError_t cudaGetDeviceCount(int *count) { NOTE; *count = 2; return 0; }
cudaError_t cudaGetDevice(int *index) { NOTE; *index = device; return 0; }
cudaError_t cudaSetDevice(int index) { NOTE; device = index; return 0; }
cudaError_t cudaDriverGetVersion(int *version) { *version = 13000; return 0; }
cudaError_t cudaPeekAtLastError(void) { return last_error; }
cudaError_t cudaGetLastError(void) { cudaError_t error = last_error; last_error = 0; return error; }
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr, int) { NOTE; *value = 1; return 0; }
cudaError_t cudaDeviceCanAccessPeer(int *can, int, int) { NOTE; *can = 0; return 0; }
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *count, const void *, int, size_t, unsigned) { *count = 1; return 0; }

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int)
{
    NOTE;
    *properties = (struct cudaDeviceProp){
        .name = "Stand-in", .major = 9, .totalGlobalMem = CAPACITY, .multiProcessorCount = 132,
        .warpSize = 32, .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048,
        .sharedMemPerBlock = 49152, .maxGridSize = {2147483647, 65535, 65535},
        .maxThreadsDim = {1024, 1024, 1024}};
    return 0;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned, unsigned long long,
                                             enum cudaDriverEntryPointQueryResult *result)
{
    void *found = dlsym(RTLD_DEFAULT, name);
    *function = found ? found : (void *)standin_succeed;
    if (result)
        *result = 0;
    return 0;
}

/* Memory */
cudaError_t cudaMalloc(void **start, size_t bytes) { NOTE; return allocate(start, bytes); }
cudaError_t cudaMallocAsync(void **start, size_t bytes, cudaStream_t) { NOTE; return allocate(start, bytes); }
cudaError_t cudaFreeAsync(void *start, cudaStream_t) { NOTE; return release(start); }
cudaError_t cudaHostAlloc(void **start, size_t bytes, unsigned) { NOTE; *start = map(bytes); return 0; }
cudaError_t cudaHostRegister(void *, size_t, unsigned) { NOTE; return 0; }
cudaError_t cudaMemGetInfo(size_t *free, size_t *total) { NOTE; *free = CAPACITY - used; *total = CAPACITY; return 0; }
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind, cudaStream_t) { NOTE; memmove(to, from, bytes); return 0; }
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t, enum cudaMemPoolAttr, void *value) { NOTE; *(size_t *)value = used; return 0; }
cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *) { NOTE; memset(attributes, 0, sizeof *attributes); return 0; }

cudaError_t cudaFree(void *start)
{
    NOTE;
    const char *path = getenv("STANDIN_STUCK_FREE");
    if (path)
        for (close(creat(path, 0644)); !access(path, F_OK);)
            usleep(10000);
    return release(start);
}

/* Streams, events and graphs */
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *most) { NOTE; *least = 0; *most = -3; return 0; }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned, int) { NOTE; *stream = new_handle(); return 0; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) { NOTE; *event = new_handle(); return 0; }
cudaError_t cudaEventQuery(cudaEvent_t) { NOTE; return standin_events_pending ? (last_error = cudaErrorNotReady) : 0; }
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) { NOTE; *status = capturing && stream; return 0; }
cudaError_t cudaStreamBeginCapture(cudaStream_t, enum cudaStreamCaptureMode) { NOTE; capturing = 1; return 0; }
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t *graph) { NOTE; capturing = 0; *graph = (void *)0x99; return 0; }
cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t *, size_t *count) { NOTE; *count = 1; return 0; }
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *instance, cudaGraph_t, unsigned long long) { NOTE; *instance = new_handle(); return 0; }

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **, const cudaGraphEdgeData **, size_t *count)
{
    NOTE;
    *status = capturing && stream;
    if (id)
        *id = 7;
    if (graph)
        *graph = (void *)0x99;
    if (count)
        *count = 0;
    return 0;
}
