"""The adapter for JAX. It reads arrays shard by shard, and computes, copies and awaits nothing."""

import weakref
from typing import Any, NamedTuple

import numpy as np

from heapgraph.adapters.exporting import ExportingReader
from heapgraph.capture.findings import Claim, Edge, Findings, MemoryRange, TensorRecord
from heapgraph.capture.plan import Mode
from heapgraph.capture.protocol import Adapter, Finder, Reader
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.tables import InspectColumn
from heapgraph.capture.walked import TraitRule, WalkedHeap
from heapgraph.graph.arrays import Graph
from heapgraph.graph.gpu_record import GpuPart
from heapgraph.graph.labels import TensorType
from heapgraph.graph.schema import Array, Kind, Trait, TypeColumn
from heapgraph.graph.sets import positions_in
from heapgraph.system import cpython, pyobjects
from heapgraph.system._memory import words_at
from heapgraph.system.introspect import member, member_type
from heapgraph.system.memory import fields, word_at
from heapgraph.system.structs import jax
from heapgraph.system.structs.dlpack import DlpackExport

CACHE = Trait.RECORD  # any trait by which to tell the caches from the arrays
CACHE_EDGE = "(jit cache)"
UNREPORTED_FIELDS = ("aval", "_sharding", "_npy_value")  # an array hides these from the collector
PLATFORMS = {"gpu": "cuda", "rocm": "cuda"}  # as torch calls them


class Shard(NamedTuple):
    """One device's part of an array."""

    buffer: int  # the address of its PjRtBuffer
    is_shared: bool  # with something that is no array


class JaxFinder(Finder):
    """Has a key of address and size for each buffer. None is pinned, so a like one may take it."""

    def __init__(self, keys: Array) -> None:
        self._keys = keys

    def pinned(self) -> Array:
        return self._keys


def _device_name(device: Any, memory_kind: object) -> str:
    """Return heapgraph's name for a JAX device's memory, such as "cuda:0"."""
    # JAX's host devices all have the one host memory, and may share it with numpy.
    if device.platform == "cpu" or memory_kind in ("pinned_host", "unpinned_host"):
        return "cpu"
    return f"{PLATFORMS.get(device.platform, device.platform)}:{device.local_hardware_id or 0}"


def _gpu_backends() -> list[Any]:
    """Return the backends for GPUs that the program has started. Asking JAX would start them."""
    backends = member("jax._src.xla_bridge", "_backends") or {}
    return [backend for name, backend in backends.items() if PLATFORMS.get(name, name) == "cuda"]


def _memoryview_buffers(graph: Graph, arrays: Array) -> tuple[Array, Array]:
    """Return the nodes of memoryviews' buffers over some arrays, and each one's array index."""
    views = graph.nodes_of_types(graph.types[:, TypeColumn.ADDRESS] == id(pyobjects.MANAGED_BUFFER))
    at = positions_in(arrays, graph.indices[graph.edges_of(views)])
    return np.repeat(views, graph.indptr[views + 1] - graph.indptr[views])[at >= 0], at[at >= 0]


def _add_viewed_memory(graph: Graph, views: Array, findings: Findings) -> None:
    """Add the memory that memoryviews' buffers keep after their arrays have been deleted."""
    addresses, _, lengths = fields(
        graph.addresses(views).view(np.int64), pyobjects.VIEWED_MEMORY, 3
    )
    for view, address, nbytes in np.column_stack([views, addresses, lengths]).tolist():
        if nbytes > 0:
            findings.memories.append(MemoryRange("cpu", address, nbytes, [view]))


def _move_cache_entries(walked: WalkedHeap, findings: Findings, caches: Array) -> None:
    """Move the edge to each entry of JAX's tracing caches, so that it starts at the entry's key.

    A cache holds an entry only while its key, a function or a jaxpr, lives. A traced function's
    constants then lie under that function, and go when it does.
    """
    # A cache reports a weak reference to each key, and after it what it has under that key.
    graph, edges = walked.graph, walked.graph.edges_of(caches)
    targets = graph.indices[edges]
    is_key = graph.types[graph.type_of(targets), TypeColumn.ADDRESS] == id(weakref.ref)
    owners = np.repeat(caches, np.diff(graph.indptr)[caches])
    latest = np.maximum.accumulate(np.where(is_key, np.arange(len(edges)), 0))
    entries = np.flatnonzero(is_key[latest] & ~is_key & (owners[latest] == owners))
    references = graph.addresses(targets[latest[entries]]).view(np.int64)
    keys = graph.nodes_at(words_at(references + cpython.WEAKREF_REFERENT).tolist())
    is_known = (keys >= 0) & (keys != graph.nodes_at([id(None)])[0])
    findings.add_rows("moved", edges[entries[is_known]], keys[is_known], findings.text(CACHE_EDGE))


class JaxReader(ExportingReader):
    name = "jax"

    def __init__(self, array: type) -> None:
        self._array, self.version = array, str(member("jax.version", "__version__") or "")
        self._cache = member_type("jaxlib.weakref_lru_cache", "WeakrefLRUCache")
        self._on_one_device = member_type("jax._src.sharding_impls", "SingleDeviceSharding")
        self._pools: dict[str, int] = {}  # the reserved bytes, by device

    def rules(self) -> list[TraitRule]:
        of_caches = [] if self._cache is None else [TraitRule(self._cache, CACHE | Trait.INSPECT)]
        return [TraitRule(self._array, Trait.TENSOR | Trait.INSPECT), *of_caches]

    def survey(self, walked: WalkedHeap) -> bool:
        """Return whether a child is needed, as it is if any array is sharded."""
        # Asking for an array's shards makes arrays of them, which it then keeps.
        try:
            return not all(map(self._is_on_one_device, walked.objects_with(Trait.TENSOR)))
        except TypeError:  # one is half made, which `read` will count
            return True

    def has_allocators(self) -> bool:
        return bool(_gpu_backends())

    def read_allocators(self, mode: Mode, *, briefly: bool) -> None:
        """Read how much each GPU's pool has reserved, which is most of the GPU by default."""
        devices = [device for backend in _gpu_backends() for device in backend.local_devices()]
        for device in devices:
            if reserved := (device.memory_stats() or {}).get("pool_bytes"):
                self._pools[_device_name(device, None)] = reserved

    def _is_on_one_device(self, array: Any) -> bool:
        return type(array._sharding) is self._on_one_device  # noqa: SLF001

    def read(self, walked: WalkedHeap, findings: Findings, references: PythonReferences) -> None:
        """Add JAX's arrays, their shards' memory and their hidden references to the findings."""
        rows = walked.rows_with(Trait.TENSOR)
        nodes, addresses = rows[:, InspectColumn.NODE], rows[:, InspectColumn.ADDRESS]
        self._nodes = dict(zip(addresses.tolist(), nodes.tolist(), strict=True))
        self._findings = findings
        for owner, inner in nodes[np.column_stack(jax.inner_arrays(addresses))].tolist():
            findings.edges.append(Edge(owner, inner, Kind.NATIVE, "(shard)", Claim.PRESUMED))
        shards: list[list[Shard]] = [[] for _ in nodes]
        runtime = jax.runtime_arrays(addresses)
        views, exported = _memoryview_buffers(walked.graph, nodes)
        found = jax.buffers_of(runtime, exported)
        _add_viewed_memory(walked.graph, views[runtime[exported] == 0], findings)
        for owner, *shard in zip(*(each.tolist() for each in found), strict=True):
            shards[owner].append(Shard(*shard))

        memories: dict[int, MemoryRange] = {}
        for (array, node, _), own in zip(walked.with_trait(Trait.TENSOR), shards, strict=True):
            try:
                for name in UNREPORTED_FIELDS:
                    if (value := getattr(array, name)) is not None:
                        references.add([node], value, f".{name}")
                self._add_array(array, node, own, walked, findings, memories)
            except Exception as error:
                findings.count_unreadable("JAX array", error)
        findings.memories += memories.values()
        for device, reserved in self._pools.items():
            in_arrays = sum(each.nbytes for each in memories.values() if each.device == device)
            findings.add_gpu_part(device, GpuPart.JAX, reserved - in_arrays)
        findings.identities[self.name] = np.array([m.key for m in memories.values()], np.int64)
        _move_cache_entries(walked, findings, walked.rows_with(CACHE)[:, InspectColumn.NODE])

    def _add_array(
        self,
        array: Any,
        node: int,
        shards: list[Shard],
        walked: WalkedHeap,
        findings: Findings,
        memories: dict[int, MemoryRange],
    ) -> None:
        """Record one array, and add its shards to `memories`, which has each buffer once."""
        sharding, aval = array._sharding, array.aval  # noqa: SLF001
        dtype = aval.dtype.type.__name__.rstrip("_")  # `dtype.name` is Python code, which imports
        kind = TensorType(dtype, tuple(aval.shape))
        all_devices = sharding._internal_device_list  # noqa: SLF001
        devices = [] if array.is_deleted() else list(all_devices.addressable_device_list)
        names = [_device_name(device, sharding._memory_kind) for device in devices]  # noqa: SLF001
        nbytes = array.on_device_size_in_bytes() // len(all_devices) if devices else 0
        device = names[0] if names else _device_name(all_devices[0], None)
        findings.tensors.append(TensorRecord(node, device, kind, nbytes * len(devices), False))
        if len(shards) != len(devices):  # the buffers could not be read, so aliases count twice
            shards = [Shard(id(array) + at, False) for at in range(len(devices))]
        for at, (buffer, is_shared) in enumerate(shards if nbytes else ()):
            if buffer not in memories:
                is_on_host = devices[at].platform == "cpu"
                address = self._host_address(array, at, walked) if is_on_host else 0
                memory = MemoryRange(names[at], address or buffer, nbytes, is_handle=not address)
                memory.key, memory.unexplained = hash((buffer, nbytes)), is_shared
                memories[buffer] = memory
            memories[buffer].users.append(node)

    def _host_address(self, array: Any, shard: int, walked: WalkedHeap) -> int:
        """Return the address of a shard on the host; 0 if asking would wait or change the array."""
        is_whole = self._is_on_one_device(array)
        if walked.mode is Mode.BESIDE_THREADS or not (is_whole or walked.mode.is_forked):
            return 0
        try:
            if not array.is_ready():
                return 0
            return int((array if is_whole else array._arrays[shard]).unsafe_buffer_pointer())  # noqa: SLF001
        except RuntimeError:  # its computation has failed; it is counted by its buffer
            return 0

    def exported_array(self, export: DlpackExport) -> int:
        return word_at(export.context + jax.EXPORTED_ARRAY)

    def finder(self, findings: Findings, storages: Array) -> Finder:
        return JaxFinder(findings.identities.get(self.name, np.empty(0, np.int64)))


class JaxAdapter(Adapter):
    module = "jax"

    def reader(self) -> Reader | None:
        array = member_type("jax._src.array", "ArrayImpl")
        return None if array is None else JaxReader(array)
