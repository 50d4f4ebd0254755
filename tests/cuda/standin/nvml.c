/* A stand-in for NVML, as nvml.h describes it. It ignores CUDA_VISIBLE_DEVICES.
 *
 *   STANDIN_NVML=host-pids   a container under a driver up to 535.104: pids of another namespace
 *   STANDIN_NVML=no-bytes    one under 535.113 to 560.35: its own pids, each with 0 bytes
 *   STANDIN_NVML=container   one from 565.57 on: its own pids and their bytes
 *   STANDIN_NVML=wddm        bytes are NVML_VALUE_NOT_AVAILABLE
 *   STANDIN_NVML=no-access   listing processes is not permitted
 *   STANDIN_NVML=mig         the devices are MIG instances
 *   STANDIN_NVML=mps         processes are clients of MPS
 *   STANDIN_NVML=integrated  the GPU has no memory of its own
 *   STANDIN_NVML=lost        the GPU has fallen off the bus
 *   STANDIN_NVML=no-driver   the kernel's module is not loaded
 *   STANDIN_STUCK_NVML=PATH  initialising hangs while this file exists
 *   STANDIN_CONTAINED_PID    the one process in a "no-bytes" or "container" container; no other is listed
 */
#define _GNU_SOURCE
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <string.h>

#include "machine.h"

#define HOST_PID_OFFSET 5000000 /* above any pid */
#define NEEDS_INIT if (!initialised) return NVML_ERROR_UNINITIALIZED
#define NEEDS(device, pointer) \
    NEEDS_INIT; \
    if (gpu_of(device) < 0 || gpu_of(device) >= GPUS || !(pointer)) return NVML_ERROR_INVALID_ARGUMENT; \
    if (is("lost")) return NVML_ERROR_GPU_IS_LOST

static int initialised;

static int is(const char *mode) { return !strcmp(getenv("STANDIN_NVML") ?: "", mode); }
static long gpu_of(nvmlDevice_t device) { return (long)device - 1; }

nvmlReturn_t nvmlInitWithFlags(unsigned)
{
    hang_while("STANDIN_STUCK_NVML");
    return is("no-driver") ? NVML_ERROR_DRIVER_NOT_LOADED : (initialised++, NVML_SUCCESS);
}

nvmlReturn_t nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
nvmlReturn_t nvmlShutdown(void) { NEEDS_INIT; initialised--; return NVML_SUCCESS; }
const char *nvmlErrorString(nvmlReturn_t) { return "Unknown Error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length)
{
    NEEDS_INIT;
    snprintf(version, length, is("host-pids") ? "535.104.05" : is("no-bytes") ? "550.54.15" : "580.65.06");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetProcessName(unsigned pid, char *name, unsigned length)
{
    NEEDS_INIT;
    char path[64];
    snprintf(path, sizeof path, "/proc/%u/cmdline", pid);
    int file = open(path, O_RDONLY);
    ssize_t count = file < 0 ? 0 : read(file, name, length - 1);
    close(file);
    return count > 0 ? (name[count] = 0, NVML_SUCCESS) : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    NEEDS_INIT;
    if (!uuid || !device)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (long gpu = 0; gpu < GPUS; gpu++) {
        char text[NVML_DEVICE_UUID_V2_BUFFER_SIZE], *end = stpcpy(text, is("mig") ? "MIG" : "GPU");
        for (int at = 0; at < 16; at++)
            end += sprintf(end, at == 0 || (at >= 4 && at <= 10 && at % 2 == 0) ? "-%02x" : "%02x", uuid_byte(gpu, at));
        if (!strcmp(text, uuid))
            return *device = (nvmlDevice_t)(gpu + 1), NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    NEEDS(device, memory);
    if (memory->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (is("integrated"))
        return NVML_ERROR_NOT_SUPPORTED;
    size_t used = bytes_used(gpu_of(device));
    *memory = (nvmlMemory_v2_t){nvmlMemory_v2, CAPACITY + RESERVED, RESERVED, CAPACITY - used, used};
    return NVML_SUCCESS;
}

static nvmlReturn_t list(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *infos, int has_any)
{
    NEEDS(device, count);
    if (is("no-access"))
        return NVML_ERROR_NO_PERMISSION;
    unsigned room = *count, found = 0;
    long gpu = gpu_of(device), inside = atol(getenv("STANDIN_CONTAINED_PID") ?: "0");
    for (Process *each = processes(); has_any && each < processes() + MAX_PROCESSES; each++) {
        int is_outside = (is("container") || is("no-bytes")) && each->pid != inside;
        if (!is_running(each) || !each->has_context[gpu] || is_outside)
            continue;
        if (found < room && infos)
            infos[found] = (nvmlProcessInfo_t){
                each->pid + (is("host-pids") ? HOST_PID_OFFSET : 0),
                is("no-bytes") ? 0 : is("wddm") ? (unsigned long long)NVML_VALUE_NOT_AVAILABLE : each->bytes[gpu], ~0u, ~0u};
        found++;
    }
    *count = found;
    return found > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define LIST(kind, has_any) \
    nvmlReturn_t nvmlDeviceGet##kind##RunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *infos) \
    { return list(device, count, infos, has_any); }

LIST(Compute, !is("mps")) LIST(MPSCompute, is("mps")) LIST(Graphics, 0)

/* What torch asks for at its start. */
nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *, nvmlDevice_t *device) { *device = (nvmlDevice_t)1; return 0; }
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t, unsigned *count, nvmlProcessInfo_v1_t *) { *count = 0; return 0; }
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t, unsigned, nvmlIntNvLinkDeviceType_t *) { return 0; }
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t, unsigned, nvmlPciInfo_t *) { return 0; }
nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *) { return 0; }
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t, nvmlGpuFabricInfoV_t *) { return 0; }
