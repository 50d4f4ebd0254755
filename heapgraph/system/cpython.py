"""CPython's private names, the offsets in its objects, and what differs between its releases.

The C code has its own version branches, in csrc/system/compat.h, and bytecode.py has the opcodes.
"""

from __future__ import annotations

import sys

from heapgraph.system._process import is_monitor, main_thread_ident
from heapgraph.system.introspect import is_a, member, namespace_of, stored_attribute

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
FULL_VERSION = sys.version.split()[0]
OLDEST_SUPPORTED, OLDEST_SUPPORTED_HEX = "3.11", 0x030B0000
FIRST_WITH_REMOTE_EXEC = "3.14"
# Whether the collector, and so the walk, sees the variables of a suspended greenlet.
TRAVERSES_GREENLETS = sys.version_info >= (3, 15)

# Offsets in bytes.
_POINTER = 8
HEADER = object.__basicsize__  # of any object; its own fields follow
OB_TYPE = HEADER - _POINTER
TP_DEALLOC = HEADER + 4 * _POINTER
TP_TRAVERSE = HEADER + 21 * _POINTER
TP_ITERNEXT = HEADER + 26 * _POINTER
M_COPY = HEADER + 2 * _POINTER  # in a PyModuleDef
WEAKREF_REFERENT = HEADER
CAPSULE_POINTER, CAPSULE_DESTRUCTOR = HEADER, HEADER + 3 * _POINTER
PREHEADER_SIZES = (0, 16, 32)  # of what can come before an object in its block of memory
MAX_REFERENCE_COUNT = 2**29  # where a freed object had its count, it has an address

# Built-in modules that every process has, whether or not it has imported their public wrappers.
signal_module: Any = sys.modules["_signal"]
thread_module: Any = sys.modules["_thread"]
imp_module: Any = sys.modules["_imp"]
bootstrap: Any = sys.modules["_frozen_importlib"]
bootstrap_external: Any = sys.modules["_frozen_importlib_external"]

ThreadLocal: type = thread_module._local
default_thread_excepthook: Callable[..., object] = thread_module._excepthook
find_spec: Callable[..., Any] = bootstrap._find_spec
current_frame: Callable[[], FrameType] = sys._getframe


def is_being_imported(module: object) -> bool:
    """Return whether a module's body is still running. It is False for any other object."""
    spec = namespace_of(module).get("__spec__") if is_a(module, type(sys)) else None
    return stored_attribute(spec, "_initializing") is True


def is_any_import_running() -> bool:
    return bool(bootstrap._module_locks)


def forget_import_locks() -> None:
    """Let a forked child import, though threads that it lacks were importing at the fork."""
    bootstrap._module_locks = {}


def plain_path_hook() -> Any:
    """Return a new entry for `sys.path_hooks` that finds modules in folders, like Python's own."""
    return bootstrap_external.FileFinder.path_hook(
        *bootstrap_external._get_supported_file_loaders()
    )


def warning_filters() -> list[Any]:
    """Return the list of warning filters. `warnings.simplefilter` takes a lock from 3.14 on."""
    filters: list[Any] | None = member("warnings", "filters")
    return filters if filters is not None else member("_warnings", "filters") or []


def silence_warnings() -> None:
    """Ignore all warnings from now on. It is for a forked child."""
    warning_filters().insert(0, ("ignore", None, Warning, None, 0))


def thread_idents() -> list[int]:
    """Return the idents of the threads that are running Python code."""
    return list(sys._current_frames())


def innermost_frames() -> list[FrameType]:
    """Return the frame that each thread is running."""
    return list(sys._current_frames().values())


def thread_names() -> dict[int, str]:
    """Return the name of each thread that `threading` knows, and of the main one, by ident."""
    threads = list((member("threading", "_active") or {}).items())
    names = ((ident, stored_attribute(thread, "_name")) for ident, thread in threads)
    return {main_thread_ident(): "MainThread"} | {i: name for i, name in names if type(name) is str}


def forget_dummy_thread() -> None:
    """On the monitor, remove the entry that `threading` makes for it when anything logs there."""
    if is_monitor() and (threads := member("threading", "_active")):
        ident = member("threading", "get_ident")()
        if type(threads.get(ident)).__name__ == "_DummyThread":
            del threads[ident]


def at_threading_shutdown(function: Callable[[], object]) -> bool:
    """Have a function called at the end of a worker of multiprocessing, which skips atexit.

    Returns False if it is too early or too late for that.
    """
    if member("threading", "_SHUTTING_DOWN") is not False:
        return False
    member("threading", "_register_atexit")(function)
    return True


def has_lasting_threads() -> bool:
    """Return whether the interpreter will wait for another thread than this before it exits."""
    threading = sys.modules["threading"]
    others = (each for each in threading.enumerate() if each is not threading.current_thread())
    return not all(thread.daemon for thread in others)


def worker_process_name() -> str | None:
    """Return the name that multiprocessing has given this process, or None if it is no worker."""
    if member("multiprocessing.process", "_parent_process") is None:
        return None
    name = member("multiprocessing.process", "_current_process", "_name")
    return name if type(name) is str else ""


def finalizer_record_type() -> type:
    """Return the class in which `weakref.finalize` keeps a function and its arguments."""
    import weakref  # which a job need not have, so not at the top

    found: type = weakref.finalize._Info  # type: ignore[attr-defined]
    return found


def finalizer_registry() -> dict[object, Any]:
    """Return the record of each live `weakref.finalize`, by its finalizer."""
    found: dict[object, Any] = member("weakref", "finalize", "_registry")
    return found
