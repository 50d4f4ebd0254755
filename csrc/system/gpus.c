#include <Python.h>

#include "gpus.h"

#ifdef __linux__

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>

#define MAX_CONTEXTS 64

enum { CAPTURE_MODE_RELAXED = 2, POOL_RESERVED = 5, POOL_USED = 7 }; /* as in cuda.h */

/* Each of these returns 0 for success. None needs a context, makes one, or waits for a device. */
typedef struct {
    int (*count)(int *count);
    int (*device)(int *device, int ordinal);
    int (*uuid)(void *uuid, int device);
    int (*context_state)(int device, unsigned *flags, int *is_active);
    int (*exchange_capture_mode)(int *mode);
    int (*default_pool)(void **pool, int device);
    int (*pool_attribute)(void *pool, int attribute, void *value);
} Driver;

/* The thread owns all of this until it has been joined. */
static struct {
    pthread_t thread;
    long pid; /* of the process in which the thread has yet to be joined */
    bool with_pools;
    int count;
    HgCudaContext contexts[MAX_CONTEXTS];
} query;

/* The newest of these came with CUDA 11.4. */
static bool find_calls(void *library, Driver *driver)
{
#define FIND(field, name) (*(void **)&driver->field = dlsym(library, name))
    return FIND(count, "cuDeviceGetCount") && FIND(device, "cuDeviceGet") && FIND(uuid, "cuDeviceGetUuid_v2")
           && FIND(context_state, "cuDevicePrimaryCtxGetState")
           && FIND(exchange_capture_mode, "cuThreadExchangeStreamCaptureMode")
           && FIND(default_pool, "cuDeviceGetDefaultMemPool") && FIND(pool_attribute, "cuMemPoolGetAttribute");
}

static void read_pool(const Driver *driver, int device, HgCudaContext *context)
{
    void *pool;
    int mode = CAPTURE_MODE_RELAXED; /* for this thread, so that no call can spoil another's capture */
    if (!query.with_pools || driver->exchange_capture_mode(&mode) || driver->default_pool(&pool, device)
        || driver->pool_attribute(pool, POOL_RESERVED, &context->pool_reserved)
        || driver->pool_attribute(pool, POOL_USED, &context->pool_used))
        context->pool_reserved = context->pool_used = -1;
}

/* Counting fails if the program has not called cuInit, or is a fork of one that has. */
static void *ask_driver(void *unused)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    Driver driver;
    int count = 0, device, is_active;
    unsigned flags;
    if (library && find_calls(library, &driver) && !driver.count(&count))
        for (int ordinal = 0; ordinal < Py_MIN(count, MAX_CONTEXTS); ordinal++) {
            HgCudaContext *context = &query.contexts[query.count];
            if (!driver.device(&device, ordinal) && !driver.context_state(device, &flags, &is_active) && is_active
                && !driver.uuid(context->uuid, device)) {
                context->ordinal = ordinal;
                read_pool(&driver, device, context);
                query.count++;
            }
        }
    if (library)
        dlclose(library);
    return unused;
}

static int start_query(void)
{
    sigset_t all, before; /* the program's signals are for its own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&query.thread, NULL, ask_driver, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

static int join_within(double seconds)
{
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    long long nanoseconds = end.tv_nsec + (long long)(seconds * 1e9);
    end.tv_sec += (time_t)(nanoseconds / 1000000000), end.tv_nsec = (long)(nanoseconds % 1000000000);
    return pthread_timedjoin_np(query.thread, NULL, &end);
}

/* Asking for the default pool may create it, so only a job that has chosen it is asked. */
static bool has_chosen_pools(void)
{
    for (char **variable = environ; variable && *variable; variable++)
        if (strstr(*variable, "cudaMallocAsync"))
            return true;
    return false;
}

bool hg_is_asking_driver(void)
{
    if (query.pid != syscall(SYS_getpid) || !pthread_tryjoin_np(query.thread, NULL))
        query.pid = 0;
    return query.pid != 0;
}

int hg_cuda_contexts(double seconds, const HgCudaContext **contexts)
{
    if (hg_is_asking_driver())
        return errno = ETIMEDOUT, -1;
    query.count = 0, query.with_pools = has_chosen_pools();
    int error = start_query();
    if (error)
        return errno = error, -1;
    if (join_within(seconds))
        return query.pid = syscall(SYS_getpid), errno = ETIMEDOUT, -1;
    *contexts = query.contexts;
    return query.count;
}

#else

int hg_cuda_contexts(double seconds, const HgCudaContext **contexts) { return 0; }
bool hg_is_asking_driver(void) { return false; }

#endif
