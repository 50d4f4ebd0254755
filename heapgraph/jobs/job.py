"""The occasions on which `heapgraph run` saves a snapshot, in a program and in its workers."""

import atexit
import logging
import os
import signal
import sys
import threading
import time
from concurrent.futures import wait
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType

from heapgraph._guard import guarded
from heapgraph.adapters.recording import record_from_import
from heapgraph.jobs.failure import uncaught
from heapgraph.jobs.interval import Above, Interval, Repeater
from heapgraph.jobs.oom import OomWatch
from heapgraph.jobs.recorder import Recorder, log
from heapgraph.jobs.settings import Settings
from heapgraph.jobs.signals import SignalWatch
from heapgraph.jobs.termination import Termination
from heapgraph.jobs.workers import remove_ended_workers

LEAST_WORKER_SECONDS = 10  # for a worker's end to be worth a file


def _direct_log(file: Path | None) -> None:
    """The program's own logging may go to its stdout, and a worker's stderr may be captured."""
    log.addHandler(logging.FileHandler(file, delay=True) if file else logging.StreamHandler())
    log.setLevel(logging.ERROR if file else logging.WARNING)
    log.propagate = False


class Job:
    """Saves one last snapshot: at the uncaught exception or SIGTERM, or else at exit."""

    def __init__(self, settings: Settings, *, is_worker: bool = False) -> None:
        self._settings, self._is_worker = settings, is_worker
        self._recorder = Recorder(settings.directory, settings.redact, settings.compress)
        is_job = not is_worker or os.environ.get("RANK", "") != settings.rank
        _direct_log(None if is_job else self._recorder.directory / "workers.log")
        self.oom = OomWatch(self._recorder)
        self._signal = SignalWatch(self._recorder, settings.signal) if settings.signal else None
        # A pool ends its workers by SIGTERM, and counts on their stopping at once.
        if is_job and settings.signal != signal.SIGTERM and sys.platform == "linux":
            Termination(self._recorder)
        self._recordings = ExitStack()
        if settings.stacks:
            record_from_import(self._recordings)
        self._begin(settings.rank)
        atexit.register(self._on_exit)  # so it runs after the program's own handlers
        if settings.children:
            os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)
            vars(threading)["_register_atexit"](self._on_end_of_forked)
        if is_worker:
            self._hook, sys.excepthook = sys.excepthook, self._on_uncaught_in_worker

    def _begin(self, inherited_rank: str) -> None:
        settings = self._settings
        self._pid, self._began_at, self.wants_last = os.getpid(), time.monotonic(), True
        self._inherited_rank, self._is_forked = inherited_rank, False
        self._repeaters: list[Repeater] = []
        shared = self._recorder, settings.keep, self._make_way
        if settings.interval:
            self._repeaters.append(Interval(*shared, settings.interval))
        if settings.above:
            self._repeaters.append(Above(*shared, settings.above))

    def _before_fork(self) -> None:
        self._rank_at_fork = os.environ.get("RANK", "")

    @guarded
    def _after_fork(self) -> None:
        """No thread has come along."""
        self._begin(self._rank_at_fork)
        self._is_worker = self._is_forked = True
        if self._signal is not None:
            self._signal.watch_for_stalls()

    def _make_way(self) -> None:
        if self._is_worker:
            remove_ended_workers(self._recorder.directory, self._settings.root, self._settings.keep)

    def _is_end_worth_saving(self) -> bool:
        """A worker's is not if it had a short life, or has saved others. A rank is no worker."""
        if not self._is_worker or os.environ.get("RANK", "") != self._inherited_rank:
            return True
        is_old = time.monotonic() - self._began_at >= LEAST_WORKER_SECONDS
        return is_old and not self._settings.interval

    def on_uncaught(self, error: BaseException) -> None:
        # Without a traceback the script did not compile, and has no heap to speak of.
        wanted = self._settle() and error.__traceback__ is not None
        if wanted and not self.oom.notice(error):
            self.wants_last = self._recorder.save("exception", uncaught(error)) is None

    @guarded
    def _on_uncaught_in_worker(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        try:
            self._hook(kind, error, traceback)
        finally:
            self.on_uncaught(error)

    def _on_end_of_forked(self) -> None:
        """multiprocessing ends a forked worker without calling what atexit has."""
        if self._is_forked:
            self._on_exit()

    def _on_exit(self) -> None:
        if self._settle() and self._recorder.save("exit"):
            self._make_way()

    def _settle(self) -> bool:
        """Whether the last snapshot is still to be saved. An uncovered child saves none."""
        self._recordings.close()
        if os.getpid() != self._pid:
            return False
        for repeater in self._repeaters:
            repeater.stop()
        wait(self._recorder.unfinished())
        wanted, self.wants_last = self.wants_last, False
        return wanted and self._is_end_worth_saving()
