from collections.abc import Callable
from typing import Any

class Buffer:
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def extend(self, count: int) -> None:
        """Add zeroed bytes. No array may be viewing the buffer."""

def walk(
    rules: list[tuple[type, int, bool]],
    ndarray: type,
    numpy2: bool,
    modules: dict[str, Any],
    limit: int,
    interruptible: bool,
) -> tuple[dict[str, Buffer], list[Any], int]:
    """The tables of csrc/walk.h, the objects that `inspect` lists, and the failed traversals."""

def fail_allocation(countdown: int) -> int:
    """Make the walker's nth allocation from now fail; 0 for none. Returns what was left."""

# csrc/process.h documents these.
def pause() -> None: ...
def resume() -> None: ...
def fork(seconds: int) -> int: ...
def reap(pid: int) -> int: ...
def cpu_seconds(pid: int) -> float: ...
def peek(address: int, count: int) -> list[int]:
    """`count` words of memory, or none if it is not mapped."""

def buffer_range(exporter: object) -> tuple[int, int]:
    """The address and length of the bytes that an object exports."""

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
