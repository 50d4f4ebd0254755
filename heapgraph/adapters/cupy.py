"""The adapter for CuPy. It reads plain fields only, so the driver is never called.

An array has a `MemoryPointer`, which has an allocation: a `BaseMemory`. Each of the three can be
kept without the others, so each counts as a user of the bytes.
"""

from collections import Counter
from typing import Any

from heapgraph.adapters.exporting import ExportingReader
from heapgraph.capture.findings import Findings, MemoryRange, TensorRecord
from heapgraph.capture.plan import Mode
from heapgraph.capture.protocol import Adapter, Reader
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.walked import TraitRule, WalkedHeap
from heapgraph.graph.gpu_record import GpuPart
from heapgraph.graph.labels import TensorType
from heapgraph.graph.schema import Trait
from heapgraph.system._process import instances_of
from heapgraph.system.introspect import builtin_attribute, is_a, member, member_type
from heapgraph.system.structs.cupy import possible_exports
from heapgraph.system.structs.dlpack import DlpackExport

MEMORY = "cupy.cuda.memory"
ALLOCATION = Trait.RECORD  # any trait by which to tell allocations from arrays


class CupyReader(ExportingReader):
    name = "cupy"

    def __init__(self, array: type, pointer: type, allocation: type) -> None:
        self._array, self._pointer, self._allocation = array, pointer, allocation
        self._unowned = member_type(MEMORY, "UnownedMemory")
        self._imported = member_type("cupy._core.dlpack", "DLPackMemory")
        self._pool: type[Any] | None = member_type(MEMORY, "SingleDeviceMemoryPool")
        self._free_in_pools = Counter[str]()
        self.version = str(member("cupy", "__version__") or "")

    def rules(self) -> list[TraitRule]:
        return [
            TraitRule(self._array, Trait.TENSOR | Trait.INSPECT),
            TraitRule(self._allocation, ALLOCATION | Trait.INSPECT),
        ]

    def read(self, walked: WalkedHeap, findings: Findings, references: PythonReferences) -> None:
        """Add CuPy's arrays, and the allocations that they use, to the findings."""
        self._nodes, self._findings = {}, findings
        memories = {
            id(allocation): self._memory_range(allocation, node)
            for allocation, node, _ in walked.with_trait(ALLOCATION)
        }
        for array, node, _ in walked.with_trait(Trait.TENSOR):
            self._nodes[id(array)] = node
            pointer = builtin_attribute(array, self._array, "data")
            if pointer is None:  # it is half made
                continue
            memory = memories.get(id(builtin_attribute(pointer, self._pointer, "mem")))
            if memory is not None:
                memory.users.append(node)
                findings.tensors.append(self._tensor_record(array, node, memory.device))
        findings.memories += [each for each in memories.values() if each.address and each.nbytes]
        for device, nbytes in self._free_in_pools.items():
            findings.add_gpu_part(device, GpuPart.CUPY, nbytes)

    def has_allocators(self) -> bool:
        """Return whether CuPy has a pool on any device. It makes one at its first allocation."""
        return self._pool is not None and bool(instances_of(self._pool))

    def read_allocators(self, mode: Mode, *, briefly: bool) -> None:
        """Read the free bytes of each device's pools. A `MemoryPool` would ask the driver."""
        assert self._pool is not None
        self._free_in_pools.clear()
        for pool in instances_of(self._pool):
            device = f"cuda:{builtin_attribute(pool, self._pool, '_device_id')}"
            self._free_in_pools[device] += pool.total_bytes() - pool.used_bytes()

    def _tensor_record(self, array: object, node: int, device: str) -> TensorRecord:
        names = ("dtype", "shape", "size", "base")
        dtype, shape, size, base = (builtin_attribute(array, self._array, name) for name in names)
        kind = TensorType(dtype.type.__name__.rstrip("_"), tuple(shape))
        return TensorRecord(node, device, kind, size * dtype.itemsize, base is not None)

    def _memory_range(self, allocation: object, node: int) -> MemoryRange:
        """Describe the device memory of one of CuPy's allocations, and what it is borrowed from."""
        names = ("device_id", "ptr", "size")
        index, address, nbytes = (builtin_attribute(allocation, self._allocation, n) for n in names)
        memory = MemoryRange(f"cuda:{index}", address, nbytes, [node])
        if self._unowned is not None and is_a(allocation, self._unowned):
            memory.borrowed = True
            if builtin_attribute(allocation, self._unowned, "_owner") is None:
                memory.nbytes = 0  # a bare pointer keeps nothing alive
        elif self._imported is not None and is_a(allocation, self._imported):
            memory.borrowed = True
            memory.lenders = possible_exports(allocation, self._imported, self._allocation)
        return memory

    def exported_array(self, export: DlpackExport) -> int:
        return export.context


class CupyAdapter(Adapter):
    """The adapter for CuPy, whose out-of-memory error is a MemoryError and needs no test."""

    module = "cupy"

    def reader(self) -> Reader | None:
        array = member_type("cupy._core.core", "_ndarray_base")
        pointer = member_type(MEMORY, "MemoryPointer")
        allocation = member_type(MEMORY, "BaseMemory")
        return CupyReader(array, pointer, allocation) if array and pointer and allocation else None
