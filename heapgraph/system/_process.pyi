from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NoReturn, Self, TypeVar
from weakref import ref

_A = TypeVar("_A")
_R = TypeVar("_R")

def paused(function: Callable[[_A], _R], argument: _A) -> _R:
    """Call `function(argument)` with automatic collections and tracing turned off.

    No signal handler can run between turning them off and the call, or the reverse.
    """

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

class Releaser:
    """Calls a C function on each value when it is freed.

    A `__del__` would run bytecode, and so signal handlers, whose exceptions it would swallow.
    """

    values: Any
    def __init__(self, release: Callable[[int], object] | None, values: Any) -> None: ...

def is_only_thread() -> bool:
    """Return whether the interpreter knows of no thread but this one."""

def collection_is_running() -> bool: ...
def instances_of(kind: type[_A]) -> list[_A]:
    """List the collector's objects of a type or its subtypes, frozen ones included."""

def map_at_once(
    function: Callable[[_A], _R], things: list[_A], only_alone: bool = ...
) -> list[_R | None] | None:
    """Apply a C function to each thing without running bytecode, so that no thread intervenes.

    The result is None for each thing that it refuses with a RuntimeError. With `only_alone`,
    nothing is done, and None is returned, if there is another thread.
    """

class ChildProcess:
    """A forked child, and the memory that it shares with its parent. See csrc/system/child.h."""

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
        """Sleep for at most `seconds`, until there is a piece of the result to take."""
    def stand_still(self, seconds: float) -> None:
        """Sleep with the GIL for at most `seconds`, until the child calls `let_parent_go_on`."""
    def let_parent_go_on(self, has_waited_in_vain: bool) -> None: ...
    @property
    def has_waited_in_vain(self) -> bool: ...
    def take(self) -> tuple[bytes, bool] | None:
        """Return the next piece of the result and whether it is the last; None if there is none."""
    def end(self) -> None:
        """Kill the child if it still runs, and wait for it."""
    def send_and_exit(self, result: bytes) -> NoReturn:
        """Pass the result to the parent and exit. It is called in the child."""

WINDOW_BYTES: int
REQUEST_ALIGNMENT: int  # of an `AttachRequest` in its file
REQUEST_BYTES: int

class AttachRequest(ChildProcess):
    """The memory that `heapgraph attach` shares with its target. See csrc/system/attach.h."""

    def __init__(self, descriptor: int | None = None) -> None:
        """Map the end of a file. In the target's child, None is the request that it serves."""
    def prepare(
        self,
        code: bytes,
        *,
        seconds_to_fork: float,
        seconds: float,
        patience: float,
        gpu_seconds: float,
    ) -> None: ...
    @property
    def progress(self) -> int: ...
    @property
    def error(self) -> int:
        """The error number of a fork that has failed, or 0."""
    def withdraw(self) -> None: ...
    def question(self) -> bytes | None:
        """Return what the child is waiting to have answered, if anything."""
    def answer(self, piece: bytes, is_last: bool) -> None: ...
    def ask(self, question: bytes) -> tuple[bytes, bool]:
        """In the child, return a piece of the command's answer, and whether it is the last."""

def cuda_contexts_at_fork() -> list[tuple[int, bytes, int, int]]:
    """In the child of an attach, return or raise what `cuda_contexts` did in the target."""

def new_memory_file() -> int:
    """Return the descriptor of a new file in memory. Raises OSError."""

def load_library(path: bytes) -> str | None:
    """Load a shared library for good. Returns the dynamic linker's error, if there is one."""

class ReservedMemory:
    """Address space that is set aside until it is released. It is never resident."""

    def __init__(self, nbytes: int) -> None: ...
    def release(self) -> None: ...

def call_in_thread(function: Callable[[], object]) -> None:
    """Call a function on a new native thread, and wait for it. It is for a forked child."""

def cuda_contexts(seconds: float) -> list[tuple[int, bytes, int, int]]:
    """List the GPUs on which this process has a context. See csrc/system/gpus.h.

    Each has its ordinal, its UUID, and the bytes that its default pool has reserved and in use.
    Raises TimeoutError after `seconds`, or another OSError if no thread can be started.
    """

def environment_variable(name: str) -> str:
    """Read a variable as C code sees it, since `os.environ` misses what C code has set."""

# The headers in csrc/system say more about these.
def fork(child: ChildProcess, seconds: float, patience: float) -> int:
    """Fork a child that runs no at-fork hook. Returns its pid, or 0 in the child.

    The child ends itself after `seconds`, or once it has slept for `patience` seconds on end.
    """

def sleep(seconds: float) -> None:
    """Sleep for at most that long. Unlike `time.sleep`, no library has replaced it."""

def set_patience(seconds: float) -> None:
    """Set how long this forked child may sleep before it ends itself as stalled."""

def outlive_parent(name: bytes) -> None:
    """Let this forked child go on when its parent has ended, and give it a name to be known by."""

def set_leftover(path: bytes) -> None:
    """Name a file that this forked child deletes if it has to end itself."""

def maps_at_fork() -> bytes:
    """Return the text of /proc/self/maps as it was when this child was forked."""

def status_at_fork() -> bytes:
    """Return the text of /proc/self/status as it was when this child was forked."""

def discard_pages(address: int, nbytes: int) -> None:
    """Give up a forked child's copy of a range's pages. It does nothing in the parent."""

def reclaim() -> None:
    """Free a forked child's address space, by unmapping data that no snapshot reads."""

def open_region() -> None:
    """Have Python allocate in a separate region, so that a child's new objects can be hidden."""

def close_region() -> None:
    """Have Python allocate as usual again, after `open_region`."""

def region() -> tuple[int, int]:
    """Return the bounds of the memory of `open_region`, which are equal if there is none."""

GRACE_SECONDS: float

def start_monitor(tick: Callable[[], float | None]) -> bool:
    """Start the monitor thread, which calls `tick` when due. Returns False if it cannot.

    `tick` returns the seconds until its next call.
    """

def wake_monitor(seconds: float) -> None:
    """Have the monitor thread call its function within `seconds`."""

def stop_monitor() -> None: ...
def is_monitor() -> bool:
    """Return whether the caller is the monitor thread."""

def handler_before(answer: Callable[[int], bool], programs: object) -> Callable[..., Any]:
    """Make a signal handler that calls `answer`, and if that is true the program's handler."""

def programs_handler(handler: object) -> Any:
    """Return the program's handler behind one from `handler_before`, or else the argument."""

def front_signal(number: int, restarts: bool, fatal_seconds: int) -> bool:
    """Put a C handler that notes a signal's arrival before Python's. Returns False if it cannot.

    Unless `fatal_seconds` is 0, the signal has its default action that long after it came.
    """

def postpone_death(seconds: int) -> None:
    """Change the time until a fatal signal that has come has its default action."""

def die_by(number: int) -> None:
    """Give a fatal signal that has come its default action, which ends the process."""

def signal_age(number: int) -> float:
    """Return the seconds since a signal came; negative if it has not, or has been cleared."""

def clear_signal(number: int) -> None:
    """Forget that a signal has come."""

def intercept(
    function: Callable[..., Any],
    before: Callable[..., object] | None,
    after: Callable[..., object] | None,
    after_failure: bool = ...,
) -> Callable[..., Any]:
    """Make a built-in function pass its arguments through `before`, and its result `after`.

    It stays the same object. Returns a function that does what it did until now.
    """

class Uninterrupted:
    """A function during which no signal handler runs, not even before its first bytecode."""

    def __init__(self, function: Callable[..., object]) -> None: ...
    def __call__(self, *arguments: object) -> Any: ...

def read_words(path: str, numbers: list[int]) -> bytes:
    """Return the 64-bit words with these numbers in a file, with zeros for any that it lacks."""

def read_file(path: str) -> bytes:
    """Return a file's contents without releasing the GIL; nothing if it cannot be read."""

def list_folder(path: str) -> list[str]:
    """Return a folder's names without releasing the GIL; none if it cannot be read."""

class Mapping:
    """One line of /proc/PID/maps."""

    start: int
    end: int
    access: str  # such as "r-xp"
    offset: int
    inode: int  # 0 if no file backs it
    path: str  # or a name such as "[heap]", or nothing

def parse_maps(text: bytes) -> list[Mapping]: ...
def is_main_thread() -> bool: ...
def main_thread_ident() -> int: ...
def paused_stack() -> int:
    """Return how far down this thread's stack was in use when `paused` was called."""

def frame_variables(frame: FrameType, with_borrowed: bool = False) -> list[tuple[str, object]]:
    """List the variables of a suspended frame, and its function. Cells are not opened."""

def calls_key() -> bytes:
    """Return bytes that identify this thread's innermost 256 calls while their code lives."""

def calls_in_progress() -> list[tuple[CodeType, int]]:
    """List the code and line of this thread's innermost 256 calls, innermost first."""

def running_instances(kind: type, methods: tuple[str, ...]) -> tuple[ref[Any], ...]:
    """Find the instances of a type that this thread is in one of these methods of.

    Returns weak references, innermost first.
    """

def plain_bytecode(code: CodeType) -> bytes:
    """Return `code.co_code`, without the copy that the attribute would leave in the object."""

def exported_range(exporter: object) -> tuple[int, int] | None:
    """Return the address and length of an object's buffer, or None unless C code gives one."""
