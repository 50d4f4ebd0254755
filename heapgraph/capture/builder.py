"""A graph under construction: the walker's tables, and what is added to them afterwards."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from heapgraph.capture._walker import Buffer
from heapgraph.capture.findings import Findings, NewNode
from heapgraph.capture.tables import ArrayColumn, InspectColumn, RunningColumn
from heapgraph.graph._labels import insert_edges, number_pairs
from heapgraph.graph.arrays import Graph, Metadata, RareObjects
from heapgraph.graph.layout import MAX_ROWS, REQUIRED, SHAPES, TABLES, Holds
from heapgraph.graph.schema import (
    KIND_BITS,
    Array,
    DescriptorColumn,
    ExtraFlag,
    Flag,
    Kind,
    NodeFlagColumn,
    PositionColumn,
    ShapeColumn,
    TensorColumn,
    TypeColumn,
)
from heapgraph.graph.tables import stacked, table

# The walker's own tables. Its "frames" has other columns than a graph's.
WALKER_SHAPES = SHAPES | {
    "external": ("<i4", 0),
    "frames": ("<i8", len(RunningColumn)),
    "arrays": ("<i8", len(ArrayColumn)),
    "inspect": ("<i8", len(InspectColumn)),
}


class NamedEdgeColumn(IntEnum):
    """The columns of the edges that wait to be inserted into the graph."""

    SOURCE = 0
    TARGET = 1
    NAME = 2  # as in `Graph.names`


class GraphBuilder:
    """Adds nodes, edges and texts to the walker's tables, and makes a `Graph` of them.

    The large arrays grow in place. A view that is kept across `add_nodes` may force a copy, and
    is out of date afterwards.
    """

    def __init__(self, buffers: dict[str, Buffer]) -> None:
        self._buffers, self._rare = buffers, RareObjects()
        self._texts: dict[str, int] = {"": 0}
        self._first_text = len(self["text_ends"]) - 2
        addresses = self["types"][:, TypeColumn.ADDRESS].tolist()
        self._type_at = {address: at for at, address in enumerate(addresses)}
        self._new_types: dict[tuple[int, str], int] = {}
        self._edges: list[Array] = []
        self.handles = np.empty(0, np.int32)  # the storages whose address is only a name, by row
        self.devices: dict[str, int] = {}
        self.tables = {  # the graph's optional ones, which are replaced as they are filled in
            name: table([], layout.columns) for name, layout in TABLES.items() if layout.is_optional
        }

    def __getitem__(self, name: str) -> Array:
        dtype, width = WALKER_SHAPES[name]
        buffer: Any = self._buffers[name]
        array: Array = np.frombuffer(buffer, dtype[1:])
        return array.reshape(-1, width) if width else array

    def _extend_buffer(self, name: str, values: int) -> None:
        nbytes = values * np.dtype(WALKER_SHAPES[name][0]).itemsize
        self._buffers[name] = self._buffers[name].extended(nbytes)

    def _append_rows(self, name: str, rows: Array) -> int:
        start = len(self[name])
        self._extend_buffer(name, rows.size)
        self[name][start:] = rows
        return start

    @property
    def node_count(self) -> int:
        return len(self["flags"])

    def view(self, facts: Metadata | None = None) -> Graph:
        """Return the graph so far, without the edges and texts that `finish` adds."""
        arrays = {name: self[name] for name in REQUIRED}
        return Graph(**arrays, **self.tables, facts=facts or Metadata()).sharing(self._rare)

    def text(self, text: str) -> int:
        """Add a string to the graph's texts, and return its id."""
        return self._texts.setdefault(text, self._first_text + len(self._texts))

    def device(self, name: str) -> int:
        """Add a device to the graph's list, and return its position there."""
        return self.devices.setdefault(name, len(self.devices))

    def name(self, kind: Kind, text: str) -> int:
        """Encode the name of an edge, as `Graph.names` has it."""
        return self.text(text) << KIND_BITS | kind

    def _type_row(self, node: NewNode) -> int:
        if node.type_address and node.type_address in self._type_at:
            return self._type_at[node.type_address]
        key = (node.type_address, node.type_name)
        if key not in self._new_types:
            row = (self.text(node.type_name), self.text(node.type_module), node.traits, key[0])
            self._new_types[key] = self._append_rows("types", table([row], TypeColumn))
        return self._new_types[key]

    def add_nodes(self, kinds: Sequence[NewNode], which: Array) -> int:
        """Add a node like `kinds[i]` for each i in `which`. Returns the first one's id."""
        rows = table([(self._type_row(kind), 0, kind.size, -1) for kind in kinds], DescriptorColumn)
        self._append_rows("descriptor", self._append_rows("descriptors", rows) + which)
        self._append_rows("indptr", np.full(len(which), self["indptr"][-1]))
        self._append_rows("external", np.zeros(len(which), np.int32))
        return self._append_rows("flags", np.full(len(which), Flag.OPAQUE))

    def redescribe(self, nodes: Array, column: int, values: Array) -> None:
        """Change one column of these nodes' descriptors, which other nodes may share."""
        if len(nodes):
            old = self["descriptor"][nodes]
            examples, which = number_pairs(old.astype(np.int64), values)
            changed = self["descriptors"][old[examples]]
            changed[:, column] = values[examples]
            self["descriptor"][nodes] = self._append_rows("descriptors", changed) + which

    def add_edges(self, sources: Array, targets: Array, name: int) -> None:
        self._edges.append(np.column_stack([sources, targets, np.full(len(sources), name)]))

    def claim(self, node: int) -> bool:
        """Account for one reference to a node that the walk missed. Returns False if none is."""
        if self["external"][node] <= 0:
            return False
        self["external"][node] -= 1
        return True

    def texts_of(self, findings: Findings) -> Array:
        """Add the findings' texts to the graph, and return the id that each has there."""
        return np.array([self.text(text) for text in findings.texts], np.int64)

    def devices_of(self, findings: Findings, texts: Array) -> Array:
        """Turn the findings' texts of some devices into positions in the graph's list of them."""
        names, numbers = list(findings.texts), np.zeros(len(findings.texts), np.int64)
        for text in np.flatnonzero(np.bincount(texts)).tolist():
            numbers[text] = self.device(names[text])
        found: Array = numbers[texts]
        return found

    def flag_searched(self, nodes: Array) -> None:
        """Mark nodes that only a search finds. They must come after those marked before."""
        added = np.column_stack([nodes, np.full(len(nodes), ExtraFlag.SEARCHED)])
        self.tables["node_flags"] = stacked([self.tables["node_flags"], added], NodeFlagColumn)

    def merge(self, findings: Findings) -> None:
        """Add the findings' nodes, edges, labels and sizes. `add_storages` adds their memory."""
        self.add_nodes(list(findings.kinds), np.array(findings.nodes, np.int32))
        self.flag_searched(np.sort(findings.rows("searched").reshape(-1)))
        texts = self.texts_of(findings)

        sources, targets, kinds, names = findings.rows("edges").T
        self._edges.append(np.column_stack([sources, targets, texts[names] << KIND_BITS | kinds]))
        edges, kinds, names = findings.rows("renamed").T
        self["names"][edges] = texts[names] << KIND_BITS | kinds
        edges, sources, names = findings.rows("moved").T
        self._edges.append(
            np.column_stack(
                [sources, self["indices"][edges], texts[names] << KIND_BITS | Kind.NATIVE]
            )
        )
        # An edge cannot be removed, so the old one becomes a loop.
        self["indices"][edges] = (
            np.searchsorted(self["indptr"], edges.astype(np.int32), "right") - 1
        )
        sources, targets, names = findings.rows("possible").T
        self.tables["possible_edges"] = np.column_stack([sources, targets, texts[names]])

        devices, *described = findings.rows("blocks").T
        self.tables["blocks"] = np.column_stack([self.devices_of(findings, devices), *described])

        nodes, counts = findings.rows("claimed").T
        np.subtract.at(self["external"], nodes, counts.astype(np.int32))
        self["external"][findings.unexplained] += 1
        self["flags"][findings.leftovers] |= Flag.HIDDEN

        nodes, devices, labels, nbytes, is_view = findings.rows("tensors").T
        added = np.column_stack([nodes, self.devices_of(findings, devices), nbytes, is_view])
        self.tables["tensors"] = added[np.argsort(added[:, TensorColumn.NODE], kind="stable")]
        self.redescribe(nodes, DescriptorColumn.LABEL, texts[labels])
        nodes, labels = findings.rows("labels").T
        self.redescribe(nodes, DescriptorColumn.LABEL, texts[labels])
        for name, label in (("positions", PositionColumn.LABEL), ("shapes", ShapeColumn.LABEL)):
            rows, columns = findings.rows(name).copy(), TABLES[name].columns_of(Holds.TEXT)
            rows[:, columns] = texts[rows[:, columns]]
            rows = np.concatenate([self[name], rows])
            self.tables[name] = rows[np.argsort(rows[:, label], kind="stable")]
        nodes, nbytes = findings.rows("sizes").T
        sizes = np.maximum(self.view().size_of(nodes) + nbytes, 0)
        self.redescribe(nodes, DescriptorColumn.SIZE, sizes)
        self.tables |= {
            name: findings.rows(name) for name in ("weights", "gains", "possible_gains")
        }
        nodes, nbytes = findings.rows("weights").T
        self.redescribe(nodes, DescriptorColumn.SIZE, self.view().size_of(nodes) + nbytes)

    def finish(self, facts: Metadata) -> Graph:
        """Insert the added edges and texts, and return the finished, read-only graph."""
        edges = stacked(self._edges, NamedEdgeColumn)
        sources, targets, names = edges.T
        order = np.argsort(sources, kind="stable")
        if max(len(self["indices"]) + len(edges), self.node_count) > MAX_ROWS:
            raise OverflowError(f"a snapshot holds at most {MAX_ROWS:,} objects or references")
        for name in ("indices", "names"):
            self._extend_buffer(name, len(edges))
        sources, targets = sources[order].astype(np.int32), targets[order].astype(np.int32)
        names = names[order].astype(np.uint32)
        insert_edges(self["indptr"], self["indices"], self["names"], sources, targets, names)

        texts = [text.encode("utf-8", "surrogatepass") for text in self._texts][1:]
        lengths = np.array([len(text) for text in texts], np.int64)
        self._append_rows("text_ends", len(self["text"]) + np.cumsum(lengths))
        self._append_rows("text", np.frombuffer(b"".join(texts), np.uint8))
        return self.view(facts).seal()
