"""Saves snapshots again and again, by the clock or as memory grows, and keeps only so many."""

import _thread
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from heapgraph._background import leave_signals_to_others
from heapgraph._failures import explain
from heapgraph.capture.host.kernel import resident_total
from heapgraph.graph import file
from heapgraph.graph.schema import Hidden
from heapgraph.jobs.recorder import Recorder, log
from heapgraph.timelines import digests

POLL_SECONDS = 0.05
QUIET_SECONDS, QUIET_INSIDE_IMPORT, MOST_IMPORT_SECONDS = 0.2, 5.0, 300.0
STEPS = 10  # into which a size is divided, for the thresholds above it


class Repeater(Hidden, ABC):
    """The first file is kept with the newest ones, as a baseline. Each other leaves a digest.

    A wait starts when a file is finished, so a slow disk cannot make snapshots pile up.
    """

    reason: str

    def __init__(self, recorder: Recorder, keep: int, after_first: Callable[[], None]) -> None:
        self._recorder, self._keep, self._after_first = recorder, keep, after_first
        self._files: list[tuple[Path, str | None]] = []  # each with its digest
        self._digests: Path | None = None
        self._is_stopped = False
        self._running, self._saving = threading.Lock(), threading.Lock()
        self._running.acquire()  # waiting for an Event would put its frames in every snapshot
        # Unlike a Thread, it is not met by a program that joins threading.enumerate().
        _thread.start_new_thread(self._repeat, ())

    @abstractmethod
    def _wait(self) -> None:
        """Return when a snapshot is due, or this has been stopped."""

    def _sleep(self, seconds: float) -> bool:
        """False once this has been stopped."""
        return not self._is_stopped and not self._running.acquire(timeout=seconds)

    def _repeat(self) -> None:
        leave_signals_to_others()
        while not self._is_stopped:
            self._wait()
            with self._saving:
                if not self._is_stopped:
                    self._save()

    def _save(self) -> None:
        started = self._recorder.start_saving(self.reason, digests.digest_of)
        if started is None or started[1].exception():
            return
        saving, future = started
        self._files.append((future.result(), saving.digest))
        if self._digests is None:
            stem = self._files[0][0].name.removesuffix(file.SUFFIX)
            self._digests = self._recorder.directory / f"{stem}{digests.SUFFIX}"
            self._after_first()
        if len(self._files) > self._keep:
            self._retire(*self._files.pop(1 if self._keep > 1 else 0), self._digests)

    def _retire(self, path: Path, digest: str | None, kept_in: Path) -> None:
        try:
            path.unlink(missing_ok=True)
            if digest is None:
                log.error("heapgraph: no digest could be made of %s", path)
            else:
                digests.append(kept_in, digest)
        except OSError as error:
            log.error("heapgraph: could not replace %s by its digest: %s", path, explain(error))

    def stop(self) -> None:
        """Returns when no snapshot is being saved."""
        was_stopped, self._is_stopped = self._is_stopped, True
        with self._saving:
            if not was_stopped:
                self._running.release()


class Interval(Repeater):
    """Saves every so often. The first waits for the program's imports, to be a fair baseline."""

    reason = "interval"

    def __init__(
        self, recorder: Recorder, keep: int, after_first: Callable[[], None], seconds: float
    ) -> None:
        self._seconds, self._is_first = seconds, True
        super().__init__(recorder, keep, after_first)

    def _wait(self) -> None:
        is_first, self._is_first = self._is_first, False
        if self._sleep(max(self._seconds - QUIET_SECONDS * is_first, 0)) and is_first:
            self._await_imports()

    def _await_imports(self) -> None:
        """One import can take seconds, but a program may also do all its work inside one."""
        under_way = vars(sys.modules["_frozen_importlib"])["_module_locks"]
        start = changed_at = time.monotonic()
        count = len(sys.modules)
        while self._sleep(POLL_SECONDS) and (now := time.monotonic()) < start + MOST_IMPORT_SECONDS:
            if count != len(sys.modules):
                count, changed_at = len(sys.modules), now
            if now - changed_at >= (QUIET_INSIDE_IMPORT if under_way else QUIET_SECONDS):
                return


class Above(Repeater):
    """Saves when resident memory first passes a size, and each further tenth of it."""

    reason = "above"

    def __init__(
        self, recorder: Recorder, keep: int, after_first: Callable[[], None], nbytes: int
    ) -> None:
        self._next, self._step, self._size = nbytes, max(nbytes // STEPS, 1), nbytes
        super().__init__(recorder, keep, after_first)

    def _wait(self) -> None:
        while self._sleep(POLL_SECONDS):
            if (resident := resident_total()) > self._next:
                self._next = resident + self._step - (resident - self._size) % self._step
                return
