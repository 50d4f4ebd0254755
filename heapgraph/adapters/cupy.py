"""CuPy's side of the adapter seam. It reads plain fields only, so the driver is never called.

An array has a `MemoryPointer`, which has an allocation: a `BaseMemory`. Each of the three can be
kept without the others, so each counts as a user of the bytes.
"""

from collections.abc import Sequence
from typing import Any

from heapgraph.adapters.imported import member, member_type
from heapgraph.capture._walker import peek
from heapgraph.capture.dlpack import Export
from heapgraph.capture.findings import Claim, Edge, Findings, Memory, TensorRecord
from heapgraph.capture.native.rtti import WORD
from heapgraph.capture.protocol import Adapter, Reader
from heapgraph.capture.untracked import PythonReferences
from heapgraph.capture.walked import TraitRule, Walked, is_a
from heapgraph.graph.schema import Kind, Trait

MEMORY = "cupy.cuda.memory"
ALLOCATION = Trait.RECORD  # any trait by which to tell those from the arrays


def _field(base: type, name: str, thing: object) -> Any:
    """Read with the base's own getter, since a subclass may have another."""
    return vars(base)[name].__get__(thing)


class CupyReader(Reader):
    name = "cupy"

    def __init__(self, array: type, pointer: type, allocation: type) -> None:
        self._array, self._pointer, self._allocation = array, pointer, allocation
        self._unowned = member_type(MEMORY, "UnownedMemory")
        self._imported = member_type("cupy._core.dlpack", "DLPackMemory")
        self.version = str(member("cupy", "__version__") or "")
        self._nodes: dict[int, int] = {}  # of the arrays, by address
        self._findings: Findings | None = None

    def rules(self) -> list[TraitRule]:
        return [
            TraitRule(self._array, Trait.TENSOR | Trait.INSPECT),
            TraitRule(self._allocation, ALLOCATION | Trait.INSPECT),
        ]

    def read(self, walked: Walked, findings: Findings, references: PythonReferences) -> None:
        self._findings = findings
        memories = {
            id(allocation): self._memory(allocation, node)
            for allocation, node, _ in walked.with_trait(ALLOCATION)
        }
        for array, node, _ in walked.with_trait(Trait.TENSOR):
            self._nodes[id(array)] = node
            pointer = _field(self._array, "data", array)
            if pointer is None:  # it is half made
                continue
            memory = memories.get(id(_field(self._pointer, "mem", pointer)))
            if memory is not None:
                memory.users.append(node)
                findings.tensors.append(self._record(array, node, memory.device))
        findings.memories += [each for each in memories.values() if each.address and each.nbytes]

    def _record(self, array: object, node: int, device: str) -> TensorRecord:
        dtype, shape, size, base = (
            _field(self._array, name, array) for name in ("dtype", "shape", "size", "base")
        )
        label = f"{dtype.type.__name__.rstrip('_')}[{', '.join(map(str, shape))}]"
        return TensorRecord(node, device, label, size * dtype.itemsize, base is not None)

    def _memory(self, allocation: object, node: int) -> Memory:
        index, address, nbytes = (
            _field(self._allocation, name, allocation) for name in ("device_id", "ptr", "size")
        )
        memory = Memory(f"cuda:{index}", address, nbytes, [node])
        if self._unowned is not None and is_a(allocation, self._unowned):
            memory.borrowed = True
            if _field(self._unowned, "_owner", allocation) is None:
                memory.nbytes = 0  # a bare pointer keeps nothing alive
        elif self._imported is not None and is_a(allocation, self._imported):
            start = self._allocation.__basicsize__  # the export is among the fields that it adds
            words = peek(id(allocation) + start, (self._imported.__basicsize__ - start) // WORD)
            memory.borrowed, memory.lenders = True, tuple(filter(None, words or ()))
        return memory

    def link_export(self, export: Export, holders: Sequence[int], name: str) -> bool:
        """CuPy's context is the array."""
        node = self._nodes.get(export.context)
        if node is None or self._findings is None:
            return False
        for at, holder in enumerate(holders):
            claim = Claim.NONE if at else Claim.COUNTED
            self._findings.edges.append(Edge(holder, node, Kind.NATIVE, name, claim))
        return True

    def release(self) -> None:
        self._nodes, self._findings = {}, None


class CupyAdapter(Adapter):
    """Its out-of-memory error is a MemoryError, which needs no adapter."""

    module = "cupy"

    def reader(self) -> Reader | None:
        array = member_type("cupy._core.core", "_ndarray_base")
        pointer, allocation = (
            member_type(MEMORY, "MemoryPointer"),
            member_type(MEMORY, "BaseMemory"),
        )
        return CupyReader(array, pointer, allocation) if array and pointer and allocation else None
