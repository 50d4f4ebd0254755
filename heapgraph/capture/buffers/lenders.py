"""Follows borrowed memory to the object that lent it.

A tensor made from an array, a buffer or a DLPack export keeps its lender through a pointer that
only its deleter knows. The library's reader offers the words that may be that pointer, and each is
checked here without risk of a fault. Memory whose owner is not found is never promised as freed.
"""

import array
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np

from heapgraph.capture.findings import Findings, MemoryRange
from heapgraph.capture.protocol import Reader
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.walked import WalkedHeap, node_at
from heapgraph.graph.schema import Trait
from heapgraph.system._memory import object_at
from heapgraph.system._process import exported_range
from heapgraph.system.introspect import is_a
from heapgraph.system.pyobjects import header_at
from heapgraph.system.structs import dlpack
from heapgraph.system.structs.numpy import base_of, data_address

UNTRACKED_LENDERS = (id(np.ndarray), id(bytes), id(bytearray))  # the walk finds all other kinds
OWNING_BUFFERS = (bytes, bytearray, array.array)


class Lenders:
    """Links capsules and borrowed memory to their lenders, in constant time for each."""

    def __init__(
        self,
        walked: WalkedHeap,
        findings: Findings,
        references: PythonReferences,
        readers: Sequence[Reader],
    ) -> None:
        self._walked, self._findings = walked, findings
        self._references, self._readers = references, readers
        self._owners: set[int] = set()  # nodes whose own buffer is among the memories

    def link_all(self) -> None:
        """Add edges to the lenders of all DLPack capsules and all borrowed memory."""
        findings = self._findings
        for capsule, node, _ in self._walked.with_trait(Trait.CAPSULE):
            export = dlpack.export_in(capsule)
            is_lost = export and not self._link_export(export, [node], "exported {}")
            if export and is_lost and export.address and export.nbytes:
                lent = MemoryRange(
                    export.device, export.address, export.nbytes, [node], borrowed=True
                )
                findings.memories.append(lent)
        for memory in [memory for memory in findings.memories if memory.lenders and memory.users]:
            try:
                self._link_memory(memory)
            except Exception as error:
                findings.count_unreadable("borrowed storage", error)

    def _link_memory(self, memory: MemoryRange) -> None:
        """Add an edge to the array, buffer or DLPack export that some memory is borrowed from."""
        for pointer in memory.lenders:
            lender = self._object_at(pointer)
            if lender is not None and _lends(lender, memory.address):
                self._references.add(memory.users, lender, "memory owner")
                self._add_buffer_under(lender, memory)
                return
            if export := dlpack.export_at(pointer, memory.address):
                self._link_export(export, memory.users, "memory owner", memory)
                return

    def _link_export(
        self,
        export: dlpack.DlpackExport,
        holders: list[int],
        name: str,
        memory: MemoryRange | None = None,
    ) -> bool:
        """Add edges from a DLPack export's holders to its exporter; False if that is unknown."""
        if any(r.link_export(export, holders, name.format("tensor")) for r in self._readers):
            return True
        exporter = self._object_at(export.context)
        if not is_a(exporter, np.ndarray):
            return False
        self._references.add(holders, exporter, name.format("array"))
        if memory is not None:
            self._add_buffer_under(exporter, memory)
        return True

    def _object_at(self, address: int) -> Any:
        """Return the Python object at an address, or None if there is no object there."""
        has_count, kind = header_at(address)
        is_untracked = has_count and kind in UNTRACKED_LENDERS
        is_object = is_untracked or node_at(self._walked.graph, address, kind) >= 0
        return object_at(address) if is_object else None

    def _add_buffer_under(self, lender: Any, memory: MemoryRange) -> None:
        """Record the bytearray, mmap or the like under a lender as a user of its own bytes."""
        while is_a(lender, np.ndarray) or type(lender) is memoryview:
            lender = lender.obj if type(lender) is memoryview else base_of(lender)
        span = exported_range(lender)
        if span is None or not 0 <= memory.address - span[0] < span[1]:
            return
        node = self._references.node_of(lender)
        if type(lender) is mmap.mmap:  # the rest of a mapping need not be in memory
            self._findings.memories.append(
                MemoryRange("cpu", memory.address, memory.nbytes, [node])
            )
        elif node not in self._owners and any(type(lender) is kind for kind in OWNING_BUFFERS):
            self._owners.add(node)
            self._findings.memories.append(MemoryRange("cpu", *span, [node], inside=node))


def _lends(lender: object, address: int) -> bool:
    """Return whether an array's data starts at an address, or another buffer contains it."""
    if is_a(lender, np.ndarray):
        return data_address(lender) == address
    span = exported_range(lender)
    return span is not None and 0 <= address - span[0] < span[1]
