"""The adapter for NCCL, whoever has made its communicators.

Asking a communicator can wait for it, and changes one that has been aborted. So that is done only
in a forked child, where neither matters, and whose search of native memory finds them all.

What NCCL takes with `cudaMalloc` is not in its count. Buffers that split communicators share may
count once for each.
"""

import ctypes
import os
import sys
from collections import Counter
from enum import IntEnum
from typing import Any

from heapgraph._wording import counted
from heapgraph.capture.findings import Findings
from heapgraph.capture.protocol import Adapter, Reader
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.walked import TraitRule, WalkedHeap
from heapgraph.graph.gpu_record import GpuPart, GpuSource
from heapgraph.system.elf.loaded import loaded_libraries
from heapgraph.system.structs.cuda import communicators_among

UNTOLD = (
    "NCCL did not tell the size of {}, which takes NCCL 2.29.7 and no error in it. Its buffers "
    "count as the rest of this process."
)


class Statistic(IntEnum):
    """The values of ncclCommMemStat_t."""

    SUSPENDABLE = 0
    IS_SUSPENDED = 1
    TOTAL = 3


def _device_and_bytes(library: Any, address: int) -> tuple[int, int] | None:
    """Ask a copy of NCCL about a communicator. Returns None if it is not its own, or in error."""
    communicator, device = ctypes.c_void_p(address), ctypes.c_int()
    values = {each: ctypes.c_uint64() for each in Statistic}
    if library.ncclCommCuDevice(communicator, ctypes.byref(device)) or any(
        library.ncclCommMemStats(communicator, each.value, ctypes.byref(value))
        for each, value in values.items()
    ):
        return None
    released = values[Statistic.SUSPENDABLE].value if values[Statistic.IS_SUSPENDED].value else 0
    return device.value, values[Statistic.TOTAL].value - released


class NcclReader(Reader):
    name = version = ""

    def rules(self) -> list[TraitRule]:
        return []

    def read(self, walked: WalkedHeap, findings: Findings, references: PythonReferences) -> None:
        """Add the bytes of every communicator to its GPU's parts, if this is a search."""
        if walked.gpus is None:
            return
        if walked.blocks is None:
            findings.unread_gpu_sources.add(GpuSource.NCCL)
            return
        if not (communicators := communicators_among(walked.blocks)):
            return
        paths = [each.path for each in loaded_libraries() if each.name.startswith("libnccl")]
        copies = [ctypes.PyDLL(path, os.RTLD_NOLOAD) for path in paths]
        copies = [each for each in copies if hasattr(each, "ncclCommMemStats")]
        sizes, untold = Counter[int](), 0
        for address in communicators:
            if found := next(filter(None, (_device_and_bytes(c, address) for c in copies)), None):
                sizes[found[0]] += found[1]
            else:
                untold += 1
        for ordinal, nbytes in sizes.items():
            findings.add_gpu_part(f"cuda:{ordinal}", GpuPart.NCCL, nbytes)
        if untold:
            findings.notes.append(UNTOLD.format(counted(untold, "communicator")))


class NcclAdapter(Adapter):
    """The adapter for NCCL, which is no module of its own."""

    module = ""

    def reader(self) -> Reader | None:
        return NcclReader() if sys.platform == "linux" else None
