"""Saves a snapshot when memory runs out, while the failing frames are alive."""

import io
import sys
import threading
import weakref
from collections.abc import Callable
from types import TracebackType

from heapgraph._guard import guarded
from heapgraph.adapters.registry import failed_request, is_out_of_memory, observe_out_of_memory
from heapgraph.graph.arrays import FailedRequest
from heapgraph.graph.atomic import PathLike
from heapgraph.jobs.failure import Unwound, being_caught, calling_frame, related, uncaught
from heapgraph.jobs.recorder import Recorder
from heapgraph.jobs.room import Reserve, soft_limits_lifted

MOST_FAILED_SAVES = 3  # at a device's failures, of which a search for the batch size has many


def out_of_memory_in(error: BaseException | None) -> BaseException | None:
    return next(filter(is_out_of_memory, related(error)), None)


class OomWatch:
    """Saves at a device's first failure, and at the first uncaught one unless that is the same.

    A program may catch a failure and go on for hours, as a search for the batch size does. A
    failure that native code catches is saved too if it comes first, but is not counted as the
    first. Nor is any that could not be saved.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._is_armed = True  # for an uncaught error
        self._awaits_allocator = self._awaits_error = True
        self._has_latest_failure = False  # the allocator's latest failure is the one that was saved
        self._first_error: Callable[[], BaseException | None] = lambda: None  # once it is saved
        self._uncaught_id = 0  # likewise; built-in errors take no weak reference
        self._failed_saves = 0
        self._reserve = Reserve()
        self._removers = observe_out_of_memory(self)
        self._main_hook, sys.excepthook = sys.excepthook, self._on_uncaught
        self._thread_hook, threading.excepthook = threading.excepthook, self._on_uncaught_in_thread

    def _save_at_failure(self, unwound: Unwound | None, request: FailedRequest | None) -> bool:
        is_saved = self._recorder.save("oom", unwound, request) is not None
        self._failed_saves += not is_saved
        return is_saved

    def allocation_failed(self, request: FailedRequest | None = None) -> None:
        is_wanted = self._awaits_allocator and self._failed_saves < MOST_FAILED_SAVES
        self._awaits_allocator = False  # in case another thread fails meanwhile
        self._has_latest_failure = is_wanted and self._save_at_failure(None, request)
        self._awaits_allocator = is_wanted and not self._has_latest_failure

    def error_raised(self, error: BaseException) -> None:
        is_saved, self._has_latest_failure = self._has_latest_failure, False
        if not self._awaits_error or self._failed_saves >= MOST_FAILED_SAVES:
            return
        self._awaits_error = False
        # Without a frame the error is on its way to the hook, which knows more.
        if not is_saved and (frame := calling_frame()) is not None:
            is_saved = self._save_at_failure(being_caught(frame), failed_request(error))
        if is_saved:
            self._first_error, self._awaits_allocator = weakref.ref(error), False
        else:
            self._awaits_error = True

    def make_room_for(self, error: BaseException | None) -> None:
        """Call it first of all: even a traceback needs some memory."""
        if isinstance(error, MemoryError):
            self._reserve.release()

    def _save_uncaught(self, error: BaseException, cause: BaseException) -> bool:
        self._reserve.release()
        with soft_limits_lifted():
            return self._recorder.save("oom", uncaught(error), failed_request(cause)) is not None

    def notice(self, error: BaseException | None) -> bool:
        """Whether a snapshot stands for this uncaught exception. It may be asked twice."""
        if error is None or (cause := out_of_memory_in(error)) is None:
            return False
        if self._is_armed:
            self._is_armed = False
            is_saved = self._first_error() is cause
            if is_saved or self._save_uncaught(error, cause):
                self._uncaught_id = id(cause)
            else:
                self._is_armed = True
        return self._uncaught_id == id(cause)

    @guarded
    def _on_uncaught(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        self.make_room_for(error)
        # The traceback comes first: a process this short of memory may be killed while it saves.
        try:
            self._main_hook(kind, error, traceback)
        finally:
            if isinstance(sys.stderr, io.StringIO) and out_of_memory_in(error):
                # An outer hook, such as torch.distributed's, prints it and then drops its buffer.
                weakref.finalize(sys.stderr, self.notice, error)
            else:
                self.notice(error)

    @guarded
    def _on_uncaught_in_thread(self, arguments: "threading.ExceptHookArgs") -> None:
        self.make_room_for(arguments.exc_value)
        try:
            self._thread_hook(arguments)
        finally:
            self.notice(arguments.exc_value)

    @guarded
    def remove(self) -> None:
        """A hook that a later one calls stays in the chain, and only passes exceptions on."""
        self._is_armed = False
        self._reserve.release()
        for remove in self._removers:
            remove()
        if sys.excepthook == self._on_uncaught:
            sys.excepthook = self._main_hook
        if threading.excepthook == self._on_uncaught_in_thread:
            threading.excepthook = self._thread_hook


@guarded
def snapshot_on_oom(directory: PathLike, *, redact: bool = False) -> Callable[[], None]:
    """Save a snapshot into `directory` at the first out-of-memory error.

    CUDA's errors are seen as they are raised; any other when it goes uncaught, in any thread. The
    exception is not changed, and a failure to save is only logged. Returns a function that undoes
    this.
    """
    return OomWatch(Recorder(directory, redact)).remove
