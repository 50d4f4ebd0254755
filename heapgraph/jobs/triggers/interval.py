"""Saves snapshots again and again, by the clock or as memory grows, and keeps only so many."""

from __future__ import annotations

import sys
from os import unlink
from time import monotonic

from heapgraph._failures import explain
from heapgraph.capture.host.kernel import resident_total
from heapgraph.capture.monitor import MONITOR, NEVER, Task, log_error
from heapgraph.graph.suffixes import DIGESTS, SNAPSHOT
from heapgraph.jobs.recorder import Order, Recorder, Saving

POLL_SECONDS = 0.05
QUIET_SECONDS, QUIET_INSIDE_IMPORT, MAX_IMPORT_SECONDS = 0.2, 5.0, 300.0
STEPS = 10  # into which a size is divided, for the thresholds above it


class Repeater(Task):
    """Keeps its first file as a baseline, and the newest ones. Each other leaves a digest.

    A wait starts when a file is finished, so a slow disk cannot make snapshots pile up.
    """

    reason: str

    def __init__(
        self, recorder: Recorder, keep: int, workers_to_keep: tuple[str, int] | None
    ) -> None:
        self._recorder, self._keep, self._workers_to_keep = recorder, keep, workers_to_keep
        self._files: list[tuple[str, str | None]] = []  # each with its digest
        self._digests: str | None = None
        self._is_saving = False
        self.idle_since = monotonic()

    def seconds_to_wait(self) -> float:
        """Return 0 if a snapshot is due, or else the time until that is to be asked again."""
        raise NotImplementedError

    def start(self) -> None:
        if not MONITOR.add(self, self.seconds_to_wait() or POLL_SECONDS):
            log_error(f"--{self.reason} will save nothing, since no thread can be started")

    def step(self) -> float:
        if self._is_saving:
            return NEVER
        if seconds := self.seconds_to_wait():
            return seconds
        order = Order(self.reason)
        order.wants_digest = True
        if self._digests is None:
            order.workers_to_keep = self._workers_to_keep
        elif len(self._files) == self._keep and (digest := self._files[self._oldest()][1]):
            order.digest_to_keep = self._digests, digest
        self._is_saving, self.idle_since = True, monotonic()
        if not self._recorder.save_in_background(order, self._finished):
            self._is_saving = False
        return POLL_SECONDS

    def _oldest(self) -> int:
        """Return the position of the file that goes when there is one too many."""
        return 1 if self._keep > 1 else 0

    def _finished(self, saving: Saving) -> None:
        if saving.is_saved:
            self._files.append((saving.path, saving.digest))
            self._digests = self._digests or saving.path.removesuffix(SNAPSHOT) + DIGESTS
            if len(self._files) > self._keep:
                self._delete(self._files.pop(self._oldest())[0])
        self._is_saving, self.idle_since = False, monotonic()
        MONITOR.wake()

    def _delete(self, path: str) -> None:
        try:
            unlink(path)
        except OSError as error:
            if not isinstance(error, FileNotFoundError):
                log_error(f"could not replace {path} by its digest: {explain(error)}")


class Interval(Repeater):
    """Saves every so often. The first waits for the program's imports, to be a fair baseline."""

    reason = "interval"

    def __init__(
        self, recorder: Recorder, keep: int, workers_to_keep: tuple[str, int] | None, seconds: float
    ) -> None:
        super().__init__(recorder, keep, workers_to_keep)
        self._seconds, self._awaits_imports = seconds, True
        self._module_count, self._imported_at = -1, 0.0

    def seconds_to_wait(self) -> float:
        left = self.idle_since + self._seconds - monotonic()
        if self._awaits_imports:
            if left > QUIET_SECONDS:
                return left - QUIET_SECONDS
            if -left < MAX_IMPORT_SECONDS and not self._are_imports_over():
                return POLL_SECONDS
            self._awaits_imports = False
        return max(left, 0)

    def _are_imports_over(self) -> bool:
        """One import can take seconds, but a program may also do all its work inside one."""
        if self._module_count != len(sys.modules):
            self._module_count, self._imported_at = len(sys.modules), monotonic()
        is_inside = bool(vars(sys.modules["_frozen_importlib"])["_module_locks"])
        quiet = QUIET_INSIDE_IMPORT if is_inside else QUIET_SECONDS
        return monotonic() - self._imported_at >= quiet


class Above(Repeater):
    """Saves when resident memory first passes a size, and each further tenth of it.

    A forked worker starts with its parent's memory, and must itself add a tenth of the size.
    """

    reason = "above"

    def __init__(
        self,
        recorder: Recorder,
        keep: int,
        workers_to_keep: tuple[str, int] | None,
        nbytes: int,
        inherited: int,
    ) -> None:
        super().__init__(recorder, keep, workers_to_keep)
        self._step, self._size = max(nbytes // STEPS, 1), nbytes
        self._next = max(nbytes, inherited + self._step)

    def seconds_to_wait(self) -> float:
        if (left := self.idle_since + POLL_SECONDS - monotonic()) > 0:
            return left
        if (resident := resident_total()) <= self._next:
            return POLL_SECONDS
        self._next = resident + self._step - (resident - self._size) % self._step
        return 0
