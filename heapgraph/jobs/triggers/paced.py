"""Saves the snapshots of `heapgraph diagnose` in a job: as many as it needs, at a small cost.

`schedule.py` says when to fork. This says when a child may work: at once if a core is spare, and
otherwise within a share of the job's time, or when the job has ended.
"""

from __future__ import annotations

from os import F_OK, access, getpid
from time import monotonic, process_time, thread_time

from heapgraph.capture.ranks import is_launcher, rank_number, ranks_on_node
from heapgraph.jobs.memory_budget import IMPORT_BYTES, bytes_for_graph
from heapgraph.jobs.recorder import SnapshotSaver
from heapgraph.jobs.run.settings import Settings
from heapgraph.jobs.triggers.held import MAX_HELD, MIN_HELD, SnapshotQueue
from heapgraph.jobs.triggers.imports import MAX_IMPORT_SECONDS, ImportWatch
from heapgraph.jobs.triggers.schedule import ENOUGH, MIN_POLL, Schedule
from heapgraph.system.cgroups import limited_groups, room_left
from heapgraph.system.cpus import SpareCores
from heapgraph.system.cpython import at_threading_shutdown, has_lasting_threads
from heapgraph.system.family import lineage_of
from heapgraph.system.monitor import MONITOR, NEVER, Task, log_error
from heapgraph.system.procfs import written_resident

WRITING_SHARE, WORKERS_WRITING_SHARE = 0.007, 0.002  # of the time, if no core is spare
MIN_SPARE_CORES = 0.7
# Of the memory that is left, what the sleeping children of one process, and of all ranks, may need.
HELD_ROOM_SHARE, RANKS_ROOM_SHARE = 0.25, 0.5
WORKERS_ROOM_SHARE = 0.2  # of that, for a worker, since there may be many
FAULTS_FACTOR = 3  # a fork's whole cost, with the page faults after it, over its pause
MAX_POSTPONED_SHARE = 0.25  # of the process's age, for which later imports put off a snapshot


class PacedTrigger(Task):
    """Follows this process's resident memory, and takes the snapshots that are worth their cost.

    `job_age` is None in the job's first process and in a rank. In a worker it is the age of the job
    when the worker began.
    """

    def __init__(
        self, recorder: SnapshotSaver, settings: Settings, job_age: float | None, *, is_fork: bool
    ) -> None:
        self._settings, self._job_age, self._is_fork = settings, job_age, is_fork
        self._queue, self._imports = SnapshotQueue(recorder), ImportWatch()
        self._groups = limited_groups()
        self._cores: SpareCores | None = None  # until it is watched
        self._schedule: Schedule | None = None
        self._pid, self._quiet_at = getpid(), monotonic()
        self._next_look, self._graph_bytes = 0.0, 0
        self._is_watched = self._has_hook = False

    def start(self) -> None:
        """Have the monitor thread poll this trigger."""
        if not MONITOR.add(self, MIN_POLL):
            log_error("no snapshot can be taken while the job runs, since no thread can be started")

    @property
    def is_principal(self) -> bool:
        """Whether this process does the job's work, and so is watched whatever it does."""
        return self._job_age is None and (rank_number() >= 0 or not is_launcher())

    @property
    def count(self) -> int:
        """The snapshots that have been saved, or are being written."""
        return self._queue.saved_count + self._queue.writing_count

    def step(self) -> float:
        """Look at the process if it is time to, and return the seconds until the next look."""
        if (now := monotonic()) >= self._next_look:
            self._look(now)
            delay = MIN_POLL if self._schedule is None else self._schedule.seconds_to_next_look
            self._next_look = now + delay
        return NEVER if self.is_done else max(self._next_look - monotonic(), 0)

    def _look(self, now: float) -> None:
        """Follow the process, fork if a snapshot is due, and let children write if they may."""
        if self._imports.is_quiet():
            self._quiet_at = now
        if self._schedule is None:
            if not 0 < now - self._quiet_at < MAX_IMPORT_SECONDS:
                self._schedule = Schedule(now, process_time())
            return
        schedule, resident = self._schedule, written_resident()
        schedule.observe(now, resident, process_time())
        is_over = self._is_over()
        if self._is_worth_watching(schedule):
            self._has_hook = self._has_hook or at_threading_shutdown(self._on_end_of_main_thread)
            room = room_left(self._groups)
            if schedule.wants_last() if is_over else self._should_fork(schedule, resident, room):
                before = thread_time()
                max_held = MAX_HELD if is_over else self._max_held(resident, room)
                waited = self._queue.fork(max_held).seconds_stood_still
                self._graph_bytes = IMPORT_BYTES + bytes_for_graph()
                schedule.note_snapshot(FAULTS_FACTOR * (thread_time() - before) + waited)
            if self._queue.held and room < len(self._queue.held) * resident:
                self._queue.held[0].cancel()  # what the job overwrites might no longer fit
            if self._may_write(schedule, resident, room) and (held := self._queue.held):
                held[0].release()
        if is_over:
            self._queue.release_all()
            self.is_done = True

    def _is_over(self) -> bool:
        """Return whether the command has ended the watch, or has itself ended."""
        command, marker = self._settings.root, self._settings.end_marker
        has_gone = bool(command) and lineage_of(int(command.partition(":")[0]), 1) != [command]
        return has_gone or access(marker, F_OK)

    def _is_worth_watching(self, schedule: Schedule) -> bool:
        """Return whether this process gets snapshots. Once it has one, more show how it goes on."""
        if not self._is_watched:
            self._is_watched = self.is_principal or schedule.is_worker_worth_watching(
                self._job_age or 0.0, is_fork=self._is_fork or self._job_age is None
            )
        return self._is_watched

    def _can_hold(self, count: int, resident: int, room: int) -> bool:
        """Return whether some children could keep all that the job overwrites, and work at once."""
        share = min(HELD_ROOM_SHARE, RANKS_ROOM_SHARE / ranks_on_node())
        share *= 1 if self._job_age is None else WORKERS_ROOM_SHARE
        return count * (resident + self._graph_bytes) <= share * room

    def _max_held(self, resident: int, room: int) -> int:
        """Return how many children may sleep after the next fork: one more only if it fits."""
        count = min(len(self._queue.held) + 1, MAX_HELD)
        fits = self._can_hold(count + self._queue.writing_count, resident, room)
        return count if fits else len(self._queue.held)

    def _should_fork(self, schedule: Schedule, resident: int, room: int) -> bool:
        """Return whether a snapshot is due, and its child could either wait or start at once.

        If sleeping children fill the room, it takes the place of one, so that they span the job.
        """
        postponed = monotonic() - self._quiet_at - MIN_POLL
        if not schedule.is_due(room) or 0 < postponed < MAX_POSTPONED_SHARE * schedule.age:
            return False
        count = len(self._queue.held)
        if self._max_held(resident, room) > count or (
            count >= MIN_HELD and schedule.count >= ENOUGH
        ):
            return True
        is_needed = schedule.count < ENOUGH or schedule.is_urgent(room)
        is_free = not count and not self._queue.writing_count
        return is_free and (is_needed or self._is_affordable(schedule))

    def _is_affordable(self, schedule: Schedule) -> bool:
        """Return whether a core is spare for another child, or the budget of time allows one."""
        share = WRITING_SHARE if self._job_age is None else WORKERS_WRITING_SHARE
        if self._queue.cpu_seconds + self._queue.last_cpu_seconds <= share * schedule.age:
            return True
        return self._cores is not None and self._cores.measure(monotonic()) >= MIN_SPARE_CORES

    def _may_write(self, schedule: Schedule, resident: int, room: int) -> bool:
        """Return whether the oldest sleeping child is to start its work now."""
        queue = self._queue
        self._cores = self._cores or SpareCores()
        if not (count := len(queue.held)):
            return False
        # Until there are enough for a verdict, sleeping children must leave room for the next.
        if not self._can_hold(count + 1 if schedule.count < ENOUGH else count, resident, room):
            return not queue.writing_count
        return not queue.writing_count and (queue.has_overdue() or self._is_affordable(schedule))

    def _on_end_of_main_thread(self) -> None:
        """End the watch before the program's exit handlers tidy up, unless other threads go on."""
        if not has_lasting_threads():
            self.wind_up()

    def wind_up(self) -> None:
        """Take no more snapshots, and have the sleeping children write.

        A worker that has too few for a verdict gives them up, since the job may need the cores.
        """

        def wind_up() -> None:
            is_brief = self._schedule is None or self._schedule.count < ENOUGH - 1
            if self._job_age is not None and is_brief and not self.is_done:
                self._queue.cancel_all()
            self._queue.release_all()
            self.is_done = True

        if getpid() == self._pid:
            MONITOR.exclusively(wind_up)
