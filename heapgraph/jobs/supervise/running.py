"""Watches a process that is already running, and its children, by attaching to them in turn."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from heapgraph.jobs.attach.errors import AttachError, NotPython
from heapgraph.jobs.attach.request import request_snapshot
from heapgraph.jobs.supervise.files import WatchedFiles
from heapgraph.jobs.triggers.schedule import ENOUGH, Schedule
from heapgraph.system.cgroups import limited_groups_of, room_left
from heapgraph.system.cpus import SpareCores
from heapgraph.system.family import descendants_of, is_fork_of, is_snapshot_child
from heapgraph.system.procfs import read_stat, written_resident
from heapgraph.system.remote import is_alive

POLL_SECONDS = 0.2
POLL_SHARE = 0.002  # of a core, that looking at a large job may take
TIMEOUT_SECONDS = 10.0  # for a process to respond
MIN_GAP, MAX_PLANNED_GAP, PLANNED = 1.0, 15.0, 7  # a watch of known length has so many gaps
FORK_SECONDS_PER_BYTE = 0.04 / 2**30  # what a snapshot costs a job that has a core to spare
WRITING_FACTOR = 0.5  # of a snapshot's duration, as its cost without one; see `schedule.SHARE`
MIN_SPARE_CORES = 0.7
MAX_EARLY_REQUESTS = 3  # to one process at once, until it has enough for a verdict
HEAD_START = 1.0  # seconds, in which a snapshot's child measures the process's workers
MAX_GAPS_WAITED = 1.5
MAX_FAILURES = 3  # in a row, after which a process is left alone


@dataclass
class _Member:
    """One of the job's processes."""

    pid: int
    schedule: Schedule
    job_age: float | None  # when it was first seen; None for the process that was named
    is_fork: bool = False
    parent: int = 0
    asked_at: float = -HEAD_START
    is_watched: bool = False
    requests: list[threading.Thread] = field(default_factory=list)  # that are under way
    saved_count: int = 0
    seconds: float = 0.0  # that its last snapshot took
    errors: list[AttachError] = field(default_factory=list)  # since that one

    @property
    def is_given_up(self) -> bool:
        is_foreign = any(isinstance(error, NotPython) for error in self.errors)
        return is_foreign or len(self.errors) >= MAX_FAILURES


class RunningJob:
    """A process that the command has not started, with the processes below it and their files."""

    def __init__(self, pid: int, directory: Path, redact: bool, seconds: float) -> None:
        """Prepare to watch for `seconds`, which may be infinite."""
        self._pid, self._directory, self._redact, self._seconds = pid, directory, redact, seconds
        self._requested: set[str] = set()
        self.files = WatchedFiles(directory, self._requested)
        self.files.add_member(pid)
        self._began_at, self._cores = time.monotonic(), SpareCores()
        self._groups = limited_groups_of(pid)
        planned = min(seconds / PLANNED, MAX_PLANNED_GAP)
        self._min_gap = MIN_GAP if seconds == float("inf") else max(planned, MIN_GAP / 2)
        self._root = _Member(pid, self._new_schedule(0.0), None, is_watched=True)
        self._workers: dict[tuple[int, int], _Member] = {}  # by pid and start time

    def _new_schedule(self, cpu_seconds: float) -> Schedule:
        return Schedule(time.monotonic(), cpu_seconds, self._min_gap)

    @property
    def _members(self) -> list[_Member]:
        return [self._root, *self._workers.values()]

    @property
    def has_ended(self) -> bool:
        return not is_alive(self._pid)

    @property
    def failures(self) -> list[str]:
        """Why the latest request failed, for each Python process that is still running."""
        errors = (each.errors[-1] for each in self._members if each.errors and is_alive(each.pid))
        return [str(error) for error in errors if not isinstance(error, NotPython)]

    def _look(self) -> None:
        """Update the list of the job's processes, and what is known of each."""
        now, earlier, self._workers = time.monotonic(), self._workers, {}
        self._root.schedule.observe(now, written_resident(self._pid), 0.0)
        for pid, stat in descendants_of(self._pid).items():
            if is_snapshot_child(stat):
                continue
            key = pid, stat.start_time
            member = self._workers[key] = earlier.get(key) or _Member(
                pid,
                self._new_schedule(stat.cpu_seconds),
                now - self._began_at,
                is_fork_of(stat, read_stat(stat.parent)),
                stat.parent,
            )
            member.schedule.observe(now, written_resident(pid), stat.cpu_seconds)
            member.is_watched |= member.schedule.is_worker_worth_watching(
                member.job_age or 0.0, is_fork=member.is_fork
            )
        for member in self._members:
            member.requests = [thread for thread in member.requests if thread.is_alive()]

    def _request(self, member: _Member) -> None:
        """Have a process save a snapshot, and record the outcome. It runs on a thread."""
        start = time.monotonic()
        try:
            path = request_snapshot(
                member.pid, self._directory, TIMEOUT_SECONDS, self._redact, False
            )
        except (AttachError, OSError) as error:
            member.errors.append(error if isinstance(error, AttachError) else AttachError(error))
        else:
            self._requested.add(Path(path).name)
            member.saved_count += 1
            member.seconds, member.errors = time.monotonic() - start, []

    def _has_room_for_request(self, member: _Member) -> bool:
        """Return whether a process may be asked now. Its first answer shows that it can be."""
        is_early = member.saved_count > 0 and member.schedule.count < ENOUGH
        limit = MAX_EARLY_REQUESTS if is_early else 1
        return member.is_watched and not member.is_given_up and len(member.requests) < limit

    def _in_turn(self, due: list[_Member]) -> list[_Member]:
        """Choose whom to ask now, so that no process is asked while a level fork of it is saving.

        Such a fork may be copying its parent's pages. Only the parent's snapshot can show that, and
        only while no child shares the fork's pages. A parent waits only so long that it still gets
        enough snapshots for a verdict.
        """
        forks = [each for each in self._members if each.is_fork and not each.schedule.is_growing]
        first = {each.pid for each in due}
        first |= {m.pid for m in self._members if time.monotonic() - m.asked_at < HEAD_START}
        waiting = {each.parent for each in forks if each.requests}
        late = time.monotonic() - MAX_GAPS_WAITED * self._min_gap
        waiting -= {m.pid for m in due if m.schedule.count < ENOUGH and m.asked_at < late}
        waiting |= {each.pid for each in forks if each.parent in first}
        return [each for each in due if each.pid not in waiting]

    def _start_request(self, member: _Member) -> None:
        """Ask a process for a snapshot without waiting for it, and charge its schedule."""
        cost = FORK_SECONDS_PER_BYTE * written_resident(member.pid)
        is_busy = self._cores.measure(time.monotonic()) < MIN_SPARE_CORES
        if is_busy and member.schedule.count + 1 >= ENOUGH:
            cost += WRITING_FACTOR * member.seconds
        member.schedule.note_snapshot(cost)
        member.asked_at = time.monotonic()
        member.requests.append(threading.Thread(target=self._request, args=(member,), daemon=True))
        member.requests[-1].start()

    def _is_root_unreachable(self) -> bool:
        """Return whether the process that was named has failed its first request."""
        root = self._root
        is_launcher = bool(self._workers) and any(isinstance(e, NotPython) for e in root.errors)
        return bool(root.errors) and not root.saved_count and not is_launcher

    def watch(self, progress: Callable[[float, int], None]) -> None:
        """Take snapshots until the time is up, the process ends, or Ctrl-C comes.

        `progress` is told the seconds so far and the number of snapshots. Raises AttachError if
        the process cannot be attached to.
        """
        with suppress(KeyboardInterrupt):
            while (age := time.monotonic() - self._began_at) < self._seconds and not self.has_ended:
                before = time.thread_time()
                self._look()
                if self._is_root_unreachable():
                    raise self._root.errors[0]
                room = room_left(self._groups)
                free = filter(self._has_room_for_request, self._members)
                for member in self._in_turn([each for each in free if each.schedule.is_due(room)]):
                    self._start_request(member)
                self.files.update()
                progress(age, len(self.files.files))
                pause = max(POLL_SECONDS, (time.thread_time() - before) / POLL_SHARE)
                time.sleep(min(pause, self._seconds - age))
        with suppress(KeyboardInterrupt):  # a second one gives up the last snapshots
            self._take_last_snapshots()
        if self._is_root_unreachable() and not self.has_ended:
            raise self._root.errors[0]
        self.files.update()

    def _take_last_snapshots(self) -> None:
        """Bring each process's series up to the present, and wait for all the files."""
        self._look()
        for member in self._members:
            is_reachable = member.saved_count and not member.is_given_up and is_alive(member.pid)
            if is_reachable and member.schedule.wants_last():
                self._start_request(member)
        for member in self._members:
            for thread in member.requests:
                thread.join()
