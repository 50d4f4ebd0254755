from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NoReturn, Self, TypeVar
from weakref import ref

from heapgraph.graph.schema import Array

_A = TypeVar("_A")
_R = TypeVar("_R")

class Buffer:
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def extended(self, count: int) -> Buffer:
        """This buffer with more zeroed bytes; a copy, if it would have to move under a view."""

def buffer_bytes() -> int:
    """Of all the buffers that exist."""

def walk(
    rules: list[Any],  # of TraitRule
    ndarray: type,
    numpy2: bool,
    modules: dict[str, Any],
    limit: int,
    interruptible: bool,
    fewest_for_helper: int,  # tracked objects, from which a second thread shares the work
    standard_library: bytes,  # its folder. Installed code is not listed in `inspect`
) -> tuple[dict[str, Buffer], list[Any], tuple[bool, bool, bool]]:
    """Walk the heap. Returns the tables of csrc/tables.h, the objects that `inspect` lists, and
    whether a traversal failed, a collection was running, and the interpreter's state was unknown.
    """

def fail_allocation(countdown: int) -> int:
    """Make the walker's nth allocation from now fail; 0 for none. Returns what was left."""

def paused(function: Callable[[_A], _R], argument: _A) -> _R:
    """Call it without automatic collections or tracing. No signal can come between the two ends."""

class HeldSignals:
    """A block in which no signal handler runs. Those that fall due run when it ends."""

    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...

class StoppedThreads:
    """A block in which no other thread runs Python code, and no signal handler or audit hook runs.

    Nothing in it may wait for another thread. Threads are stopped only under glibc.
    """

    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...
    def resume(self) -> None:
        """End the block early."""

def call_with_signals(function: Callable[[_A], _R], argument: _A) -> _R:
    """From inside the collection hook, which holds signals: call the user's code without that."""

class Releaser:
    """Calls a C function on each value when it is freed.

    A `__del__` would run bytecode, and so signal handlers, whose exceptions it would swallow.
    """

    values: Array
    def __init__(self, release: Callable[[int], object] | None, values: Array) -> None: ...

def is_only_thread() -> bool:
    """Whether the interpreter knows of no thread but this one."""

def collection_is_running() -> bool: ...
def instances_of(kind: type[_A]) -> list[_A]:
    """The objects of a type or its subtypes that the collector tracks, frozen ones included."""

def map_at_once(
    function: Callable[[_A], _R], things: list[_A], only_alone: bool = ...
) -> list[_R | None] | None:
    """Apply a C function to each thing without running bytecode, so that no thread comes between.

    The result is None for each thing that it refuses with a RuntimeError. With `only_alone`,
    nothing is done, and None is returned, if there is another thread.
    """

class Child:
    """A forked child, and the memory that it shares with its parent. See csrc/child.h."""

    stage: int
    @property
    def has_stalled(self) -> bool: ...
    @property
    def is_overdue(self) -> bool: ...
    @property
    def code(self) -> int:
        """The child's exit code, or the negated signal that killed it."""
    def is_running(self) -> bool: ...
    def wait(self, seconds: float) -> None:
        """Sleep until there is a piece of the result to take, for at most so long."""
    def take(self) -> tuple[bytes, bool] | None:
        """Return the next piece of the result and whether it is the last; None if there is none."""
    def end(self) -> None: ...
    def send_and_exit(self, result: bytes) -> NoReturn: ...

class Spare:
    """Address space that is set aside until it is released. It is never resident."""

    def __init__(self, nbytes: int) -> None: ...
    def release(self) -> None: ...

def call_in_thread(function: Callable[[], object]) -> None:
    """In a child, call a function on a new thread, which gevent cannot have replaced, and wait."""

def environment_variable(name: str) -> str:
    """Return its value as C code sees it, since `os.environ` misses what C code has set."""

# csrc/child.h, detach.h, reclaim.h and region.h document these.
def fork(child: Child, seconds: float, patience: float) -> int: ...
def set_patience(seconds: float) -> None: ...
def set_leftover(path: bytes) -> None: ...
def maps_at_fork() -> bytes: ...
def status_at_fork() -> bytes: ...
def discard_pages(address: int, nbytes: int) -> None: ...
def reclaim(nbytes: int) -> None: ...
def open_region() -> None: ...
def close_region() -> None: ...
def region() -> tuple[int, int]: ...

# csrc/monitor.h, signals.h and intercept.h document these.
GRACE_SECONDS: float

def start_monitor(tick: Callable[[], float | None]) -> bool: ...
def wake_monitor(seconds: float) -> None: ...
def stop_monitor() -> None: ...
def is_monitor() -> bool: ...
def handler_before(answer: Callable[[int], bool], programs: object) -> Callable[..., Any]: ...
def programs_handler(handler: object) -> Any: ...
def front_signal(number: int, restarts: bool, fatal_seconds: int) -> bool: ...
def postpone_death(seconds: int) -> None: ...
def die_by(number: int) -> None: ...
def signal_age(number: int) -> float: ...
def clear_signal(number: int) -> None: ...
def intercept(
    function: Callable[..., Any],
    before: Callable[..., object] | None,
    after: Callable[..., object] | None,
    after_failure: bool = ...,
) -> Callable[..., Any]: ...

class Uninterrupted:
    """A function during which no signal handler runs, not even before its first bytecode."""

    def __init__(self, function: Callable[..., object]) -> None: ...
    def __call__(self, *arguments: object) -> Any: ...

def read_file(path: str) -> bytes:
    """Return a file's contents without releasing the GIL; nothing if it cannot be read."""

def is_main_thread() -> bool: ...
def main_thread_ident() -> int: ...
def paused_stack() -> int:
    """The lowest address of this thread's stack that was in use when `paused` was called."""

def frame_variables(frame: FrameType) -> list[tuple[str, object]]:
    """The variables of a frame that is not running, and its function. Cells are not opened."""

def calls_key() -> bytes:
    """Equal wherever this thread's innermost 256 calls are, for as long as their code lives."""

def calls_in_progress() -> list[tuple[CodeType, int]]:
    """The code and the line of each of those calls, innermost first."""

def running_instances(kind: type, methods: tuple[str, ...]) -> tuple[ref[Any], ...]:
    """The instances of a type that are in a method with one of these names, innermost first."""

def peek(address: int, count: int) -> list[int]:
    """Up to 256 words of memory, or none if it is not mapped."""

def has_warmed(code: object) -> bool:
    """Whether Python 3.11 has counted a call of this code object. False in any later release."""

def object_at(address: int) -> Any:
    """The object with this `id()`. The caller must know that there is one."""

def exported_range(exporter: object) -> tuple[int, int] | None:
    """The address and length of an object's buffer, if it has one that C code gives."""

def dlpack_contents(capsule: object) -> tuple[int, int, int, int, int, int] | None:
    """Of the DLPack tensor that a capsule owns: device type and index, the address and length of
    its data, and the addresses of its struct and its context."""

class CollectionHook:
    """An entry for gc.callbacks; _collection_hook.pxi documents it."""

    wants_garbage: bool
    def __init__(
        self,
        find_rules: Callable[[], list[Any] | None],
        handle: Callable[[int, list[Any], list[Any], bytes, bytes, bytes], None],
    ) -> None: ...
    def __call__(self, phase: str, info: dict[str, int]) -> None: ...
    def arm(self, libraries: tuple[str, ...]) -> None: ...
    def disarm(self) -> None: ...
