"""Saves a job's snapshots into a directory, under names that never repeat."""

import itertools
import logging
import os
import re
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from heapgraph._background import Saving
from heapgraph._failures import explain, is_users
from heapgraph._guard import guarded
from heapgraph._snapshot import snapshot
from heapgraph.capture.child import NoRoom
from heapgraph.graph import file
from heapgraph.graph.arrays import FailedRequest, Graph
from heapgraph.graph.atomic import PathLike
from heapgraph.graph.file import SUFFIX
from heapgraph.graph.schema import Hidden
from heapgraph.jobs.failure import Unwound, as_running
from heapgraph.jobs.room import Room

NAME = re.compile(r".*-(?P<pid>\d+)-\d{8}T\d{6}Z-\d{3,}-(?P<reason>[a-z]+)")  # without the suffix
MOST_AT_ONCE = 4  # forked children, each of which needs memory for a graph

log = logging.getLogger("heapgraph.jobs")
_serials = itertools.count(1)


class Recorder(Hidden):
    """Saves snapshots into one directory.

    `save` and `save_in_background` log what became of the snapshot, and return None if it failed.
    They raise only what the user's code raises meanwhile, as a signal handler may.
    """

    def __init__(self, directory: PathLike, redact: bool = False, compress: bool = False) -> None:
        # The job may change its working directory later.
        self.directory = Path(os.path.abspath(os.path.expanduser(directory)))
        self.redact, self.compress = redact, compress
        self._saving: list[tuple[int, Future[Path]]] = []

    def new_path(self, reason: str, rank: int | None = None) -> Path:
        """Makes the directory. A process's names sort in the order that they were given."""
        self.directory.mkdir(parents=True, exist_ok=True)
        host = re.sub(r"[^\w-]", "_", socket.gethostname().partition(".")[0], flags=re.ASCII)
        number = os.environ.get("RANK", "") if rank is None else str(rank)
        prefix = f"rank{number}-" if number.isdecimal() else ""
        stem = f"{prefix}{host}-{os.getpid()}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
        while True:
            path = self.directory / f"{stem}-{next(_serials):03}-{reason}{SUFFIX}"
            if not os.path.lexists(path):
                return path

    def save(
        self, reason: str, unwound: Unwound | None = None, request: FailedRequest | None = None
    ) -> Path | None:
        try:
            Room().check_before()
            path = self.new_path(reason)
            graph = snapshot(redact=self.redact, native=True).graph
            graph = graph if unwound is None else as_running(graph, unwound)
            graph = graph if request is None else request.noted_in(graph)
            file.save(graph, path, compress=self.compress)
        except Exception as error:
            if is_users(error):
                raise
            self._failed(error)
            return None
        log.warning("heapgraph: saved %s", path)
        return path

    def unfinished(self) -> list[Future[Path]]:
        """A forked worker inherits the list, but not the threads that finish its futures."""
        self._saving = [(pid, f) for pid, f in self._saving if pid == os.getpid() and not f.done()]
        return [future for _, future in self._saving]

    def save_in_background(self, reason: str) -> Future[Path] | None:
        """The future is done once the outcome has been logged."""
        saving = self.start_saving(reason)
        return None if saving is None else saving[1]

    @guarded
    def start_saving(
        self, reason: str, sum_up: Callable[[Graph], str] | None = None
    ) -> tuple[Saving, Future[Path]] | None:
        """Like `save_in_background`, and the child also makes a digest with `sum_up`."""
        if len(self.unfinished()) >= MOST_AT_ONCE:
            self._failed(f"{MOST_AT_ONCE} earlier ones are still being saved")
            return None
        try:
            saving = within_room(self.new_path(reason), self.redact, self.compress, sum_up)
            saving.start()
        except Exception as error:
            if is_users(error):
                raise
            self._failed(error)
            return None
        logged: Future[Path] = Future()
        self._saving.append((os.getpid(), logged))
        saving.future.add_done_callback(lambda future: self._finished(future, logged))
        return saving, logged

    def _finished(self, future: Future[Path], logged: Future[Path]) -> None:
        error = future.exception()
        try:
            self._failed(error) if error else log.warning("heapgraph: saved %s", future.result())
        finally:
            logged.set_exception(error) if error else logged.set_result(future.result())

    def _failed(self, why: BaseException | str) -> None:
        if isinstance(why, NoRoom):
            log.error("heapgraph: skipped a snapshot: %s", str(why))
        else:
            text = why if isinstance(why, str) else explain(why)
            log.error("heapgraph: could not save a snapshot in %s: %s", self.directory, text)


def within_room(
    path: PathLike, redact: bool, compress: bool, sum_up: Callable[[Graph], str] | None = None
) -> Saving:
    """A background snapshot that gives way to the job if memory is short. Raises NoRoom."""
    room = Room()
    room.check_before()
    return Saving(path, redact, compress, room.check_meanwhile, sum_up)
