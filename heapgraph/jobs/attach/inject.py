"""Tries again and again to start a thread in another process, and explains a failure."""

import time
from collections.abc import Callable

from heapgraph.jobs.attach.errors import INSTEAD, AttachError, NotPython, permission_error
from heapgraph.system.cpython import OLDEST_SUPPORTED
from heapgraph.system.injection import CannotInject, NotSupportedPython, try_to_start_thread
from heapgraph.system.procfs import read_status
from heapgraph.system.remote import is_ending

RETRY_SECONDS = 0.003
MAX_REFUSALS = 3  # of permission; one may be due to another attach, which came first


def start_thread(pid: int, script: Callable[[int], str], deadline: float) -> None:
    """Have a process run a script in a new thread. `script` is given its main thread's id.

    Raises TimeoutError with the cause if no moment before the deadline was safe, and
    ProcessLookupError if the process has ended.
    """
    if (process := read_status(pid).get("Tgid", str(pid))) != str(pid):
        raise AttachError(f"{pid} is a thread of process {process}; attach to that")
    halfway, refusals = (time.monotonic() + deadline) / 2, 0
    while True:
        try:
            obstacle = try_to_start_thread(pid, script, deadline, time.monotonic() < halfway)
        except (FileNotFoundError, ProcessLookupError):
            raise ProcessLookupError from None
        except (OSError, NotSupportedPython, CannotInject) as error:
            if is_ending(pid):  # which can make any step fail
                raise ProcessLookupError from None
            if isinstance(error, NotSupportedPython):
                raise NotPython(
                    f"process {pid} runs {error}, which is not Python {OLDEST_SUPPORTED} or "
                    "later. If it is a shell or a launcher, attach to its child"
                ) from None
            if not isinstance(error, OSError) or isinstance(error, TimeoutError):
                raise
            if not isinstance(error, PermissionError):
                raise AttachError(
                    f"cannot attach to process {pid} ({error.strerror}); try again, or {INSTEAD}"
                ) from None
            if (refusals := refusals + 1) > MAX_REFUSALS:
                raise permission_error(pid) from None
            obstacle = "another process is debugging it"
        if obstacle is None:
            return
        if time.monotonic() > deadline:
            raise TimeoutError(obstacle)
        time.sleep(RETRY_SECONDS)
