"""Captures and saves in a forked child, while the process goes on."""

import os
import threading
import time
from concurrent.futures import Future
from pathlib import Path

from heapgraph._guard import guarded
from heapgraph.adapters.registry import readers
from heapgraph.capture.native.last_search import LastSearch
from heapgraph.capture.process import capture, capture_in_child
from heapgraph.graph import file, packing
from heapgraph.graph.arrays import Graph
from heapgraph.graph.atomic import PathLike, temporary_beside
from heapgraph.graph.redact import redact as redacted
from heapgraph.system import _process
from heapgraph.system.background import BackgroundWork
from heapgraph.system.fork import Attempt, Stage
from heapgraph.system.monitor import MONITOR

MONITOR.await_at_end_of_worker()  # now, or the hook would show as growth in the next diff


def graph_to_save(
    attempt: Attempt | None, asked_at: float, last_search: LastSearch | None = None, *, redact: bool
) -> Graph:
    """Capture the heap for a file: in a forked child, or in this process if `attempt` is None."""
    if attempt is None:
        graph = capture(readers()).graph
    else:
        notes = [
            f"This shows the process {time.monotonic() - asked_at:.1f} s after the snapshot "
            f"was asked for, because {failure.reason} at the first attempt."
            for failure in attempt.failures.all[:1]
        ]
        graph = capture_in_child(readers(), attempt, notes, last_search or LastSearch())
        attempt.enter(Stage.WRITING)
    return redacted(graph) if redact else graph


class _BackgroundSave(BackgroundWork):
    """The task of capturing one snapshot and writing it to a file that the program has named."""

    def __init__(self, path: PathLike, redact: bool, compress: bool) -> None:
        self._path, self._redact, self._compress = Path(path), redact, compress
        # A later attempt must write to the same place, though the job may change its directory.
        self._target = Path(os.path.abspath(os.path.expanduser(path)))
        super().__init__(str(temporary_beside(Path(os.path.realpath(self._target)))))
        self.future: Future[Path] = Future()
        self.future.set_running_or_notify_cancel()

    def work(self, attempt: Attempt | None) -> None:
        """Capture the heap, and write it to the file."""
        graph = graph_to_save(attempt, self.asked_at, redact=self._redact)
        level = packing.SMALL if self._compress else 0
        file.save(graph, self._target, level=level, temporary=Path(self.temporary))

    def finish(self, value: None, error: Exception | None) -> None:
        """Resolve the future with the file's path, or with the error."""
        if error is None:
            self.future.set_result(self._path)
        else:
            self.future.set_exception(error.with_traceback(None))


@guarded
def snapshot_in_background(
    path: PathLike, *, redact: bool = False, compress: bool = False
) -> Future[Path]:
    """Save a snapshot of this moment to `path`, pausing only to fork.

    The future gives the path, or raises what went wrong. The process waits for it before it exits.
    Where it cannot fork, the work is done before this returns.
    """
    saving = _BackgroundSave(path, redact, compress)
    # An exiting process would not wait, and the callback of another future would wait for itself.
    if _process.is_monitor() or not threading.main_thread().is_alive():
        saving.run()
    else:
        saving.start()
    return saving.future
