"""Saves a job's snapshots into a directory, under names that never repeat."""

from __future__ import annotations

import os
import sys
from os import getpid, lstat, urandom
from os.path import dirname, join
from time import gmtime, strftime

from heapgraph._failures import explain, explain_with_place, must_raise, traceback_of
from heapgraph._guard import Hidden
from heapgraph.capture.attempts import Attempt, ChildError
from heapgraph.capture.background import BackgroundWork
from heapgraph.capture.monitor import MONITOR, log_error, log_warning
from heapgraph.capture.ranks import rank_number
from heapgraph.graph.suffixes import SNAPSHOT
from heapgraph.jobs import loader
from heapgraph.jobs.address_space import is_short_of_address_space, reclaim_if_short
from heapgraph.jobs.room import NoRoom, Room

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from heapgraph.graph.atomic import PathLike

NO_ADDRESS_SPACE = (
    "the process has used up its hard limit on address space. Set only the soft one, with "
    "`ulimit -S -v`"
)
MAX_AT_ONCE = 4  # forked children, each of which needs memory for a graph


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


class Order(Hidden):
    """What one file is to show, and what else the child that writes it is to do."""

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
        self.wants_digest = False
        self.digest_to_keep: tuple[str, str] | None = None  # a file, and the line to add to it
        self.workers_to_keep: tuple[str, int] | None = None  # the job's first process, and how many


class Saving(BackgroundWork):
    """One of a job's snapshots, on its way to a file. Call `start` or `run`."""

    def __init__(self, recorder: Recorder, order: Order, path: str) -> None:
        self.order, self.path = order, path
        self.redact, self.compress = recorder.redact, recorder.compress
        super().__init__(join(dirname(path), f".{urandom(8).hex()}.tmp"))
        self.digest: str | None = None
        self.error: Exception | None = None
        self.is_saved = False
        self.when_finished: Callable[[Saving], None] = lambda _: None
        self._room: Room | None = None

    def is_ready(self) -> bool:
        self._room = Room()
        self._room.check_before()
        return loader.can_load()

    def may_work_here(self) -> bool:
        """Refuse where that would import numpy, which ends a process that is out of threads."""
        return "numpy" in sys.modules or sys.platform == "win32"

    def check(self) -> None:
        if self._room is not None:
            self._room.check_meanwhile()

    def work(self, attempt: Attempt | None) -> tuple[str | None, list[str]]:
        if attempt is None:
            loader.load()
        else:
            attempt.has_reclaimed = reclaim_if_short()
            loader.load_in_child()
        writer = sys.modules[f"{__package__}.writer"]
        outcome: tuple[str | None, list[str]] = writer.write(self, attempt)
        return outcome

    def finish(self, value: tuple[str | None, list[str]], error: Exception | None) -> None:
        self.order.error = None
        if error is None:
            self.digest, problems = value
            for problem in problems:
                log_error(problem)
        elif not (isinstance(error, NoRoom) and _exists(self.path)):  # but for its digest
            self.error = error
        self.is_saved = self.error is None
        self.when_finished(self)


def describe_failure(error: BaseException) -> str:
    """Say why a snapshot was not saved, with the traceback if that is a bug of heapgraph's."""
    if isinstance(error, ChildError | NoRoom):
        return "\n".join([str(error), *getattr(error, "__notes__", [])])
    if isinstance(error, OSError | MemoryError):
        return explain(error)
    return f"{explain_with_place(error)}\n{traceback_of(error)}"


class Recorder(Hidden):
    """Saves snapshots into one directory, and logs what became of each.

    Its methods raise only what the user's code raises meanwhile, as a signal handler may.
    """

    _serial = 0

    def __init__(self, directory: PathLike, redact: bool = False, compress: bool = False) -> None:
        # The job may change its working directory later.
        self.directory = os.path.abspath(os.path.expanduser(directory))
        self.redact, self.compress = redact, compress
        self._under_way: list[tuple[int, Saving]] = []
        self._host, self._has_skipped = _host_name(), False

    def new_path(self, reason: str, rank: int | None = None) -> str:
        """Name a file. A process's names sort in the order that they were given."""
        number = rank_number() if rank is None else rank
        prefix = f"rank{number}-" if number >= 0 else ""
        stem = f"{prefix}{self._host}-{getpid()}-{strftime('%Y%m%dT%H%M%SZ', gmtime())}"
        while True:
            Recorder._serial += 1
            path = join(self.directory, f"{stem}-{Recorder._serial:03}-{reason}{SNAPSHOT}")
            if not _exists(path):
                return path

    def _prepare(self, order: Order) -> Saving:
        saving = Saving(self, order, MONITOR.exclusively(lambda: self.new_path(order.reason)))
        saving.when_finished = self._log_outcome
        return saving

    def save(self, order: Order) -> bool:
        """Save a snapshot, and wait for it. Returns whether there is a file."""
        try:
            saving = self._prepare(order)
            saving.run()
        except KeyboardInterrupt:
            if not order.is_at_end:
                raise
            log_error("gave up a snapshot at Ctrl-C")
            return False
        except Exception as error:
            self._log_failure(error)
            return False
        return saving.is_saved

    def save_in_background(
        self, order: Order, then: Callable[[Saving], None] = lambda _: None
    ) -> bool:
        """Start saving a snapshot, and call `then` when that is over. Returns whether it has."""

        def finished(saving: Saving) -> None:
            then(saving)
            self._log_outcome(saving)

        def start() -> bool:
            # A forked worker inherits the list, but not the children.
            pid = getpid()
            self._under_way = [(p, s) for p, s in self._under_way if p == pid and not s.is_done]
            had_skipped, self._has_skipped = self._has_skipped, len(self._under_way) >= MAX_AT_ONCE
            if self._has_skipped:
                if not had_skipped:
                    log_error(f"skipping snapshots while {MAX_AT_ONCE} earlier ones are saved")
                return False
            saving = self._prepare(order)
            saving.when_finished = finished
            self._under_way.append((pid, saving))
            saving.start()
            return True

        try:
            return MONITOR.exclusively(start)
        except Exception as error:
            self._log_failure(error)
            return False

    def _log_outcome(self, saving: Saving) -> None:
        if saving.error is None:
            log_warning(f"saved {saving.path}")
        else:
            self._log_failure(saving.error)

    def _log_failure(self, error: Exception) -> None:
        if isinstance(error, NoRoom):
            log_error(f"skipped a snapshot: {error}")
            return
        if must_raise(error):
            raise error
        is_cramped = not isinstance(error, OSError) and is_short_of_address_space()
        why = NO_ADDRESS_SPACE if is_cramped else describe_failure(error)
        log_error(f"could not save a snapshot in {self.directory}: {why}")
