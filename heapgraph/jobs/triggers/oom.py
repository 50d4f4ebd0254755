"""Saves a snapshot when memory runs out, while the failing frames are alive."""

from __future__ import annotations

import sys
from _io import StringIO
from _weakref import ref

from heapgraph._failures import is_our_frame
from heapgraph._guard import guarded
from heapgraph.adapters.out_of_memory import observe_out_of_memory, out_of_memory_in
from heapgraph.capture._walker import Spare
from heapgraph.jobs.address_space import keep_headroom
from heapgraph.jobs.recorder import Order, Recorder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

MAX_FAILED_SAVES = 3  # at a device's failures, of which a search for the batch size has many
# Address space for after a MemoryError. From Python 3.13, a traceback takes all that it finds.
TRACEBACK_BYTES, FORK_BYTES = 2**21, 2**22

_awaited_buffers: list[object] = []


def after_traceback(function: Callable[[BaseException], object], error: BaseException) -> None:
    """From an excepthook, call a function as soon as the traceback has really been printed."""
    if isinstance(sys.stderr, StringIO):
        # An outer hook, such as torch.distributed's, prints it and then drops its buffer.
        waiting = [error]
        _awaited_buffers.append(ref(sys.stderr, guarded(lambda _: function(waiting.pop()))))
    else:
        function(error)


def calling_frame() -> FrameType | None:
    """Return the innermost frame of this thread that is not heapgraph's."""
    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    while frame is not None and is_our_frame(frame):
        frame = frame.f_back
    return frame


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
        self._for_traceback, self._for_fork = Spare(TRACEBACK_BYTES), Spare(FORK_BYTES)
        self._removers = observe_out_of_memory(self)
        keep_headroom()

    def _save_at_failure(self, order: Order) -> bool:
        is_saved = self._recorder.save(order)
        if not is_saved:
            self._failed_saves += 1
        return is_saved

    def allocation_failed(self, request: tuple[Any, ...] | None = None) -> None:
        is_wanted = self._awaits_allocator and self._failed_saves < MAX_FAILED_SAVES
        self._awaits_allocator = False  # in case another thread fails meanwhile
        order = Order("oom", request=request)
        self._has_latest_failure = is_wanted and self._save_at_failure(order)
        self._awaits_allocator = is_wanted and not self._has_latest_failure

    def error_raised(self, error: BaseException) -> None:
        is_saved, self._has_latest_failure = self._has_latest_failure, False
        if not self._awaits_error or self._failed_saves >= MAX_FAILED_SAVES:
            return
        self._awaits_error = False
        # Without a frame the error is on its way to the hook, which knows more.
        if not is_saved and calling_frame() is not None:
            is_saved = self._save_at_failure(Order("oom", error=error, is_uncaught=False))
        if is_saved:
            self._first_error, self._awaits_allocator = ref(error), False
        else:
            self._awaits_error = True

    def make_room_to_print(self, error: object) -> None:
        if isinstance(error, MemoryError):
            self._for_traceback.release()

    def make_room_to_save(self, error: object) -> None:
        if isinstance(error, MemoryError):
            self._release_all()

    def _release_all(self) -> None:
        self._for_traceback.release()
        self._for_fork.release()

    def notice(self, error: BaseException | None) -> bool:
        """Save an uncaught exception if that is due. Returns whether it needs no other snapshot.

        It may be asked twice.
        """
        self.make_room_to_save(error)
        if error is None or (cause := out_of_memory_in(error)) is None:
            return False
        if self._is_armed:
            self._is_armed = False
            self._release_all()
            if not (self._first_error() is cause or self._recorder.save(Order("oom", error=error))):
                self._is_armed = True
                return True  # another attempt would fail in the same way
            self._uncaught_id = id(cause)
        return self._uncaught_id == id(cause)

    def remove(self) -> None:
        self._is_armed = False
        self._release_all()
        for remove in self._removers:
            remove()
