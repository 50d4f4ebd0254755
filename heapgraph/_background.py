"""Captures and saves in a forked child, while the process goes on."""

import os
import signal
import threading
import time
from _thread import start_new_thread  # now, before gevent can replace it
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from heapgraph._failures import is_users
from heapgraph._guard import guarded
from heapgraph.adapters.registry import readers
from heapgraph.capture import _walker
from heapgraph.capture.child import Attempt, CannotFork, ForkedWork, NoRoom, Stage
from heapgraph.capture.process import capture, capture_in_child
from heapgraph.graph import file
from heapgraph.graph.arrays import Graph
from heapgraph.graph.atomic import PathLike, temporary_beside
from heapgraph.graph.redact import redact as redacted
from heapgraph.graph.schema import Hidden

MOST_SECONDS = 3600
START_SECONDS = 1.0


def leave_signals_to_others() -> None:
    """Block signals in a thread of ours, since a program may block one in all of its own."""
    if hasattr(signal, "pthread_sigmask"):
        faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)


class Saving(Hidden):
    """One snapshot on its way to a file.

    `check_room` may give it up by raising NoRoom. `sum_up` runs in the child once the file is
    written, and what it returns becomes `digest`.
    """

    def __init__(
        self,
        path: PathLike,
        redact: bool,
        compress: bool,
        check_room: Callable[[], None] | None = None,
        sum_up: Callable[[Graph], str] | None = None,
    ) -> None:
        self._path, self._redact, self._compress = Path(path), redact, compress
        self._check_room, self._sum_up = check_room, sum_up
        self.digest: str | None = None
        # A later attempt must write to the same place, though the job may change its directory.
        self._target = Path(os.path.abspath(os.path.expanduser(path)))
        self._temporary = temporary_beside(Path(os.path.realpath(self._target)))
        self._asked_at = time.monotonic()
        self.future: Future[Path] = Future()
        self.future.set_running_or_notify_cancel()

    def start(self) -> Future[Path]:
        """Fork, and leave the waiting to a thread."""
        work = _walker.paused(Saving._fork, self)
        if work is not None and not _wait_in_thread(self, work):
            self.finish(work)
        return self.future

    def run(self) -> Path:
        """Fork, and wait on this thread."""
        if (work := _walker.paused(Saving._fork, self)) is not None:
            self.finish(work)
        return self.future.result()

    def _fork(self) -> ForkedWork[str | None] | None:
        """The child at work; None if there can be none, and the work is done already."""
        try:
            return ForkedWork(self._save_in_child, MOST_SECONDS, self._check_room)
        except CannotFork:
            pass
        self.finish(None)
        return None

    def _save_in_child(self, attempt: Attempt) -> str | None:
        if attempt.failures_in(Stage.SUMMING_UP):
            return None  # the file is there
        notes = [
            f"This shows the process {time.monotonic() - self._asked_at:.1f} s after the snapshot "
            f"was asked for, because {failure.reason} at the first attempt."
            for failure in attempt.failures[:1]
        ]
        graph = self._as_asked(capture_in_child(readers(), attempt, notes))
        attempt.enter(Stage.WRITING)
        self._write(graph)
        attempt.enter(Stage.SUMMING_UP)
        return self._sum_up(graph) if self._sum_up else None

    def _as_asked(self, graph: Graph) -> Graph:
        return redacted(graph) if self._redact else graph

    def _write(self, graph: Graph) -> None:
        self._remove_temporary()
        file.save(graph, self._target, compress=self._compress, temporary=self._temporary)

    def _remove_temporary(self) -> None:
        """A child that was killed may have left one."""
        with suppress(OSError):
            self._temporary.unlink()

    def finish(self, work: ForkedWork[str | None] | None) -> None:
        """Wait for the child; without one, do its work here."""
        try:
            if work is None:
                self._write(self._as_asked(capture(readers()).graph))
            else:
                self.digest = work.result()
        except Exception as error:
            self._remove_temporary()
            if isinstance(error, NoRoom) and self._sum_up and self._target.exists():
                return self.future.set_result(self._path)  # only the digest was given up
            if is_users(error) and threading.current_thread() is threading.main_thread():
                raise
            self.future.set_exception(error.with_traceback(None))
        else:
            self.future.set_result(self._path)
        return None


def _wait_in_thread(saving: Saving, work: ForkedWork[str | None]) -> bool:
    """A thread that is no daemon makes the process wait, unless that is exiting already.

    Starting one takes locks, which a signal may have interrupted this thread in. So a bare thread
    starts it, and is waited for only so long.
    """
    if not threading.main_thread().is_alive():
        return False
    waiter = threading.Thread(None, saving.finish, "heapgraph", (work,), daemon=False)
    started = threading.Lock()

    def start() -> None:
        try:
            leave_signals_to_others()
            waiter.start()
        except RuntimeError:  # out of threads
            saving.finish(work)
        finally:
            started.release()

    with _walker.HeldSignals():
        started.acquire()
        try:
            start_new_thread(start, ())
        except RuntimeError:
            return False
    started.acquire(timeout=START_SECONDS)
    return True


@guarded
def snapshot_in_background(
    path: PathLike, *, redact: bool = False, compress: bool = False
) -> Future[Path]:
    """Save a snapshot of this moment to `path`, pausing only to fork.

    The future gives the path, or raises what went wrong. The process waits for it before it exits.
    Where it cannot fork, the work is done before this returns.
    """
    return Saving(path, redact, compress).start()
