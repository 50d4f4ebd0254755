"""The occasions on which `heapgraph run` saves a snapshot, in a program and in its workers."""

from __future__ import annotations

import atexit
import os
import sys
from os import getpid
from time import monotonic

from heapgraph._guard import guarded
from heapgraph.capture.ranks import is_lightnings_first_rank, rank_key
from heapgraph.jobs import loader
from heapgraph.jobs.address_space import keep_headroom
from heapgraph.jobs.recorder import SnapshotRequest, SnapshotSaver
from heapgraph.jobs.run.settings import Settings
from heapgraph.jobs.triggers.interval import IntervalTrigger, RepeatingTrigger, ThresholdTrigger
from heapgraph.jobs.triggers.oom import OomWatch, call_after_traceback, calling_frame
from heapgraph.jobs.triggers.paced import PacedTrigger
from heapgraph.jobs.triggers.schedule import ENOUGH
from heapgraph.jobs.triggers.signals import SIGNALS, SignalListener
from heapgraph.system import _process
from heapgraph.system.copies import COPIED_PAGES
from heapgraph.system.cpython import (
    at_threading_shutdown,
    default_thread_excepthook,
    worker_process_name,
)
from heapgraph.system.import_hook import when_imported
from heapgraph.system.log import log
from heapgraph.system.monitor import MONITOR, log_warning
from heapgraph.system.procfs import resident_total

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MIN_WORKER_SECONDS = 10  # for a worker's end to be worth a file
MIN_BEFORE_EXIT = 2  # snapshots, beside which a diagnosis leaves out one from the exit
SIGTERM = 15


def _error_that_ended_program() -> BaseException | None:
    """Return the exception that has left the main thread's last frame, if one has."""
    error = getattr(sys, "last_value", None)
    if not isinstance(error, BaseException):
        return None
    # A test runner or an interactive console also sets `last_value`, from inside a frame.
    first = error.__traceback__
    return error if first is None or first.tb_frame.f_back is None else None


def _failed_to_compile(error: BaseException) -> bool:
    """Return whether an error came before the script ran, so that there is no heap to save."""
    return error.__traceback__ is None and not isinstance(error, MemoryError)


class Job:
    """Sets up a process's triggers, and saves a last snapshot at an error, SIGTERM or exit."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._recorder = SnapshotSaver(settings.directory, settings.redact, settings.compress)
        self._recorder.is_quiet = bool(settings.end_marker)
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
        self._intercept_excepthooks()
        if settings.signal:
            SIGNALS.add(SignalListener(settings.signal, self._on_signal, replaces_default=True))
        # A pool ends its workers by SIGTERM, and counts on their stopping at once.
        if not self._is_worker() and settings.signal != SIGTERM and sys.platform == "linux":
            SIGNALS.add(SignalListener(SIGTERM, self._on_sigterm, replaces_default=False))
        if settings.stacks:
            when_imported("torch", self._start_recording_allocations)
        self._begin(inherited_bytes=0, is_fork=False)
        if settings.children:
            before, after = map(_process.Uninterrupted, (self._before_fork, self._after_fork))
            os.register_at_fork(before=before, after_in_child=after)

    def _is_worker(self) -> bool:
        """Return whether this is neither the job's first process nor a rank."""
        return self._inherited_rank == rank_key()

    def _workers_to_keep(self) -> tuple[str, int] | None:
        """Return the job's first process and `--keep`, for deleting ended workers' files."""
        is_first = self._inherited_rank is None  # each other process does that
        return None if is_first else (self._settings.root, self._settings.keep)

    def _on_signal(self) -> None:
        self._recorder.save_in_background(SnapshotRequest("signal"))

    def _on_sigterm(self) -> None:
        """Save a snapshot, since the process is about to end. `diagnose` may have had its last."""
        if self._paced is None or (self._paced.is_principal and not self._paced.is_done):
            self._recorder.save_in_background(SnapshotRequest("sigterm"))
        if self._paced is not None:
            self._paced.wind_up()

    def _start_recording_allocations(self) -> None:
        if _process.is_main_thread():
            self._recording = loader.load("heapgraph.adapters.recording").record_allocations()
            self._recording.__enter__()
        else:
            log_warning("no stacks are recorded, since another thread imported torch")

    def _begin(self, inherited_bytes: int, *, is_fork: bool) -> None:
        """Start this process's clock, and its triggers that save repeatedly."""
        settings = self._settings
        self._pid, self._began_at, self._wants_last = getpid(), monotonic(), True
        self._repeaters: list[RepeatingTrigger] = []
        shared = self._recorder, settings.keep, self._workers_to_keep()
        if settings.interval:
            self._repeaters.append(IntervalTrigger(*shared, settings.interval))
        if settings.above:
            self._repeaters.append(ThresholdTrigger(*shared, settings.above, inherited_bytes))
        for repeater in self._repeaters:
            repeater.start()
        self._paced: PacedTrigger | None = None
        if settings.end_marker:
            job_age = self._began_at - settings.began_at if self._is_worker() else None
            self._paced = PacedTrigger(self._recorder, settings, job_age, is_fork=is_fork)
            self._paced.start()

    def _before_fork(self) -> None:
        """Note the rank and the resident memory that a forked worker will inherit."""
        self._at_fork = rank_key(), resident_total() if self._settings.above else 0

    @guarded
    def _after_fork(self) -> None:
        """Set up the triggers again in a forked worker, which has none of its parent's threads."""
        caller = calling_frame()
        if caller is not None and caller.f_globals.get("__name__") == "subprocess":
            return  # it only runs a `preexec_fn`
        self._inherited_rank, inherited_bytes = self._at_fork
        COPIED_PAGES.begin()
        self._begin(inherited_bytes, is_fork=True)
        keep_headroom()
        SIGNALS.watch_for_stalls()
        at_threading_shutdown(self._on_end_of_main_thread)

    def _on_end_of_main_thread(self) -> None:
        """Save the last snapshot in a worker of multiprocessing, which skips atexit."""
        # Any other process may have threads that go on.
        if worker_process_name() is not None:
            self._on_exit()

    def _intercept_excepthooks(self) -> None:
        """Arrange to save a snapshot at an uncaught out-of-memory error, in any thread.

        The built-in hooks are patched in place, so `sys.excepthook` looks unchanged.
        """
        oom = self._oom

        def before_main_hook(*arguments: Any) -> None:
            oom.free_reserve_for_traceback(arguments[1] if len(arguments) > 1 else None)

        def before_thread_hook(arguments: Any) -> None:
            oom.free_reserve_for_traceback(getattr(arguments, "exc_value", None))

        def after_main_hook(_: None, kind: object, error: object, traceback: object) -> None:
            if isinstance(error, BaseException):
                call_after_traceback(self._on_uncaught, error)

        def after_thread_hook(_: None, arguments: Any) -> None:
            oom.save_if_oom(arguments.exc_value)

        _process.intercept(sys.__excepthook__, before_main_hook, guarded(after_main_hook))
        _process.intercept(
            default_thread_excepthook, before_thread_hook, guarded(after_thread_hook)
        )

    def _on_uncaught(self, error: BaseException) -> None:
        """Save a snapshot if an uncaught error is for lack of memory, or has ended the program."""
        self._oom.free_reserves_for_snapshot(error)
        if error is not _error_that_ended_program():
            self._oom.save_if_oom(error)
        elif (
            self._finish_other_saves()
            and not _failed_to_compile(error)
            and not self._oom.save_if_oom(error)
        ):
            self._save_last_snapshot(SnapshotRequest("exception", error=error))

    @guarded
    def _on_exit(self) -> None:
        """Save the last snapshot. A program's own excepthook may have kept its error from us."""
        error = _error_that_ended_program() if self._wants_last else None
        if error is not None:
            self._on_uncaught(error)
        elif self._finish_other_saves():
            self._save_last_snapshot(SnapshotRequest("exit"))
        if self._paced is not None:
            MONITOR.await_all()

    def _is_end_worth_saving(self, reason: str) -> bool:
        """Return whether to save at the end: not in a short-lived worker, or one with intervals.

        `diagnose` saves then only if it has too few others, since the job may be tidying up.
        """
        if self._paced is not None:
            wanted = MIN_BEFORE_EXIT if reason == "exit" else ENOUGH
            return self._paced.is_principal and self._paced.count < wanted
        is_old = monotonic() - self._began_at >= MIN_WORKER_SECONDS
        return not self._is_worker() or (is_old and not self._settings.interval)

    def _save_last_snapshot(self, order: SnapshotRequest) -> None:
        if self._is_end_worth_saving(order.reason):
            order.is_at_end, order.workers_to_keep = True, self._workers_to_keep()
            self._recorder.save(order)

    def _finish_other_saves(self) -> bool:
        """Finish all other saving, and return whether the last snapshot is still to be saved."""
        recording, self._recording = self._recording, None
        if recording is not None:
            recording.__exit__(None, None, None)
        if getpid() != self._pid:  # a forked process that is not watched
            return False
        for repeater in self._repeaters:
            repeater.is_done = True
        if self._paced is None:
            MONITOR.await_all()
        else:  # which is awaited afterwards, so that the last snapshot has its true time
            self._paced.wind_up()
        wanted, self._wants_last = self._wants_last, False
        return wanted
