"""Adds the Python objects that only native code refers to.

The walk starts from the collector's lists. It misses an object that the collector does not track,
such as a numpy array or a tuple of arrays, if only C++ holds it.
"""

import gc
import sys
from collections.abc import Sequence
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from heapgraph.capture.findings import Claim, Edge, Findings, node_like
from heapgraph.capture.walked import MIN_DISCARDED, WalkedHeap, nodes_at
from heapgraph.graph.labels import TensorType
from heapgraph.graph.schema import Array, Kind, Trait
from heapgraph.graph.sets import distinct
from heapgraph.system._memory import object_at
from heapgraph.system._process import discard_pages
from heapgraph.system.cpython import MAX_REFERENCE_COUNT
from heapgraph.system.pyobjects import is_live_object, reference_counts_at, types_at
from heapgraph.system.structs.numpy import base_addresses, data_addresses

SIZED = (bytes, bytearray, str, tuple, dict)
ARRAY_NODE = node_like(np.empty(0), Trait.ARRAY)


def _contents(thing: Any) -> list[tuple[object, str]]:
    """List what an untracked array, tuple or dict refers to, with each reference's name."""
    if type(thing) is np.ndarray:
        return [] if thing.base is None else [(thing.base, ".base")]
    if type(thing) is tuple:
        return [(item, f"[{at}]") for at, item in enumerate(thing)]
    return [(item, "entry") for item in gc.get_referents(thing)] if type(thing) is dict else []


class PythonReferences:
    """Records references from native code to Python objects, and makes nodes for missed ones."""

    def __init__(self, walked: WalkedHeap, findings: Findings) -> None:
        self._walked, self._findings = walked, findings
        self._nodes: dict[int, int] = {}  # by address
        self._kept: list[object] = []  # so that no address is used twice

    def add(self, holders: Sequence[int], thing: object, name: str) -> None:
        """Record one reference to the thing, which lives as long as any of the holders does."""
        node = self.node_of(thing)
        for at, holder in enumerate(holders):
            claim = Claim.NONE if at else Claim.COUNTED
            self._findings.edges.append(Edge(holder, node, Kind.NATIVE, name, claim))

    def node_of(self, thing: object) -> int:
        """Return an object's node. If the walk missed it, add nodes for it and its contents."""
        unopened: list[Any] = []
        node = self._find_or_add(thing, unopened)
        while unopened:
            container = unopened.pop()
            for content, name in _contents(container):
                source, target = self._nodes[id(container)], self._find_or_add(content, unopened)
                self._findings.edges.append(Edge(source, target, Kind.NATIVE, name, Claim.COUNTED))
        return node

    def node_at(self, address: int) -> int:
        """Return or add the node of the object at an address; -1 if that is being freed."""
        node = self._nodes.get(address)
        if node is None:
            node = int(self._walked.graph.nodes_at([address])[0])
            if node < 0 and is_live_object(address):
                return self.node_of(object_at(address))
            self._nodes[address] = node
        return node

    def add_all(self, holders: Array, which: Array, addresses: Array, name: str) -> None:
        """Record one reference to the live object at each address. `holders[i]` has `which[i]`."""
        nodes, findings = self._nodes_at(addresses), self._findings
        findings.add_rows("edges", holders, nodes[which], Kind.NATIVE, findings.text(name))
        findings.add_rows("counted", nodes)

    def _nodes_at(self, addresses: Array) -> Array:
        """Return the node of each live object. Arrays that the walk missed are added at once."""
        layers, layer = list[tuple[Array, Array]](), distinct(addresses)
        while len(layer := layer[self._known_nodes(layer) < 0]):
            is_array = types_at(layer) == id(np.ndarray)
            for address in layer[~is_array].tolist():
                self.node_of(object_at(address))
            arrays = layer[is_array & (self._known_nodes(layer) < 0)]
            nodes, bases = self._add_arrays(arrays), base_addresses(arrays)
            layers.append((nodes[bases != 0], bases[bases != 0]))
            layer = distinct(bases[bases != 0])
        for views, bases in layers:
            targets, findings = self._known_nodes(bases), self._findings
            findings.add_rows("edges", views, targets, Kind.NATIVE, findings.text(".base"))
            findings.add_rows("counted", targets)
        return self._known_nodes(addresses)

    def _known_nodes(self, addresses: Array) -> Array:
        """Return the node that the walk or an earlier call has made for each object, or -1."""
        wanted = addresses.tolist()
        added = np.fromiter(map(self._nodes.get, wanted, repeat(-1)), np.int64, len(wanted))
        return np.where(added >= 0, added, nodes_at(self._walked.graph, addresses))

    def mark_unexplained(self) -> None:
        """Mark the added objects that have more references than were recorded."""
        findings = self._findings
        if not findings.untracked:
            return
        found = np.bincount(findings.rows("counted").reshape(-1), minlength=findings.node_count)
        for edge in findings.edges:
            found[edge.target] += edge.references if edge.claim else 0
        addresses = np.fromiter(map(itemgetter(0), findings.untracked), np.int64)
        nodes = np.fromiter(findings.untracked.values(), np.int64)
        counts = reference_counts_at(addresses)  # of which `_kept` has one
        is_unexplained = (counts != found[nodes] + 1) & (counts < MAX_REFERENCE_COUNT)
        findings.unexplained += nodes[is_unexplained].tolist()

    def _find_or_add(self, thing: Any, added: list[Any]) -> int:
        """Return an object's node. One that the walk missed gets a node, and goes into `added`."""
        node = self._nodes.get(id(thing))
        if node is None or node < 0:
            node = self._walked.node_of(thing)
            if node < 0:
                node = self._add(thing)
                added.append(thing)
            else:
                self._kept.append(thing)
            self._nodes[id(thing)] = node
        return node

    def _add(self, thing: Any) -> int:
        """Add a node for an untracked object."""
        if type(thing) is np.ndarray:
            return int(self._add_arrays(np.array([id(thing)]))[0])
        is_sized = any(type(thing) is kind for kind in SIZED)
        node = self._findings.add_node(node_like(thing, 0, sys.getsizeof(thing) if is_sized else 0))
        self._kept.append(thing)
        self._findings.untracked[id(thing), id(type(thing))] = node
        return node

    def _add_arrays(self, addresses: Array) -> Array:
        """Add a node for each of some untracked arrays, and the memory of those that own theirs."""
        findings, wanted = self._findings, addresses.tolist()
        nodes = findings.add_nodes(np.full(len(wanted), findings.kind(ARRAY_NODE)))
        self._kept += (arrays := list(map(object_at, wanted)))
        self._nodes.update(zip(wanted, nodes.tolist(), strict=True))
        findings.untracked.update(
            zip(zip(wanted, repeat(id(np.ndarray))), nodes.tolist(), strict=True)
        )

        # A dtype's `name` is Python code that imports.
        kinds = list(map(attrgetter("dtype.type.__name__", "shape"), arrays))
        labels = {
            (name, shape): findings.tensor_label(TensorType(name.rstrip("_"), shape))
            for name, shape in dict.fromkeys(kinds)
        }
        findings.add_rows("labels", nodes, np.fromiter(map(labels.get, kinds), np.int64))
        figures = map(attrgetter("flags.owndata", "dtype.hasobject", "nbytes"), arrays)
        owns_data, has_objects, sizes = np.array(list(figures), np.int64).reshape(-1, 3).T
        data, is_owner = data_addresses(addresses), owns_data * sizes > 0
        findings.add_host_ranges(data[is_owner], sizes[is_owner], nodes[is_owner])
        if self._walked.mode.is_forked:  # a child never reads them
            is_unread = is_owner & (has_objects == 0) & (sizes >= MIN_DISCARDED)
            for address, nbytes in np.column_stack([data, sizes])[is_unread].tolist():
                discard_pages(address, nbytes)
        return nodes
