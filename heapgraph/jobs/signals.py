"""Saves a snapshot on a signal, and lets the job go on."""

import signal as signals
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from types import FrameType

from heapgraph._guard import Suspension, guarded, guarded_with_exit
from heapgraph.graph.atomic import PathLike
from heapgraph.jobs.recorder import Recorder
from heapgraph.jobs.stalls import STALLS

DEFAULT = "SIGUSR1"
UNCATCHABLE = ("SIGKILL", "SIGSTOP")
FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT")


def signal_number(signal: int | str) -> int:
    """From a number, or a name with or without SIG."""
    if isinstance(signal, str):
        name = f"SIG{signal.upper().removeprefix('SIG')}"
        number = int(signal) if signal.isdecimal() else signals.Signals.__members__.get(name, 0)
    elif isinstance(signal, int):
        number = signal
    else:
        raise TypeError(f"signal must be a number or a name, not a {type(signal).__name__}")
    if number not in signals.valid_signals():
        raise ValueError(f"{signal!r} is not a signal on this system")
    for name in UNCATCHABLE + FAULTS:
        if number == signals.Signals.__members__.get(name):
            why = "it cannot be caught" if name in UNCATCHABLE else "a job cannot go on after it"
            raise ValueError(f"{name} cannot be used: {why}")
    return int(number)


class SignalWatch:
    """Saves a snapshot at each signal, and then calls the handler that was there before."""

    def __init__(self, recorder: Recorder, number: int) -> None:
        if threading.current_thread() is not threading.main_thread():
            raise RuntimeError("only the main thread can set a signal handler")
        self._recorder, self._number = recorder, number
        self._is_active = True
        self._late_answer: Future[Path] | None = None
        self._previous = signals.getsignal(number)
        self._handler = guarded_with_exit(self._handle)
        signals.signal(number, self._handler)
        if self.watch_for_stalls() and not callable(self._previous):
            # Native code need not expect EINTR, and the signal is answered without it.
            signals.siginterrupt(number, False)

    def watch_for_stalls(self) -> bool:
        """A forked child does not, until it calls this."""
        return STALLS.watch(self._number, self._answer_late)

    def _answer_late(self) -> None:
        self._late_answer = Future()  # the main thread may wake before the real one is made
        answer = self._recorder.save_in_background("signal")
        self._late_answer = self._late_answer and answer

    def _handle(self, outside: Suspension, number: int, frame: FrameType | None) -> None:
        STALLS.acknowledge(number)
        late, self._late_answer = self._late_answer, None
        was_answered = late is not None and not (late.done() and late.exception())
        if self._is_active and not was_answered:
            self._recorder.save_in_background("signal")
        # Schedulers announce preemption with SIGUSR1 too, and the job must still hear of it.
        previous = self._previous
        stops_job = previous is signals.default_int_handler and self._is_active
        if callable(previous) and not stops_job:
            outside(previous, number, frame)

    @guarded
    def remove(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            raise RuntimeError("only the main thread can remove a signal handler")
        self._is_active = False
        STALLS.unwatch(self._number, self._answer_late)
        if signals.getsignal(self._number) is self._handler:
            # None stands for a handler that native code set, which Python cannot put back.
            previous = signals.SIG_DFL if self._previous is None else self._previous
            signals.signal(self._number, previous)


@guarded
def snapshot_on_signal(
    directory: PathLike, signal: int | str = DEFAULT, *, redact: bool = False
) -> Callable[[], None]:
    """Save a snapshot into `directory` at each `signal`, pausing only to fork.

    It also works while the main thread waits in native code. An earlier Python handler still runs,
    and a failure to save is only logged. Returns a function that undoes this.
    """
    return SignalWatch(Recorder(directory, redact), signal_number(signal)).remove
