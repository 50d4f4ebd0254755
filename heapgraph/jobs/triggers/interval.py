"""Saves snapshots repeatedly, by the clock or as memory grows, and deletes the older ones."""

from __future__ import annotations

from os import unlink
from time import monotonic

from heapgraph._failures import explain
from heapgraph.graph.suffixes import DIGESTS, SNAPSHOT
from heapgraph.jobs.recorder import PendingSnapshot, SnapshotRequest, SnapshotSaver
from heapgraph.jobs.triggers.imports import MAX_IMPORT_SECONDS, QUIET_SECONDS, ImportWatch
from heapgraph.system.monitor import MONITOR, NEVER, Task, log_error
from heapgraph.system.procfs import resident_total

POLL_SECONDS = 0.05
STEPS = 10  # into which a size is divided, for the thresholds above it


class RepeatingTrigger(Task):
    """Saves repeatedly. It keeps the first file and the newest, and a digest of each other.

    A wait starts when a file is finished, so a slow disk cannot make snapshots pile up.
    """

    reason: str

    def __init__(
        self, recorder: SnapshotSaver, keep: int, workers_to_keep: tuple[str, int] | None
    ) -> None:
        self._recorder, self._keep, self._workers_to_keep = recorder, keep, workers_to_keep
        self._files: list[tuple[str, str | None]] = []  # each with its digest
        self._digests: str | None = None
        self._last_search = b""
        self._is_saving = False
        self.idle_since = monotonic()

    def seconds_to_wait(self) -> float:
        """Return 0 if a snapshot is due, or else the time until that is to be asked again."""
        raise NotImplementedError

    def start(self) -> None:
        """Have the monitor thread poll this trigger."""
        if not MONITOR.add(self, self.seconds_to_wait() or POLL_SECONDS):
            log_error(f"--{self.reason} will save nothing, since no thread can be started")

    def step(self) -> float:
        """Start a snapshot if one is due, and return the seconds until the next poll."""
        if self._is_saving:
            return NEVER
        if seconds := self.seconds_to_wait():
            return seconds
        order = SnapshotRequest(self.reason)
        order.is_repeated, order.last_search = True, self._last_search
        if self._digests is None:
            order.workers_to_keep = self._workers_to_keep
        elif len(self._files) == self._keep and (digest := self._files[self._next_to_delete()][1]):
            order.digest_to_keep = self._digests, digest
        self._is_saving, self.idle_since = True, monotonic()
        if not self._recorder.save_in_background(order, self._on_save_finished):
            self._is_saving = False
        return POLL_SECONDS

    def _next_to_delete(self) -> int:
        """Return the position of the file that goes when there is one too many."""
        return 1 if self._keep > 1 else 0

    def _on_save_finished(self, pending: PendingSnapshot) -> None:
        """Record a finished save, and delete the oldest file if there is one too many."""
        self._last_search = pending.last_search
        if pending.is_saved:
            self._files.append((pending.path, pending.digest))
            self._digests = self._digests or pending.path.removesuffix(SNAPSHOT) + DIGESTS
            if len(self._files) > self._keep:
                self._delete_file(self._files.pop(self._next_to_delete())[0])
        self._is_saving, self.idle_since = False, monotonic()
        MONITOR.wake()

    def _delete_file(self, path: str) -> None:
        try:
            unlink(path)
        except OSError as error:
            if not isinstance(error, FileNotFoundError):
                log_error(f"could not replace {path} by its digest: {explain(error)}")


class IntervalTrigger(RepeatingTrigger):
    """Saves at an interval. The first waits for the program's imports, to be a fair baseline."""

    reason = "interval"

    def __init__(
        self,
        recorder: SnapshotSaver,
        keep: int,
        workers_to_keep: tuple[str, int] | None,
        seconds: float,
    ) -> None:
        super().__init__(recorder, keep, workers_to_keep)
        self._seconds, self._awaits_imports = seconds, True
        self._imports = ImportWatch()

    def seconds_to_wait(self) -> float:
        """Return how long to sleep before asking again, or 0 if a snapshot is due.

        The first snapshot is put off while the program is still importing.
        """
        left = self.idle_since + self._seconds - monotonic()
        if self._awaits_imports:
            if left > QUIET_SECONDS:
                return left - QUIET_SECONDS
            if -left < MAX_IMPORT_SECONDS and not self._imports.is_quiet():
                return POLL_SECONDS
            self._awaits_imports = False
        return max(left, 0)


class ThresholdTrigger(RepeatingTrigger):
    """Saves when resident memory first passes a size, and each further tenth of it.

    A forked worker starts with its parent's memory, and must itself add a tenth of the size.
    """

    reason = "above"

    def __init__(
        self,
        recorder: SnapshotSaver,
        keep: int,
        workers_to_keep: tuple[str, int] | None,
        nbytes: int,
        inherited: int,
    ) -> None:
        super().__init__(recorder, keep, workers_to_keep)
        self._step, self._size = max(nbytes // STEPS, 1), nbytes
        self._next = max(nbytes, inherited + self._step)

    def seconds_to_wait(self) -> float:
        """Return 0 if resident memory has passed the next threshold, else the time to wait."""
        if (left := self.idle_since + POLL_SECONDS - monotonic()) > 0:
            return left
        if (resident := resident_total()) <= self._next:
            return POLL_SECONDS
        self._next = resident + self._step - (resident - self._size) % self._step
        return 0
