"""Hears of signals without the program noticing, and then lets them have their usual effect.

Programs and libraries decide what to do by the handler that they find: Lightning sets none for
Slurm's preemption if there is one already. So ours stands behind `signal.signal` and
`signal.getsignal`, which set and give only the program's.

Python runs a handler only between the main thread's bytecodes. If that thread is stuck in native
code, the monitor answers in its place.
"""

from __future__ import annotations

import os
import sys

from heapgraph._guard import Hidden, guarded
from heapgraph.capture import _walker
from heapgraph.capture.monitor import MONITOR, NEVER, Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# After a signal that is to end the process. Slurm and Kubernetes allow 30 s.
SECONDS_TO_START, SECONDS_TO_SAVE = 3, 20
_signal: Any = sys.modules["_signal"]


class Listener(Hidden):
    """Who is told of a signal.

    One that `replaces_default` is what the signal is for: the process neither ends by it nor, for
    SIGINT, raises KeyboardInterrupt. Any other listener is not inherited by a forked process.
    """

    def __init__(self, number: int, hear: Callable[[], object], *, replaces_default: bool) -> None:
        self.number, self.hear, self.replaces_default = number, hear, replaces_default


def _is_ignoring(handler: object) -> bool:
    return not callable(handler) and handler == _signal.SIG_IGN


class _Signals(Task):
    """The signals that heapgraph listens to. Only the main thread may add or remove a listener."""

    def __init__(self) -> None:
        self._listeners: list[Listener] = []
        self._get: Any = None  # the real `getsignal` and `signal`
        self._set: Any = None
        self._fronted: set[int] = set()  # the signals whose arrival native code notes
        self._fatal: set[int] = set()  # those that are to end the process
        self._answer = guarded(self._answer_on_main_thread)

    def add(self, listener: Listener) -> None:
        if self._get is None:
            self._get = _walker.intercept(_signal.getsignal, None, self._as_programs)
            self._set = _walker.intercept(_signal.signal, None, guarded(self._after_set))
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(after_in_child=_walker.Uninterrupted(self._after_fork))
        self._listeners = [*self._listeners, listener]
        programs = _signal.getsignal(listener.number)
        # None stands for a handler that native code has set, which Python cannot call.
        if listener.replaces_default or not (programs is None or _is_ignoring(programs)):
            self._stand_before(listener.number, programs)
        self.watch_for_stalls()

    def remove(self, listener: Listener) -> None:
        self._listeners = [each for each in self._listeners if each is not listener]
        found = self._get(listener.number)
        programs = _walker.programs_handler(found)
        if programs is not found:
            self._stand_before(listener.number, programs)

    def watch_for_stalls(self) -> None:
        """Have the monitor answer for a stuck main thread. A forked process starts without that."""
        MONITOR.add(self, NEVER)

    def _listening_to(self, number: int) -> list[Listener]:
        return [listener for listener in self._listeners if listener.number == number]

    def _as_programs(self, handler: object, *_: object) -> object:
        return _walker.programs_handler(handler)

    def _after_set(self, previous: object, number: int, handler: object) -> object:
        if self._listening_to(number) and not _is_ignoring(handler):
            self._stand_before(int(number), handler)
        return _walker.programs_handler(previous)

    def _stand_before(self, number: int, programs: object) -> None:
        """Put our handler before the program's, or the program's back if nobody listens."""
        listeners = self._listening_to(number)
        self._fronted.discard(number)
        self._fatal.discard(number)
        if not listeners:
            self._set(number, _signal.SIG_DFL if programs is None else programs)
            return
        if not callable(programs) and not any(each.replaces_default for each in listeners):
            self._fatal.add(number)
        self._set(number, _walker.handler_before(self._answer, programs))
        # Native code need not expect EINTR from a signal that the program has no handler for.
        is_fatal = number in self._fatal
        restarts = not callable(programs) and not is_fatal
        if _walker.front_signal(number, restarts, SECONDS_TO_START if is_fatal else 0):
            self._fronted.add(number)
        elif is_fatal:  # without a timer, native code could keep the process alive
            self._set(number, programs)

    def _has_come(self, number: int) -> bool:
        """Return False if the other thread has answered, or `interrupt_main` is only pretending."""
        return number not in self._fronted or _walker.signal_age(number) >= 0

    def _tell_listeners(self, number: int) -> None:
        if self._has_come(number):
            _walker.clear_signal(number)
            for listener in self._listening_to(number):
                listener.hear()

    def _save_and_die(self, number: int) -> None:
        """Answer a fatal signal. Stop the other threads first, as under `python` they are dead."""
        if self._has_come(number):
            try:
                _walker.postpone_death(SECONDS_TO_SAVE)
                MONITOR.exclusively(lambda: self._tell_listeners(number))
                MONITOR.await_all(SECONDS_TO_SAVE)
            finally:
                _walker.die_by(number)

    def _answer_signal(self, number: int) -> None:
        if number in self._fatal:
            MONITOR.alone(lambda: self._save_and_die(number))
        else:
            MONITOR.exclusively(lambda: self._tell_listeners(number))

    def _answer_on_main_thread(self, number: int) -> bool:
        """Return whether the program's handler is to be called."""
        programs = _signal.getsignal(number)
        self._answer_signal(number)
        if programs is _signal.default_int_handler:
            return not any(each.replaces_default for each in self._listening_to(number))
        return callable(programs)

    def step(self) -> float:
        delay = NEVER
        for number in list(self._fronted):
            if (age := _walker.signal_age(number)) < 0:
                continue
            if age < _walker.GRACE_SECONDS and number not in self._fatal:
                delay = min(delay, _walker.GRACE_SECONDS - age)
            else:
                self._answer_late(number)
        return delay

    def _answer_late(self, number: int) -> None:
        MONITOR.afterwards(lambda: self._answer_signal(number))

    def _after_fork(self) -> None:
        """Forget the parent's signals. A pool counts on SIGTERM to end its workers at once.

        The handlers stay, and only pass the signal on.
        """
        for listener in self._listeners:
            _walker.clear_signal(listener.number)
        self._listeners = [each for each in self._listeners if each.replaces_default]


SIGNALS = _Signals()
