"""Adds the Python objects that only native code refers to.

The walk starts from the collector's lists. It misses an object that the collector does not track,
such as a numpy array or a tuple of arrays, if only C++ holds it.
"""

import gc
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from heapgraph.capture.findings import Claim, Edge, Findings, MemoryRange, node_like
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.labels import TensorType
from heapgraph.graph.schema import Kind, Trait
from heapgraph.system._memory import object_at
from heapgraph.system._process import discard_pages
from heapgraph.system.cpython import MAX_REFERENCE_COUNT
from heapgraph.system.pyobjects import is_live_object, reference_count_at

SIZED = (bytes, bytearray, str, tuple, dict)
ARRAY_NODE = node_like(np.empty(0), Trait.ARRAY)


def _dtype_name(dtype: np.dtype[Any]) -> str:
    """Return a dtype's name without calling `dtype.name`, which is Python code that imports."""
    return dtype.type.__name__.rstrip("_")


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

    def mark_unexplained(self) -> None:
        """Mark the added objects that have more references than were recorded."""
        findings, found = self._findings, Counter[int]()
        for edge in findings.edges if findings.untracked else ():
            found[edge.target] += edge.references if edge.claim else 0
        for (address, _), node in findings.untracked.items():
            count = reference_count_at(address)  # of which `_kept` has one
            if count != found[node] + 1 and count < MAX_REFERENCE_COUNT:
                findings.unexplained.append(node)

    def _find_or_add(self, thing: Any, added: list[Any]) -> int:
        """Return an object's node. One that the walk missed gets a node, and goes into `added`."""
        node = self._nodes.get(id(thing))
        if node is None or node < 0:
            self._kept.append(thing)
            node = self._walked.node_of(thing)
            if node < 0:
                node = self._add(thing)
                added.append(thing)
                self._findings.untracked[id(thing), id(type(thing))] = node
            self._nodes[id(thing)] = node
        return node

    def _add(self, thing: Any) -> int:
        """Add a node for an untracked object, and the memory of an array that owns its data."""
        findings = self._findings
        if type(thing) is not np.ndarray:
            is_sized = any(type(thing) is kind for kind in SIZED)
            return findings.add_node(node_like(thing, 0, sys.getsizeof(thing) if is_sized else 0))
        node = findings.add_node(ARRAY_NODE)
        label = findings.tensor_label(TensorType(_dtype_name(thing.dtype), thing.shape))
        findings.add_rows("labels", node, label)
        if thing.flags.owndata and thing.nbytes:
            address = thing.__array_interface__["data"][0]
            findings.memories.append(MemoryRange("cpu", address, thing.nbytes, users=[node]))
            if not thing.dtype.hasobject:
                discard_pages(address, thing.nbytes)  # in a child, which never reads them
        return node
