"""Lists the workspaces that torch has given cuBLAS, and counts the plans in its cache for cuFFT."""

import ctypes
import os
import sys

from heapgraph.adapters.torch.api import Api
from heapgraph.graph.gpu_record import GpuCount
from heapgraph.system.structs.cuda import Workspace, workspaces_in

TABLE_GETTERS = (  # at::cuda::cublas_handle_stream_to_workspace(), and the same for cuBLASLt
    "_ZN2at4cuda33cublas_handle_stream_to_workspaceEv",
    "_ZN2at4cuda35cublaslt_handle_stream_to_workspaceEv",
)
STREAM_CLEARER = "_ZN2at4cuda30clearCublasWorkspacesForStreamEP11CUstream_st"
FIRST_WITH_SIZES = (2, 13)  # of the releases of torch whose tables are known to have those


def _library(api: Api) -> ctypes.PyDLL:
    """Return a handle by which the symbols of all torch's libraries can be found."""
    return ctypes.PyDLL(api.find("_C.__file__"), os.RTLD_NOLOAD)


def graphs_free_workspaces(api: Api) -> bool:
    """Return whether the end of a CUDAGraph frees the workspaces of the stream that it captured."""
    return hasattr(_library(api), STREAM_CLEARER)


def read_workspaces(api: Api) -> list[Workspace]:
    """Read torch's tables of workspaces without their lock, in a process with no other thread."""
    if sys.platform != "linux":
        return []
    library, found = _library(api), []
    for getter in filter(None, (getattr(library, name, None) for name in TABLE_GETTERS)):
        getter.restype = ctypes.c_size_t
        found += workspaces_in(getter())
    return found if api.release >= FIRST_WITH_SIZES else [w._replace(nbytes=0) for w in found]


def count_workspaces(workspaces: list[Workspace]) -> dict[str, int]:
    """Count one device's workspaces, and the streams and the threads that they are for."""
    return {
        GpuCount.WORKSPACES.value: len(workspaces),
        GpuCount.STREAMS.value: len({each.stream for each in workspaces}),
        GpuCount.THREADS.value: len({each.handle for each in workspaces}),
    }


def count_plans(api: Api, index: int) -> int:
    """Count the cuFFT plans that torch keeps for a device. Their sizes cannot be known."""
    ask = api.find("_cufft_get_plan_cache_size")
    with api.without_overrides():
        return int(ask(index)) if ask else 0
