"""The strings of a .heapsnapshot. Each is made once, however many nodes or edges bear it."""

import numpy as np

from heapgraph._wording import printable
from heapgraph.analysis.index import naming
from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import (
    DICT_KEY,
    KIND_BITS,
    KIND_MASK,
    Array,
    DescriptorColumn,
    Kind,
    Trait,
    TypeColumn,
)
from heapgraph.graph.sets import distinct, positions_in

# Readers group objects by name, so only these have more in theirs than their type.
LABELLED = Trait.MODULE | Trait.CLASS | Trait.FUNCTION | Trait.FRAME | Trait.TENSOR | Trait.ARRAY
WITHOUT_TEXT: dict[int, str] = {
    Kind.INDEX: "(item)",
    Kind.ITEM: "(item)",
    Kind.KEY_OBJECT: "(value)",
    Kind.MEMBER: "(element)",
}


class StringTable(dict[str, int]):
    def add(self, text: str) -> int:
        """Return the position of a text in the table, adding it if it is new."""
        return self.setdefault(text, len(self))


def _node_name(heap: Heap, node: int) -> str:
    graph, name = heap.graph, naming.type_name(heap, node)
    if heap.memory.is_storage(node):
        return f"{name} on {printable(heap.memory.device(node))}"
    if not graph.has_trait(node, LABELLED):
        return name
    if graph.has_trait(node, Trait.CLASS | Trait.FUNCTION):
        name = "class" if graph.has_trait(node, Trait.CLASS) else ""
    return f"{name} {printable(graph.label(node))}".strip()


def node_names(heap: Heap, nodes: Array, strings: StringTable) -> Array:
    """Add the nodes' display names to `strings`, and return each node's position there."""
    graph = heap.graph
    types = graph.descriptors[:, DescriptorColumn.TYPE].astype(np.int64)
    is_labelled = graph.types[types, TypeColumn.TRAITS] & LABELLED != 0
    alike = types << 32 | np.where(is_labelled, graph.descriptors[:, DescriptorColumn.LABEL], 0)
    groups = positions_in(distinct(alike), alike)[graph.descriptor[nodes]]
    is_storage = heap.memory.is_storage(nodes)
    groups[is_storage] = len(alike) + heap.memory.device_numbers(nodes[is_storage])

    examples = np.full(len(alike) + len(graph.facts.devices), -1)
    examples[groups] = nodes
    names = np.zeros(len(examples), np.int32)
    for group in np.flatnonzero(examples >= 0).tolist():
        names[group] = strings.add(_node_name(heap, int(examples[group])))
    found: Array = names[groups]
    return found


class EdgeNames:
    """The distinct names of some edges, as entries of the string table from position `first` on."""

    def __init__(self, graph: Graph, names: Array, first: int) -> None:
        self._graph, self._first = graph, first
        self._names = distinct(self._without_indices(names))

    @staticmethod
    def _without_indices(names: Array) -> Array:
        kind = names & KIND_MASK
        return np.where((kind == Kind.INDEX) | (kind == Kind.ITEM), kind, names)

    def __len__(self) -> int:
        return len(self._names)

    def positions(self, names: Array) -> Array:
        """Return the position of each edge name in the string table."""
        return self._first + np.searchsorted(self._names, self._without_indices(names))

    def texts(self, at: slice) -> list[str]:
        return [self._text(name) for name in self._names[at].tolist()]

    def _text(self, name: int) -> str:
        if name == DICT_KEY:
            return "(key)"
        text = WITHOUT_TEXT.get(name & KIND_MASK) or self._graph.string(name >> KIND_BITS)
        return printable(text) or ("''" if name & KIND_MASK == Kind.KEY else "(internal)")
