"""Has another process load a library on a new thread, by ptrace, and explains a failure."""

import time
from collections.abc import Callable

from heapgraph.jobs.attach.errors import (
    INSTEAD,
    AttachError,
    NotPython,
    cannot_save,
    check_descriptors,
    permission_error,
)
from heapgraph.jobs.attach.other_python import other_python_message
from heapgraph.system.cpython import OLDEST_SUPPORTED
from heapgraph.system.delivery import MemoryFile, has_thread, new_name, thread_named
from heapgraph.system.injection import CannotInject, try_to_start_thread
from heapgraph.system.procfs import read_status, threads_of
from heapgraph.system.remote import RunningProgram, cpu_seconds_of, is_ending
from heapgraph.system.runtime import NotSupportedPython, OtherBuild, OtherPython

RETRY_SECONDS, POLL_SECONDS = 0.003, 0.001
MAX_REFUSALS = 3  # of permission; one may be due to another attach, which came first
# A main thread that has slept or run for this long is past the code that starts the new thread.
STARTER_SECONDS = 0.5
NO_THREAD = (
    "it has no room for a new thread; see its limits on processes and address space. Otherwise it "
    "is exiting, or a security rule denies it memfd_create"
)


def _explain(pid: int, error: Exception) -> Exception:
    """Return the exception to raise for a failure that no other moment would cure."""
    match error:
        case NotSupportedPython():
            return NotPython(
                f"process {pid} runs {error}, which is not Python {OLDEST_SUPPORTED} or later. "
                "If it is a shell or a launcher, add --children"
            )
        case OtherPython():
            return AttachError(other_python_message(pid, *error.args))
        case OtherBuild():
            return AttachError(f"cannot attach to process {pid}: {error}")
        case PermissionError():
            return permission_error(pid)
        case OSError() if not isinstance(error, TimeoutError):
            why = f"cannot attach to process {pid} ({error.strerror})"
            return AttachError(f"{why}; try again, or {INSTEAD}")
    return error


def _start_thread(pid: int, name: str, deadline: float) -> None:
    """Try again and again to have a process start the thread of starter.h."""
    halfway, refusals = (time.monotonic() + deadline) / 2, 0
    while True:
        try:
            obstacle = try_to_start_thread(pid, name, deadline, time.monotonic() < halfway)
        except (FileNotFoundError, ProcessLookupError):
            raise ProcessLookupError from None
        except (OSError, NotSupportedPython, OtherPython, OtherBuild, CannotInject) as error:
            if is_ending(pid):  # which can make any step fail
                raise ProcessLookupError from None
            refusals += 1
            if not isinstance(error, PermissionError) or refusals > MAX_REFUSALS:
                raise _explain(pid, error) from None
            obstacle = "another process is debugging it"
        if obstacle is None:
            return
        if time.monotonic() > deadline:
            raise TimeoutError(obstacle)
        time.sleep(RETRY_SECONDS)


def _await_file(
    program: RunningProgram, name: str, earlier: set[str], deadline: float
) -> MemoryFile:
    """Wait until the new thread has made its file. `earlier` are the threads from before it."""
    pid = program.pid
    cpu_at_start, last_hopeful = cpu_seconds_of(pid), time.monotonic()
    while (found := MemoryFile.find(pid, name)) is None:
        if not program.is_running():
            raise ProcessLookupError
        has_run = cpu_seconds_of(pid) > cpu_at_start + STARTER_SECONDS
        is_past_starter = has_run or read_status(pid).get("State", "").startswith("S")
        has_no_thread = is_past_starter and threads_of(pid) <= earlier
        if not has_no_thread:
            last_hopeful = time.monotonic()
        if time.monotonic() > min(deadline + STARTER_SECONDS, last_hopeful + STARTER_SECONDS):
            check_descriptors(pid)
            raise cannot_save(pid, NO_THREAD)
        time.sleep(POLL_SECONDS)
    return found


def start_loader(program: RunningProgram, deadline: float) -> tuple[MemoryFile, Callable[[], bool]]:
    """Start a thread in a process. Returns its file, and a function that says if it still runs.

    Raises TimeoutError with the cause if no moment before the deadline was safe, and
    ProcessLookupError if the process has ended.
    """
    pid, name = program.pid, new_name()
    if (process := read_status(pid).get("Tgid", str(pid))) != str(pid):
        raise AttachError(f"{pid} is a thread of process {process}; attach to that")
    earlier = threads_of(pid)
    _start_thread(pid, name, deadline)
    try:
        file = _await_file(program, name, earlier, deadline)
    except PermissionError:
        raise ProcessLookupError if is_ending(pid) else permission_error(pid) from None
    thread = thread_named(pid, name)
    return file, lambda: thread is not None and has_thread(pid, thread, name)
