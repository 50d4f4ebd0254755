"""Asks another process for a snapshot, through a script and a private folder.

The target claims the request by renaming it, and the asker withdraws it by deleting it, so exactly
one of the two happens. A script that has been sent cannot be recalled: if it runs late, it finds
the request gone and does nothing.
"""

import json
import os
import platform
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from heapgraph.jobs.attach.errors import INSTEAD, AttachError, CannotInject, permission_error
from heapgraph.jobs.attach.target import is_alive, program_of

POLL_SECONDS = 0.02
CAN_INJECT = sys.platform == "linux" and platform.machine() == "x86_64"


def check_target(pid: int) -> None:
    if not is_alive(pid):
        raise AttachError(f"there is no process {pid}")
    if pid == os.getpid():
        raise AttachError(f"process {pid} is this command itself")


def _script(folder: Path, timeout: float) -> Callable[[int], str]:
    """Makes the script from the id of the target's main thread. It leaves no name behind."""
    source, deadline = Path(__file__).with_name("script.py").read_text(), time.time() + timeout + 1

    def script(main_thread: int) -> str:
        text = f"{source}\nserve({str(folder)!a}, {deadline}, {main_thread})\nglobals().clear()"
        return f"__import__('builtins').exec({text!a}, {{'__name__': '{__package__}.script'}})"

    return script


def _send_by_python(pid: int, folder: Path, script: str, obstacle: str) -> None:
    """Where ptrace cannot be used. The script then waits for the target's main thread."""
    version = ".".join(map(str, sys.version_info[:2]))
    if not hasattr(sys, "remote_exec"):
        raise AttachError(
            f"cannot attach to process {pid}: {obstacle}, so both sides need the same Python, "
            f"3.14 or later, and this is {version}. Otherwise {INSTEAD}"
        )
    (folder / "script.py").write_text(script)
    _give_to_owner(pid, folder)
    try:
        vars(sys)["remote_exec"](pid, str(folder / "script.py"))
    except (OSError, RuntimeError) as error:
        (folder / "script.py").unlink()
        if isinstance(error, PermissionError):
            raise permission_error(pid) from None
        raise AttachError(
            f"cannot attach to process {pid} ({str(error).rstrip('.')}); it must run Python "
            f"{version} with remote debugging enabled. Otherwise {INSTEAD}"
        ) from None


def _give_to_owner(pid: int, folder: Path) -> None:
    with suppress(OSError):  # root may ask another user's process, which must read the folder
        owner = os.stat(f"/proc/{pid}").st_uid
        for path in (*folder.iterdir(), folder):
            os.chown(path, owner, -1)


def _send(pid: int, folder: Path, script: Callable[[int], str], deadline: float) -> None:
    if not CAN_INJECT:
        return _send_by_python(pid, folder, script(0), "this is not x86-64 Linux")
    from heapgraph.jobs.attach.injection import start_thread

    try:
        return start_thread(pid, script, deadline)
    except CannotInject as error:
        obstacle = str(error)
    return _send_by_python(pid, folder, script(0), obstacle)


def _await_answer(pid: int, folder: Path, deadline: float) -> dict[str, str]:
    """The deadline is for starting. The target puts its own limit on the saving."""
    program = program_of(pid)
    while True:
        was_alive = is_alive(pid) and program_of(pid) == program
        if (folder / "answer").exists():
            reply: dict[str, str] = json.loads((folder / "answer").read_text())
            return reply
        if (folder / "refusal").exists():
            return {"error": (folder / "refusal").read_text(encoding="utf-8")}
        if not was_alive:
            raise ProcessLookupError
        if time.monotonic() > deadline and (_withdraw(folder) or not folder.exists()):
            raise TimeoutError(
                f"native code keeps Python from running, or it cannot read {folder.parent}"
            )
        time.sleep(POLL_SECONDS)


def _withdraw(folder: Path) -> bool:
    try:
        (folder / "request").unlink()
    except FileNotFoundError:
        return False
    return True


def request_snapshot(pid: int, output: Path, timeout: float, redact: bool, compress: bool) -> str:
    """`output` is a directory, or a file if it has the suffix of one. Returns the file's path."""
    folder = Path(tempfile.mkdtemp(prefix="heapgraph-attach-")).absolute()
    deadline = time.monotonic() + timeout
    try:
        request = {"output": str(output), "redact": redact, "compress": compress}
        (folder / "request").write_text(json.dumps(request))
        _give_to_owner(pid, folder)
        _send(pid, folder, _script(folder, timeout), deadline)
        reply = _await_answer(pid, folder, deadline)
    except ProcessLookupError:
        raise AttachError(f"process {pid} ended before it saved a snapshot") from None
    except TimeoutError as error:
        raise AttachError(
            f"process {pid} did not answer in {timeout:g} s: {error}. Raise --timeout, or {INSTEAD}"
        ) from None
    finally:
        _withdraw(folder)
        # A target that finds no script.py prints an error, so it removes that folder itself.
        is_awaited = (folder / "script.py").exists() and not (folder / "claimed").exists()
        if not (is_awaited and is_alive(pid)):
            shutil.rmtree(folder, ignore_errors=True)
    if "error" in reply:
        raise AttachError(f"process {pid} could not save a snapshot: {reply['error']}")
    return reply["path"]
