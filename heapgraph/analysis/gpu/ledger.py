"""Divides each GPU's memory into parts. It reads only a graph's tables, and needs no index.

A part is only as fine as its library's counters. A leak inside JAX's pool that is no array changes
no part, cuFFT's plans are counted but not sized, and managed memory counts as its library says,
wherever its pages are. Under cudaMallocAsync, rounding counts as other blocks of torch's.
"""

from collections import Counter
from collections.abc import Iterable

from heapgraph._devices import PINNED
from heapgraph.analysis.index.memory import held_bytes
from heapgraph.graph.arrays import Graph
from heapgraph.graph.gpu_record import UNKNOWN, GpuPart, GpuRecord, GpuSource
from heapgraph.graph.schema import StorageColumn, Trait

OF_ALLOCATOR = {
    "rounding": GpuPart.ROUNDING,
    "unattributed": GpuPart.UNATTRIBUTED,
    "awaiting_free": GpuPart.PENDING,
    "private_pools": GpuPart.PRIVATE_POOLS,
    "cached": GpuPart.CACHE,
}
# Only the driver knows these. A ledger without them lacks the driver's figures.
OF_DRIVER = (GpuPart.REST, GpuPart.OTHERS, GpuPart.MERGED)
CACHES = (GpuPart.CACHE, GpuPart.JAX, GpuPart.CUPY)  # free, and there for their library to use
# If the libraries count more than the driver does, it is taken from these first.
LIKELIEST_ABSENT = (GpuPart.PRIVATE_POOLS, GpuPart.NCCL, *CACHES, GpuPart.TENSORS)

PARTS_FROM: dict[str, tuple[GpuPart, ...]] = {
    GpuSource.DRIVER: OF_DRIVER,
    GpuSource.ALLOCATORS: (*OF_ALLOCATOR.values(), GpuPart.WORKSPACES, GpuPart.JAX, GpuPart.CUPY),
    GpuSource.NCCL: (GpuPart.NCCL,),
}

Ledger = dict[str, int]  # bytes by `GpuPart`


def record_of(graph: Graph, device: str) -> GpuRecord | None:
    return next((each for each in graph.facts.gpus if each.device == device), None)


def storage_bytes(graph: Graph, device: str) -> tuple[int, int]:
    """Return the bytes on a device of tensors and arrays, and of private pools that have owners."""
    if device not in graph.facts.devices:
        return 0, 0
    is_here = graph.storages[:, StorageColumn.DEVICE] == graph.facts.devices.index(device)
    is_pool = graph.has_trait(slice(graph.first_storage, None), Trait.POOL)
    nbytes = held_bytes(graph)
    return int(nbytes[is_here & ~is_pool].sum()), int(nbytes[is_here & is_pool].sum())


def counted_parts(graph: Graph, device: str) -> Counter[str]:
    """Return the parts of a GPU's memory that the process's own libraries count."""
    facts, allocator = graph.facts, graph.facts.allocators.get(device, {})
    parts = Counter[str]({part.value: allocator.get(key, 0) for key, part in OF_ALLOCATOR.items()})
    parts[GpuPart.TENSORS.value], _ = storage_bytes(graph, device)
    parts[GpuPart.WORKSPACES.value] = facts.workspaces.get(device, 0)
    parts[GpuPart.UNATTRIBUTED] -= parts[GpuPart.WORKSPACES]
    parts.update(facts.gpu_parts.get(device, {}))
    return +parts


def own_bytes(record: GpuRecord) -> int:
    """Return the most that the process can have of a GPU, by the driver's figures."""
    return max(record.used if record.process == UNKNOWN else min(record.process, record.used), 0)


def _with_driver(parts: Counter[str], record: GpuRecord) -> Ledger:
    """Complete the libraries' parts with the driver's remainders, to add up to what is used."""
    own, found = own_bytes(record), Counter(parts)
    for name in [*LIKELIEST_ABSENT, *parts]:
        found[name] -= min(found[name], max(found.total() - own, 0))
    rest = own - found.total()
    if record.process == UNKNOWN:
        return dict(+found) | {GpuPart.MERGED.value: rest}
    return dict(+found) | {GpuPart.REST.value: rest, GpuPart.OTHERS.value: record.used - own}


def ledgers(graph: Graph) -> dict[str, Ledger]:
    """Return each GPU's parts, with those of `OF_DRIVER` that are known even if they are empty."""
    facts, found = graph.facts, {}
    devices = {*facts.allocators, *facts.gpu_parts, *(each.device for each in facts.gpus)}
    for device in sorted(devices - {PINNED}, key=lambda name: (len(name), name)):
        parts, record = counted_parts(graph, device), record_of(graph, device)
        found[device] = dict(parts) if record is None else _with_driver(parts, record)
    return found


def as_if_unread(ledger: Ledger, sources: Iterable[str]) -> Ledger:
    """Return a ledger as it would be without some `GpuSource`s, to compare it with one that is."""
    unread = {part for source in sources for part in PARTS_FROM.get(source, ())}
    kept = {name: nbytes for name, nbytes in ledger.items() if name not in unread}
    for name in kept.keys() & {GpuPart.REST, GpuPart.MERGED}:
        kept[name] += sum(ledger.get(part, 0) for part in unread)
    return kept


def usable_cache(ledger: Ledger, part: str) -> int:
    """Return the cached bytes that a growing part can use. Tensors use torch's, if it has any."""
    if part in (*OF_DRIVER, GpuPart.NCCL):
        return 0
    return ledger.get(GpuPart.CACHE) or sum(ledger.get(name, 0) for name in CACHES)


def room_on(graph: Graph, device: str, part: str = GpuPart.TENSORS) -> int | None:
    """Return the most that a part could still get of a GPU, or None if that is not known."""
    if (record := record_of(graph, device)) is None:
        return None
    return max(record.free, 0) + usable_cache(counted_parts(graph, device), part)
