"""What one call of `retainers` asks."""

from typing import NamedTuple

from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.schema import Array


class RowMemory(NamedTuple):
    """The memory of the rows that a question is about."""

    nbytes: dict[str, int]  # as the rows give it, which for a diff's is their growth
    label: str  # what that memory is in, if the targets alone do not say
    objects: Array  # all the Python objects that it counts


class RetainersQuestion(NamedTuple):
    """The targets of one call of `retainers`, and what is known of them beforehand."""

    heap: Heap
    nodes: Array  # as they were asked about
    targets: Array  # their storages, largest first, or themselves
    graphs: int = 0  # the autograd graphs that they are in, if that is known
    row: RowMemory | None = None
