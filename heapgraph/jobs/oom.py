"""Saves a snapshot when memory runs out, while the failing frames are alive."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType

from heapgraph.capture.pytorch.oom import CudaObserver, is_device_error, is_out_of_memory
from heapgraph.graph.atomic import PathLike
from heapgraph.jobs.failure import related
from heapgraph.jobs.recorder import Recorder


def out_of_memory_in(error: BaseException | None) -> BaseException | None:
    found = (e for e in related(error) if isinstance(e, MemoryError) or is_out_of_memory(e))
    return next(found, None)


class OomWatch:
    """Saves at CUDA's first failure, and at the first uncaught one unless that is the same.

    A program may catch a failure and go on for hours, as a search for the batch size does.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._observed, self._is_armed, self._recorded = 0, True, 0
        self._observer = CudaObserver(self._on_cuda_failure)
        self._main_hook, sys.excepthook = sys.excepthook, self._on_uncaught
        self._thread_hook, threading.excepthook = threading.excepthook, self._on_uncaught_in_thread

    def _on_cuda_failure(self) -> None:
        self._observed += 1
        if self._observed == 1:
            self._recorder.save("oom")

    def notice(self, error: BaseException | None) -> bool:
        """Whether a snapshot stands for this uncaught exception. It may be asked twice."""
        with suppress(Exception):  # memory is short, and the user's exception must get through
            if (cause := out_of_memory_in(error)) is None:
                return False
            if self._is_armed:
                self._is_armed, self._recorded = False, id(cause)
                if self._observed != 1 or not is_device_error(cause):
                    self._recorder.save("oom", error)
            return self._recorded == id(cause)
        return False

    def _on_uncaught(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        # The traceback comes first: a process this short of memory may be killed while it saves.
        try:
            self._main_hook(kind, error, traceback)
        finally:
            self.notice(error)

    def _on_uncaught_in_thread(self, arguments: "threading.ExceptHookArgs") -> None:
        try:
            self._thread_hook(arguments)
        finally:
            self.notice(arguments.exc_value)

    def remove(self) -> None:
        """A hook that a later one calls stays in the chain, and only passes exceptions on."""
        self._is_armed = False
        self._observer.remove()
        if sys.excepthook == self._on_uncaught:
            sys.excepthook = self._main_hook
        if threading.excepthook == self._on_uncaught_in_thread:
            threading.excepthook = self._thread_hook


def snapshot_on_oom(directory: PathLike, *, redact: bool = False) -> Callable[[], None]:
    """Save a snapshot into `directory` at the first out-of-memory error.

    CUDA's errors are seen as they are raised; any other when it goes uncaught, in any thread. The
    exception is not changed, and a failure to save is only logged. Returns a function that undoes
    this.
    """
    return OomWatch(Recorder(directory, redact)).remove
