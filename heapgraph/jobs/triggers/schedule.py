"""Decides when a process under `heapgraph diagnose` is due a snapshot, from a few cheap figures.

It only computes, so the same rules serve inside a job and for a process that is attached to.
"""

from __future__ import annotations

from os import urandom

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

ENOUGH = 5  # snapshots for a verdict, which are taken even if they cost more than their share
MIN_GAP, MAX_GAP = 0.7, 3600.0  # seconds between two snapshots
GAP_SHARE, MAX_GAP_SHARE = 0.25, 0.35  # of the process's age; the latter if snapshots are costly
JITTER = 0.3  # of a gap, so that snapshots do not fall in step with the job
SHARE, EARLY_SHARE = 0.005, 0.1  # of the time that they may take, after and before there are ENOUGH
MIN_POLL, MAX_POLL, POLL_SHARE = 0.1, 0.5, 0.02
RISE_BYTES, RISES = 2**20, 3
SURGE_BYTES, SURGE_SHARE = 2**26, 0.1  # of resident memory, above the most at any snapshot
ROOM_SHARE = 0.25  # of the memory that is left, for a rise to be urgent
BUSY_SHARE = 0.1  # of a core
# Workers come and go, so the later one starts, the longer it must last to be worth watching.
GROWING_PATIENCE, MAX_GROWING_PATIENCE, BUSY_PATIENCE = 0.05, 60.0, 0.5  # of the job's age
MIN_PATIENCE, MIN_FORK_PATIENCE = 1.0, 10.0


def most_crowded(times: Sequence[float], newest_kept: int = 1) -> int:
    """Return the position of the moment that leaves the smallest gap if it is dropped.

    The times are in order. The first is never chosen, nor are the `newest_kept`.
    """
    return min(range(1, len(times) - newest_kept), key=lambda at: times[at + 1] - times[at - 1])


class Schedule:
    """Follows one process from the end of its imports, and says when it is due a snapshot."""

    def __init__(self, now: float, cpu_seconds: float, min_gap: float = MIN_GAP) -> None:
        self.count = 0  # of its snapshots
        self._began_at = self._now = self._taken_at = now
        self._cpu_at_start = self._cpu_seconds = cpu_seconds
        self._min_gap, self._gap, self._cost = min_gap, 0.0, 0.0
        self._resident = self._highest = self._highest_taken = 0
        self._rises: list[float] = []  # when it reached its latest new highs

    def observe(self, now: float, resident: int, cpu_seconds: float) -> None:
        """Take note of the process's resident memory and CPU time."""
        self._now, self._resident, self._cpu_seconds = now, resident, cpu_seconds
        if resident >= self._highest + RISE_BYTES:
            self._highest, self._rises = resident, [*self._rises, now][-RISES:]

    @property
    def age(self) -> float:
        return self._now - self._began_at

    @property
    def seconds_to_next_look(self) -> float:
        return min(max(POLL_SHARE * self.age, MIN_POLL), MAX_POLL)

    @property
    def is_growing(self) -> bool:
        """Whether resident memory has reached several new highs in the later half of the time."""
        is_recent = len(self._rises) == RISES and self._rises[0] >= self._now - self.age / 2
        return is_recent and self.age >= MIN_PATIENCE

    def is_worker_worth_watching(self, job_age: float, *, is_fork: bool) -> bool:
        """Return whether a worker grows, or is busy for long. It began when the job was `job_age`.

        A busy one may leak on a GPU. A fork is mostly a data loader's, and must last longer.
        """
        if self.is_growing:
            patience = min(GROWING_PATIENCE * job_age, MAX_GROWING_PATIENCE)
            if self.age >= patience:
                return True
        patience = max(BUSY_PATIENCE * job_age, MIN_FORK_PATIENCE if is_fork else MIN_PATIENCE)
        is_busy = self._cpu_seconds - self._cpu_at_start >= BUSY_SHARE * self.age
        return is_busy and self.age >= patience

    def has_surged(self) -> bool:
        """Return whether resident memory is well above what any snapshot has seen."""
        gain = self._resident - self._highest_taken
        return self.count > 0 and gain >= max(SURGE_BYTES, SURGE_SHARE * self._resident)

    def is_urgent(self, room: int) -> bool:
        """Return whether the rise since the snapshots is much of the memory that is left."""
        gain = self._resident - self._highest_taken
        return self.count > 0 and gain >= max(SURGE_BYTES, ROOM_SHARE * room)

    def is_due(self, room: int) -> bool:
        """Return whether to take a snapshot now, given the memory that is left under the limit."""
        waited = self._now - self._taken_at
        if self.count and waited < self._cost / EARLY_SHARE:
            return False
        if self.is_urgent(room):
            return waited >= MIN_GAP / 2
        if self.count >= ENOUGH and waited < min(
            self._cost / SHARE, MAX_GAP_SHARE * self.age, MAX_GAP
        ):
            return False
        return waited >= (min(self._gap, self._min_gap) if self.has_surged() else self._gap)

    def wants_last(self) -> bool:
        """Return whether a snapshot at the end of the watch would add to the others."""
        return self._now - self._taken_at >= self._gap / 3

    def note_snapshot(self, cost: float) -> None:
        """Record a snapshot, which takes about `cost` seconds from the job, and plan the next."""
        self.count, self._taken_at, self._cost = self.count + 1, self._now, cost
        self._highest_taken = max(self._highest_taken, self._resident)
        gap = min(max(GAP_SHARE * self.age, self._min_gap), MAX_GAP)
        self._gap = gap * (1 + JITTER * (urandom(1)[0] / 255 - 0.5))
