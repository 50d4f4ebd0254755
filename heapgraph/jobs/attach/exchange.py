"""Follows one attempt: answers the child's questions for a bounded time, and trusts none."""

import os
import time
from collections.abc import Callable
from typing import BinaryIO

from heapgraph._wording import printable
from heapgraph.jobs.attach import bootstrap, supplies
from heapgraph.jobs.attach.errors import cannot_save
from heapgraph.jobs.attach.routes import Progress, SentRequest
from heapgraph.jobs.memory_budget import MemoryBudget, NotEnoughMemory
from heapgraph.system._process import WINDOW_BYTES
from heapgraph.system.background import MAX_SECONDS
from heapgraph.system.fork import POLL_SECONDS, Failure, why_child_ended
from heapgraph.system.procfs import written_resident
from heapgraph.system.remote import RunningProgram

SUPPLIES: dict[bytes, Callable[[str], bytes]] = {
    bootstrap.MODULE: supplies.describe_module,
    bootstrap.EXTENSION: supplies.extension,
    bootstrap.LIBRARY: supplies.library,
}
MIN_FILE_LIMIT, FILE_LIMIT_FACTOR = 2**30, 8  # of the process's memory, which a real file is below
ENDING_SECONDS = 0.5  # an exit or an exec ends the other threads first
MAX_NAME_BYTES, MAX_RANK_DIGITS = 300, 9


class Exchange:
    """The command's side of one request."""

    def __init__(
        self, program: RunningProgram, sent: SentRequest, stream: BinaryIO, timeout: float
    ) -> None:
        self._program, self._sent, self._request = program, sent, sent.request
        self._stream, self._timeout = stream, timeout
        self._budget, self._unsent = MemoryBudget(pid=program.pid), memoryview(b"")
        self._room = MIN_FILE_LIMIT + FILE_LIMIT_FACTOR * written_resident(program.pid)
        self._last_running = time.monotonic()

    def outcome(self, deadline: float) -> int | Failure:
        """Write the file to the stream and return the process's rank, or else say what went wrong.

        Raises TimeoutError if the process has not forked by the deadline, ProcessLookupError if it
        has ended, and AttachError if another attempt would be of no use.
        """
        next_look = 0.0
        while True:
            if (question := self._request.question()) is None:
                self._request.wait(POLL_SECONDS)
            elif (outcome := self._answer(question[:1], question[1:])) is not None:
                return outcome
            if (now := time.monotonic()) > next_look:
                next_look = now + POLL_SECONDS
                if (failure := self._look_at_target(deadline)) is not None:
                    return failure

    def _answer(self, kind: bytes, data: bytes) -> int | Failure | None:
        """Answer one question of the child's, or return the outcome if that is what it tells."""
        if kind == bootstrap.WRITE:
            self._room -= len(data)
            if self._room < 0:
                raise cannot_save(self._program.pid, "its file is far larger than its memory")
            self._stream.write(data)
            self._unsent = memoryview(b"")
        elif kind in SUPPLIES:
            name = data[:MAX_NAME_BYTES].decode(errors="replace")
            self._unsent = memoryview(SUPPLIES[kind](name))
        elif kind != bootstrap.MORE:
            return self._read_outcome(kind, data.decode(errors="replace"))
        piece, self._unsent = self._unsent[:WINDOW_BYTES], self._unsent[WINDOW_BYTES:]
        self._request.answer(bytes(piece), not self._unsent)
        return None

    def _read_outcome(self, kind: bytes, text: str) -> int | Failure:
        reason, _, traceback = text.partition("\0")
        if kind in (bootstrap.FAILED, bootstrap.TRY_AGAIN):
            lines = "\n".join(printable(line, 300) for line in traceback.splitlines())
            is_transient = kind == bootstrap.TRY_AGAIN
            return Failure(self._request.stage, reason, is_transient=is_transient, traceback=lines)
        is_rank = text.removeprefix("-").isdecimal() and len(text) <= MAX_RANK_DIGITS
        if kind == bootstrap.DONE and is_rank:
            return int(text)
        why = reason if kind == bootstrap.REFUSED else "its answer is invalid"
        raise cannot_save(self._program.pid, why)

    def _look_at_target(self, deadline: float) -> Failure | None:
        """Return how the child has ended, if it has. Raises if there is no point in waiting."""
        pid, request, now = self._program.pid, self._request, time.monotonic()
        # These come before the progress, since the target reports first and ends afterwards.
        was_running, was_served = self._program.is_running(), self._sent.is_served()
        progress = request.progress
        if progress >= Progress.FORKED and request.error:
            raise cannot_save(pid, f"it could not fork ({os.strerror(request.error)})")
        if not was_running:
            raise ProcessLookupError
        if progress == Progress.ENDED and (request.code or request.has_stalled):
            return why_child_ended(request, MAX_SECONDS)
        if now > deadline and progress != Progress.FORKED:
            raise TimeoutError("native code keeps Python from running")
        if progress == Progress.ENDED:
            raise cannot_save(pid, "it is exiting")
        if not was_served:
            time.sleep(ENDING_SECONDS)
            if not self._program.is_running():
                raise ProcessLookupError
            raise cannot_save(pid, self._sent.why_unserved())
        self._check_limits(now, deadline)
        return None

    def _check_limits(self, now: float, deadline: float) -> None:
        pid = self._program.pid
        if not self._program.is_suspended() or self._request.question() is not None:
            self._last_running = now
        if now > self._last_running + self._timeout:
            raise cannot_save(pid, "it was suspended meanwhile, and needs SIGCONT")
        if now > deadline + MAX_SECONDS + self._timeout:
            raise cannot_save(pid, f"it has not finished in {MAX_SECONDS} s")
        try:
            self._budget.check_while_saving()
        except NotEnoughMemory as error:
            raise cannot_save(pid, str(error)) from None
