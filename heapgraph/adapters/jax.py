"""Reads JAX's arrays, shard by shard. Nothing is computed, copied or waited for."""

import gc
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.adapters.cpp import fields
from heapgraph.adapters.imported import member, member_type
from heapgraph.adapters.jax import buffers, caches
from heapgraph.capture.dlpack import Export
from heapgraph.capture.findings import Claim, Edge, Findings, Memory, TensorRecord
from heapgraph.capture.native.rtti import word_at
from heapgraph.capture.protocol import Finder, Reader
from heapgraph.capture.untracked import PythonReferences
from heapgraph.capture.walked import InspectColumn, TraitRule, Walked
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, Kind, Trait, TypeColumn
from heapgraph.graph.sets import positions_in

CACHE = Trait.RECORD  # any trait by which to tell the caches from the arrays
MANAGED_BUFFER = type(gc.get_referents(memoryview(b""))[0])
EXPORTED = object.__basicsize__ + 16  # in one of those: the address, the object and the length
PLATFORMS = {"gpu": "cuda", "rocm": "cuda"}  # as torch calls them


class Shard(NamedTuple):
    buffer: int  # the address of its PjRtBuffer
    is_shared: bool  # with something that is no array


class Pinned(Finder, Hidden):
    """A key is a buffer's address and size. It is not really pinned, so a like one may take it."""

    def __init__(self, keys: Array) -> None:
        self._keys = keys

    def pinned(self) -> Array:
        return self._keys


def _device_name(device: Any, memory_kind: object) -> str:
    """JAX's host devices all have the one host memory, and may share it with numpy."""
    if device.platform == "cpu" or memory_kind in ("pinned_host", "unpinned_host"):
        return "cpu"
    return f"{PLATFORMS.get(device.platform, device.platform)}:{device.local_hardware_id or 0}"


def _dtype_name(dtype: Any) -> str:
    """`dtype.name` is Python code, which imports."""
    return str(dtype.type.__name__).rstrip("_")


def _exports(graph: Graph, nodes: Array) -> tuple[Array, Array]:
    """The buffers that these arrays have given to memoryviews, and the position of each one's."""
    edges = graph.edges_of(
        views := graph.nodes_of_types(graph.types[:, TypeColumn.ADDRESS] == id(MANAGED_BUFFER))
    )
    at = positions_in(nodes, graph.indices[edges])
    return np.repeat(views, graph.indptr[views + 1] - graph.indptr[views])[at >= 0], at[at >= 0]


def _add_outliving(graph: Graph, views: Array, findings: Findings) -> None:
    """A view's buffer stays when its array is deleted."""
    addresses, _, lengths = fields(graph.addresses(views).view(np.int64), EXPORTED, 3).tolist()
    for view, address, nbytes in zip(views.tolist(), addresses, lengths, strict=True):
        findings.memories += [Memory("cpu", address, nbytes, [view])] * (nbytes > 0)


class JaxReader(Reader):
    name = "jax"

    def __init__(self, array: type) -> None:
        self._array, self.version = array, str(member("jax.version", "__version__") or "")
        self._cache = member_type("jaxlib.weakref_lru_cache", "WeakrefLRUCache")
        self._on_one_device = member_type("jax._src.sharding_impls", "SingleDeviceSharding")
        self._nodes: dict[int, int] = {}  # by address
        self._findings: Findings | None = None

    def rules(self) -> list[TraitRule]:
        of_caches = [] if self._cache is None else [TraitRule(self._cache, CACHE | Trait.INSPECT)]
        return [TraitRule(self._array, Trait.TENSOR | Trait.INSPECT), *of_caches]

    def survey(self, walked: Walked) -> bool:
        """Asking for an array's shards makes arrays of them, which it then keeps."""
        try:
            return not all(map(self._is_whole, walked.objects_with(Trait.TENSOR)))
        except TypeError:  # one is half made, which `read` will count
            return True

    def _is_whole(self, array: Any) -> bool:
        return type(array._sharding) is self._on_one_device  # noqa: SLF001

    def read(self, walked: Walked, findings: Findings, references: PythonReferences) -> None:
        rows = walked.rows_with(Trait.TENSOR)
        nodes, addresses = rows[:, InspectColumn.NODE], rows[:, InspectColumn.ADDRESS]
        self._nodes = dict(zip(addresses.tolist(), nodes.tolist(), strict=True))
        self._findings = findings
        for owner, inner in zip(
            *(nodes[each].tolist() for each in buffers.inner_arrays(addresses)), strict=True
        ):
            findings.edges.append(Edge(owner, inner, Kind.NATIVE, "(shard)", Claim.PRESUMED))
        shards: list[list[Shard]] = [[] for _ in nodes]
        runtime, (views, exported) = (
            buffers.runtime_arrays(addresses),
            _exports(walked.graph, nodes),
        )
        found = buffers.buffers_of(runtime, exported)
        _add_outliving(walked.graph, views[runtime[exported] == 0], findings)
        for owner, *shard in zip(*(each.tolist() for each in found), strict=True):
            shards[owner].append(Shard(*shard))

        memories: dict[int, Memory] = {}
        for (array, node, _), own in zip(walked.with_trait(Trait.TENSOR), shards, strict=True):
            try:
                self._add_references(array, node, findings, references)
                self._add_array(array, node, own, walked, findings, memories)
            except Exception as error:
                findings.count_unreadable("JAX array", error)
        findings.memories += memories.values()
        findings.identities[self.name] = np.array([m.key for m in memories.values()], np.int64)
        caches.give_entries_to_keys(
            walked, findings, walked.rows_with(CACHE)[:, InspectColumn.NODE]
        )

    def _add_references(
        self, array: Any, node: int, findings: Findings, references: PythonReferences
    ) -> None:
        """What an array keeps without telling the collector."""
        for name in ("aval", "_sharding", "_npy_value"):
            if (value := getattr(array, name)) is not None:
                references.add([node], value, f".{name}")

    def _add_array(
        self,
        array: Any,
        node: int,
        shards: list[Shard],
        walked: Walked,
        findings: Findings,
        memories: dict[int, Memory],
    ) -> None:
        """`memories` are by buffer, since aliases share those."""
        sharding, aval = array._sharding, array.aval  # noqa: SLF001
        label = f"{_dtype_name(aval.dtype)}[{', '.join(map(str, aval.shape))}]"
        all_devices = sharding._internal_device_list  # noqa: SLF001
        devices = [] if array.is_deleted() else list(all_devices.addressable_device_list)
        names = [_device_name(device, sharding._memory_kind) for device in devices]  # noqa: SLF001
        nbytes = array.on_device_size_in_bytes() // len(all_devices) if devices else 0
        device = names[0] if names else _device_name(all_devices[0], None)
        findings.tensors.append(TensorRecord(node, device, label, nbytes * len(devices), False))
        if len(shards) != len(devices):  # the buffers could not be read, so aliases count twice
            shards = [Shard(id(array) + at, False) for at in range(len(devices))]
        for at, (buffer, is_shared) in enumerate(shards if nbytes else ()):
            if buffer not in memories:
                address = self._address(array, at, walked) if devices[at].platform == "cpu" else 0
                memories[buffer] = Memory(
                    names[at],
                    address or buffer,
                    nbytes,
                    key=hash((buffer, nbytes)),
                    is_handle=not address,
                    unexplained=is_shared,
                )
            memories[buffer].users.append(node)

    def _address(self, array: Any, shard: int, walked: Walked) -> int:
        """Of a shard in host memory; 0 if asking would wait for it, or leave a trace."""
        is_whole = self._is_whole(array)
        if walked.has_other_threads or not (is_whole or walked.in_child):
            return 0
        try:
            if not array.is_ready():
                return 0
            return int((array if is_whole else array._arrays[shard]).unsafe_buffer_pointer())  # noqa: SLF001
        except RuntimeError:  # its computation has failed; it is counted by its buffer
            return 0

    def link_export(self, export: Export, holders: Sequence[int], name: str) -> bool:
        """JAX's context starts with the array."""
        node = self._nodes.get(word_at(export.context))
        if node is None or self._findings is None:
            return False
        for at, holder in enumerate(holders):
            claim = Claim.NONE if at else Claim.COUNTED
            self._findings.edges.append(Edge(holder, node, Kind.NATIVE, name, claim))
        return True

    def release(self) -> None:
        self._nodes, self._findings = {}, None

    def finder(self, findings: Findings, storages: Array) -> Finder:
        return Pinned(findings.identities.get(self.name, np.empty(0, np.int64)))
