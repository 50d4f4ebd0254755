"""The occasions on which `heapgraph run` saves a snapshot, in a program and in its workers."""

from __future__ import annotations

import _thread
import atexit
import os
import sys
from os import getpid
from time import monotonic

from heapgraph._guard import guarded
from heapgraph.adapters.import_hook import when_imported
from heapgraph.adapters.imported import member
from heapgraph.capture import _walker
from heapgraph.capture.host.kernel import resident_total
from heapgraph.capture.log import log
from heapgraph.capture.monitor import MONITOR, at_threading_shutdown, log_warning
from heapgraph.capture.ranks import is_lightnings_first_rank, rank_key
from heapgraph.jobs import loader
from heapgraph.jobs.address_space import keep_headroom
from heapgraph.jobs.interval import Above, Interval, Repeater
from heapgraph.jobs.oom import OomWatch, after_traceback, calling_frame
from heapgraph.jobs.recorder import Order, Recorder
from heapgraph.jobs.settings import Settings
from heapgraph.jobs.signals import SIGNALS, Listener

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MIN_WORKER_SECONDS = 10  # for a worker's end to be worth a file
SIGTERM = 15


def _error_that_ended_program() -> BaseException | None:
    """Return the exception that has left the main thread's last frame, if one has."""
    error = getattr(sys, "last_value", None)
    if not isinstance(error, BaseException):
        return None
    # A test runner or an interactive console also sets `last_value`, from inside a frame.
    first = error.__traceback__
    return error if first is None or first.tb_frame.f_back is None else None


def _has_not_compiled(error: BaseException) -> bool:
    """Return whether an error came before the script ran, which so has no heap to speak of."""
    return error.__traceback__ is None and not isinstance(error, MemoryError)


class Job:
    """Saves one last snapshot: at the uncaught exception or SIGTERM, or else at exit."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._recorder = Recorder(settings.directory, settings.redact, settings.compress)
        self._recording: Any = None  # of where tensors are made
        self._inherited_rank = settings.rank_above
        # multiprocessing's workers get their parent's variables, which may have changed since.
        if settings.rank_above is not None and (
            "--multiprocessing-fork" in sys.argv or is_lightnings_first_rank()
        ):
            self._inherited_rank = rank_key()
        atexit.register(self._on_exit)  # first, so that it runs after the program's own handlers
        log.bypass_logging(self._recorder.directory, is_quiet=self._is_worker())
        self._oom = OomWatch(self._recorder)
        self._hear_of_uncaught_errors()
        if settings.signal:
            self._listen(settings.signal, "signal", replaces_default=True)
        # A pool ends its workers by SIGTERM, and counts on their stopping at once.
        if not self._is_worker() and settings.signal != SIGTERM and sys.platform == "linux":
            self._listen(SIGTERM, "sigterm", replaces_default=False)
        if settings.stacks:
            when_imported("torch", self._record_stacks)
        self._begin(inherited_bytes=0)
        if settings.children:
            before, after = map(_walker.Uninterrupted, (self._before_fork, self._after_fork))
            os.register_at_fork(before=before, after_in_child=after)

    def _is_worker(self) -> bool:
        """Return whether this is neither the job's first process nor a rank."""
        return self._inherited_rank == rank_key()

    def _workers_to_keep(self) -> tuple[str, int] | None:
        """Return the limit on ended workers' files, which each new process applies."""
        is_first = self._inherited_rank is None
        return None if is_first else (self._settings.root, self._settings.keep)

    def _listen(self, number: int, reason: str, *, replaces_default: bool) -> None:
        def save() -> None:
            self._recorder.save_in_background(Order(reason))

        SIGNALS.add(Listener(number, save, replaces_default=replaces_default))

    def _record_stacks(self) -> None:
        if _walker.is_main_thread():
            self._recording = loader.load().record_allocations()
            self._recording.__enter__()
        else:
            log_warning("no stacks are recorded, since another thread imported torch")

    def _begin(self, inherited_bytes: int) -> None:
        settings = self._settings
        self._pid, self._began_at, self._wants_last = getpid(), monotonic(), True
        self._repeaters: list[Repeater] = []
        shared = self._recorder, settings.keep, self._workers_to_keep()
        if settings.interval:
            self._repeaters.append(Interval(*shared, settings.interval))
        if settings.above:
            self._repeaters.append(Above(*shared, settings.above, inherited_bytes))
        for repeater in self._repeaters:
            repeater.start()

    def _before_fork(self) -> None:
        self._at_fork = rank_key(), resident_total() if self._settings.above else 0

    @guarded
    def _after_fork(self) -> None:
        """Cover a forked worker, which has none of its parent's threads."""
        caller = calling_frame()
        if caller is not None and caller.f_globals.get("__name__") == "subprocess":
            return  # it only runs a `preexec_fn`
        self._inherited_rank, inherited_bytes = self._at_fork
        self._begin(inherited_bytes)
        keep_headroom()
        SIGNALS.watch_for_stalls()
        at_threading_shutdown(self._on_end_of_main_thread)

    def _on_end_of_main_thread(self) -> None:
        """Stand in for atexit in a worker of multiprocessing. Another may have threads to go on."""
        if member("multiprocessing.process", "_parent_process") is not None:
            self._on_exit()

    def _hear_of_uncaught_errors(self) -> None:
        """Stand behind Python's own hooks, so that the program finds those in their places."""
        oom = self._oom

        def before_main(*arguments: Any) -> None:
            oom.make_room_to_print(arguments[1] if len(arguments) > 1 else None)

        def before_thread(arguments: Any) -> None:
            oom.make_room_to_print(getattr(arguments, "exc_value", None))

        def after_main(_: None, kind: object, error: object, traceback: object) -> None:
            if isinstance(error, BaseException):
                after_traceback(self._on_uncaught, error)

        def after_thread(_: None, arguments: Any) -> None:
            oom.notice(arguments.exc_value)

        _walker.intercept(sys.__excepthook__, before_main, guarded(after_main))
        _walker.intercept(vars(_thread)["_excepthook"], before_thread, guarded(after_thread))

    def _on_uncaught(self, error: BaseException) -> None:
        self._oom.make_room_to_save(error)
        if error is not _error_that_ended_program():
            self._oom.notice(error)
        elif self._settle() and not _has_not_compiled(error) and not self._oom.notice(error):
            self._save_last(Order("exception", error=error))

    @guarded
    def _on_exit(self) -> None:
        """Save the last snapshot. A program's own excepthook may have kept its error from us."""
        error = _error_that_ended_program() if self._wants_last else None
        if error is not None:
            self._on_uncaught(error)
        elif self._settle():
            self._save_last(Order("exit"))

    def _is_end_worth_saving(self) -> bool:
        """A worker's is not if it had a short life, or has saved others."""
        is_old = monotonic() - self._began_at >= MIN_WORKER_SECONDS
        return not self._is_worker() or (is_old and not self._settings.interval)

    def _save_last(self, order: Order) -> None:
        if self._is_end_worth_saving():
            order.is_at_end, order.workers_to_keep = True, self._workers_to_keep()
            self._recorder.save(order)

    def _settle(self) -> bool:
        """Finish all other saving, and return whether the last snapshot is still to be saved."""
        recording, self._recording = self._recording, None
        if recording is not None:
            recording.__exit__(None, None, None)
        if getpid() != self._pid:  # a forked process that is not covered
            return False
        for repeater in self._repeaters:
            repeater.is_done = True
        MONITOR.await_all()
        wanted, self._wants_last = self._wants_last, False
        return wanted
