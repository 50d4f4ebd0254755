"""Nodes and references, as the user sees them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from heapgraph.analysis import naming
from heapgraph.analysis.heap import MOST_PLUMBING, Heap
from heapgraph.analysis.results import Listing, Result
from heapgraph.analysis.text import printable
from heapgraph.graph.schema import DICT_KEY, Array, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct


class Node(Result):
    """One object of a snapshot. It does not keep the object alive."""

    __slots__ = ("_heap", "id")

    def __init__(self, heap: Heap, node: int) -> None:
        self._heap, self.id = heap, int(node)

    @property
    def type_name(self) -> str:
        return naming.type_name(self._heap, self.id)

    @property
    def label(self) -> str:
        """A name, a frame's place, a container's length, or a tensor's dtype and shape."""
        return naming.label(self._heap, self.id)

    @property
    def size(self) -> int:
        """The bytes of the Python object alone, without what it refers to."""
        return int(self._heap.graph.size_of(self.id))

    @property
    def referrers(self) -> Sequence["Reference"]:
        heap = self._heap
        edges = heap.links.edges_into(ids(self.id))
        edges = edges[heap.visible[heap.sources[edges]]]
        return references_ending_in(heap, edges)

    @property
    def referents(self) -> Sequence["Reference"]:
        heap, graph = self._heap, self._heap.graph
        prefixes: list[list[int]] = [[]]
        chunks = []
        for prefix in prefixes:  # grows as plumbing is opened
            edges = graph.edges_of(ids(graph.indices[prefix[-1]] if prefix else self.id))
            edges = edges[heap.visible[graph.indices[edges]]]
            if prefix:
                edges = edges[graph.names[edges] != DICT_KEY]
            opened = heap.passes_through(edges) & (len(prefix) + 1 < MOST_PLUMBING)
            # Another module's namespace is a place of its own, not a part of this object.
            opened &= ~heap.hubs[graph.indices[edges]] | (heap.via[graph.indices[edges]] == edges)
            opened &= len(prefixes) < graph.node_count
            prefixes += [[*prefix, edge] for edge in edges[opened].tolist() if edge not in prefix]
            chunks.append(edges[~opened])
        ends = np.concatenate(chunks)
        owners = np.repeat(np.arange(len(chunks)), [len(chunk) for chunk in chunks])
        return Listing(
            len(ends),
            lambda at: Reference(heap, [*prefixes[owners[at]], int(ends[at])]),
            "reference",
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and other._heap is self._heap and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __str__(self) -> str:
        return naming.describe(self._heap, self.id)

    def __repr__(self) -> str:
        return f"<{self} #{self.id}>"

    def to_dict(self) -> dict[str, Any]:
        return {"id": self.id, "type_name": self.type_name, "label": self.label, "size": self.size}


class Tensor(Node):
    """A tensor, whether or not it has a Python object. Its storage owns the bytes."""

    __slots__ = ()

    @property
    def device(self) -> str:
        row = self._heap.tensor_row(self.id)
        assert row is not None
        return self._heap.graph.facts.devices[int(row[1])]

    @property
    def dtype(self) -> str:
        return self.label.partition("[")[0]

    @property
    def shape(self) -> tuple[int, ...] | None:
        """None where it is ragged, symbolic, or could be read only by running the user's code."""
        sizes = self.label.partition("[")[2].rstrip("]").replace(",", " ").split()
        return tuple(map(int, sizes)) if all(size.isdecimal() for size in sizes) else None

    def to_dict(self) -> dict[str, Any]:
        shape = None if self.shape is None else list(self.shape)
        return super().to_dict() | {"device": self.device, "dtype": self.dtype, "shape": shape}


class Storage(Node):
    """A buffer of a device. Tensors and arrays whose memory overlaps share one."""

    __slots__ = ()

    @property
    def device(self) -> str:
        return self._heap.graph.facts.devices[int(self._heap.storage_rows(self.id)[0])]

    @property
    def nbytes(self) -> int:
        return int(self._heap.storage_rows(self.id)[2])

    @property
    def tensors(self) -> Sequence[Node]:
        """The tensors and numpy arrays that use it directly."""
        heap = self._heap
        users = distinct(heap.sources[heap.links.edges_into(ids(self.id))])
        is_array = heap.graph.has_trait(users, Trait.TENSOR | Trait.ARRAY)
        return node_listing(heap, users[is_array & heap.visible[users]], "tensor")

    @property
    def allocation_stack(self) -> tuple[str, ...]:
        """Lines of "file:line in function", outermost first; empty if none was recorded."""
        stack = self._heap.graph.string(self._heap.storage_rows(self.id)[3])
        return tuple(printable(line, 1000) for line in stack.split("\n") if line)

    def __str__(self) -> str:
        tensors = self.tensors
        return f"{self.label}, {tensors[0].label}" if tensors else self.label

    def __repr__(self) -> str:
        return f"<Storage {self.label} #{self.id}>"

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "device": self.device,
            "nbytes": self.nbytes,
            "tensors": [tensor.id for tensor in self.tensors],
            "allocation_stack": list(self.allocation_stack),
        }


def make_node(heap: Heap, node: int) -> Node:
    if heap.is_storage(node):
        return Storage(heap, node)
    is_tensor = heap.graph.has_trait(node, Trait.TENSOR) and heap.tensor_row(node) is not None
    return Tensor(heap, node) if is_tensor else Node(heap, node)


def node_listing(heap: Heap, nodes: Array, noun: str) -> Listing[Node]:
    return Listing(len(nodes), lambda at: make_node(heap, int(nodes[at])), noun)


class Reference(Result):
    """`source` holds `target` under `name`: `.attribute`, `[3]`, `['key']` or a variable."""

    __slots__ = ("_edge", "_heap", "_step")

    def __init__(self, heap: Heap, step: list[int]) -> None:
        self._heap, self._step = heap, step
        self._edge = naming.principal_edge(heap, step)

    @property
    def source(self) -> Node:
        return make_node(self._heap, int(self._heap.sources[self._step[0]]))

    @property
    def name(self) -> str:
        return naming.step_name(self._heap, self._step)

    @property
    def target(self) -> Node:
        return make_node(self._heap, int(self._heap.graph.indices[self._step[-1]]))

    def __eq__(self, other: object) -> bool:
        same_heap = isinstance(other, Reference) and other._heap is self._heap
        return isinstance(other, Reference) and same_heap and other._edge == self._edge

    def __hash__(self) -> int:
        return hash(self._edge)

    def __str__(self) -> str:
        return f"{self.source}  {self.name}  ->  {self.target}"

    def __repr__(self) -> str:
        return f"<Reference {self.name} of {self.source.type_name} to {self.target.type_name}>"

    def to_dict(self) -> dict[str, Any]:
        source, target = Node.to_dict(self.source), Node.to_dict(self.target)
        return {"source": source, "name": self.name, "target": target}


def references_ending_in(heap: Heap, edges: Array) -> Listing[Reference]:
    return Listing(
        len(edges), lambda at: Reference(heap, heap.step_ending_in(int(edges[at]))), "reference"
    )
