"""Builds the `GpuMemory` of each GPU, and its change between two snapshots."""

from collections import Counter

from heapgraph._devices import device_matches
from heapgraph._wording import format_size, printable
from heapgraph.analysis.gpu.causes import (
    MANY_PLANS,
    advice_on,
    count_of,
    idle_context_advice,
    is_idle,
    other_processes,
    part_text,
)
from heapgraph.analysis.gpu.ledger import (
    CACHES,
    OF_DRIVER,
    Ledger,
    as_if_unread,
    counted_parts,
    ledgers,
    own_bytes,
    storage_bytes,
)
from heapgraph.graph.arrays import Graph
from heapgraph.graph.gpu_record import UNKNOWN, GpuCount, GpuPart, GpuRecord
from heapgraph.results.base import Listing
from heapgraph.results.gpu import GpuChange, GpuDetails, GpuMemory, OtherProcess, UnownedPart

MIN_GROWTH_BYTES = 2**20  # the driver gives memory out by 2 MiB
MIN_EXCESS_BYTES = 2**22  # of the libraries' count over the driver's, to be worth a note


def _notes(graph: Graph, record: GpuRecord) -> list[str]:
    """Write what could not be told apart on a GPU, and what does not agree."""
    notes, device = [], printable(record.device)
    if record.process == UNKNOWN:
        why = printable(record.why_unknown)
        notes.append(f"This process's share of {device} is not known, because {why}.")
    excess = counted_parts(graph, record.device).total() - own_bytes(record)
    if excess >= MIN_EXCESS_BYTES:
        notes.append(
            f"The libraries count {format_size(excess)} more on {device} than the driver does, "
            "so that is left out here. It may be unmapped, or managed memory that is on the host."
        )
    return notes


def _advice(graph: Graph, device: str, parts: Ledger) -> list[str]:
    """List the remedies whose cause one snapshot establishes."""
    found = [advice_on(graph, device, GpuPart.WORKSPACES)] if GpuPart.WORKSPACES in parts else []
    if count_of(graph, device, GpuCount.PLANS) >= MANY_PLANS:
        found.append(advice_on(graph, device, GpuPart.REST))
    return list(filter(None, [*found, idle_context_advice(graph, device)]))


def _gpu_memory(graph: Graph, record: GpuRecord, ledger: Ledger) -> GpuMemory:
    device = record.device
    parts = dict(Counter({name: n for name, n in ledger.items() if n}).most_common())
    details = GpuDetails(
        free=record.free,
        others=[
            OtherProcess(each.pid, printable(each.name), None if each.nbytes < 0 else each.nbytes)
            for each in other_processes(graph, device)
        ],
        counts=dict(graph.facts.gpu_counts.get(device, {})),
        texts={name: part_text(graph, device, name) for name in parts},
        is_idle=is_idle(graph, device),
        advice=_advice(graph, device, parts),
        notes=_notes(graph, record),
    )
    process = None if record.process == UNKNOWN else own_bytes(record)
    return GpuMemory(printable(device), record.total, record.used, process, parts, details)


def gpu_memories(graph: Graph, device: str | None = None) -> Listing[GpuMemory]:
    """List the ledger of each matching GPU of which the driver's figures were recorded."""
    records = [each for each in graph.facts.gpus if device_matches(each.device, device)]
    parts = ledgers(graph) if records else {}
    found = [_gpu_memory(graph, each, parts.get(each.device, {})) for each in records]
    return Listing(len(found), found.__getitem__, "GPU")


def _comparable_change(now: Ledger, then: Ledger) -> Ledger:
    """Subtract one ledger from another, without the driver's parts that only one of them has.

    A process that had nothing on a GPU had no context there, so its whole rest is new.
    """
    unknown = {name for name in OF_DRIVER if (name in now) != (name in then)}
    unknown -= set() if then and now else {GpuPart.REST}
    change = {name: now.get(name, 0) - then.get(name, 0) for name in now | then}
    ranked = sorted(change.items(), key=lambda item: -item[1])
    return {name: nbytes for name, nbytes in ranked if nbytes and name not in unknown}


def _unowned(change: Ledger, in_owned_pools: int) -> Ledger:
    """Keep the growth that no holder accounts for, and that another part has not simply lost."""
    gains = Counter(change)
    gains[GpuPart.PRIVATE_POOLS] -= in_owned_pools
    in_storages = gains.pop(GpuPart.TENSORS, 0) + gains.pop(GpuPart.ROUNDING, 0) + in_owned_pools
    of_torch = GpuPart.UNATTRIBUTED, GpuPart.PENDING, GpuPart.PRIVATE_POOLS
    in_use = in_storages + sum(gains[name] for name in of_torch)
    for name in of_torch:
        gains[name] = min(gains[name], in_use)
    # A cache grows along with what is allocated from it, and by what is freed.
    in_use += gains[GpuPart.WORKSPACES]
    for name in CACHES:
        gains[name] = 0 if in_use > 0 else gains[name] + in_use
    return {str(name): n for name, n in gains.most_common() if n >= MIN_GROWTH_BYTES}


def gpu_changes(later: Graph, earlier: Graph) -> list[GpuChange]:
    """Compare each GPU's parts in two snapshots, and list those on which any has changed."""
    now, then, found = ledgers(later), ledgers(earlier), []
    unread = later.facts.unread_gpu_sources + earlier.facts.unread_gpu_sources
    for device in now | then:
        change = _comparable_change(*(as_if_unread(e.get(device, {}), unread) for e in (now, then)))
        (_, pools), (_, old_pools) = storage_bytes(later, device), storage_bytes(earlier, device)
        plans = count_of(later, device, GpuCount.PLANS) - count_of(earlier, device, GpuCount.PLANS)
        is_new = device not in then  # and so its context, which needs no remedy
        unowned = [
            UnownedPart(
                printable(device),
                part,
                nbytes,
                part_text(later, device, part),
                None if is_new else advice_on(later, device, part, new_plans=plans),
            )
            for part, nbytes in _unowned(change, pools - old_pools).items()
        ]
        if change:
            texts = {name: part_text(later, device, name) for name in change}
            found.append(GpuChange(printable(device), change, texts, unowned))
    return found
