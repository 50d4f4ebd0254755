from collections.abc import Callable
from typing import Any, TypeVar

_A = TypeVar("_A")
_R = TypeVar("_R")

class Buffer:
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def extend(self, count: int) -> None:
        """Add zeroed bytes. No array may be viewing the buffer."""

def walk(
    rules: list[Any],  # of TraitRule
    ndarray: type,
    numpy2: bool,
    modules: dict[str, Any],
    limit: int,
    interruptible: bool,
    may_thread: bool,
) -> tuple[dict[str, Buffer], list[Any], int, bool]:
    """The tables of csrc/walk.h, the objects that `inspect` lists, the number of failed
    traversals, and whether a collection was in progress.

    In place of an object with Trait.BUFFER stand the address and length of its bytes, or None.
    """

def fail_allocation(countdown: int) -> int:
    """Make the walker's nth allocation from now fail; 0 for none. Returns what was left."""

def paused(function: Callable[[_A], _R], argument: _A) -> _R:
    """Call it without automatic collections or tracing. No signal can come between the two ends."""

def map_while_idle(
    getter: Callable[[_A], _R],
    things: list[_A],
    library: str,
    is_installed: Callable[[str], object],
) -> list[_R] | None:
    """Apply the getter if all other threads are in installed modules that lack `library`.

    If both functions are in C and keep the GIL, no thread can move between the test and the end.
    """

# csrc/process.h documents these.
def fork(seconds: int) -> int: ...
def reap(pid: int) -> int: ...
def cpu_seconds(pid: int) -> float: ...
def peek(address: int, count: int) -> list[int]:
    """`count` words of memory, or none if it is not mapped."""

def dlpack_contents(capsule: object) -> tuple[int, int, int, int, int] | None:
    """Device type and index, address, bytes and owner, if the capsule owns a DLPack tensor."""

class CollectionHook:
    """An entry for gc.callbacks; _collection_hook.pxi documents it."""

    wants_garbage: bool
    def __init__(
        self,
        library: str,
        find_rules: Callable[[], list[Any] | None],
        handle: Callable[[int, list[Any], list[Any], bytes, bytes, bytes], None],
    ) -> None: ...
    def __call__(self, phase: str, info: dict[str, int]) -> None: ...
    def arm(self) -> None: ...
    def disarm(self) -> None: ...
