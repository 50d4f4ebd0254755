"""Reads a snapshot's ledger of resident memory."""

from collections import Counter

import numpy as np

from heapgraph._devices import PINNED
from heapgraph._wording import printable
from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.parts import Part, move
from heapgraph.graph.schema import AmountColumn
from heapgraph.results.host import Child

UNOWNED = (Part.OTHER_MALLOC, Part.OTHER_MAPPINGS, Part.UNKNOWN)
WORKING_GRAPHS = 3  # the memory that a capture or a query works in, in sizes of the graph


def parts_of(heap: Heap, *, with_weights: bool = True) -> Counter[str]:
    """Return the bytes of each part of resident memory. It is empty for a file without a ledger.

    Without weights, what a search has charged to objects stays among malloc's other blocks.
    """
    graph, parts = heap.graph, Counter[str]()
    for text, nbytes in graph.host_memory.tolist():
        parts[printable(graph.string(text))] += nbytes
    if not with_weights:
        weights = int(graph.weights[:, AmountColumn.NBYTES].sum())
        move(parts, weights, Part.OTHER_MALLOC, Part.OBJECTS)

    hidden = np.flatnonzero(~heap.visible)
    is_storage = heap.memory.is_storage(hidden)
    move(parts, int(heap.memory.resident(hidden[is_storage]).sum()), Part.OWN, Part.TENSORS)
    move(parts, int(graph.size_of(hidden[~is_storage]).sum()), Part.OWN, Part.OBJECTS)

    # CUDA's driver maps pinned memory as shared memory, or as a file of its device.
    pinned = graph.facts.allocators.get(PINNED, {})
    move(parts, pinned.get("in_use", 0), Part.PINNED, Part.SHARED, Part.TENSORS)
    move(parts, pinned.get("cached", 0), Part.PINNED_CACHE, Part.SHARED, *reversed(UNOWNED))
    return +parts


def left_free(heap: Heap) -> int:
    """Estimate how much free malloc space the taking of this snapshot left in the process."""
    return 0 if heap.graph.facts.in_child else heap.graph.nbytes


def left_by_use(heap: Heap) -> int:
    """Estimate how much free space taking this snapshot and asking it left in the process."""
    return WORKING_GRAPHS * left_free(heap)


def bytes_in_children(heap: Heap) -> int:
    """Sum the private memory of the process's child processes."""
    return sum(child.private or 0 for child in children_of(heap))


def children_of(heap: Heap) -> tuple[Child, ...]:
    """List the process's child processes, with their memory."""
    return tuple(
        Child(pid, printable(heap.graph.string(name)), resident, None if private < 0 else private)
        for pid, name, resident, private in heap.graph.children.tolist()
    )
