"""The calls with which a program has itself saved at an out-of-memory error, or on a signal."""

import signal as signals
import sys
import threading
from collections.abc import Callable
from types import TracebackType

from heapgraph._guard import guarded
from heapgraph.graph.atomic import PathLike
from heapgraph.jobs import writer  # noqa: F401  # now, while there is memory for it
from heapgraph.jobs.recorder import SnapshotRequest, SnapshotSaver
from heapgraph.jobs.triggers.oom import OomWatch, call_after_traceback
from heapgraph.jobs.triggers.signals import SIGNALS, SignalListener
from heapgraph.system import _process

DEFAULT_SIGNAL = "SIGUSR1"
UNCATCHABLE = ("SIGKILL", "SIGSTOP")
FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT")


def signal_number(signal: int | str) -> int:
    """Return the number of a signal that is given as one, or by a name with or without SIG."""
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


def _require_main_thread(action: str) -> None:
    if not _process.is_main_thread():
        raise RuntimeError(f"only the main thread can {action} a signal handler")


@guarded
def snapshot_on_signal(
    directory: PathLike, signal: int | str = DEFAULT_SIGNAL, *, redact: bool = False
) -> Callable[[], None]:
    """Save a snapshot into `directory` at each `signal`, pausing only to fork.

    It also works while the main thread waits in native code. The program's own Python handler still
    runs, and a failure to save is only logged. Returns a function that undoes this.
    """
    recorder, number = SnapshotSaver(directory, redact), signal_number(signal)
    _require_main_thread("set")
    listener = SignalListener(
        number,
        lambda: recorder.save_in_background(SnapshotRequest("signal")),
        replaces_default=True,
    )
    SIGNALS.add(listener)

    @guarded
    def undo() -> None:
        _require_main_thread("remove")
        SIGNALS.remove(listener)

    return undo


class _ChainedExceptHooks:
    """Tells a watch of uncaught exceptions, after the hooks that were there before."""

    def __init__(self, watch: OomWatch) -> None:
        self._watch = watch
        self._main_hook, sys.excepthook = sys.excepthook, self._on_uncaught
        self._thread_hook, threading.excepthook = threading.excepthook, self._on_uncaught_in_thread

    @guarded
    def _on_uncaught(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        """Call the earlier excepthook, and then save a snapshot if memory has run out."""
        self._watch.free_reserve_for_traceback(error)
        # The traceback comes first: a process this short of memory may be killed while it saves.
        try:
            self._main_hook(kind, error, traceback)
        finally:
            call_after_traceback(self._watch.save_if_oom, error)

    @guarded
    def _on_uncaught_in_thread(self, arguments: "threading.ExceptHookArgs") -> None:
        """Call the earlier hook for threads, and then save a snapshot if memory has run out."""
        self._watch.free_reserve_for_traceback(arguments.exc_value)
        try:
            self._thread_hook(arguments)
        finally:
            self._watch.save_if_oom(arguments.exc_value)

    @guarded
    def remove(self) -> None:
        """Stop watching, and restore the earlier excepthooks unless others have been set since."""
        # A hook that a later one calls stays in the chain, and only passes exceptions on.
        self._watch.remove()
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
    return _ChainedExceptHooks(OomWatch(SnapshotSaver(directory, redact))).remove
