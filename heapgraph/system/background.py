"""Supervises a forked child that writes a file, while the process goes on.

The child keeps the job's priority. At nice 10 a job that uses every core loses as much time, and
under SCHED_IDLE the child never finishes.
"""

from __future__ import annotations

from os import fsencode, unlink
from time import monotonic

from heapgraph._failures import is_users
from heapgraph.system import _process
from heapgraph.system.fork import POLL_SECONDS, Attempt, Attempts, CannotFork
from heapgraph.system.monitor import MONITOR, Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_SECONDS = 3600
MAX_DELAY_SECONDS = 5.0  # for which a start may be put off


class BackgroundWork(Task):
    """The writing of one file by a forked child. A subclass says how, and what follows."""

    is_awaited = True

    def __init__(self, temporary: str) -> None:
        """Take the name of the temporary file, which is deleted if the work fails."""
        self.temporary, self.asked_at = temporary, monotonic()
        self._attempts: Attempts | None = None

    def work(self, attempt: Attempt | None) -> object:
        """Write the file, and return plain data. `attempt` is None if there could be no child."""
        raise NotImplementedError

    def finish(self, value: Any, error: Exception | None) -> None:
        """Handle what `work` has returned, or the reason for its failure."""
        raise NotImplementedError

    def is_ready(self) -> bool:
        """Return False to put off the fork for a moment."""
        return True

    def may_work_here(self) -> bool:
        """Return whether the process may do the work itself, if it cannot fork."""
        return True

    def check(self) -> None:
        """Raise an exception to give up work that is under way."""

    @property
    def seconds_stood_still(self) -> float:
        """How long the job has waited for a GPU's driver, while the work is under way."""
        return 0.0 if self._attempts is None else self._attempts.seconds_stood_still

    def start(self) -> None:
        """Fork the child, and leave the waiting to the monitor thread if there can be one."""

        def start() -> bool:
            self.step()
            return self.is_done or MONITOR.add(self, POLL_SECONDS)

        if not MONITOR.exclusively(start):
            MONITOR.afterwards(self.run)

    def run(self) -> None:
        """Fork the child, and wait for it on this thread."""
        try:
            MONITOR.drive(self)
        finally:
            MONITOR.exclusively(self._abandon)

    def wait(self) -> None:
        if (attempts := self._attempts) is not None:
            attempts.wait()

    def step(self) -> float:
        """Fork the child or poll it, and return the seconds until the next step."""
        try:
            if self._attempts is None:
                if self.is_ready() or monotonic() > self.asked_at + MAX_DELAY_SECONDS:
                    self._attempts = Attempts(self._work_in_child, MAX_SECONDS, reads_gpus=True)
            elif self._attempts.poll():
                self._end(self._attempts.value, None)
            else:
                self.check()
        except Exception as error:  # signals are held, so it is none of the user's
            if isinstance(error, CannotFork) and self.may_work_here():
                self._abandon()
                MONITOR.afterwards(self._work_here)
            else:
                self._end(None, error)
        return POLL_SECONDS

    def _work_in_child(self, attempt: Attempt) -> object:
        self._remove_temporary()
        _process.set_leftover(fsencode(self.temporary))
        return self.work(attempt)

    def _work_here(self) -> None:
        """Write the file in this process, since no child can be forked."""
        try:
            value = _process.paused(self.work, None)
        except Exception as error:
            if is_users(error):
                raise
            self.finish(None, error)
        else:
            self.finish(value, None)

    def _end(self, value: object, error: Exception | None) -> None:
        """Stop the child, and have `finish` called once that is safe."""
        self._abandon()
        MONITOR.afterwards(lambda: self.finish(value, error))

    def _abandon(self) -> None:
        """Mark the work as done, and kill any child and delete its temporary file."""
        attempts, self._attempts, self.is_done = self._attempts, None, True
        if attempts is not None:
            attempts.cancel()
            self._remove_temporary()

    def _remove_temporary(self) -> None:
        """Delete what a child that was killed may have left."""
        try:
            unlink(self.temporary)
        except OSError:  # usually there is none
            return
