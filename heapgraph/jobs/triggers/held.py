"""Snapshots that are forked at their moment, and written when the job can spare the time.

A fork pauses the job for milliseconds, but the child then works for a second or more. So a child
may sleep first. One that is no longer wanted by then is killed, and has cost next to nothing.
When the process ends, even by SIGKILL, its children write their files without it.

A child does not sleep if a file that the job has mapped privately is locked, but it keeps a lock
that the job takes later through the same descriptor. A program that adopts orphans itself gets the
sleeping children of its ended workers.
"""

from __future__ import annotations

import sys
from time import monotonic, process_time

from heapgraph._guard import Hidden
from heapgraph.jobs.recorder import PendingSnapshot, SnapshotRequest, SnapshotSaver
from heapgraph.jobs.triggers.schedule import most_crowded
from heapgraph.system.fork import Stage
from heapgraph.system.monitor import MONITOR, NEVER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from heapgraph.system.fork import Attempt

MIN_HELD, MAX_HELD = 2, 7  # the oldest and the newest are never given up for another
MAX_HELD_SECONDS = 1800  # after which a file is worth having, whatever it costs
FIRST_GUESS_SECONDS = 1.0  # of a child's CPU time
COMMAND_SEES_ORPHANS = sys.platform == "linux"  # elsewhere the process must wait for its children


class HeldSnapshot(PendingSnapshot):
    """A snapshot whose child sleeps until it is released."""

    is_awaited = False

    def __init__(self, recorder: SnapshotSaver) -> None:
        super().__init__(recorder, SnapshotRequest("interval"), recorder.new_path("interval"))
        self.is_held, self.cpu_seconds = True, 0.0
        self.is_too_late = False  # for another fork to stand in for this one

    def work(self, attempt: Attempt | None) -> Any:
        """Wait to be released, and write the file. Also returns the CPU time that it took."""
        if attempt is None:
            return super().work(None), FIRST_GUESS_SECONDS
        if self.is_too_late:
            return None
        if not self.is_held:  # since before the fork
            attempt.enter(Stage.RELEASED)
        attempt.wait_for_release()
        return super().work(attempt), process_time()

    def finish(self, value: Any, error: Exception | None) -> None:
        """Record the outcome and the cost, unless the snapshot was given up as too late."""
        if value is None and error is None:
            return
        outcome, self.cpu_seconds = value or ((None, b"", []), 0.0)
        super().finish(outcome, error)

    def step(self) -> float:
        """Fork the child or poll it. A sleeping one has no deadline of its own."""
        seconds = super().step()
        return NEVER if self.is_held and self._attempts is not None else seconds

    def release(self) -> None:
        """Let the child write its file."""
        if self.is_held:
            self.is_held = False
            if self._attempts is not None:
                self._attempts.release()
            MONITOR.wake()

    def wind_up(self) -> None:
        """Write the file now, and have the process wait for that."""
        self.release()
        self.is_awaited = True

    def cancel(self) -> None:
        self._abandon()


class SnapshotQueue(Hidden):
    """The snapshots of one process that are not yet files. Use it inside `Monitor.exclusively`."""

    def __init__(self, recorder: SnapshotSaver) -> None:
        self._recorder = recorder
        self._snapshots: list[HeldSnapshot] = []
        self.saved_count = 0
        self.cpu_seconds, self.last_cpu_seconds = 0.0, FIRST_GUESS_SECONDS  # of the children

    @property
    def held(self) -> list[HeldSnapshot]:
        """The snapshots whose children sleep, oldest first."""
        return [each for each in self._snapshots if each.is_held and not each.is_done]

    @property
    def writing_count(self) -> int:
        return sum(not (each.is_held or each.is_done) for each in self._snapshots)

    def has_overdue(self) -> bool:
        return any(monotonic() - each.asked_at > MAX_HELD_SECONDS for each in self.held)

    def fork(self, max_held: int = MAX_HELD) -> HeldSnapshot:
        """Fork a child that waits. If too many do, the one nearest its neighbours is killed."""
        snapshot = HeldSnapshot(self._recorder)
        snapshot.when_finished = lambda _: self._on_finished(snapshot)
        self._snapshots = [*(each for each in self._snapshots if not each.is_done), snapshot]
        snapshot.start()
        if len(held := self.held) > max(max_held, MIN_HELD):
            held[most_crowded([each.asked_at for each in held])].cancel()
        return snapshot

    def _on_finished(self, snapshot: HeldSnapshot) -> None:
        if snapshot.is_saved:
            self.saved_count += 1
            self.cpu_seconds += snapshot.cpu_seconds
            self.last_cpu_seconds = snapshot.cpu_seconds
        self._recorder.log_outcome(snapshot)

    def release_all(self) -> None:
        """Have every child write its file now. A later fork would show another state of things."""
        for snapshot in self._snapshots:
            snapshot.release()
            snapshot.is_too_late, snapshot.is_awaited = True, not COMMAND_SEES_ORPHANS

    def cancel_all(self) -> None:
        for snapshot in self._snapshots:
            snapshot.cancel()
