"""NCCL's buffers are a part of their own, unless a communicator cannot tell them."""

import ctypes
import importlib.util
from pathlib import Path

import driver
import numpy as np
from driver import MIB

import heapgraph
from heapgraph.adapters.nccl import _device_and_bytes
from heapgraph.system.structs.cuda import COMMUNICATOR_MAGIC

(folder,) = importlib.util.find_spec("nvidia").submodule_search_locations
real, nccl = ctypes.CDLL(Path(folder, "nccl/lib/libnccl.so.2")), ctypes.CDLL("libnccl-standin.so")
nccl.standin_communicator.restype = ctypes.c_void_p

# The real NCCL takes for a communicator only what has that mark. This call follows no pointer in it.
for mark, status in [(COMMUNICATOR_MAGIC, 0), (COMMUNICATOR_MAGIC + 1, 4)]:
    block = np.full(2 * MIB, mark)
    address, error = ctypes.c_void_p(block.ctypes.data), ctypes.c_int()
    assert real.ncclCommGetAsyncError(address, ctypes.byref(error)) == status
assert _device_and_bytes(real, block.ctypes.data) is None
del block


def make(device, mebibytes):
    return ctypes.c_void_p(nccl.standin_communicator(device, ctypes.c_size_t(mebibytes * MIB)))


def buffers(snapshot):
    return [driver.checked(snapshot, at).parts["NCCL's buffers"] // MIB for at in range(2)]


first, second, third = make(0, 100), make(0, 50), make(1, 30)
assert buffers(heapgraph.snapshot(native=True)) == [150, 30]
nccl.standin_suspend(first)
earlier = heapgraph.load(heapgraph.snapshot_in_background("f").result())
assert buffers(earlier) == [52, 30]
assert heapgraph.snapshot(native=False).diff(earlier).gpu_bytes_by_part == {}
nccl.standin_break(second)
snapshot = heapgraph.snapshot(native=True)
assert buffers(snapshot) == [2, 30] and "did not tell the size of 1 communicator" in str(snapshot)
