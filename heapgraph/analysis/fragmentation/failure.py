"""Tells why a request for memory has failed."""

from collections import Counter

from heapgraph._devices import device_matches
from heapgraph.analysis.fragmentation.free_blocks import fragmentation
from heapgraph.analysis.gpu.causes import advice_on, part_text
from heapgraph.analysis.gpu.ledger import ledgers, record_of
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.graph.arrays import Graph
from heapgraph.graph.gpu_record import GpuPart
from heapgraph.graph.schema import Trait
from heapgraph.results.base import details_of
from heapgraph.results.fragmentation import Cause, OutOfMemory
from heapgraph.results.gpu import UnownedPart

MIN_SHARE = 0.1  # of what is used on a GPU, for a part to be named


def out_of_memory(attribution: Attribution, device: str | None) -> OutOfMemory | None:
    """Explain the failed allocation at which a snapshot was taken; None if the device had none."""
    facts = attribution.heap.graph.facts
    name = next((name for name in facts.failed_requests if device_matches(name, device)), None)
    if name is None:
        return None
    heap, device, sizes = attribution.heap, name, facts.failed_requests[name]
    nbytes, capacity, outside = (sizes.get(key, 0) for key in ("nbytes", "capacity", "free"))
    setting = next(iter(facts.allocator_settings.items()), ("", ""))  # a variable, and its value
    storages = heap.memory.storages(device)
    held = int(heap.memory.nbytes(storages[~heap.graph.has_trait(storages, Trait.POOL)]).sum())
    found = next(iter(fragmentation(attribution, device)), None)
    free, gain, elsewhere = outside, 0, 0
    # A request of unknown size is a library's to the driver, which cannot use torch's cache.
    if found is not None and nbytes:
        details = details_of(found)
        if capacity:  # which may be a fraction of the device that the program has set
            outside = min(outside, max(capacity - details.reserved, 0))
            elsewhere = max(capacity - details.reserved - outside, 0)
        free = outside + found.releasable + found.stranded - details.in_private_pools
        gain = details.expandable_gain and outside + found.releasable + details.expandable_gain
    cause = Cause.FRAGMENTATION if found is not None and free >= nbytes > 0 else Cause.HELD
    cause = Cause.TOO_LARGE if 0 < capacity < nbytes else cause
    would_help = cause is Cause.FRAGMENTATION and gain >= nbytes
    amounts = capacity, held, free, elsewhere
    rest = _rest_of_gpu(heap.graph, device, with_cache=not nbytes)
    return OutOfMemory(device, nbytes, cause, *amounts, found, would_help, *setting, rest)


def _rest_of_gpu(graph: Graph, device: str, *, with_cache: bool) -> list[UnownedPart] | None:
    """List who had much of a GPU beside the tensors, the largest first; None without a ledger."""
    if (record := record_of(graph, device)) is None:
        return None
    parts = Counter(ledgers(graph).get(device, {})).most_common()
    return [
        UnownedPart(device, name, n, part_text(graph, device, name), advice_on(graph, device, name))
        for name, n in parts
        if name != GpuPart.TENSORS and n >= MIN_SHARE * record.used
        if name != GpuPart.CACHE or with_cache
    ]
