"""What the target runs first. It is sent as text, and `request.py` describes its files.

It must fit in the starter's block, may print nothing, and must get as far as a reply without a
file descriptor. So it imports only modules that are part of the interpreter, and none of ours.
"""

import _thread
import atexit
import os
import sys
import time

MAX_WAIT_SECONDS = 30


def serve(folder: str, deadline: float, main_thread: int) -> None:
    """Answer the request in a folder, unless it has been withdrawn or is overdue."""
    try:
        if time.time() > deadline:  # whoever asked was killed before it could withdraw
            os.unlink(folder + "/request")
        os.rename(folder + "/request", folder + "/claimed")
    except OSError:
        return _remove_folder(folder)

    running = _thread.allocate_lock()

    def wait(seconds: float = MAX_WAIT_SECONDS) -> None:
        """Wait for the script, since an exit or a fork during its imports can hang."""
        if running.acquire(timeout=seconds):
            running.release()

    with running:
        atexit.register(wait)
        try:
            why = _run_loader(folder, main_thread, wait)
        except BaseException as error:
            why = getattr(error, "strerror", None) or repr(error)
        finally:
            atexit.unregister(wait)
    if why is not None:
        _refuse(folder, why)
    return None


def _run_loader(folder: str, main_thread: int, wait: object) -> str | None:
    """Run `loader.py` from the folder, and return why it could not start a snapshot."""
    if not getattr(sys, "is_remote_debug_enabled", lambda: True)():
        return "it must be started with remote debugging enabled"
    with open(folder + "/loader.py", "rb") as stream:
        source = stream.read()
    exec(source, globals())
    why: str | None = globals()["start_snapshot"](folder, main_thread, wait)
    return why


def _refuse(folder: str, why: str) -> None:
    """Tell the asking process why no snapshot can be saved, by a file in the folder."""
    text = why.encode("utf-8", "replace")
    try:
        try:
            with open(folder + "/partial", "wb") as stream:
                stream.write(text)
            os.rename(folder + "/partial", folder + "/refusal")
        except OSError:  # a rename needs no descriptor and no space
            name = text[:200].decode("ascii", "ignore").replace("/", "|")
            os.rename(folder + "/claimed", f"{folder}/failed {name}")
    except OSError:  # whoever asked has gone
        _remove_folder(folder)


def _remove_folder(folder: str) -> None:
    try:
        for name in os.listdir(folder):
            os.unlink(f"{folder}/{name}")
        os.rmdir(folder)
    except OSError:  # whoever asked has done it
        return
