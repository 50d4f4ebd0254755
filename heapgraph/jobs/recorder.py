"""Saves a job's snapshots into a directory, under names that never repeat."""

from __future__ import annotations

import os
import sys
from os import getpid, lstat, urandom
from os.path import dirname, join
from time import gmtime, strftime

from heapgraph._failures import explain, explain_with_place, must_raise, traceback_of
from heapgraph._guard import Hidden
from heapgraph.capture.ranks import rank_number
from heapgraph.graph.suffixes import SNAPSHOT
from heapgraph.jobs import loader
from heapgraph.jobs.address_space import (
    NO_ADDRESS_SPACE,
    is_short_of_address_space,
    reclaim_if_short,
)
from heapgraph.jobs.memory_budget import MemoryBudget, NotEnoughMemory
from heapgraph.system.background import BackgroundWork
from heapgraph.system.fork import Attempt, ChildError
from heapgraph.system.monitor import MONITOR, log_error, log_warning

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from heapgraph.graph.atomic import PathLike

WRITER = f"{__package__}.writer"
MAX_AT_ONCE = 4  # forked children, each of which needs memory for a graph

Written = tuple[str | None, bytes, list[str]]  # a digest, a packed `LastSearch`, and errors to log


def _exists(path: str) -> bool:
    try:
        lstat(path)
    except OSError:
        return False
    return True


def _host_name() -> str:
    name = os.environ["COMPUTERNAME"] if sys.platform == "win32" else os.uname().nodename
    first = name.partition(".")[0]
    return "".join(c if c.isascii() and (c.isalnum() or c == "-") else "_" for c in first)


class SnapshotRequest(Hidden):
    """A request for one snapshot: what it shows, and what else its child is to do."""

    def __init__(
        self,
        reason: str,
        *,
        error: BaseException | None = None,
        is_uncaught: bool = True,
        request: tuple[Any, ...] | None = None,
    ) -> None:
        self.reason = reason
        self.error, self.is_uncaught = error, is_uncaught  # its frames are shown as still running
        self.request = request  # the fields of a `FailedRequest`
        self.is_at_end = error is not None and is_uncaught  # so Ctrl-C has only this to stop
        self.is_repeated = False  # so it wants a digest, and its search may serve the next one
        self.last_search = b""  # from the one before
        self.digest_to_keep: tuple[str, str] | None = None  # a file, and the line to add to it
        self.workers_to_keep: tuple[str, int] | None = None  # the job's first process, and how many


class PendingSnapshot(BackgroundWork):
    """One of a job's snapshots, on its way to a file. Call `start` or `run`."""

    def __init__(self, recorder: SnapshotSaver, order: SnapshotRequest, path: str) -> None:
        self.order, self.path = order, path
        self.redact, self.compress = recorder.redact, recorder.compress
        super().__init__(join(dirname(path), f".{urandom(8).hex()}.tmp"))
        self.digest: str | None = None
        self.last_search = b""
        self.error: Exception | None = None
        self.is_saved = False
        self.when_finished: Callable[[PendingSnapshot], None] = lambda _: None
        self._budget: MemoryBudget | None = None

    def is_ready(self) -> bool:
        """Return whether heapgraph can be imported now. Raises if memory is too short."""
        self._budget = MemoryBudget()
        self._budget.check_before_fork()
        return loader.can_load()

    def may_work_here(self) -> bool:
        """Allow saving without a child only if numpy is loaded, or on Windows."""
        # Importing numpy ends a process that is out of threads.
        return "numpy" in sys.modules or sys.platform == "win32"

    def check(self) -> None:
        """Raise NotEnoughMemory if the job has come too near its limit during the save."""
        if self._budget is not None:
            self._budget.check_while_saving()

    def work(self, attempt: Attempt | None) -> Written:
        """Import heapgraph, and write the file."""
        if attempt is None:
            writer = loader.load(WRITER)
        else:
            attempt.has_reclaimed = reclaim_if_short()
            writer = loader.load_in_child(WRITER)
        outcome: Written = writer.write(self, attempt)
        return outcome

    def finish(self, value: Written, error: Exception | None) -> None:
        """Record the digest or the error, and call `when_finished`."""
        self.order.error = None
        if error is None:
            self.digest, self.last_search, problems = value
            for problem in problems:
                log_error(problem)
        # If memory ran short once the file was written, only its digest is lost.
        elif not (isinstance(error, NotEnoughMemory) and _exists(self.path)):
            self.error = error
        self.is_saved = self.error is None
        self.when_finished(self)


def describe_failure(error: BaseException) -> str:
    """Say why a snapshot was not saved, with the traceback if that is a bug of heapgraph's."""
    if isinstance(error, ChildError | NotEnoughMemory):
        return "\n".join([str(error), *getattr(error, "__notes__", [])])
    if isinstance(error, OSError | MemoryError):
        return explain(error)
    return f"{explain_with_place(error)}\n{traceback_of(error)}"


class SnapshotSaver(Hidden):
    """Saves snapshots into one directory, and logs what became of each.

    Its methods raise only what the user's code raises meanwhile, as a signal handler may.
    """

    _serial = 0
    is_quiet = False  # about the snapshots that it has saved

    def __init__(self, directory: PathLike, redact: bool = False, compress: bool = False) -> None:
        # The job may change its working directory later.
        self.directory = os.path.abspath(os.path.expanduser(directory))
        self.redact, self.compress = redact, compress
        self._under_way: list[tuple[int, PendingSnapshot]] = []
        self._host, self._has_skipped = _host_name(), False

    def new_path(self, reason: str, rank: int | None = None, pid: int = 0) -> str:
        """Return an unused path for a snapshot of this process, or another. They sort by age."""
        number = rank_number() if rank is None else rank
        prefix = f"rank{number}-" if number >= 0 else ""
        stem = f"{prefix}{self._host}-{pid or getpid()}-{strftime('%Y%m%dT%H%M%SZ', gmtime())}"
        while True:
            SnapshotSaver._serial += 1
            path = join(self.directory, f"{stem}-{SnapshotSaver._serial:03}-{reason}{SNAPSHOT}")
            if not _exists(path):
                return path

    def _new_pending_snapshot(self, order: SnapshotRequest) -> PendingSnapshot:
        path = MONITOR.exclusively(lambda: self.new_path(order.reason))
        pending = PendingSnapshot(self, order, path)
        pending.when_finished = self.log_outcome
        return pending

    def save(self, order: SnapshotRequest) -> bool:
        """Save a snapshot, and wait for it. Returns whether there is a file."""
        try:
            pending = self._new_pending_snapshot(order)
            pending.run()
        except KeyboardInterrupt:
            if not order.is_at_end:
                raise
            log_error("gave up a snapshot at Ctrl-C")
            return False
        except Exception as error:
            self._log_failure(error)
            return False
        return pending.is_saved

    def save_in_background(
        self, order: SnapshotRequest, then: Callable[[PendingSnapshot], None] = lambda _: None
    ) -> bool:
        """Start to save a snapshot, and call `then` at the end. Returns whether it has started."""

        def call_back_and_log(pending: PendingSnapshot) -> None:
            then(pending)
            self.log_outcome(pending)

        def start() -> bool:
            """Start the save, unless too many are under way. Returns whether it has started."""
            # A forked worker inherits the list, but not the children.
            pid = getpid()
            self._under_way = [(p, s) for p, s in self._under_way if p == pid and not s.is_done]
            had_skipped, self._has_skipped = self._has_skipped, len(self._under_way) >= MAX_AT_ONCE
            if self._has_skipped:
                if not had_skipped:
                    log_error(f"skipping snapshots while {MAX_AT_ONCE} earlier ones are saved")
                return False
            pending = self._new_pending_snapshot(order)
            pending.when_finished = call_back_and_log
            self._under_way.append((pid, pending))
            pending.start()
            return True

        try:
            return MONITOR.exclusively(start)
        except Exception as error:
            self._log_failure(error)
            return False

    def log_outcome(self, pending: PendingSnapshot) -> None:
        """Log a finished snapshot's path, or why it was not saved."""
        if pending.error is not None:
            self._log_failure(pending.error)
        elif not self.is_quiet:
            log_warning(f"saved {pending.path}")

    def _log_failure(self, error: Exception) -> None:
        if isinstance(error, NotEnoughMemory):
            log_error(f"skipped a snapshot: {error}")
            return
        if must_raise(error):
            raise error
        is_short = not isinstance(error, OSError) and is_short_of_address_space()
        why = NO_ADDRESS_SPACE if is_short else describe_failure(error)
        log_error(f"could not save a snapshot in {self.directory}: {why}")
