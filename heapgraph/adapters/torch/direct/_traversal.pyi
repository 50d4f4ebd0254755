from collections.abc import Callable
from typing import Any, Self

from heapgraph.graph.schema import Array

class Traversal:
    """Collects torch's C++ objects, each once, in the tables that tables.py describes.

    `classify` gives the `CppType` of each new vtable. Memory can be read only inside a `with`
    block, which copies each page once; enter a new one to see later changes. `heap` is a readable
    range of malloc's main heap, which is read in place.
    """

    def __init__(
        self,
        layout: dict[str, Any],
        classify: Callable[[int], Any],
        in_child: bool,
        heap: tuple[int, int],
    ) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...
    def add(self, addresses: Array, sort: int, rows: Array) -> None:
        """Queue the live objects of a sort at these addresses. Fills in their rows, or -1."""
    def read_owned(self, addresses: Array, sort: int, rows: Array) -> None:
        """Read at once the objects that some owning pointers lead to. Fills in their rows, or -1.

        Pointers that own nothing must have been added before.
        """
    def add_context(self, context: int, label: int) -> int:
        """Add a row for a custom function's context whose node is gone, with what it saved."""
    def add_saved(self, saved: int) -> int:
        """Add a row for a SavedVariable that no node owns, with what it holds."""
    def read(self) -> None:
        """Read the queued objects, and all that they lead to."""
    def tables(self) -> dict[str, Array]:
        """Return each table by name, transposed, so that its columns lie along the first axis."""
