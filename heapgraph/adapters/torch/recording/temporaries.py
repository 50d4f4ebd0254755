"""Measures the memory that an operator takes and gives back inside itself.

torch's allocators report each block to a profiler, and its legacy profiler costs little to start.
So one runs around each operator. CUDA's peak counter is left alone, since the program may read it.
"""

import ctypes
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any, NamedTuple

from heapgraph._guard import Hidden
from heapgraph.adapters.torch.api import Api

MEASURED_TYPES = ("cpu", "cuda")
# c10::profiledCPUMemoryReporter(), and the methods New and Delete of what it returns.
REPORTER_FUNCTIONS = (
    "_ZN3c1025profiledCPUMemoryReporterEv",
    "_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm",
    "_ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv",
)


class CpuBlock(NamedTuple):
    """Some memory of the CPU's allocator."""

    address: int
    nbytes: int


class TemporaryMeter(Hidden):
    """Profiles one call at a time, on the calling thread.

    While a profiler runs, the CPU's allocator lists the size of each new block, and reports the
    freeing of listed blocks only. A block that stayed listed would falsify the program's own later
    profiles. So each is taken off the list before the profiler stops.
    """

    def __init__(self, api: Api) -> None:
        names = ("_profiler_enabled", "_enable_profiler_legacy", "_disable_profiler_legacy")
        self._is_taken, self._start, self._stop = (api.find(f"_C._autograd.{n}") for n in names)
        library = ctypes.CDLL(api.find("_C.__file__"))
        found: list[Any] = [getattr(library, name, None) for name in REPORTER_FUNCTIONS]
        reporter, self._list, self._unlist = found
        self.obstacle = ""  # why some operator could not be measured
        if not (self._start and reporter and self._list and self._unlist):
            self.obstacle = "this build of torch has no means to show them"
            self._start = None
            return
        reporter.restype = ctypes.c_void_p
        self._reporter = ctypes.c_void_p(reporter())
        profiler = api.find("_C._profiler")
        options = profiler._ExperimentalConfig()  # noqa: SLF001
        only_memory = False, True, False, False, False
        self._options = profiler.ProfilerConfig(profiler.ProfilerState.CPU, *only_memory, options)

    def is_ready(self) -> bool:
        """Return whether a call can be profiled now. If not, `obstacle` says why."""
        if self._start is not None and self._is_taken():
            self.obstacle = "a profiler was running"
            return False
        return self._start is not None

    def measure(
        self,
        call: Callable[[], Any],
        may_free: list[CpuBlock],
        left: Callable[[Any], Iterable[CpuBlock]],
    ) -> tuple[Any, dict[str, int]]:
        """Run a call, and return its result and its peak of added bytes on each type of device.

        `left` gives, for the result, the blocks of `may_free` and the new ones that remain.
        """
        self._start(self._options)
        result = None
        try:
            for address, nbytes in may_free:
                self._list(self._reporter, ctypes.c_void_p(address), ctypes.c_size_t(nbytes))
            result = call()
        finally:
            try:
                for address, _ in left(result):
                    self._unlist(self._reporter, ctypes.c_void_p(address))
            finally:
                threads = self._stop()
        events = [e for thread in threads for e in thread if e.kind() == "memory_alloc"]
        if len(threads) > 1:
            events.sort(key=lambda event: event.start_us())
        on_cpu = (event.cpu_memory_usage() for event in events)
        on_cuda = (event.cuda_memory_usage() for event in events)
        return result, {
            "cpu": max(accumulate(on_cpu, initial=0)) - sum(block.nbytes for block in may_free),
            "cuda": max(accumulate(on_cuda, initial=0)),
        }
