"""Searches native memory for the holders of what is unexplained, and adds them to the findings.

It runs only in a forked child. Confirmed holders become nodes and edges. Where a holder is not
confirmed the object stays held from outside, and the best guess is kept apart from the graph.

A holder is missed if its only pointer is encoded, points into the middle of a block, or is on a
stack. So is one in memory that malloc did not allocate, such as a Python object or an arena, or in
the thread-local data of a thread that never ran Python. No holder is sought for Python objects that
total less than 1 MiB, and lead to no tensor and no instance of the user's classes.
"""

from collections import Counter

import numpy as np

from heapgraph.capture.findings import Findings
from heapgraph.capture.native import pointers, python_objects
from heapgraph.capture.native.holders import HolderTracer
from heapgraph.capture.native.known import KnownColumn, KnownObjects
from heapgraph.capture.native.root_kind import RootKind
from heapgraph.capture.native.roots import RootColumn, SearchRoots
from heapgraph.capture.native.weights import add_weights
from heapgraph.capture.python import claims
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.resident.baseline import BASELINE
from heapgraph.capture.tables import ArrayColumn, MemoryColumn
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, SearchOutcome, Trait
from heapgraph.graph.sets import appended, distinct, is_among
from heapgraph.graph.tables import stacked, table
from heapgraph.libraries.registry import ALL_RULES
from heapgraph.system._memory import words_at
from heapgraph.system.cxx import rtti
from heapgraph.system.elf.loaded import constants, loaded_libraries
from heapgraph.system.glibc._chunks import MALLOC
from heapgraph.system.glibc.blocks import blocks_in_use
from heapgraph.system.glibc.layout import MallocColumn
from heapgraph.system.glibc.threads import are_signal_stacks
from heapgraph.system.structs import pybind
from heapgraph.system.structs.numpy import cached_blocks

MAX_BOX_BYTES = 24  # of a C++ object that only wraps a Python object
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
            is_stale = is_among(self._blocks[:, MallocColumn.START], cached_blocks(self._libraries))
            is_stale |= are_signal_stacks(self._blocks, self._libraries)
            self._blocks = self._blocks[~is_stale]

    def block_starts(self) -> Array | None:
        """Return the starts of malloc's blocks, ascending; None unless all of them are known."""
        if self._blocks is None or not self._is_complete:
            return None
        return np.ascontiguousarray(self._blocks[:, MallocColumn.START])

    def add_untracked(
        self,
        walked: WalkedHeap,
        findings: Findings,
        known: KnownObjects,
        references: PythonReferences,
    ) -> None:
        """Add the objects that the walk missed since only C++ has them, such as a future's."""
        if self._blocks is None or not len(walked.graph.nodes_with(Trait.INCOMPLETE)):
            return
        boxes = self._blocks[
            self._blocks[:, MallocColumn.NBYTES] <= MAX_BOX_BYTES, MallocColumn.START
        ]
        for mangled, offset in ALL_RULES.python_boxes:
            is_box = rtti.are_of_type(boxes, constants(self._libraries), mangled)
            contents = distinct(words_at(boxes[is_box] + offset))
            contents = contents[walked.graph.nodes_at(contents) < 0]
            for address, count in zip(contents.tolist(), words_at(contents).tolist(), strict=True):
                first, node = findings.node_count, references.node_at(address)
                if node >= first:
                    findings.add_rows("searched", np.arange(first, findings.node_count))
                    known.objects.append(table([(address, node, count, 0, 0)], KnownColumn))

    def run(self, walked: WalkedHeap, findings: Findings, known: KnownObjects) -> None:
        """Weigh extension objects, and trace the holders of all that is still unexplained."""
        graph = walked.graph
        findings.search = SearchOutcome.COUNTED if self._blocks is None else SearchOutcome.DONE
        objects = stacked(known.objects, KnownColumn)
        missing = objects[
            (objects[:, KnownColumn.MISSING] > 0) & (objects[:, KnownColumn.NODE] >= 0)
        ]
        python = python_objects.worth_explaining(walked, findings, self._libraries)
        if self._blocks is None:
            if MALLOC == "glibc":
                findings.notes.append(UNKNOWN_GLIBC)
            elif len(missing) or len(python):
                findings.notes.append(OTHER_MALLOC)
            return
        if not self._is_complete:
            findings.notes.append(PARTLY_READ)
        roots = SearchRoots(self._libraries)
        roots.add_variables()
        roots.add_nodes(graph, known, self._blocks)
        blocks = _unread_blocks(self._blocks, walked, findings, objects)
        instances = roots.rows[roots.rows[:, RootColumn.KIND] == RootKind.OWNING_NODE]
        instances = instances[:, RootColumn.START] - pybind.VALUE
        blocks = pybind.without_padding(blocks, instances, constants(self._libraries))
        add_weights(graph, findings, roots, blocks, BASELINE.new_memory(walked.residence))
        if not len(missing) + len(python):
            findings.has_only_weights = self._is_complete and not len(findings.rows("searched"))
            return

        addresses = [missing[:, KnownColumn.ADDRESS], graph.addresses(python).view(np.int64)]
        unclaimed = claims.unclaimed(walked, findings)[python]
        counts = [missing[:, KnownColumn.MISSING], unclaimed]

        has_weak_users = missing[:, KnownColumn.HAS_WEAK_USERS] != 0
        found = pointers.leading_to(np.concatenate(addresses), blocks, roots)
        _reassign_keep_alive_lists(found, roots, graph)
        holders = HolderTracer(
            graph, findings, roots, found, np.concatenate(counts), has_weak_users
        )

        nodes = appended(missing[:, KnownColumn.NODE], python).tolist()
        is_explained = np.array(holders.add(nodes), bool)
        explained = Counter(missing[is_explained[: len(missing)], KnownColumn.NODE].tolist())
        findings.unexplained = list((Counter(findings.unexplained) - explained).elements())
        claimed = is_explained[len(missing) :]
        findings.add_rows("claimed", python[claimed], unclaimed[claimed])


def _reassign_keep_alive_lists(
    found: pointers.PointerGraph, roots: SearchRoots, graph: Graph
) -> None:
    """Make each pybind11 instance, not a global table, the owner of its `keep_alive` list."""
    entries = found.starts[np.maximum(found.sources, 0)]
    is_list = (
        (found.sources >= 0) & found.of_container & (found.addresses - entries == pybind.PATIENTS)
    )
    lists = np.flatnonzero(is_list)
    nodes = graph.nodes_at(pybind.nurses(entries[lists]).tolist())
    found.sources[lists[nodes >= 0]] = roots.add_nurses(nodes[nodes >= 0])


def _unread_blocks(blocks: Array, walked: WalkedHeap, findings: Findings, objects: Array) -> Array:
    """Return the malloc blocks that are neither data nor objects whose references are known."""
    read = [
        objects[:, KnownColumn.ADDRESS],
        objects[:, KnownColumn.ANNEX],
        findings.rows("ranges")[:, MemoryColumn.ADDRESS],
        walked.arrays[:, ArrayColumn.ADDRESS],
    ]
    blocks = pointers.without_blocks_at(blocks, np.concatenate(read))
    return pointers.without_objects(blocks, walked.graph)
