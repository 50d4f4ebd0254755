"""What the target runs once it has claimed a request: it imports heapgraph, and starts the save.

`script.py` runs this text in its own namespace, which is cleared afterwards. So it can use only
the standard library, not even heapgraph.system, and whatever outlives it may use no global name.
"""

from __future__ import annotations

import _thread
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# The address space that importing numpy takes, and the threads that its OpenBLAS starts.
NUMPY_BYTES, BYTES_PER_BLAS_THREAD, MAX_BLAS_THREADS = 160 * 2**20, 48 * 2**20, 64
BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS")
THREAD_EXIT_SECONDS = 0.05
MAX_NAMED_THREADS = 16


def start_snapshot(folder: str, main_thread: int, wait: Callable[[], None]) -> str | None:
    """Hand the request to the target's heapgraph, or return why that cannot be done."""
    status, this_thread = folder + "/status", str(_thread.get_native_id())

    def report_stage(stage: str, *threads: str) -> None:
        nonlocal status
        name = " ".join([f"{folder}/{stage}", *threads[:MAX_NAMED_THREADS]])
        os.rename(status, name)
        status = name

    report_stage("importing", this_thread)
    modules = set(sys.modules.copy())
    try:
        if "numpy" not in modules and (why := _why_numpy_cannot_load()):
            return why
        _import_threading(main_thread)
        # A fork that waits during logging's import would run only half of its hooks. numpy's
        # extension imports the others, and can never be loaded again if that fails.
        for name in ("logging", "contextvars", "datetime", "math"):
            __import__(name)

        if "heapgraph" not in sys.modules and hasattr(os, "register_at_fork"):
            os.register_at_fork(before=wait)
        __import__("heapgraph")  # which a submodule left by a failed import would not do
        from heapgraph.jobs.attach.answer import answer
        from heapgraph.system.procfs import threads_of
    except BaseException as error:
        _let_imports_resume(modules)
        return _explain_import(error)
    finally:
        _forget_dummy_thread()
    report_stage("saving", this_thread)
    threads = threads_of("self")
    answer(folder)
    report_stage("saving", *(threads_of("self") - threads or {this_thread}))
    return None


def _count_blas_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    settings = (os.environ.get(name, "") for name in BLAS_VARIABLES)
    asked = [int(each) for each in settings if each.isdecimal() and int(each)]
    return min(cores or 1, MAX_BLAS_THREADS, *asked[:1])


def _why_numpy_cannot_load() -> str | None:
    """Return what the process lacks for importing numpy, or None if it lacks nothing.

    OpenBLAS prints an error and ends the process if it cannot get its memory or its threads.
    """
    import mmap

    threads = _count_blas_threads()
    if not _can_start_threads(threads - 1):
        return "it has no room for the threads that importing numpy would start"
    nbytes = NUMPY_BYTES + threads * BYTES_PER_BLAS_THREAD
    try:
        mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY).close()
    except OSError:
        return f"it lacks the {nbytes >> 20} MiB of address space that importing numpy would take"
    return None


def _can_start_threads(count: int) -> bool:
    if not isinstance(_thread.start_new_thread, type(len)):  # gevent's makes greenlets
        return True
    locks = [_thread.allocate_lock() for _ in range(count)]
    try:
        for lock in locks:
            lock.acquire()
            _thread.start_new_thread(lock.acquire, ())
    except RuntimeError:
        return False
    finally:
        for lock in locks:
            if lock.locked():
                lock.release()
        time.sleep(THREAD_EXIT_SECONDS)
    return True


def _import_threading(main_thread: int) -> None:
    """Import `threading`, and correct it if it takes this thread for the main one."""
    # Older releases of Python take the importing thread for that.
    import threading

    main = threading.main_thread()
    if main_thread and main.ident == _thread.get_ident() != main_thread:
        active = threading._active  # type: ignore[attr-defined]  # noqa: SLF001
        is_alive = _thread.allocate_lock()
        is_alive.acquire()
        active[main_thread] = active.pop(main.ident)
        vars(main).update(_ident=main_thread, _native_id=os.getpid(), _tstate_lock=is_alive)


def _forget_dummy_thread() -> None:
    """Remove the entry that `threading` makes for this thread if an import hook logs on it."""
    threads = getattr(sys.modules.get("threading"), "_active", {})
    if type(threads.get(_thread.get_ident())).__name__ == "_DummyThread":
        del threads[_thread.get_ident()]


def _let_imports_resume(earlier: set[str]) -> None:
    """Let the program import a package later whose import has just failed half-way.

    Python forgets such a package but keeps its finished submodules, which an extension module
    needs, since it cannot be loaded twice. A second import would then make a package that lacks
    them as attributes, while they still refer to the first. So it is given the first to finish.
    """
    module_type, finders = type(sys), sys.meta_path
    loaded = {
        name: module
        for name, module in sys.modules.copy().items()
        if name not in earlier or name.startswith(("numpy.", "heapgraph."))  # of an earlier attach
    }
    referred = {
        vars(value).get("__name__"): value
        for module in loaded.values()
        if type(module) is module_type
        for value in list(vars(module).values())
        if type(value) is module_type
    }
    unfinished: dict[str, ModuleType] = {}
    for name, module in loaded.items():
        parent, _, child = name.rpartition(".")
        if parent and parent not in sys.modules:
            package = unfinished.setdefault(parent, referred.get(parent) or module_type(parent))
            vars(package).setdefault(child, module)

    class UnfinishedPackageFinder:
        def find_spec(
            self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
        ) -> ModuleSpec | None:
            """Have a second import of an unfinished package reuse the first one's module."""
            if name not in unfinished:
                return None
            later = finders[finders.index(self) + 1 :]
            others = [each for each in later if hasattr(each, "find_spec")]
            spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
            if spec is not None and type(spec.loader).__name__ == "SourceFileLoader":
                vars(spec.loader)["create_module"] = lambda _: unfinished.pop(name, None)
            return spec

    if unfinished:
        finders.insert(0, UnfinishedPackageFinder())


def _explain_import(error: BaseException) -> str:
    """Say why heapgraph could not be imported, with advice to install it only if it is missing."""
    if isinstance(error, ModuleNotFoundError) and error.name == "heapgraph":
        if denied := [each for each in sys.path if type(each) is str and _is_unreadable(each)]:
            return f"it cannot find heapgraph, and may not read {denied[-1]}, where it also looked"
        return (
            "heapgraph is not installed in its environment; run "
            f"`{sys.executable} -m pip install .` in a clone of heapgraph, and attach again"
        )
    cause = error.__cause__ or error  # numpy wraps the cause in a page of advice
    return f"it could not import heapgraph ({type(cause).__name__}: {' '.join(str(cause).split())})"


def _is_unreadable(directory: str) -> bool:
    try:
        os.scandir(directory or ".").close()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
