"""Tells why a request for memory has failed."""

from heapgraph._devices import device_matches
from heapgraph.analysis.fragmentation.query import fragmentation
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.graph.arrays import FailedRequest
from heapgraph.results.base import details_of
from heapgraph.results.fragmentation import Cause, OutOfMemory


def out_of_memory(attribution: Attribution, device: str | None) -> OutOfMemory | None:
    """The failure at which the snapshot was taken, if there was one on a matching device."""
    facts = attribution.heap.graph.facts
    variable, settings = next(iter(facts.allocator_settings.items()), ("", ""))
    for name, sizes in facts.failed_requests.items():
        if device_matches(name, device):
            nbytes, capacity, free = (sizes.get(key, 0) for key in ("nbytes", "capacity", "free"))
            request = FailedRequest(name, nbytes, capacity, free, variable, settings)
            return _explained(attribution, request)
    return None


def _explained(attribution: Attribution, request: FailedRequest) -> OutOfMemory:
    heap, (device, nbytes, capacity, outside, variable, settings) = attribution.heap, request
    held = int(heap.memory.nbytes(heap.memory.storages(device)).sum())
    found = next(iter(fragmentation(attribution, device)), None)
    free, gain, elsewhere = outside, 0, 0
    if found is not None:
        details = details_of(found)
        if capacity:  # which may be a fraction of the device that the program has set
            outside = min(outside, max(capacity - details.reserved, 0))
            elsewhere = max(capacity - details.reserved - outside, 0)
        free = outside + found.releasable + found.stranded - details.in_private_pools
        gain = details.expandable_gain and outside + found.releasable + details.expandable_gain
    cause = Cause.FRAGMENTATION if found is not None and free >= nbytes else Cause.HELD
    cause = Cause.TOO_LARGE if 0 < capacity < nbytes else cause
    would_help = cause is Cause.FRAGMENTATION and gain >= nbytes
    return OutOfMemory(
        device,
        nbytes,
        cause,
        capacity,
        held,
        free,
        elsewhere,
        found,
        would_help,
        variable,
        settings,
    )
