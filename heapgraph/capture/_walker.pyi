from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

_A = TypeVar("_A")
_R = TypeVar("_R")

class Buffer:
    """Memory that the walker has filled, which numpy arrays view."""
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def extended(self, count: int) -> Buffer:
        """Return this buffer with `count` more zero bytes, or a copy if a view stops it moving."""

def buffer_extents() -> list[int]:
    """Return the start and end of each of the walker's buffers in turn, with its spare room."""

def walk(
    rules: list[Any],  # of TraitRule
    ndarray: type,
    numpy2: bool,
    modules: dict[str, Any],
    limit: int,
    interruptible: bool,
    min_tracked_for_helper: int,  # the tracked objects from which a second thread shares the work
    standard_library: bytes,  # its folder. `inspect` lists installed code only if it has run
) -> tuple[dict[str, Buffer], list[Any], tuple[bool, bool, bool]]:
    """Walk the heap, and return the tables that csrc/walker/tables.h declares.

    Also returns the objects that the table `inspect` lists, and three flags: whether a traversal
    failed, a collection was running, and the layout of the interpreter's state was unknown.
    """

def code_by_file(codes: list[CodeType]) -> dict[str, tuple[list[CodeType], list[CodeType]]]:
    """Group code objects by file: those that may have run, and those that were never called.

    It leaves out code whose file or name is of a subclass of str, whose methods are the user's.
    """

def fail_allocation(countdown: int) -> int:
    """Make the walker's nth allocation from now fail, for tests. Returns the old countdown."""

def call_with_signals(function: Callable[[_A], _R], argument: _A) -> _R:
    """Call the user's function from the collection hook, with signal handlers allowed to run."""

class CollectionHook:
    """An entry for gc.callbacks; _collection_hook.pxi documents it."""

    wants_garbage: bool
    def __init__(
        self,
        find_rules: Callable[[], list[Any] | None],
        handle: Callable[[int, list[Any], list[Any], bytes, bytes, bytes], None],
    ) -> None: ...
    def __call__(self, phase: str, info: dict[str, int]) -> None: ...
    def arm(self, libraries: tuple[str, ...]) -> None:
        """Start watching collections, for objects of whichever of these libraries are imported."""
    def disarm(self) -> None:
        """Stop watching collections."""
