"""Follows borrowed memory to the object that lent it.

A tensor made from an array, a buffer or a DLPack export keeps its lender through a pointer that
only its deleter knows. The library's reader offers the words that may be that pointer, and each is
checked here without risk of a fault. Memory whose owner is not found is never promised as freed.
"""

import array
import mmap
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from heapgraph.capture.findings import Findings, MemoryRange
from heapgraph.capture.protocol import Reader
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.tables import BorrowerColumn, LoanColumn
from heapgraph.capture.walked import WalkedHeap, nodes_at
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.sets import groups, is_among, positions_in
from heapgraph.system._memory import object_at
from heapgraph.system._process import exported_range
from heapgraph.system.cpython import MAX_REFERENCE_COUNT
from heapgraph.system.introspect import is_a
from heapgraph.system.memory import fields
from heapgraph.system.structs import dlpack
from heapgraph.system.structs.numpy import base_addresses, base_of, data_addresses

UNTRACKED_LENDERS = (id(np.ndarray), id(bytes), id(bytearray))  # the walk finds all other kinds
OWNING_BUFFERS = (bytes, bytearray, array.array)
OWNER = "memory owner"


class Lenders:
    """Links capsules and borrowed memory to their lenders.

    Arrays are handled all at once. Only each other buffer, and each DLPack export, takes a call.
    """

    def __init__(
        self,
        walked: WalkedHeap,
        findings: Findings,
        references: PythonReferences,
        readers: Sequence[Reader],
    ) -> None:
        self._walked, self._findings = walked, findings
        self._references, self._readers = references, readers

    def link_all(self) -> None:
        """Add edges to the lenders of all DLPack capsules and all borrowed memory."""
        findings = self._findings
        for capsule, node, _ in self._walked.with_trait(Trait.CAPSULE):
            if export := dlpack.export_in(capsule):
                self._link_capsule(export, node)
        memories = [each for each in findings.memories if each.lenders]
        loans = [(id(m), m.address, m.nbytes, at % 2**63) for m in memories for at in m.lenders]
        findings.add_table("loans", loans)
        findings.add_table("borrowers", [(user, id(m)) for m in memories for user in m.users])
        loans_in_use = findings.rows("borrowers")[:, BorrowerColumn.LOAN]
        rows = findings.rows("loans")
        if len(rows := rows[is_among(rows[:, LoanColumn.LOAN], loans_in_use)]):
            try:
                self._link_loans(rows)
            except Exception as error:
                count = len(set(rows[:, LoanColumn.LOAN].tolist()))
                findings.count_unreadable("borrowed storage", error, count)
        findings.clear("loans", "borrowers")

    def _link_capsule(self, export: dlpack.DlpackExport, node: int) -> None:
        """Add an edge from a capsule to its exporter; if that is unknown, add its memory."""
        if any(reader.link_export(export, [node], "exported tensor") for reader in self._readers):
            return
        if self._classify(np.array([export.context % 2**63]))[1][0]:
            self._references.add([node], object_at(export.context), "exported array")
        elif export.address and export.nbytes:
            lent = MemoryRange(export.device, export.address, export.nbytes, [node], borrowed=True)
            self._findings.memories.append(lent)

    def _link_loans(self, rows: Array) -> None:
        """Add an edge to the array, buffer or DLPack export that each loan is from."""
        loans, addresses, _, pointers = rows.T
        is_object, is_array = self._classify(pointers)
        is_lent = is_array.copy()
        is_lent[is_array] = data_addresses(pointers[is_array]) == addresses[is_array]
        is_other = is_object & ~is_array
        is_lent[is_other] = _contain(_spans_of(pointers[is_other]), addresses[is_other])
        contexts = dlpack.contexts_at(np.where(is_lent, 0, pointers), addresses)
        # A later word may be a stale pointer, so the first that leads anywhere counts.
        found = np.flatnonzero(is_lent | (contexts != 0))
        found = found[np.unique(loans[found], return_index=True)[1]]  # ascending by loan
        is_export = ~is_lent[found] & ~self._classify(contexts[found])[1]  # and not numpy's
        exports, found = found[is_export], found[~is_export]
        self._link_exports(loans[exports], pointers[exports], contexts[exports])

        lenders = np.where(is_lent, pointers, contexts)
        users, used = self._findings.rows("borrowers").T
        at = positions_in(loans[found], used)
        self._references.add_all(users[at >= 0], at[at >= 0], lenders[found], OWNER)
        self._add_buffers_under(lenders[found], rows[found])

    def _link_exports(self, loans: Array, structs: Array, contexts: Array) -> None:
        """Have the readers link the users of some loans to what their libraries have exported."""
        users, used = self._findings.rows("borrowers").T
        order, bounds = groups(used)
        runs = positions_in(used[order[bounds[:-1]]], loans)
        columns = bounds[runs], bounds[runs + 1], structs, contexts
        for start, end, struct, context in np.column_stack(columns).tolist():
            export, holders = dlpack.DlpackExport(struct, context), users[order[start:end]].tolist()
            for reader in self._readers:
                if reader.link_export(export, holders, OWNER):
                    break

    def _classify(self, addresses: Array) -> tuple[Array, Array]:
        """Tell for each address whether it has a Python object, and whether that is an array."""
        graph, (counts, kinds) = self._walked.graph, fields(addresses, 0, 2)
        is_untracked = (counts > 0) & (counts < MAX_REFERENCE_COUNT)
        is_untracked &= is_among(kinds, UNTRACKED_LENDERS)
        nodes = np.full(len(addresses), -1)
        nodes[kinds != 0] = nodes_at(graph, addresses[kinds != 0])
        is_walked = nodes >= 0
        is_array = is_walked & graph.has_trait(nodes, Trait.ARRAY)
        return is_untracked | is_walked, is_array | (is_untracked & (kinds == id(np.ndarray)))

    def _add_buffers_under(self, lenders: Array, rows: Array) -> None:
        """Record the bytearray, mmap or the like under each lender as a user of its own bytes."""
        bases, left = lenders.copy(), np.arange(len(lenders))
        while len(left := left[self._classify(bases[left])[1]]):
            bases[left] = base_addresses(bases[left])
        objects, which = np.unique(bases[bases != 0], return_inverse=True)
        buffers = [_buffer_under(object_at(address)) for address in objects.tolist()]
        spans = np.array([exported_range(each) or (0, 0) for each in buffers], np.int64)
        _, addresses, sizes, _ = rows[bases != 0].T
        is_inside = _contain(spans.reshape(-1, 2)[which], addresses)

        findings, mappings, owners = self._findings, np.full(len(buffers), -1), set[int]()
        for at in set(which[is_inside].tolist()):
            node = self._references.node_of(buffers[at])
            if type(buffers[at]) is mmap.mmap:
                mappings[at] = node
            elif node not in owners and any(type(buffers[at]) is kind for kind in OWNING_BUFFERS):
                owners.add(node)
                start, nbytes = spans[at].tolist()
                findings.memories.append(MemoryRange("cpu", start, nbytes, [node], inside=node))
        # The rest of a mapping need not be in memory.
        is_mapped = is_inside & (mappings[which] >= 0)
        findings.add_host_ranges(addresses[is_mapped], sizes[is_mapped], mappings[which][is_mapped])


def _buffer_under(lender: Any) -> Any:
    """Return the object whose memory an array or a memoryview shows, or else the lender itself."""
    with suppress(ValueError):  # a memoryview that has been released, and has no buffer
        while is_a(lender, np.ndarray) or type(lender) is memoryview:
            lender = lender.obj if type(lender) is memoryview else base_of(lender)
    return lender


def _spans_of(objects: Array) -> Array:
    """Return the address and length of the buffer of each object, or zeros."""
    different, which = np.unique(objects, return_inverse=True)
    spans = [exported_range(object_at(address)) or (0, 0) for address in different.tolist()]
    found: Array = np.array(spans, np.int64).reshape(-1, 2)[which]
    return found


def _contain(spans: Array, addresses: Array) -> Array:
    starts, sizes = spans.T
    found: Array = (starts <= addresses) & (addresses < starts + sizes)
    return found
