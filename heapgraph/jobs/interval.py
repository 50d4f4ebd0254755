"""Saves a snapshot every so often, and keeps only so many."""

import _thread
import threading
from contextlib import suppress
from pathlib import Path

from heapgraph.jobs.recorder import Recorder


class Interval:
    """The first file is kept with the newest ones, as a baseline for diffs.

    The wait starts when a file is finished, so a slow disk cannot make snapshots pile up.
    """

    def __init__(self, recorder: Recorder, seconds: float, keep: int) -> None:
        self._recorder, self._seconds, self._keep = recorder, seconds, keep
        self._files: list[Path] = []
        self._is_stopped = False
        self._running, self._saving = threading.Lock(), threading.Lock()
        self._running.acquire()  # waiting for an Event would put its frames in every snapshot
        # Unlike a Thread, it is not met by a program that joins threading.enumerate().
        _thread.start_new_thread(self._repeat, ())

    def _repeat(self) -> None:
        while not self._running.acquire(timeout=self._seconds):
            with self._saving:
                if not self._is_stopped:
                    self._save()

    def _save(self) -> None:
        future = self._recorder.save_in_background("interval")
        if future is None or future.exception():
            return
        self._files.append(future.result())
        if len(self._files) > self._keep:
            with suppress(OSError):
                self._files.pop(1 if self._keep > 1 else 0).unlink()

    def stop(self) -> None:
        """Returns when no snapshot is being saved."""
        was_stopped, self._is_stopped = self._is_stopped, True
        with self._saving:
            if not was_stopped:
                self._running.release()
