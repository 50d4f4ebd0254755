"""The driver and NVML, called directly, as the ground truth of the programs beside this."""

import ctypes
import os
import shutil
import subprocess
import sys
import uuid

import pynvml

MIB = 2**20
IS_STANDIN = os.environ["HEAPGRAPH_CUDA"] == "standin"
REST, OTHERS = "context, code and other libraries", "other processes"
MERGED = "context, libraries and other processes"
cuda = ctypes.CDLL("libcuda.so.1")


def open_context(index=0):
    context = ctypes.c_void_p()
    assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), index)
    assert not cuda.cuCtxSetCurrent(context)


def allocate(mebibytes):
    """Takes memory from the driver, as an extension would."""
    address = ctypes.c_uint64()
    if cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(mebibytes * MIB)):
        raise RuntimeError("CUDA driver error: out of memory")
    return address


def free(address):
    assert not cuda.cuMemFree_v2(address)


def _uuid(index):
    found = ctypes.create_string_buffer(16)
    assert not cuda.cuDeviceGetUuid_v2(found, index)
    return f"GPU-{uuid.UUID(bytes=found.raw)}"


def memory(index=0):
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByUUID(_uuid(index))
    return pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)


def rest(parts):
    """The part that has what was taken from the driver, whether or not that tells processes apart."""
    return parts.get(REST, 0) + parts.get(MERGED, 0)


def checked(snapshot, index=0):
    """Returns a snapshot's ledger, after comparing it with NVML and with nvidia-smi."""
    (gpu,) = (each for each in snapshot.gpus if each.device == f"cuda:{index}")
    assert sum(gpu.parts.values()) == gpu.used == memory(index).used, (gpu.parts, memory(index))
    assert min(gpu.parts.values()) > 0 and gpu.total == memory(index).total, gpu
    assert gpu.process in (None, gpu.used - gpu.parts.get(OTHERS, 0)), gpu
    assert "more on cuda" not in str(gpu), gpu
    if not IS_STANDIN and shutil.which("nvidia-smi"):
        query = [
            "nvidia-smi",
            "-i",
            _uuid(index),
            "--query-gpu=memory.used",
            "--format=csv,nounits",
        ]
        assert abs(int(subprocess.check_output(query).split()[-1]) - gpu.used / MIB) <= 2
    return gpu


def neighbour(mebibytes, index=0):
    """Starts another process that takes this much of a GPU, and as much again for each line."""
    source = f"import driver, sys\ndriver.open_context({index})\n"
    source += f"while print(driver.allocate({mebibytes}), flush=True) or sys.stdin.readline(): pass"
    process = subprocess.Popen(
        [sys.executable, "-c", source],
        cwd=os.path.dirname(__file__),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    )
    process.stdout.readline()
    return process
