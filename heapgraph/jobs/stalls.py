"""Answers a signal that the main thread cannot, because it is stuck in native code.

Python runs a handler only between the main thread's bytecodes, but its C handler writes the
signal's number to the wakeup descriptor at once. A thread reads those numbers, and the Python
handler writes a receipt to the same pipe. A number that no receipt follows is overdue.
"""

import _thread
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from heapgraph._background import leave_signals_to_others

GRACE_SECONDS = 1.0
HIGH_DESCRIPTOR = 900  # below the usual limit
RECEIPT = 128  # added to a signal's number


def _high_pipe() -> tuple[int, int]:
    """A daemon closes what it has inherited, and its next files then get the lowest numbers."""
    import fcntl

    ends = list(os.pipe())
    for at, low in enumerate(ends):
        with suppress(OSError):
            ends[at] = fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR)
            os.close(low)
    return ends[0], ends[1]


class Stalls:
    """There is one wakeup descriptor, so there is one of these. Call it from the main thread."""

    def __init__(self) -> None:
        self._callbacks: dict[int, Callable[[], None]] = {}
        self._pipe: tuple[int, int] | None = None
        self._knows_of_forks = False

    def watch(self, number: int, overdue: Callable[[], None]) -> bool:
        """False if the wakeup descriptor is taken, as it is by an event loop, and on Windows."""
        if not hasattr(select, "poll") or (self._pipe is None and not self._start()):
            return False
        self._callbacks[number] = overdue
        return True

    def unwatch(self, number: int, overdue: Callable[[], None]) -> None:
        if self._callbacks.get(number) == overdue:
            del self._callbacks[number]
        if not self._callbacks:
            self._stop()

    def acknowledge(self, number: int) -> None:
        if self._pipe is not None:
            with suppress(OSError):
                os.write(self._pipe[1], bytes([number + RECEIPT]))

    def _start(self) -> bool:
        if not self._knows_of_forks:
            self._knows_of_forks = True
            os.register_at_fork(after_in_child=self._after_fork)
        reader, writer = self._pipe = _high_pipe()
        os.set_blocking(writer, False)
        taken = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        if taken != -1:
            signal.set_wakeup_fd(taken)
        else:
            with suppress(RuntimeError):
                # Unlike a Thread, it is not met by a program that joins threading.enumerate().
                _thread.start_new_thread(self._listen, (reader,))
                return True
        self._stop()
        os.close(reader)
        return False

    def _stop(self) -> None:
        """Closing the pipe ends the thread."""
        if self._pipe is not None:
            writer, self._pipe = self._pipe[1], None
            current = signal.set_wakeup_fd(-1)
            if current != writer:
                with suppress(OSError, ValueError):
                    signal.set_wakeup_fd(current)
            os.close(writer)

    def _after_fork(self) -> None:
        """A worker's signals are not its parent's."""
        if self._pipe is not None:
            with suppress(OSError):
                os.close(self._pipe[0])
                self._stop()

    def _listen(self, reader: int) -> None:
        leave_signals_to_others()
        due: dict[int, float] = {}
        poll = select.poll()  # a selector's Python frames would be in every snapshot
        poll.register(reader, select.POLLIN)
        with suppress(OSError):
            while True:
                wait = max(min(due.values()) - time.monotonic(), 0) * 1000 if due else None
                if poll.poll(wait):
                    numbers = os.read(reader, 4096)
                    if not numbers:
                        return os.close(reader)
                    for number in numbers:
                        if number >= RECEIPT:
                            due.pop(number - RECEIPT, None)
                        elif number in self._callbacks:
                            due.setdefault(number, time.monotonic() + GRACE_SECONDS)
                    continue
                for number in [n for n, moment in due.items() if moment <= time.monotonic()]:
                    del due[number]
                    if overdue := self._callbacks.get(number):
                        overdue()


STALLS = Stalls()
