"""What the label of a tensor or a frame stands for. A graph stores both the data and the text."""

from typing import NamedTuple

from heapgraph.graph.schema import UNKNOWN_RANK


class TensorType(NamedTuple):
    """The dtype and shape of a tensor or an array."""

    dtype: str
    shape: tuple[int, ...] | None  # None if it is ragged, symbolic, or known only to user code

    @property
    def label(self) -> str:
        sizes = "?" if self.shape is None else ", ".join(map(str, self.shape))
        return f"{self.dtype}[{sizes}]"

    def axes(self) -> list[tuple[int, int]]:
        """Return the columns RANK and SIZE of its rows in `Graph.shapes`."""
        rank = UNKNOWN_RANK if self.shape is None else len(self.shape)
        return [(rank, size) for size in self.shape or (0,)]


class Position(NamedTuple):
    """Where a frame or a generator stands in its code. A function has only a name."""

    function: str  # qualified
    file: str = ""  # without its folder
    line: int = 0

    @property
    def label(self) -> str:
        return f"{self.function} ({self.file}:{self.line})"
