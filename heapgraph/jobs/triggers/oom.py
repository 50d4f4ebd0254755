"""Saves a snapshot when memory runs out, while the failing frames are alive."""

from __future__ import annotations

import sys
from _io import StringIO
from _weakref import ref

from heapgraph._failures import is_our_frame
from heapgraph._guard import guarded
from heapgraph.adapters.out_of_memory import observe_out_of_memory, out_of_memory_in
from heapgraph.jobs.address_space import keep_headroom
from heapgraph.jobs.recorder import SnapshotRequest, SnapshotSaver
from heapgraph.system._process import ReservedMemory
from heapgraph.system.cpython import current_frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

MAX_FAILED_SAVES = 3  # at a device's failures, of which a search for the batch size has many
# Address space for after a MemoryError. In newer Pythons, a traceback takes all that it finds.
TRACEBACK_BYTES, FORK_BYTES = 2**21, 2**22

_awaited_buffers: list[object] = []


def call_after_traceback(function: Callable[[BaseException], object], error: BaseException) -> None:
    """Call a function as soon as an excepthook's traceback has really been printed."""
    if isinstance(sys.stderr, StringIO):
        # An outer hook, such as torch.distributed's, prints it and then drops its buffer.
        waiting = [error]
        _awaited_buffers.append(ref(sys.stderr, guarded(lambda _: function(waiting.pop()))))
    else:
        function(error)


def calling_frame() -> FrameType | None:
    """Return the innermost frame of this thread that is not heapgraph's."""
    frame: FrameType | None = current_frame()
    while frame is not None and is_our_frame(frame):
        frame = frame.f_back
    return frame


class OomWatch:
    """Saves at a device's first failure, and at the first uncaught one unless that is the same.

    A program may catch a failure and go on for hours, as a search for the batch size does. A
    failure that native code catches is saved too if it comes first, but is not counted as the
    first. Nor is any that could not be saved.
    """

    def __init__(self, recorder: SnapshotSaver) -> None:
        self._recorder = recorder
        self._is_armed = True  # for an uncaught error
        self._awaits_allocator = self._awaits_error = True
        self._has_latest_failure = False  # the allocator's latest failure is the one that was saved
        self._first_error: Callable[[], BaseException | None] = lambda: None  # once it is saved
        self._uncaught_id = 0  # likewise; built-in errors take no weak reference
        self._failed_saves = 0
        self._for_traceback = ReservedMemory(TRACEBACK_BYTES)
        self._for_fork = ReservedMemory(FORK_BYTES)
        self._removers = observe_out_of_memory(self)
        keep_headroom()

    def _save_and_count_failure(self, order: SnapshotRequest) -> bool:
        is_saved = self._recorder.save(order)
        if not is_saved:
            self._failed_saves += 1
        return is_saved

    def allocation_failed(self, request: tuple[Any, ...] | None = None) -> None:
        """Save a snapshot at the first failure of a device's allocator."""
        is_wanted = self._awaits_allocator and self._failed_saves < MAX_FAILED_SAVES
        self._awaits_allocator = False  # in case another thread fails meanwhile
        order = SnapshotRequest("oom", request=request)
        self._has_latest_failure = is_wanted and self._save_and_count_failure(order)
        self._awaits_allocator = is_wanted and not self._has_latest_failure

    def error_raised(self, error: BaseException) -> None:
        """Save a snapshot at the first out-of-memory exception, unless its failure has one."""
        is_saved, self._has_latest_failure = self._has_latest_failure, False
        if not self._awaits_error or self._failed_saves >= MAX_FAILED_SAVES:
            return
        self._awaits_error = False
        # Without a frame the error is on its way to the hook, which knows more.
        if not is_saved and calling_frame() is not None:
            is_saved = self._save_and_count_failure(
                SnapshotRequest("oom", error=error, is_uncaught=False)
            )
        if is_saved:
            self._first_error, self._awaits_allocator = ref(error), False
        else:
            self._awaits_error = True

    def free_reserve_for_traceback(self, error: object) -> None:
        if isinstance(error, MemoryError):
            self._for_traceback.release()

    def free_reserves_for_snapshot(self, error: object) -> None:
        if isinstance(error, MemoryError):
            self._free_reserves()

    def _free_reserves(self) -> None:
        self._for_traceback.release()
        self._for_fork.release()

    def save_if_oom(self, error: BaseException | None) -> bool:
        """Save a snapshot at the first uncaught out-of-memory error.

        Returns whether this error needs no other snapshot. It may be called twice for one error.
        """
        self.free_reserves_for_snapshot(error)
        if error is None or (cause := out_of_memory_in(error)) is None:
            return False
        if self._is_armed:
            self._is_armed = False
            self._free_reserves()
            if not (
                self._first_error() is cause
                or self._recorder.save(SnapshotRequest("oom", error=error))
            ):
                self._is_armed = True
                return True  # another attempt would fail in the same way
            self._uncaught_id = id(cause)
        return self._uncaught_id == id(cause)

    def remove(self) -> None:
        """Stop watching for out-of-memory errors, and free the reserved memory."""
        self._is_armed = False
        self._free_reserves()
        for remove in self._removers:
            remove()
