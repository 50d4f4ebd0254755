"""What the target runs. It is sent as text, so it counts on nothing but the standard library.

It must fit in the starter's block, and may print and raise nothing.
"""

import _thread
import atexit
import os
import sys
import time
from collections.abc import Callable

MOST_WAIT_SECONDS = 30


def serve(folder: str, deadline: float, main_thread: int) -> None:
    """Answer the request in a folder, unless it has been withdrawn or is overdue."""
    try:
        if time.time() > deadline:  # whoever asked was killed before it could withdraw
            os.unlink(folder + "/request")
        os.rename(folder + "/request", folder + "/claimed")
    except OSError:
        return _remove(folder)

    running = _thread.allocate_lock()

    def wait(seconds: float = MOST_WAIT_SECONDS) -> None:
        """An exit or a fork in the middle of another thread's import can hang."""
        if running.acquire(timeout=seconds):
            running.release()

    with running:
        atexit.register(wait)
        why = _answer(folder, main_thread, wait)
        atexit.unregister(wait)
    if why is not None:
        _refuse(folder, why)
    return None


def _answer(folder: str, main_thread: int, wait: Callable[[], None]) -> str | None:
    """Returns why it could not."""
    if not getattr(sys, "is_remote_debug_enabled", lambda: True)():
        return "it must be started with remote debugging enabled"
    try:
        _import_threading(main_thread)
        import logging  # noqa: F401  # now, or a fork that waits would run only half of its hooks

        if "heapgraph" not in sys.modules and hasattr(os, "register_at_fork"):
            os.register_at_fork(before=wait)
        from heapgraph.jobs.remote import answer

        answer(folder)
    except BaseException as error:
        return (
            f"heapgraph does not run in its environment ({error}); install it there with "
            f"`{sys.executable} -m pip install heapgraph`, and attach again"
        )
    return None


def _import_threading(main_thread: int) -> None:
    """Before Python 3.13, `threading` takes whichever thread imports it for the main one."""
    import threading

    main = threading.main_thread()
    if main_thread and main.ident == _thread.get_ident() != main_thread:
        active, is_alive = vars(threading)["_active"], _thread.allocate_lock()
        is_alive.acquire()
        active[main_thread] = active.pop(main.ident)
        vars(main).update(_ident=main_thread, _native_id=os.getpid(), _tstate_lock=is_alive)


def _refuse(folder: str, why: str) -> None:
    try:
        with open(folder + "/partial", "w", encoding="utf-8", errors="replace") as stream:
            stream.write(why)
        os.rename(folder + "/partial", folder + "/refusal")
    except OSError:  # whoever asked has gone
        _remove(folder)


def _remove(folder: str) -> None:
    try:
        for name in os.listdir(folder):
            os.unlink(f"{folder}/{name}")
        os.rmdir(folder)
    except OSError:  # whoever asked has done it
        return
