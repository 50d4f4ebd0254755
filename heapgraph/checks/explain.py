"""Shows how leaked memory is held."""

from heapgraph.analysis.heap import Heap
from heapgraph.analysis.nodes import Storage
from heapgraph.analysis.paths import RetainingPath
from heapgraph.analysis.retainers import retainers
from heapgraph.analysis.retention import stack_lines
from heapgraph.analysis.text import printable
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import is_among

MOST_PATHS = 3


def path_lines(heap: Heap, nodes: Array, via: Array | None = None, count: int = 1) -> list[str]:
    """The way to the first of some nodes held alike, with the reference to drop marked."""
    first = int(nodes[0])
    root, edges = heap.way_to(first, via)
    sibling = heap.way_to(int(nodes[-1]), via)[1] if len(nodes) > 1 else None
    marks = edges[is_among(edges, heap.with_twins(retainers(heap, first)._cut))]
    mark = int(marks[-1]) if len(marks) else None
    path = RetainingPath(heap, root, edges, count=count, mark=mark, sibling=sibling)
    stack = stack_lines(Storage(heap, first)) if heap.is_storage(first) else []
    return [f"  {line}" for line in str(path).splitlines() + stack]


def note_lines(heap: Heap) -> list[str]:
    return [f"Note: {printable(note, 1000)}" for note in heap.graph.facts.notes]
