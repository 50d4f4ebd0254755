"""Reads a graph's tables of storages and tensors."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from heapgraph._devices import device_matches
from heapgraph._guard import Hidden
from heapgraph._wording import PYTHON, printable
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import (
    Array,
    Backed,
    ResidencyColumn,
    StorageColumn,
    TensorColumn,
    Trait,
)
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct, is_among, positions_in
from heapgraph.results.host import Mapped
from heapgraph.results.nodes import TensorType

ARRAYS = Trait.TENSOR | Trait.ARRAY


class TensorRow(NamedTuple):
    device: str
    nbytes: int  # by its shape, which may be less or more than its storage has
    is_view: bool


def held_bytes(graph: Graph) -> Array:
    """What each storage counts as. Of a mapped file that is the resident part.

    A model's parameters count in full all the same, since running it will read them.
    """
    nbytes: Array = graph.storages[:, StorageColumn.NBYTES]
    nodes, resident, backed, _ = graph.residency.T
    if (is_file := backed == Backed.BY_FILE).any():
        is_file &= ~is_among(
            nodes, graph.indices[graph.edges_of(graph.nodes_with(Trait.PARAMETER))]
        )
        rows, nbytes = nodes[is_file] - graph.first_storage, nbytes.copy()
        nbytes[rows] = np.minimum(nbytes[rows], resident[is_file])
    return nbytes


class Memory(Hidden):
    """A heap's storages and tensors. A method that takes storages takes one node, or many."""

    def __init__(self, graph: Graph, visible: Array) -> None:
        self._graph, self._visible = graph, visible

    def is_storage(self, nodes: Any) -> Any:
        return nodes >= self._graph.first_storage

    def _column(self, storages: Any, column: StorageColumn) -> Any:
        return self._graph.storages[storages - self._graph.first_storage, column]

    @cached_property
    def _held(self) -> Array:
        return held_bytes(self._graph)

    def nbytes(self, storages: Any) -> Any:
        """What they count as: see `held_bytes`."""
        return self._held[storages - self._graph.first_storage]

    def extents(self, storages: Any) -> Any:
        """Their whole lengths."""
        return self._column(storages, StorageColumn.NBYTES)

    def _residency(self, storages: Array) -> Array:
        """The row of each in that table, or -1."""
        return positions_in(self._graph.residency[:, ResidencyColumn.NODE], storages)

    def resident(self, storages: Array) -> Array:
        """The bytes of storages of host memory whose pages are in memory."""
        rows, nbytes = self._residency(storages), self.extents(storages)
        nbytes[rows >= 0] = self._graph.residency[rows[rows >= 0], ResidencyColumn.RESIDENT]
        found: Array = nbytes
        return found

    def mapped(self, storages: Array) -> list[Mapped]:
        """Those that are mapped, by file, largest first."""
        rows = self._residency(storages)
        nodes, resident, backed, texts = self._graph.residency[rows[rows >= 0]].T
        files, found = np.where(backed == Backed.BY_FILE, texts, -1), []
        for text in distinct(files[backed != Backed.BY_NOTHING]).tolist():
            chosen = (files == text) & (backed != Backed.BY_NOTHING)
            name = None if text < 0 else printable(self._graph.string(text)) or "a file"
            sizes = self.extents(nodes[chosen]), resident[chosen]
            found.append(Mapped(name, *(int(each.sum()) for each in sizes)))
        return sorted(found, key=lambda each: -each.nbytes)

    def addresses(self, storages: Any) -> Any:
        return self._column(storages, StorageColumn.ADDRESS)

    def device_numbers(self, storages: Any) -> Any:
        """Positions in the graph's list of devices."""
        return self._column(storages, StorageColumn.DEVICE)

    def device(self, storage: int) -> str:
        return self._graph.facts.devices[int(self.device_numbers(storage))]

    def allocation_stack(self, storage: int) -> list[str]:
        """The lines that were recorded, outermost first."""
        text = self._graph.string(self._column(storage, StorageColumn.STACK))
        return [line for line in text.split("\n") if line]

    def on_device(self, numbers: Array, wanted: str | None) -> Array:
        """Which of these device numbers match a name. None matches all."""
        known = self._graph.facts.devices
        found: Array = np.array([device_matches(name, wanted) for name in known], bool)[numbers]
        return found

    def largest_first(self, storages: Array) -> Array:
        ordered: Array = storages[np.argsort(-self.nbytes(storages), kind="stable")]
        return ordered

    def storages(self, device: str | None = None) -> Array:
        """The storage nodes, largest first."""
        nodes = np.arange(self._graph.first_storage, self._graph.node_count, dtype=np.int32)
        wanted = self.on_device(self.device_numbers(nodes), device) & self._visible[nodes]
        return self.largest_first(nodes[wanted])

    def bytes_of(self, nodes: Array, *, python: bool = False) -> dict[str, int]:
        """The bytes of the storages among these nodes, by device, and if asked of the objects."""
        storages, names = nodes[self.is_storage(nodes)], self._graph.facts.devices
        numbers, sizes = self.device_numbers(storages), self.nbytes(storages)
        totals = dict(sorted((names[n], int(sizes[numbers == n].sum())) for n in distinct(numbers)))
        if python:
            totals[PYTHON] = int(self._graph.size_of(nodes).sum())
        return {device: nbytes for device, nbytes in totals.items() if nbytes}

    @cached_property
    def tensor_nodes(self) -> Array:
        """The node of each row of the tensor table, ascending."""
        return self._graph.tensors[:, TensorColumn.NODE].astype(np.int32)

    def tensors(self, device: str | None = None) -> Array:
        """The tensor nodes, largest first."""
        table, nodes = self._graph.tensors, self.tensor_nodes
        wanted = self.on_device(table[:, TensorColumn.DEVICE], device) & self._visible[nodes]
        order = np.argsort(-table[wanted, TensorColumn.NBYTES], kind="stable")
        ordered: Array = nodes[wanted][order]
        return ordered

    def tensor(self, node: int) -> TensorRow | None:
        """A node's row of the tensor table, if it has one."""
        at = positions_in(self.tensor_nodes, ids(node))[0]
        if at < 0:
            return None
        row = self._graph.tensors[at].tolist()
        device = self._graph.facts.devices[row[TensorColumn.DEVICE]]
        return TensorRow(device, row[TensorColumn.NBYTES], bool(row[TensorColumn.IS_VIEW]))

    def tensor_type(self, node: int) -> TensorType:
        """Decode a tensor's dtype and shape, which the format stores as its label.

        The label is "float32[3, 5]", or "float32[?]" where the shape is not known.
        """
        dtype, _, rest = self._graph.label(node).partition("[")
        sizes = rest.rstrip("]").replace(",", " ").split()
        is_known = all(size.isdecimal() for size in sizes)
        return TensorType(dtype, tuple(map(int, sizes)) if is_known else None)
