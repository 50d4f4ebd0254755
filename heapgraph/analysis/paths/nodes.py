"""Makes the nodes and references that users get, and reads their fields from the heap."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from heapgraph._wording import printable
from heapgraph.analysis.index import naming
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.analysis.index.plumbing import enters_plumbing
from heapgraph.analysis.index.steps import principal_edge, step_ending_in
from heapgraph.analysis.source.stored_at import lines_that_called, lines_that_stored
from heapgraph.graph.labels import TensorType
from heapgraph.graph.places import MAX_STEP_EDGES
from heapgraph.graph.schema import (
    CPP_REFERENCE,
    DICT_KEY,
    Array,
    PossibleEdgeColumn,
    StorageColumn,
    Trait,
)
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct
from heapgraph.results.base import Listing, details_of
from heapgraph.results.host import Mapped
from heapgraph.results.nodes import Description, Node, Reference, ReferenceDetails, Storage, Tensor


def make_node(heap: Heap, node: int) -> Node:
    """Wrap a node id as a `Storage`, a `Tensor` or a plain `Node`, whichever it stands for."""
    heap = heap.original
    if heap.memory.is_storage(node):
        return Storage(HeapNodes(heap), node)
    is_tensor = heap.graph.has_trait(node, Trait.TENSOR) and heap.memory.tensor(node) is not None
    return (Tensor if is_tensor else Node)(HeapNodes(heap), node)


def belongs_to(node: Node, heap: Heap) -> bool:
    """Tell whether a public `Node` comes from this heap's snapshot."""
    return details_of(node) == HeapNodes(heap)


def node_listing(heap: Heap, nodes: Array, noun: str) -> Listing[Node]:
    return Listing(len(nodes), lambda at: make_node(heap, int(nodes[at])), noun)


def storage_listing(heap: Heap, storages: Array) -> Listing[Storage]:
    table = HeapNodes(heap.original)
    return Listing(len(storages), lambda at: Storage(table, storages[at]), "storage")


def arrays_on(heap: Heap, storage: int) -> Array:
    """Return the tensors and arrays that use a storage directly."""
    users = distinct(heap.sources[heap.links.edges_into(ids(storage))])
    found: Array = users[heap.graph.has_trait(users, ARRAYS) & heap.visible[users]]
    return found


def make_reference(heap: Heap, step: Sequence[int]) -> Reference:
    """Build the public `Reference` for the edges of one step."""
    name, syntax = naming.step_name(heap, step)
    return Reference(
        make_node(heap, int(heap.sources[step[0]])),
        name,
        make_node(heap, int(heap.graph.indices[step[-1]])),
        ReferenceDetails(principal_edge(heap.graph, step), syntax),
    )


def reference_ending_in(heap: Heap, edge: int) -> Reference:
    """Build the public `Reference` whose last edge is `edge`."""
    return make_reference(heap, step_ending_in(heap, edge))


def allocation_stack(heap: Heap, node: int) -> tuple[str, ...]:
    """Return the lines at which a storage was allocated, outermost first, if they were recorded."""
    graph, row = heap.graph, node - heap.graph.first_storage
    lines = graph.lines(graph.storages[row, StorageColumn.STACK]) if row >= 0 else []
    return tuple(printable(line, 1000) for line in lines)


@dataclass(frozen=True)
class HeapNodes:
    """Reads the fields of the public `Node` objects from one heap. It implements `NodeTable`."""

    heap: Heap

    def type_name(self, node: int) -> str:
        return naming.type_name(self.heap, node)

    def label(self, node: int) -> str:
        return naming.label(self.heap, node)

    def description(self, node: int) -> Description:
        return naming.describe(self.heap, node)

    def size(self, node: int) -> int:
        return int(self.heap.graph.size_of(node))

    def referrers(self, node: int) -> Sequence[Reference]:
        """List the references to a node, with the unconfirmed native ones last."""
        heap = self.heap
        edges = heap.links.edges_into(ids(node))
        edges = edges[heap.visible[heap.sources[edges]]]
        return self._with_guesses(
            len(edges),
            lambda at: reference_ending_in(heap, int(edges[at])),
            heap.graph.possible_edges[:, PossibleEdgeColumn.TARGET] == node,
        )

    def _with_guesses(
        self, count: int, make: Callable[[int], Reference], is_guessed: Array
    ) -> Sequence[Reference]:
        """List `count` references built by `make`, then the unconfirmed native ones in a mask."""
        heap, rows = self.heap, np.flatnonzero(is_guessed).tolist()

        def guess(row: int) -> Reference:
            source, target, _ = heap.graph.possible_edges[row].tolist()
            ends = make_node(heap, source), make_node(heap, target)
            return Reference(ends[0], CPP_REFERENCE, ends[1], ReferenceDetails(-1 - row))

        return Listing(
            count + len(rows),
            lambda at: make(at) if at < count else guess(rows[at - count]),
            "reference",
        )

    def referents(self, node: int) -> Sequence[Reference]:
        """List the references out of a node, looking through its `__dict__` and other plumbing."""
        heap, graph = self.heap, self.heap.graph
        prefixes: list[list[int]] = [[]]
        chunks = []
        for prefix in prefixes:  # grows as plumbing is opened
            edges = graph.edges_of(ids(graph.indices[prefix[-1]] if prefix else node))
            edges = edges[heap.visible[graph.indices[edges]]]
            if prefix:
                edges = edges[graph.names[edges] != DICT_KEY]
            opened = enters_plumbing(graph, edges) & (len(prefix) + 1 < MAX_STEP_EDGES)
            # Another module's namespace is a place of its own, not a part of this object.
            opened &= ~heap.hubs[graph.indices[edges]] | (heap.via[graph.indices[edges]] == edges)
            opened &= len(prefixes) < graph.node_count
            prefixes += [[*prefix, edge] for edge in edges[opened].tolist() if edge not in prefix]
            chunks.append(edges[~opened])
        ends = np.concatenate(chunks)
        owners = np.repeat(np.arange(len(chunks)), [len(chunk) for chunk in chunks])
        return self._with_guesses(
            len(ends),
            lambda at: make_reference(heap, [*prefixes[owners[at]], int(ends[at])]),
            graph.possible_edges[:, PossibleEdgeColumn.SOURCE] == node,
        )

    def stored_at(self, edge: int) -> tuple[str, ...]:
        return lines_that_stored(self.heap, edge)

    def called_from(self, edge: int) -> tuple[str, ...]:
        return self.heap.remembered(("callers", edge), lambda: lines_that_called(self.heap, edge))

    def device(self, tensor_or_storage: int) -> str:
        tensor = self.heap.memory.tensor(tensor_or_storage)
        return self.heap.memory.device(tensor_or_storage) if tensor is None else tensor.device

    def tensor_type(self, tensor: int) -> TensorType:
        dtype, shape = self.heap.graph.tensor_type(tensor)
        return TensorType(printable(dtype), shape)

    def nbytes(self, storage: int) -> int:
        return int(self.heap.memory.extents(storage))

    def mapped(self, storages: Array) -> list[Mapped]:
        return self.heap.memory.mapped(storages)

    def tensors(self, storage: int) -> Sequence[Node]:
        """List the tensors and arrays that use a storage."""
        return node_listing(self.heap, arrays_on(self.heap, storage), "tensor")

    def allocation_stack(self, storage: int) -> tuple[str, ...]:
        return allocation_stack(self.heap, storage)
