"""Reads a graph's tables of storages and tensors."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from heapgraph._devices import device_matches
from heapgraph._guard import Hidden
from heapgraph._wording import PYTHON, printable
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import (
    AbsentColumn,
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

ARRAYS = Trait.TENSOR | Trait.ARRAY


class TensorRow(NamedTuple):
    """What the graph's tensor table records of one tensor."""

    device: str
    nbytes: int  # by its shape, which may be less or more than its storage has
    is_view: bool


def held_bytes(graph: Graph) -> Array:
    """Return the bytes that each storage counts for. A mapped file counts for its resident part.

    A model's parameters count in full all the same, since running it will read them. An absent
    storage, such as one that another process owns, counts for nothing.
    """
    nbytes: Array = graph.storages[:, StorageColumn.NBYTES]
    if len(graph.absent):
        nbytes = nbytes.copy()
        nbytes[graph.absent[:, AbsentColumn.NODE] - graph.first_storage] = 0
    nodes, resident, backed, _ = graph.residency.T
    if (is_file := backed == Backed.BY_FILE).any():
        of_parameters = graph.indices[graph.edges_of(graph.nodes_with(Trait.PARAMETER))]
        is_file &= ~is_among(nodes, of_parameters)
        rows, nbytes = nodes[is_file] - graph.first_storage, nbytes.copy()
        nbytes[rows] = np.minimum(nbytes[rows], resident[is_file])
    return nbytes


class HeapMemory(Hidden):
    """A heap's storages and tensors. A method that takes storages takes one node, or many."""

    def __init__(self, graph: Graph, visible: Array) -> None:
        self._graph, self._visible = graph, visible

    def is_storage(self, nodes: Any) -> Any:
        return nodes >= self._graph.first_storage

    def _column(self, storages: Any, column: StorageColumn) -> Any:
        """Read one column of the storage table for some storage nodes."""
        return self._graph.storages[storages - self._graph.first_storage, column]

    @cached_property
    def _held(self) -> Array:
        return held_bytes(self._graph)

    def nbytes(self, storages: Any) -> Any:
        """Return the bytes that storages count for: all, or a mapped file's resident part."""
        return self._held[storages - self._graph.first_storage]

    def extents(self, storages: Any) -> Any:
        """Return the full size of storages in bytes, whether resident or not."""
        return self._column(storages, StorageColumn.NBYTES)

    def _residency_rows(self, storages: Array) -> Array:
        """Return each storage's row in the residency table, or -1."""
        return positions_in(self._graph.residency[:, ResidencyColumn.NODE], storages)

    def resident(self, storages: Array) -> Array:
        """Return how many bytes of each host storage are resident in RAM."""
        rows, nbytes = self._residency_rows(storages), self.extents(storages)
        nbytes[rows >= 0] = self._graph.residency[rows[rows >= 0], ResidencyColumn.RESIDENT]
        found: Array = nbytes
        return found

    def mapped(self, storages: Array) -> list[Mapped]:
        """Total the storages that are memory-mapped, by file, largest first."""
        rows = self._residency_rows(storages)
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
        """Return each storage's device, as an index into the graph's list of devices."""
        return self._column(storages, StorageColumn.DEVICE)

    def device(self, storage: int) -> str:
        return self._graph.facts.devices[int(self.device_numbers(storage))]

    def on_device(self, numbers: Array, wanted: str | None) -> Array:
        """Tell for each device number whether it matches the name `wanted`. None matches all."""
        known = self._graph.facts.devices
        return np.array([device_matches(name, wanted) for name in known], bool)[numbers]

    def largest_first(self, storages: Array) -> Array:
        return storages[np.argsort(-self.nbytes(storages), kind="stable")]

    def storages(self, device: str | None = None) -> Array:
        """Return the storage nodes on a device, or on all, largest first, but no absent one."""
        nodes = np.arange(self._graph.first_storage, self._graph.node_count, dtype=np.int32)
        nodes = nodes[~is_among(nodes, self._graph.absent[:, AbsentColumn.NODE])]
        wanted = self.on_device(self.device_numbers(nodes), device) & self._visible[nodes]
        return self.largest_first(nodes[wanted])

    def bytes_of(self, nodes: Array, *, python: bool = False) -> dict[str, int]:
        """Sum the storages among `nodes` by device. With `python`, add the objects' own sizes."""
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
        """Return the tensor nodes on a device, or on all, largest first."""
        table, nodes = self._graph.tensors, self.tensor_nodes
        wanted = self.on_device(table[:, TensorColumn.DEVICE], device) & self._visible[nodes]
        order = np.argsort(-table[wanted, TensorColumn.NBYTES], kind="stable")
        return nodes[wanted][order]

    def tensor(self, node: int) -> TensorRow | None:
        """Return a node's row of the tensor table, or None if it is no tensor."""
        at = positions_in(self.tensor_nodes, ids(node))[0]
        if at < 0:
            return None
        row = self._graph.tensors[at].tolist()
        device = self._graph.facts.devices[row[TensorColumn.DEVICE]]
        return TensorRow(device, row[TensorColumn.NBYTES], bool(row[TensorColumn.IS_VIEW]))
