/* A stand-in for CUDA's runtime and driver, preloaded under the real CUDA build of torch.
 *
 * torch's own allocator, out-of-memory observer, history, graph pools and autograd threads run as
 * they do on a GPU. Kernels do nothing, so tensors' values mean nothing. Device and pinned memory
 * are host pages that a forked child does not inherit. The driver's calls follow cuda.h.
 *
 *   STANDIN_TRACE=1           print each call
 *   STANDIN_LOG=PATH          append each call
 *   STANDIN_CHILD_LOG=PATH    append each call that a forked child makes
 *   STANDIN_STUCK_FREE=PATH   cudaFree makes this file, and hangs until it is removed
 *   STANDIN_STUCK_DRIVER=PATH cuDeviceGetCount hangs while this file exists
 */
#define _GNU_SOURCE
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "machine.h"

#define MAX_BLOCKS 65536
#define POOL_STEP (32ul << 20) /* by which the pool of cudaMallocAsync grows */
#define PLAN_BYTES (1ul << 20) /* that a plan of cuFFT has */
#define NOTE note(__func__)
#define NEEDS_INIT NOTE; if (initialised != getpid()) return CUDA_ERROR_NOT_INITIALIZED
#define NEEDS(index) NEEDS_INIT; if ((index) < 0 || (index) >= visible_count) return CUDA_ERROR_INVALID_DEVICE

typedef struct { void *start; size_t bytes; int device, is_pooled; } Block;
typedef struct { size_t reserved, used; } Pool;

int standin_succeed(void);
int standin_events_pending; /* while set, no event has completed */
int standin_spoiled_captures; /* by a call that is not allowed while another thread captures */

static pid_t owner, initialised;
static Process *self;
static int capturing, visible[GPUS], visible_count;
static long last_handle = 0x1000;
static __thread int device;
static __thread cudaError_t last_error;
static __thread CUstreamCaptureMode capture_mode;
static Block blocks[MAX_BLOCKS];
static Pool pools[GPUS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char own_machine[64];

/* A process that is told of no machine has one of its own, which its descendants share. */
__attribute__((constructor)) static void choose_machine(void)
{
    if (!getenv("STANDIN_MACHINE")) {
        snprintf(own_machine, sizeof own_machine, "/tmp/standin-machine-%d", getpid());
        setenv("STANDIN_MACHINE", own_machine, 1);
    }
}

__attribute__((destructor)) static void remove_machine(void)
{
    if (*own_machine && atoi(strrchr(own_machine, '-') + 1) == getpid())
        unlink(own_machine);
}

static void append(const char *log, const char *call)
{
    int file = log ? open(log, O_WRONLY | O_CREAT | O_APPEND, 0644) : -1;
    if (file >= 0)
        dprintf(file, "%s\n", call), close(file);
}

static void note(const char *call)
{
    owner = owner ? owner : getpid();
    if (getenv("STANDIN_TRACE"))
        fprintf(stderr, "[cuda] %s\n", call);
    append(getenv("STANDIN_LOG"), call);
    append(getpid() == owner ? NULL : getenv("STANDIN_CHILD_LOG"), call);
}

/* A forked child of an initialised process can never use the driver. */
static void initialise(void)
{
    if (initialised)
        return;
    for (const char *digit = getenv("CUDA_VISIBLE_DEVICES") ?: "0,1"; *digit; digit++)
        if (*digit >= '0' && *digit < '0' + GPUS && visible_count < GPUS)
            visible[visible_count++] = *digit - '0';
    for (self = processes(); !__sync_bool_compare_and_swap(&self->pid, 0, getpid());)
        self++;
    initialised = getpid();
}

/* Takes bytes of a device, and a context there if it has none. A negative number gives them back. */
static int take(int index, long bytes)
{
    initialise();
    int gpu = visible[index];
    bytes += self->has_context[gpu] ? 0 : CONTEXT_BYTES;
    if (bytes > 0 && bytes_used(gpu) + bytes > CAPACITY)
        return 0;
    __sync_fetch_and_add(&self->bytes[gpu], bytes);
    return self->has_context[gpu] = 1;
}

static void *map(size_t bytes)
{
    void *start = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    madvise(start, bytes, MADV_DONTFORK);
    return start;
}

static int resize_pool(int index, size_t wanted)
{
    size_t reserved = (wanted + POOL_STEP - 1) / POOL_STEP * POOL_STEP;
    return take(index, reserved - pools[index].reserved) && (pools[index].reserved = reserved, 1);
}

static cudaError_t allocate(void **start, size_t bytes, int is_pooled)
{
    pthread_mutex_lock(&lock);
    Pool *pool = &pools[device];
    Block *row = blocks;
    int fits = !is_pooled ? take(device, bytes) : pool->used + bytes <= pool->reserved || resize_pool(device, pool->used + bytes);
    if (fits) {
        while (row->start)
            row++;
        *row = (Block){*start = map(bytes), bytes, device, is_pooled};
        pool->used += is_pooled ? bytes : 0;
    }
    pthread_mutex_unlock(&lock);
    return fits ? cudaSuccess : (last_error = cudaErrorMemoryAllocation);
}

static cudaError_t release(void *start)
{
    pthread_mutex_lock(&lock);
    for (Block *row = blocks; start && row < blocks + MAX_BLOCKS; row++)
        if (row->start == start) {
            munmap(start, row->bytes);
            if (row->is_pooled)
                pools[row->device].used -= row->bytes;
            else
                take(row->device, -row->bytes);
            row->start = 0;
            break;
        }
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

static void *new_handle(void) { return (void *)(last_handle += 0x100); }

/* The driver */
CUresult cuInit(unsigned) { NOTE; initialise(); return 0; }
CUresult cuDeviceGet(CUdevice *found, int index) { NEEDS(index); *found = index; return 0; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute, CUdevice index) { NEEDS(index); *value = 0; return 0; }
CUresult cuCtxGetCurrent(CUcontext *context) { NEEDS_INIT; *context = (CUcontext)(device + 1l); return 0; }
CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice index) { NEEDS(index); *pool = (CUmemoryPool)&pools[index]; return 0; }
CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *, CUmemAllocationGranularity_flags) { *bytes = 2 << 20; return 0; }
CUresult cuMemAddressReserve(CUdeviceptr *start, size_t bytes, size_t, CUdeviceptr, unsigned long long) { *start = (CUdeviceptr)map(bytes); return 0; }

CUresult cuDeviceGetCount(int *count)
{
    NEEDS_INIT;
    hang_while("STANDIN_STUCK_DRIVER");
    *count = visible_count;
    return 0;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice index)
{
    NEEDS(index);
    for (int at = 0; at < 16; at++)
        uuid->bytes[at] = uuid_byte(visible[index], at);
    return 0;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice index, unsigned *flags, int *is_active)
{
    NEEDS(index);
    *flags = 0, *is_active = self->has_context[visible[index]];
    return 0;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    NEEDS_INIT;
    CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode, *mode = before;
    return 0;
}

static int pool_attribute(void *handle, int attribute, size_t *value)
{
    Pool *pool = handle;
    int is_reserved = attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT || attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH;
    return pool < pools || pool >= pools + GPUS ? CUDA_ERROR_INVALID_VALUE : (*value = is_reserved ? pool->reserved : pool->used, 0);
}

/* The header does not say which calls a capture forbids, so this one is taken to be among them. */
CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    NEEDS_INIT;
    if (capturing && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        return standin_spoiled_captures++, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return pool_attribute(pool, attribute, value);
}

/* A handle is the size, with the device in its lowest bits. */
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *where, unsigned long long)
{
    NEEDS(where->location.id);
    *handle = bytes | where->location.id;
    return take(where->location.id, bytes) ? 0 : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { NEEDS_INIT; take(handle % GPUS, -(handle - handle % GPUS)); return 0; }

CUresult cuMemAlloc(CUdeviceptr *start, size_t bytes) { NEEDS_INIT; return allocate((void **)start, bytes, 0) ? CUDA_ERROR_OUT_OF_MEMORY : 0; }
CUresult cuMemFree(CUdeviceptr start) { NEEDS_INIT; release((void *)start); return 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice index) { NEEDS(index); *context = (CUcontext)(index + 1l); return take(index, 0) ? 0 : CUDA_ERROR_OUT_OF_MEMORY; }
CUresult cuCtxSetCurrent(CUcontext context) { NEEDS_INIT; device = context ? (long)context - 1 : device; return 0; }

/* cuFFT */
int cufftCreate(int *plan) { static int last; *plan = ++last << 1 | device; return !take(device, PLAN_BYTES); }
int cufftDestroy(int plan) { return !take(plan & 1, -PLAN_BYTES); }

int cufftXtMakePlanMany(int, int, long long *, long long *, long long, long long, int, long long *, long long, long long, int,
                        long long, size_t *work, int)
{
    *work = 0;
    return 0;
}

/* Devices and errors */
cudaError_t cudaGetDeviceCount(int *count) { NOTE; initialise(); *count = visible_count; return 0; }
cudaError_t cudaGetDevice(int *index) { NOTE; *index = device; return 0; }
cudaError_t cudaSetDevice(int index) { NOTE; device = index; return take(index, 0) ? 0 : (last_error = cudaErrorMemoryAllocation); }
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
cudaError_t cudaMalloc(void **start, size_t bytes) { NOTE; return allocate(start, bytes, 0); }
cudaError_t cudaMallocAsync(void **start, size_t bytes, cudaStream_t) { NOTE; return allocate(start, bytes, 1); }
cudaError_t cudaFreeAsync(void *start, cudaStream_t) { NOTE; return release(start); }
cudaError_t cudaHostAlloc(void **start, size_t bytes, unsigned) { NOTE; *start = map(bytes); return 0; }
cudaError_t cudaHostRegister(void *, size_t, unsigned) { NOTE; return 0; }
cudaError_t cudaMemGetInfo(size_t *free, size_t *total) { NOTE; take(device, 0); *free = CAPACITY - bytes_used(visible[device]); *total = CAPACITY; return 0; }
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind, cudaStream_t) { NOTE; memmove(to, from, bytes); return 0; }
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int index) { NOTE; *pool = (cudaMemPool_t)&pools[index]; return 0; }
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value) { NOTE; return pool_attribute(pool, attribute, value); }
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t) { NOTE; return !resize_pool((Pool *)pool - pools, ((Pool *)pool)->used); }
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *start) { NOTE; memset(handle, 0, sizeof *handle); memcpy(handle, &start, sizeof start); return 0; }
cudaError_t cudaIpcOpenMemHandle(void **start, cudaIpcMemHandle_t, unsigned) { NOTE; take(device, 0); *start = map(CAPACITY); return 0; }
cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *) { NOTE; memset(attributes, 0, sizeof *attributes); return 0; }

cudaError_t cudaFree(void *start)
{
    NOTE;
    const char *path = getenv("STANDIN_STUCK_FREE");
    if (path)
        close(creat(path, 0644));
    hang_while("STANDIN_STUCK_FREE");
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
