"""Has CUDA's allocator record stacks for as long as they are wanted, if nobody else does."""

from contextlib import suppress

from heapgraph.capture.pytorch.api import Api
from heapgraph.capture.pytorch.cuda import is_initialized

MOST_ENTRIES = 100_000
# Builds without CUDA, other allocators, and releases whose calls differ: only stacks are lost.
REFUSALS = (RuntimeError, TypeError, AttributeError, AssertionError)


class CudaHistory:
    def __init__(self) -> None:
        self._api: Api | None = None  # set while stacks are wanted
        self._is_ours = self._is_queued = False

    def start(self, api: Api) -> None:
        """Recording would initialise CUDA, so until the program does that it only queues."""
        self._api = api
        with suppress(*REFUSALS):
            if is_initialized(api):
                self._record()
            elif not self._is_queued:
                self._is_queued = True
                api.call("cuda._lazy_call")(self._record)

    def _record(self) -> None:
        api, self._is_queued = self._api, False
        with suppress(*REFUSALS):
            if api is not None and not api.call("_C._cuda_isHistoryEnabled")():
                record = api.call("cuda.memory._record_memory_history")
                record(stacks="python", max_entries=MOST_ENTRIES)
                self._is_ours = True

    def stop(self) -> None:
        api, self._api = self._api, None
        if api is not None and self._is_ours:
            self._is_ours = False
            with suppress(*REFUSALS):
                api.call("cuda.memory._record_memory_history")(enabled=None)
