"""Hears of signals without the program noticing, and then lets them have their usual effect.

Programs and libraries decide what to do by the handler that they find: Lightning sets none for
Slurm's preemption if there is one already. So we intercept `signal.signal` and
`signal.getsignal`, which then set and give only the program's.

Python runs a handler only between the main thread's bytecodes. If that thread is stuck in native
code, the monitor answers in its place.
"""

from __future__ import annotations

import os

from heapgraph._guard import Hidden, guarded
from heapgraph.system import _process
from heapgraph.system.cpython import signal_module
from heapgraph.system.monitor import MONITOR, NEVER, Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# After a signal that is to end the process. Slurm and Kubernetes allow 30 s.
SECONDS_TO_START, SECONDS_TO_SAVE = 3, 20


class SignalListener(Hidden):
    """A function to call when a signal arrives.

    One that `replaces_default` is what the signal is for: the process neither ends by it nor, for
    SIGINT, raises KeyboardInterrupt. Any other listener is not inherited by a forked process.
    """

    def __init__(
        self, number: int, callback: Callable[[], object], *, replaces_default: bool
    ) -> None:
        self.number, self.callback, self.replaces_default = number, callback, replaces_default


def _is_sig_ign(handler: object) -> bool:
    return not callable(handler) and handler == signal_module.SIG_IGN


class _SignalDispatcher(Task):
    """The signals that heapgraph listens to. Only the main thread may add or remove a listener."""

    def __init__(self) -> None:
        self._listeners: list[SignalListener] = []
        self._get: Any = None  # the real `getsignal` and `signal`
        self._set: Any = None
        self._noted_natively: set[int] = set()  # the signals whose arrival native code notes
        self._fatal: set[int] = set()  # those that are to end the process
        self._answer = guarded(self._answer_on_main_thread)

    def add(self, listener: SignalListener) -> None:
        """Add a listener, and install our handler for its signal in front of the program's."""
        if self._get is None:
            self._get = _process.intercept(signal_module.getsignal, None, self._after_get)
            self._set = _process.intercept(signal_module.signal, None, guarded(self._after_set))
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(after_in_child=_process.Uninterrupted(self._after_fork))
        self._listeners = [*self._listeners, listener]
        program_handler = signal_module.getsignal(listener.number)
        # None stands for a handler that native code has set, which Python cannot call.
        if listener.replaces_default or not (
            program_handler is None or _is_sig_ign(program_handler)
        ):
            self._install_handler(listener.number, program_handler)
        self.watch_for_stalls()

    def remove(self, listener: SignalListener) -> None:
        """Remove a listener, and restore the program's handler if it was the signal's last."""
        self._listeners = [each for each in self._listeners if each is not listener]
        found = self._get(listener.number)
        program_handler = _process.programs_handler(found)
        if program_handler is not found:
            self._install_handler(listener.number, program_handler)

    def watch_for_stalls(self) -> None:
        """Have the monitor answer for a stuck main thread. A forked process starts without that."""
        MONITOR.add(self, NEVER)

    def _listeners_of(self, number: int) -> list[SignalListener]:
        return [listener for listener in self._listeners if listener.number == number]

    def _after_get(self, handler: object, *_: object) -> object:
        """Have `signal.getsignal` return the program's handler in place of ours."""
        return _process.programs_handler(handler)

    def _after_set(self, previous: object, number: int, handler: object) -> object:
        """After `signal.signal`, put our handler back in front. Returns the program's last one."""
        if self._listeners_of(number) and not _is_sig_ign(handler):
            self._install_handler(int(number), handler)
        return _process.programs_handler(previous)

    def _install_handler(self, number: int, program_handler: object) -> None:
        """Put our handler before the program's, or the program's back if nobody listens."""
        listeners = self._listeners_of(number)
        self._noted_natively.discard(number)
        self._fatal.discard(number)
        if not listeners:
            self._set(number, signal_module.SIG_DFL if program_handler is None else program_handler)
            return
        if not callable(program_handler) and not any(each.replaces_default for each in listeners):
            self._fatal.add(number)
        self._set(number, _process.handler_before(self._answer, program_handler))
        # Native code need not expect EINTR from a signal that the program has no handler for.
        is_fatal = number in self._fatal
        restarts = not callable(program_handler) and not is_fatal
        if _process.front_signal(number, restarts, SECONDS_TO_START if is_fatal else 0):
            self._noted_natively.add(number)
        elif is_fatal:  # without a timer, native code could keep the process alive
            self._set(number, program_handler)

    def _is_pending(self, number: int) -> bool:
        """Return whether a signal has really arrived, and no other thread has answered it."""
        # `interrupt_main` only pretends that one has.
        return number not in self._noted_natively or _process.signal_age(number) >= 0

    def _call_listeners_if_pending(self, number: int) -> None:
        if self._is_pending(number):
            _process.clear_signal(number)
            for listener in self._listeners_of(number):
                listener.callback()

    def _save_and_die(self, number: int) -> None:
        """Call a fatal signal's listeners, wait for their snapshots, and die by the signal."""
        if self._is_pending(number):
            try:
                _process.postpone_death(SECONDS_TO_SAVE)
                MONITOR.exclusively(lambda: self._call_listeners_if_pending(number))
                MONITOR.await_all(SECONDS_TO_SAVE)
            finally:
                _process.die_by(number)

    def _answer_signal(self, number: int) -> None:
        """Call a signal's listeners, and end the process afterwards if the signal is fatal."""
        # For a fatal one the other threads are stopped first, since under `python` they are dead.
        if number in self._fatal:
            MONITOR.alone(lambda: self._save_and_die(number))
        else:
            MONITOR.exclusively(lambda: self._call_listeners_if_pending(number))

    def _answer_on_main_thread(self, number: int) -> bool:
        """Answer a signal, and return whether the program's handler is to be called too."""
        program_handler = signal_module.getsignal(number)
        self._answer_signal(number)
        if program_handler is signal_module.default_int_handler:
            return not any(each.replaces_default for each in self._listeners_of(number))
        return callable(program_handler)

    def step(self) -> float:
        """Answer the signals that the main thread has not. Returns the seconds until next time."""
        delay = NEVER
        for number in list(self._noted_natively):
            if (age := _process.signal_age(number)) < 0:
                continue
            if age < _process.GRACE_SECONDS and number not in self._fatal:
                delay = min(delay, _process.GRACE_SECONDS - age)
            else:
                self._answer_for_stuck_main_thread(number)
        return delay

    def _answer_for_stuck_main_thread(self, number: int) -> None:
        MONITOR.afterwards(lambda: self._answer_signal(number))

    def _after_fork(self) -> None:
        """Forget the parent's signals. A pool counts on SIGTERM to end its workers at once.

        The handlers stay, and only pass the signal on.
        """
        for listener in self._listeners:
            _process.clear_signal(listener.number)
        self._listeners = [each for each in self._listeners if each.replaces_default]


SIGNALS = _SignalDispatcher()
