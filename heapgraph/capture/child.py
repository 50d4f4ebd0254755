"""Runs a function in a private copy of the process, which no hook or signal handler learns of.

The copy has only the calling thread. Any lock that another thread held at the fork stays locked,
and any object that it was changing stays half changed, so a child can hang or crash. That says
nothing about the next fork, and so every failure is followed by another attempt.

The child's pipe carries one byte for each beat (see csrc/child.h) and each change of stage, then
RESULT, the length of the pickled outcome, and the outcome.
"""

import os
import pickle
import selectors
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from typing import Generic, NamedTuple, NoReturn, TypeVar, cast

from heapgraph._failures import explain
from heapgraph.capture import _walker
from heapgraph.capture.host.stat import RUNNABLE, read_stat
from heapgraph.graph.schema import Hidden

T = TypeVar("T")

BEAT, RESULT = b".", b"="
LENGTH_BYTES = 8
STALLED = "the forked child stopped making progress"
MOST_DESCRIPTORS = 2**20

# How long a child may sleep. The limit grows, in case it merely waits for a slow disk.
STALL_SECONDS = (0.25, 0.25, 0.25, 0.25, 0.25, 0.25, 0.5, 0.5, 0.5, 0.5, 1.0, 2.0)
RETRY_SECONDS = 60.0  # after which a job that has had a second attempt gets no more


class Stage(Enum):
    """What a child is doing."""

    READING = b"r"
    ALLOCATOR = b"a"  # asking a device's allocator, whose lock may be held for a long time
    CALIBRATING = b"c"  # waiting for a child of its own to learn the layout of a library
    SEARCHING = b"s"  # native memory
    WRITING = b"w"  # a file
    SUMMING_UP = b"d"  # after the file is written


# Long enough for a slow disk to flush, and for the slowest attempt of a child's own child.
PATIENT_SECONDS = {Stage.WRITING: 60.0, Stage.CALIBRATING: 30.0}


class ChildError(RuntimeError):
    """No forked child could do the work."""


class CannotFork(ChildError):
    """No child could be started."""


class NoRoom(ChildError):
    """The work would take the job to its limit of memory, so it is not tried again."""


class Failure(NamedTuple):
    """How one attempt ended."""

    stage: Stage
    reason: str

    @property
    def has_stalled(self) -> bool:
        return self.reason == STALLED


class Attempt(Hidden):
    """What the work is given, in the child: the earlier failures, and a way to report progress."""

    def __init__(self, pipe: int, failures: list[Failure]) -> None:
        self._pipe, self.failures = pipe, failures

    def enter(self, stage: Stage) -> None:
        with suppress(BrokenPipeError):  # the job has been killed, and its file is the more wanted
            os.write(self._pipe, stage.value)

    def failures_in(self, stage: Stage) -> int:
        return sum(failure.stage is stage for failure in self.failures)


def _serve(work: Callable[[Attempt], object], pipe: int, failures: list[Failure]) -> NoReturn:
    """The child's life. It may not import or take a lock, since the holder does not exist here."""
    try:
        # A copy of a socket or a pipe would hide its closing from the other end.
        os.closerange(0, pipe)
        os.closerange(pipe + 1, min(os.sysconf("SC_OPEN_MAX"), MOST_DESCRIPTORS))
        for _ in range(3):
            os.open(os.devnull, os.O_RDWR)
        try:
            outcome = pickle.dumps((True, work(Attempt(pipe, failures))))
        except (OSError, OverflowError) as error:  # another child would meet the same
            outcome = pickle.dumps((True, error))
        except Exception as error:
            outcome = pickle.dumps((False, explain(error)))
        _walker.stop_beating()
        message = memoryview(RESULT + len(outcome).to_bytes(LENGTH_BYTES, "little") + outcome)
        while message:
            message = message[os.write(pipe, message) :]
        os._exit(0)
    finally:
        os._exit(1)


def _is_runnable(pid: int) -> bool:
    """Whether it only waits for a core, as a job of low priority does on a busy machine."""
    with suppress(OSError):  # it has just ended, or there is no /proc
        threads = (read_stat(pid, thread) for thread in os.listdir(f"/proc/{pid}/task"))
        return any(stat is not None and stat.state == RUNNABLE for stat in threads)
    return False


class _Child(Hidden):
    """One running child, as its parent sees it."""

    def __init__(
        self,
        work: Callable[[Attempt], object],
        seconds: int,
        failures: list[Failure],
        check_room: Callable[[], None] | None,
    ) -> None:
        self._check_room = check_room
        self._seconds, self._stall_seconds = seconds, STALL_SECONDS[len(failures)]
        self.stage = Stage.READING
        self._pid, self._pipe = 0, -1
        try:
            with _walker.HeldSignals():
                self._start(work, failures)
        except BaseException:
            self.end()
            raise

    def _start(self, work: Callable[[Attempt], object], failures: list[Failure]) -> None:
        try:
            self._pipe, childs_end = os.pipe()
            try:
                self._pid = _walker.fork(self._seconds, childs_end)
                if not self._pid:
                    _serve(work, childs_end, failures)
            finally:
                os.close(childs_end)
        except OSError as error:
            raise CannotFork(f"could not fork: {error.strerror}") from None

    def _read(self, selector: selectors.BaseSelector) -> bytes:
        limit = PATIENT_SECONDS.get(self.stage, self._stall_seconds)
        while not selector.select(limit):
            if not _is_runnable(self._pid) and not selector.select(0):
                raise ChildError(STALLED)
            if self._check_room is not None:
                self._check_room()
        if self._check_room is not None:
            self._check_room()
        if chunk := os.read(self._pipe, 2**20):
            return chunk
        code = self.end()
        if code == -signal.SIGALRM:
            raise ChildError(f"the forked child did not finish in {self._seconds} s")
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        raise ChildError(f"the forked child {how}")

    def outcome(self) -> object:
        """Wait for what the work returned. Raises ChildError if it did not return."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._pipe, selectors.EVENT_READ)
            has_result = b""
            while not has_result:
                progress, has_result, start = self._read(selector).partition(RESULT)
                if stages := progress.replace(BEAT, b""):
                    self.stage = Stage(stages[-1:])
            # The message has a length, since another thread's child may keep the pipe open.
            message = bytearray(start)
            while len(message) < LENGTH_BYTES + int.from_bytes(message[:LENGTH_BYTES], "little"):
                message += self._read(selector)
        has_returned, value = pickle.loads(memoryview(message)[LENGTH_BYTES:])
        if not has_returned:
            raise ChildError(f"the forked child failed ({value})")
        return value

    def end(self) -> int:
        """Kill the child if it still runs, and return its exit code."""
        with _walker.HeldSignals():
            if self._pipe >= 0:
                os.close(self._pipe)
            pid, self._pid, self._pipe = self._pid, 0, -1
            if not pid:
                return 0
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            return _walker.reap(pid)


class ForkedWork(Hidden, Generic[T]):
    """Work that starts at once in a child, which may take `seconds`. Raises CannotFork.

    Call `result` exactly once, from any thread. That calls `check_room` at each of the child's
    beats, which may end the work by raising NoRoom.
    """

    def __init__(
        self,
        work: Callable[[Attempt], T],
        seconds: int,
        check_room: Callable[[], None] | None = None,
    ) -> None:
        self._work, self._seconds, self._check_room = work, seconds, check_room
        self._failures: list[Failure] = []
        self._deadline = time.monotonic() + RETRY_SECONDS
        self._child = self._fork()

    def _fork(self) -> _Child:
        return _walker.paused(
            lambda failures: _Child(self._work, self._seconds, failures, self._check_room),
            self._failures,
        )

    def cancel(self) -> None:
        """End the child, in place of asking for the result."""
        self._child.end()

    def result(self, *, retries: bool = True) -> T:
        """What the work returned. Raises its OSError or OverflowError, or else ChildError."""
        while True:
            try:
                value = self._child.outcome()
                break
            except NoRoom:
                raise
            except ChildError as error:
                self._failures.append(Failure(self._child.stage, str(error)))
            finally:
                self._child.end()
            is_late = len(self._failures) > 1 and time.monotonic() > self._deadline
            if not retries or is_late or len(self._failures) == len(STALL_SECONDS):
                raise ChildError(self._failures[-1].reason)
            self._child = self._fork()
        if isinstance(value, OSError | OverflowError):
            raise value
        return cast(T, value)
