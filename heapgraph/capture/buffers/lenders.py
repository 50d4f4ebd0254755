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

from heapgraph.capture import dlpack
from heapgraph.capture._walker import exported_range, object_at, peek
from heapgraph.capture.findings import Findings, Memory
from heapgraph.capture.protocol import Reader
from heapgraph.capture.untracked import MOST_REFERENCES, PythonReferences
from heapgraph.capture.walked import Walked, is_a, node_at
from heapgraph.graph.schema import Trait

UNTRACKED_LENDERS = (id(np.ndarray), id(bytes), id(bytearray))  # the walk finds all other kinds
OWNING_BUFFERS = (bytes, bytearray, array.array)
_base_of = vars(np.ndarray)["base"].__get__


class Lenders:
    """Links capsules and borrowed memory to their lenders, in constant time for each."""

    def __init__(
        self,
        walked: Walked,
        findings: Findings,
        references: PythonReferences,
        readers: Sequence[Reader],
    ) -> None:
        self._walked, self._findings = walked, findings
        self._references, self._readers = references, readers
        self._owners: set[int] = set()  # nodes whose own buffer is among the memories

    def link_all(self) -> None:
        findings = self._findings
        for capsule, node, _ in self._walked.with_trait(Trait.CAPSULE):
            export = dlpack.export_in(capsule)
            is_lost = export and not self._link_export(export, [node], "exported {}")
            if export and is_lost and export.address and export.nbytes:
                lent = Memory(export.device, export.address, export.nbytes, [node], borrowed=True)
                findings.memories.append(lent)
        for memory in [memory for memory in findings.memories if memory.lenders and memory.users]:
            try:
                self._link_memory(memory)
            except Exception as error:
                findings.count_unreadable("borrowed storage", error)

    def _link_memory(self, memory: Memory) -> None:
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
        self, export: dlpack.Export, holders: list[int], name: str, memory: Memory | None = None
    ) -> bool:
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
        """The Python object at an address that may be anything, or None."""
        count, kind = peek(address, 2) or (0, 0)
        is_untracked = kind in UNTRACKED_LENDERS and 0 < count < MOST_REFERENCES
        is_object = is_untracked or node_at(self._walked.graph, address, kind) >= 0
        return object_at(address) if is_object else None

    def _add_buffer_under(self, lender: Any, memory: Memory) -> None:
        """If the bytes belong to a bytearray or the like, make that a holder of all of them."""
        while is_a(lender, np.ndarray) or type(lender) is memoryview:
            lender = lender.obj if type(lender) is memoryview else _base_of(lender)
        span = exported_range(lender)
        if span is None or not 0 <= memory.address - span[0] < span[1]:
            return
        node = self._references.node_of(lender)
        if type(lender) is mmap.mmap:  # the rest of a mapping need not be in memory
            self._findings.memories.append(Memory("cpu", memory.address, memory.nbytes, [node]))
        elif node not in self._owners and any(type(lender) is kind for kind in OWNING_BUFFERS):
            self._owners.add(node)
            self._findings.memories.append(Memory("cpu", *span, [node], inside=node))


def _lends(lender: object, address: int) -> bool:
    if is_a(lender, np.ndarray):  # its first field is the address of its data
        return peek(id(lender) + object.__basicsize__, 1) == [address]
    span = exported_range(lender)
    return span is not None and 0 <= address - span[0] < span[1]
