"""Asks another process for a snapshot, through a script and a private folder.

The target claims the request by renaming it, and the asker withdraws it by deleting it, so exactly
one of the two happens. A script that has been sent cannot be recalled: if it runs late, it finds
the request gone and does nothing.

The target reports its progress by renaming the file `status` to a stage and the ids of the threads
that work on it. It replies in `answer`, or in `refusal` if heapgraph did not get to run. If it can
write neither, it renames `claimed` to "failed" and the cause.
"""

import json
import os
import platform
import sys
import time
from collections.abc import Callable
from pathlib import Path

from heapgraph.jobs.attach.errors import INSTEAD, AttachError, permission_error
from heapgraph.jobs.attach.folder import RequestFolder, request_folder
from heapgraph.jobs.attach.reply import ReplyWaiter
from heapgraph.system.cpython import FIRST_WITH_REMOTE_EXEC, VERSION
from heapgraph.system.procfs import descriptors_of
from heapgraph.system.remote import is_alive

CAN_INJECT = sys.platform == "linux" and platform.machine() == "x86_64"
MIN_FREE_DESCRIPTORS = 8


def check_target(pid: int) -> None:
    """Raise AttachError if a pid is not that of a live process that could be attached to."""
    if sys.platform == "win32":
        raise AttachError("attach is not available on Windows")
    if not is_alive(pid):
        raise AttachError(f"there is no process {pid}")
    if pid == os.getpid():
        raise AttachError(f"process {pid} is this command itself")


def _check_descriptors(pid: int) -> None:
    """Refuse a process whose imports would fail half-way, or take its last descriptors."""
    if (found := descriptors_of(pid)) is not None:
        used, limit, hard_limit = found
        if limit - used < MIN_FREE_DESCRIPTORS:
            wanted = limit + 64
            raise AttachError(
                f"process {pid} has used {used} of its {limit} file descriptors, and attaching "
                f"needs {MIN_FREE_DESCRIPTORS}. Raise its limit with "
                f"`prlimit --pid {pid} --nofile={wanted}:{max(wanted, hard_limit)}`, "
                "and attach again"
            )


def _read_sibling_file(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _script(folder: Path, timeout: float) -> Callable[[int], str]:
    """Return a function that makes the script from the id of the target's main thread.

    The script leaves no name behind. The target would print an exception that left it, so it ends
    quietly instead, and the asker reports that its thread has gone.
    """
    source, deadline = _read_sibling_file("script.py"), time.time() + timeout + 1

    def script(main_thread: int) -> str:
        call = f"serve({str(folder)!a}, {deadline}, {main_thread})"
        text = f"{source}\ntry: {call}\nfinally: globals().clear()"
        run = f"__import__('builtins').exec({text!a}, {{'__name__': '{__package__}.script'}})"
        return f"try: {run}\nexcept: pass"

    return script


def _send_by_remote_exec(pid: int, folder: RequestFolder, script: str, obstacle: str) -> None:
    """Send the script with `sys.remote_exec`. It then waits for the target's main thread."""
    if not hasattr(sys, "remote_exec"):
        raise AttachError(
            f"cannot attach to process {pid}: {obstacle}, so both sides need the same Python, "
            f"{FIRST_WITH_REMOTE_EXEC} or later, and this is {VERSION}. Otherwise {INSTEAD}"
        )
    folder.write("script.py", script)
    try:
        sys.remote_exec(pid, str(folder.path / "script.py"))
    except PermissionError:
        raise permission_error(pid) from None
    except (OSError, RuntimeError) as error:
        raise AttachError(
            f"cannot attach to process {pid} ({str(error).rstrip('.')}); it must run Python "
            f"{VERSION} with remote debugging enabled. Otherwise {INSTEAD}"
        ) from None


def _send(pid: int, folder: RequestFolder, script: Callable[[int], str], deadline: float) -> bool:
    """Send the script by ptrace if possible, and return whether it has a thread of its own."""
    obstacle = "this is not x86-64 Linux"
    if CAN_INJECT:
        from heapgraph.jobs.attach.inject import start_thread
        from heapgraph.system.injection import CannotInject

        try:
            start_thread(pid, script, deadline)
        except CannotInject as error:
            obstacle = str(error)
        else:
            return True
    _send_by_remote_exec(pid, folder, script(0), obstacle)
    return False


def request_snapshot(pid: int, output: Path, timeout: float, redact: bool, compress: bool) -> str:
    """Have a process save a snapshot, and return the file's path.

    `output` is an absolute path: a directory, or a file if it has the suffix of one.
    """
    _check_descriptors(pid)
    request = json.dumps({"output": str(output), "redact": redact, "compress": compress})
    files = {"request": request, "status": "", "loader.py": _read_sibling_file("loader.py")}
    try:
        with request_folder(pid, files) as folder:
            waiter = ReplyWaiter(pid, folder, timeout)
            is_injected = _send(pid, folder, _script(folder.path, timeout), waiter.deadline)
            try:
                return waiter.wait_for_path(output, is_injected)
            finally:
                # A target that finds no script.py prints an error, so it removes the folder itself.
                folder.is_left_to_target = folder.withdraw() and not is_injected and is_alive(pid)
    except ProcessLookupError:
        raise AttachError(f"process {pid} ended before it saved a snapshot") from None
    except TimeoutError as error:
        raise AttachError(
            f"process {pid} did not answer in {timeout:g} s: {error}. Raise --timeout, or {INSTEAD}"
        ) from None
