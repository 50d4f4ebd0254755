"""Runs a function in a private copy of the process, again if another try can cure its failure.

The copy has only the calling thread. Any lock that another thread held at the fork stays locked,
and any object that it was changing stays half changed, so a child can hang or crash. That says
nothing about the next fork, and so it is tried again. An exception would only be raised again, so
it is final, unless it came from a stage that the work can do without.
"""

from __future__ import annotations

import builtins
import marshal
import sys
from os import _exit, getppid
from time import monotonic, time

from heapgraph._failures import explain_with_place, is_debugging, traceback_of
from heapgraph._guard import Hidden
from heapgraph.system import _process
from heapgraph.system.copies import COPIED_PAGES
from heapgraph.system.cpython import signal_module
from heapgraph.system.family import LASTING_CHILD, ParentState
from heapgraph.system.fork_safety import why_fork_is_unsafe
from heapgraph.system.gpus import MAX_PAUSE_SECONDS, Contexts, GpuReading, ask_for_contexts
from heapgraph.system.procfs import maps_locked_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

STALLED = "the forked child stopped making progress"
# How long each attempt may sleep. The limit grows, in case it merely waits for a slow disk.
STALL_SECONDS = (0.25, 0.25, 0.25, 0.25, 0.25, 0.25, 0.5, 0.5, 0.5, 0.5, 1.0, 2.0)
RETRY_SECONDS = 60.0  # after which work that has had a second attempt gets no more
MAX_CRASHES = 4  # in one stage; a race with another thread is not lost so often
EXTRA_FRAMES = 1000  # for the child, which may start where the job has used up its own
POLL_SECONDS = 0.02  # within which a child's crash is noticed
HELD_POLL_SECONDS = 0.2


class Stage:
    """What a child is doing."""

    READING = 0
    ALLOCATOR = 1  # asking a device's allocator, whose lock may be held for a long time
    CALIBRATING = 2  # waiting for a child of its own to learn the layout of a library
    SEARCHING = 3  # native memory
    WRITING = 4  # a file
    SUMMING_UP = 5  # after the file is written
    RELEASED = 6  # set by the parent, for a child that waits to begin


# Long enough for a slow disk to flush, and for the slowest attempt of a child's own child.
PATIENT_SECONDS = {Stage.WRITING: 60.0, Stage.CALIBRATING: 30.0, Stage.SUMMING_UP: 60.0}
# The stages that work can do without, and after how many stalls or crashes it does.
OPTIONAL_STAGES = {Stage.ALLOCATOR: 5, Stage.SEARCHING: 3, Stage.SUMMING_UP: 1}


class ChildError(RuntimeError):
    """No forked child could do the work. If it raised an exception, a note has the traceback."""


class CannotFork(ChildError):
    """No child could be started."""


class TransientError(RuntimeError):
    """The work met something that another thread was changing at the fork."""


class Failure(Hidden):
    """How one attempt ended."""

    def __init__(self, stage: int, reason: str, *, is_transient: bool, traceback: str = "") -> None:
        self.stage, self.reason = stage, reason
        self.is_transient, self.traceback = is_transient, traceback
        self.has_stalled = reason == STALLED

    def as_error(self) -> ChildError:
        error = ChildError(self.reason)
        if self.traceback:
            error.add_note(self.traceback)
        return error


class Failures(Hidden):
    """The failed attempts at one piece of work, and what follows from them."""

    def __init__(self) -> None:
        self.all: list[Failure] = []
        self._deadline = monotonic() + RETRY_SECONDS

    def in_stage(self, stage: int) -> list[Failure]:
        return [failure for failure in self.all if failure.stage == stage]

    def _is_late(self) -> bool:
        """Return whether the attempts, or the time for them, are nearly used up."""
        is_last = len(self.all) >= len(STALL_SECONDS) - 1
        return is_last or (len(self.all) > 1 and monotonic() > self._deadline)

    def reason_to_skip(self, stage: int) -> str | None:
        """Return why an optional stage is to be left out from now on, or None if it is not."""
        if not (failures := self.in_stage(stage)):
            return None
        is_hopeless = not failures[-1].is_transient or len(failures) >= OPTIONAL_STAGES[stage]
        return failures[-1].reason if is_hopeless or self._is_late() else None

    def allow_retry(self) -> bool:
        """Return whether to make another attempt, or a first one."""
        if not self.all:
            return True
        last = self.all[-1]
        if len(self.all) >= len(STALL_SECONDS) or (last.traceback and is_debugging()):
            return False
        if last.stage in OPTIONAL_STAGES:
            return True
        crashes = [failure for failure in self.in_stage(last.stage) if not failure.has_stalled]
        is_overdue = len(self.all) > 1 and monotonic() > self._deadline
        return last.is_transient and len(crashes) < MAX_CRASHES and not is_overdue


class Attempt(Hidden):
    """One try at some work, in the child: the earlier failures, and a way to report progress."""

    def __init__(
        self, child: _process.ChildProcess, failures: Failures, gpus: GpuReading | None
    ) -> None:
        self._child, self.failures = child, failures
        self.forked_at, self.began_at = time(), monotonic()
        self.gpus = gpus  # as they were at the fork, if the job uses any and they were asked for
        if gpus is not None and gpus.uuids:
            gpus.ask_nvml(child)
        self.copied_pages = COPIED_PAGES  # the job's, since the child may import this module anew
        self.has_reclaimed = False  # address space, by unmapping some of the job's data
        self._parent: ParentState | None = None

    def look_at_parent(self, pid: int = 0) -> ParentState:
        """Return the parent's state as of the first call, which may give its pid."""
        self._parent = self._parent or ParentState(pid or getppid())
        return self._parent

    def wait_for_release(self) -> None:
        """Sleep until the parent calls `Attempts.release`, or has ended. The work then goes on.

        It does not sleep while its mappings may keep a lock of the job's from being released.
        """
        parent, may_sleep = self.look_at_parent(), not maps_locked_file()
        ticks = [signal_module.SIGALRM]  # which would cost more than this waiting does
        signal_module.pthread_sigmask(signal_module.SIG_BLOCK, ticks)
        _process.outlive_parent(LASTING_CHILD.encode())
        while may_sleep and self._child.stage != Stage.RELEASED and getppid() == parent.pid:
            _process.sleep(HELD_POLL_SECONDS)
        self.enter(Stage.READING)
        signal_module.pthread_sigmask(signal_module.SIG_UNBLOCK, ticks)

    def enter(self, stage: int) -> None:
        """Tell the parent which `Stage` the child is in, and allow it that stage's time asleep."""
        self._child.stage = stage
        _process.set_patience(PATIENT_SECONDS.get(stage, STALL_SECONDS[len(self.failures.all)]))


def _report(error: Exception, stage: int) -> tuple[Any, ...]:
    """Describe a child's exception in plain data, for the parent to raise or to record.

    An OSError or OverflowError is raised as it is, since the user can act on it.
    """
    if isinstance(error, OSError | OverflowError) and stage not in OPTIONAL_STAGES:
        kind = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
        if isinstance(error, OSError) and error.errno:
            path = None if error.filename is None else str(error.filename)
            return "raise", kind.__name__, (error.errno, error.strerror, path)
        return "raise", kind.__name__, (str(error),)
    is_transient = isinstance(error, TransientError)
    reason = f"the forked child failed ({explain_with_place(error)})"
    return "fail", reason, is_transient, "" if is_transient else traceback_of(error)


def _serve(
    work: Callable[[Attempt], Any],
    child: _process.ChildProcess,
    failures: Failures,
    gpus: GpuReading | None,
) -> NoReturn:
    """Run the work in the child, send its result or its exception to the parent, and exit."""
    try:
        try:
            sys.setrecursionlimit(sys.getrecursionlimit() + EXTRA_FRAMES)
            message = marshal.dumps(("return", work(Attempt(child, failures, gpus))))
        except Exception as error:
            message = marshal.dumps(_report(error, child.stage))
        child.send_and_exit(message)
    finally:
        _exit(1)


def gpus_in_use(
    failures: Failures, contexts: Callable[[], Contexts] = ask_for_contexts
) -> GpuReading | None:
    """Begin a reading of the job's GPUs, if there are any."""
    if not (gpus := GpuReading(contexts)).uses_gpu:
        return None
    # It is a child's first step, and so a suspect in any failure.
    if len(earlier := failures.in_stage(Stage.READING)) >= MAX_CRASHES - 1:
        gpus.uuids, gpus.failure = {}, earlier[-1].reason
    return gpus


def why_child_ended(child: _process.ChildProcess, seconds: int) -> Failure:
    """Describe how a child ended that has sent no result, and was allowed `seconds`."""
    if child.has_stalled:
        reason = STALLED
    elif child.is_overdue:
        reason = f"the forked child did not finish in {seconds} s"
    elif child.code < 0:
        reason = f"the forked child was killed by signal {-child.code}"
    else:
        reason = f"the forked child exited with status {child.code}"
    return Failure(child.stage, reason, is_transient=not child.is_overdue)


class Attempts(Hidden):
    """Work that starts at once in a child, which may take `seconds`. Raises CannotFork.

    The work returns plain data that `marshal` takes. One thread at a time may call the methods, and
    must go on until `poll` has given True or raised, or else call `cancel`.
    """

    def __init__(
        self,
        work: Callable[[Attempt], Any],
        seconds: int,
        failures: Failures | None = None,
        *,
        reads_gpus: bool = False,
    ) -> None:
        """Fork the first child. With `reads_gpus`, each child also asks the GPUs' driver."""
        self._work, self._seconds, self.failures = work, seconds, failures or Failures()
        self._reads_gpus, self.seconds_stood_still = reads_gpus, 0.0
        self._child: _process.ChildProcess | None = None
        self._pieces: list[bytes] = []
        self.value: Any = None
        try:
            _process.paused(Attempts._fork, self)
        except BaseException:  # a signal handler's, once the child has started
            self.cancel()
            raise

    def _fork(self) -> None:
        """Start a new child that runs the work. Raises CannotFork."""
        if obstacle := why_fork_is_unsafe():
            raise CannotFork(obstacle)
        with _process.HeldSignals():
            COPIED_PAGES.update()
            gpus = gpus_in_use(self.failures) if self._reads_gpus else None
            try:
                self._child, self._pieces = _process.ChildProcess(), []
                patience = STALL_SECONDS[len(self.failures.all)]
                pid = _process.fork(self._child, self._seconds, patience)
            except OSError as error:
                raise CannotFork(f"could not fork: {error.strerror}") from None
            if not pid:
                _serve(self._work, self._child, self.failures, gpus)
            if gpus is not None and gpus.uuids:
                began = monotonic()
                self._child.stand_still(MAX_PAUSE_SECONDS)
                self.seconds_stood_still += monotonic() - began

    def release(self) -> None:
        """End the child's `Attempt.wait_for_release`."""
        if self._child is not None:
            self._child.stage = Stage.RELEASED

    def wait(self) -> None:
        """Sleep until it is worth calling `poll` again."""
        if (child := self._child) is not None:
            child.wait(POLL_SECONDS)

    def poll(self, *, retries: bool = True) -> bool:
        """Check on the child, forking another if it has failed, and return whether `value` is set.

        Raises the work's OSError, or else ChildError.
        """
        assert self._child is not None
        child, is_running = self._child, self._child.is_running()
        if (piece := child.take()) is not None:
            self._pieces.append(piece[0])
            if not piece[1]:
                return False
            kind, *content = marshal.loads(b"".join(self._pieces))
            self.cancel()
            if kind == "return":
                (self.value,) = content
                return True
            if kind == "raise":
                raise getattr(builtins, content[0])(*content[1])
            reason, is_transient, traceback = content
            failure = Failure(child.stage, reason, is_transient=is_transient, traceback=traceback)
        elif is_running:
            return False
        else:
            failure = why_child_ended(child, self._seconds)
        self.failures.all.append(failure)
        if not (retries and self.failures.allow_retry()):
            raise failure.as_error()
        _process.paused(Attempts._fork, self)
        return False

    def cancel(self) -> None:
        """End the child, if it still runs."""
        with _process.HeldSignals():
            child, self._child, self._pieces = self._child, None, []
            if child is not None:
                child.end()
                if child.has_waited_in_vain:
                    GpuReading.back_off()
