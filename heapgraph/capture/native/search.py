"""Searches native memory for the holders of what is unexplained, and adds them to the findings.

It runs only in a forked child. Confirmed holders become nodes and edges. Where a holder is not
confirmed the object stays held from outside, and the best guess is kept apart from the graph.
"""

from collections import Counter

import numpy as np

from heapgraph.capture import claims
from heapgraph.capture.findings import Findings, RangeColumn, table
from heapgraph.capture.host._pages import MALLOC
from heapgraph.capture.native import pointers, pybind, python_objects, rtti
from heapgraph.capture.native._scan import words_at
from heapgraph.capture.native.holders import RULES, Holders
from heapgraph.capture.native.known import KnownColumn, KnownObjects
from heapgraph.capture.native.libraries import (
    constants,
    interpreter_among,
    loaded_libraries,
)
from heapgraph.capture.native.malloc import blocks_in_use
from heapgraph.capture.native.origin import Origin
from heapgraph.capture.native.roots import RootColumn, Roots, numpys_free_blocks
from heapgraph.capture.native.weights import add_weights
from heapgraph.capture.untracked import PythonReferences
from heapgraph.capture.walked import ArrayColumn, Walked
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, Search, Trait
from heapgraph.graph.sets import appended, distinct, is_among

LARGEST_BOX = 24  # bytes
OTHER_MALLOC = (
    "This process does not use glibc's malloc, so every tensor is counted but the C++ objects that "
    "hold some were not traced. Those show as held by native code."
)
UNKNOWN_GLIBC = (
    "The layout of this glibc's malloc is not known, so every tensor is counted but the C++ "
    "objects that hold some were not traced, and extension objects were not weighed."
)
PARTLY_READ = (
    "A part of malloc's heap could not be read, as when a network driver keeps pages from a forked "
    "child. A C++ holder there shows as unknown, and an extension object may weigh too little."
)


class NativeSearch:
    """One search. Make it before anything is read, so that it does not find the reader's memory."""

    def __init__(self) -> None:
        self._libraries = loaded_libraries()
        found = blocks_in_use() if MALLOC == "glibc" else None
        self._blocks = None if found is None else found.rows
        self._is_complete = found is not None and found.is_complete
        if self._blocks is not None:
            is_free = is_among(self._blocks[:, 0], numpys_free_blocks(self._libraries))
            self._blocks = self._blocks[~is_free]

    def block_starts(self) -> Array | None:
        """Return the starts of malloc's blocks, ascending; None unless all of them are known."""
        if self._blocks is None or not self._is_complete:
            return None
        return np.ascontiguousarray(self._blocks[:, 0])

    def add_untracked(
        self, walked: Walked, findings: Findings, known: KnownObjects, references: PythonReferences
    ) -> None:
        """Add the objects that the walk missed since only C++ has them, such as a future's."""
        if self._blocks is None or not len(walked.graph.nodes_with(Trait.INCOMPLETE)):
            return
        boxes = self._blocks[self._blocks[:, 1] <= LARGEST_BOX, 0]
        for mangled, offset in RULES.python_boxes:
            is_box = rtti.are_of_type(boxes, constants(self._libraries), mangled)
            contents = distinct(words_at(boxes[is_box] + offset))
            contents = contents[walked.graph.nodes_at(contents) < 0]
            for address, count in zip(contents.tolist(), words_at(contents).tolist(), strict=True):
                first, node = findings.node_count, references.node_at(address)
                if node >= first:
                    findings.add_rows("searched", np.arange(first, findings.node_count))
                    known.objects.append(table([(address, node, count, 0, 0)], len(KnownColumn)))

    def run(self, walked: Walked, findings: Findings, known: KnownObjects) -> None:
        graph = walked.graph
        findings.search = Search.COUNTED if self._blocks is None else Search.DONE
        objects = np.concatenate([table([], len(KnownColumn)), *known.objects])
        missing = objects[
            (objects[:, KnownColumn.MISSING] > 0) & (objects[:, KnownColumn.NODE] >= 0)
        ]
        python = python_objects.worth_explaining(walked, findings)
        python = python_objects.without_module_copies(
            graph, python, interpreter_among(self._libraries)
        )
        devices = np.array(list(known.device_blocks), np.int64)
        if self._blocks is None:
            if MALLOC == "glibc":
                findings.notes.append(UNKNOWN_GLIBC)
            elif len(missing) or len(python):
                findings.notes.append(OTHER_MALLOC)
            return
        if not self._is_complete:
            findings.notes.append(PARTLY_READ)
        roots = Roots(self._libraries)
        roots.add_variables()
        roots.add_nodes(graph, known, self._blocks)
        blocks = _unread_blocks(self._blocks, walked, findings, objects)
        instances = roots.rows[roots.rows[:, RootColumn.ORIGIN] == Origin.OWNING_NODE]
        instances = instances[:, RootColumn.START] - pybind.VALUE
        blocks = pybind.without_padding(blocks, instances, constants(self._libraries))
        add_weights(graph, findings, roots, blocks)
        if not len(missing) + len(python) + len(devices):
            return

        addresses = [
            missing[:, KnownColumn.ADDRESS],
            graph.addresses(python).view(np.int64),
            devices,
        ]
        counts = [missing[:, KnownColumn.MISSING], claims.unclaimed(walked, findings)[python]]
        counts.append(np.ones(len(devices), np.int64))

        has_weak_users = missing[:, KnownColumn.HAS_WEAK_USERS] != 0
        found = pointers.leading_to(np.concatenate(addresses), blocks, roots)
        _give_patients_to_nurses(found, roots, graph)
        holders = Holders(graph, findings, roots, found, np.concatenate(counts), has_weak_users)

        nodes = appended(missing[:, KnownColumn.NODE], python).tolist()
        is_explained = np.array(holders.add(nodes), bool)
        explained = Counter(missing[is_explained[: len(missing)], KnownColumn.NODE].tolist())
        findings.unexplained = list((Counter(findings.unexplained) - explained).elements())
        claimed = is_explained[len(missing) :]
        findings.add_rows("claimed", python[claimed], counts[1][claimed])
        for place, address in enumerate(devices.tolist(), len(nodes)):
            known.device_blocks[address] = holders.variables_holding(place)


def _give_patients_to_nurses(found: pointers.Pointers, roots: Roots, graph: Graph) -> None:
    """pybind11's `keep_alive` has a table keep some objects for as long as an instance lives."""
    entries = found.starts[np.maximum(found.sources, 0)]
    is_list = (
        (found.sources >= 0) & found.of_container & (found.addresses - entries == pybind.PATIENTS)
    )
    lists = np.flatnonzero(is_list)
    nodes = graph.nodes_at(pybind.nurses(entries[lists]).tolist())
    found.sources[lists[nodes >= 0]] = roots.add_nurses(nodes[nodes >= 0])


def _unread_blocks(blocks: Array, walked: Walked, findings: Findings, objects: Array) -> Array:
    """The blocks that are neither data nor objects whose references are known exactly."""
    read = [
        objects[:, KnownColumn.ADDRESS],
        objects[:, KnownColumn.ANNEX],
        findings.rows("ranges")[:, RangeColumn.ADDRESS],
        walked.arrays[:, ArrayColumn.ADDRESS],
    ]
    blocks = pointers.without_blocks_at(blocks, np.concatenate(read))
    return pointers.without_objects(blocks, walked.graph)
