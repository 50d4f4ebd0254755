"""Finds the known causes of a large part of resident memory, or of its growth."""

from collections import Counter
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np

from heapgraph._wording import format_size
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.objects import ObjectAttribution, under_large_roots
from heapgraph.analysis.host.ledger import left_by_use, parts_of
from heapgraph.analysis.index.heap import USERS_ROOTS, Heap
from heapgraph.analysis.paths.blind_spots import search_would_weigh
from heapgraph.graph.parts import Part, move, usual_malloc_bytes, usual_malloc_growth
from heapgraph.graph.schema import AmountColumn, HostFigure, Root
from heapgraph.graph.sets import is_among
from heapgraph.results.base import details_of
from heapgraph.results.host import HostCause, HostFinding

COPIED = "copied"  # a key beside those of the figures
MIN_KERNELS, MIN_ARENAS = 200, 4
MAX_KERNEL_BYTES = 2**21  # that one of oneDNN's cached kernels explains
MIN_DATASET_BYTES = 2**24
JOBS_ROOTS = *USERS_ROOTS, Root.LIBRARY_FRAME  # a loader's frame is often nearest to a dataset
WEIGH_ONE = "snapshot(native=True) weighs the objects of extensions."
WEIGH_BOTH = "Take both snapshots with native=True to weigh the objects of extensions."
RELEASING = {
    "glibc": "ctypes.CDLL(None).malloc_trim(0) returns it; call that now and then.",
    "jemalloc": "Add dirty_decay_ms:0 to MALLOC_CONF to have it returned at once.",
    "tcmalloc": "ctypes.CDLL(None).MallocExtension_ReleaseFreeMemory() returns it.",
}


class HostAmounts(NamedTuple):
    """The resident memory to explain: a snapshot's whole, or its growth since another."""

    parts: Counter[str]
    figures: Counter[str]
    usual: int  # of malloc's other blocks
    own_free: int  # the free space that heapgraph itself may have left
    min_bytes: int  # bytes for a cause to be named
    min_unowned: int  # the same, for native memory that no object owns
    how_to_weigh: str  # advice, if a search that was not made could have found an owner


def _figures(heap: Heap) -> Counter[str]:
    """Return a snapshot's host counters, with the bytes that forked workers have copied."""
    copied = int(heap.graph.copies[:, AmountColumn.NBYTES].sum())
    return Counter(heap.graph.facts.host | {COPIED: copied})


def whole_amounts(heap: Heap) -> HostAmounts:
    """Gather all of one snapshot's resident memory as the amounts to explain."""
    parts = parts_of(heap)
    usual = usual_malloc_bytes(parts[Part.FILES], heap.graph.facts.host)
    min_bytes = max(2**26, parts.total() // 10)
    advice = WEIGH_ONE if search_would_weigh(heap) else ""
    has_looked_before = parts[Part.OWN] > heap.graph.nbytes // 2
    own_free = left_by_use(heap) if has_looked_before else 0
    return HostAmounts(parts, _figures(heap), usual, own_free, min_bytes, min_bytes, advice)


def grown_amounts(
    later: Heap, earlier: Heap, change: dict[str, int], *, is_native_leading: bool
) -> HostAmounts:
    """Gather the growth of resident memory between two snapshots as the amounts to explain.

    Importing a library fills malloc's blocks too, so `usual` grows with the mapped files. Native
    memory that leads the diff is explained whatever its size.
    """
    parts = Counter(change)
    for part, other in permutations((Part.OTHER_MALLOC, Part.OTHER_MAPPINGS)):
        move(parts, -parts[part], part, other)  # what one has lost, the other may have gained
    parts = +parts
    usual = 0 if is_native_leading else usual_malloc_growth(parts[Part.FILES])
    figures = _figures(later) - _figures(earlier)
    min_bytes = max(2**25, parts.total() // 10)
    # Old objects that were weighed only later may have gained more than could be shown.
    is_heavy = 2 * later.graph.weights[:, AmountColumn.NBYTES].sum() >= parts[Part.OTHER_MALLOC]
    would_help = search_would_weigh(later) or (is_heavy and search_would_weigh(earlier))
    advice = WEIGH_BOTH if would_help else ""
    return HostAmounts(
        parts,
        figures,
        usual,
        left_by_use(earlier),
        min_bytes,
        1 if is_native_leading else min_bytes,
        advice,
    )


def findings_in(attribution: Attribution, amounts: HostAmounts) -> list[HostFinding]:
    """List the known causes of some resident memory, each with advice, largest first."""
    heap = attribution.heap
    found = [
        *_free_space_findings(heap, amounts),
        *_native_findings(heap, amounts),
        *_worker_findings(attribution, amounts),
    ]
    return sorted(found, key=lambda finding: -finding.nbytes)


def _free_space_findings(heap: Heap, amounts: HostAmounts) -> Iterator[HostFinding]:
    """Yield findings about memory that was freed, but that malloc has kept."""
    facts, figures = heap.graph.facts, amounts.figures
    kept = figures[HostFigure.TRIMMABLE] + figures[HostFigure.RELEASABLE]
    if kept >= max(amounts.min_bytes, amounts.own_free) and facts.malloc in RELEASING:
        text = f"malloc has kept {format_size(kept)} that was freed. {RELEASING[facts.malloc]}"
        yield HostFinding(HostCause.UNTRIMMED, kept, text)
    arenas, spread = facts.host.get(HostFigure.ARENAS, 0), figures[HostFigure.FREE_IN_ARENAS]
    if spread >= amounts.min_bytes and arenas >= MIN_ARENAS:
        text = (
            f"{format_size(spread)} is free in malloc's {arenas} arenas, where threads do not "
            "reuse one another's. Start with MALLOC_ARENA_MAX=1, which may slow busy threads."
        )
        yield HostFinding(HostCause.ARENAS, spread, text)


def _native_findings(heap: Heap, amounts: HostAmounts) -> Iterator[HostFinding]:
    """Yield findings about native memory that no object owns: kernel caches, pools, or leaks."""
    facts, parts = heap.graph.facts, amounts.parts
    unowned = max(parts[Part.OTHER_MALLOC] - amounts.usual, 0)
    mapped = max(parts[Part.OTHER_MAPPINGS] - amounts.usual, 0)
    kernels = amounts.figures[HostFigure.KERNELS]
    cached = min(parts[Part.OTHER_MALLOC] + parts[Part.OTHER_MAPPINGS], kernels * MAX_KERNEL_BYTES)
    for package, advice in heap.rules.kernel_caches:
        if (
            package in facts.versions
            and kernels >= MIN_KERNELS
            and cached >= amounts.min_bytes // 2
        ):
            text = advice.format(count=kernels, size=format_size(cached))
            yield HostFinding(HostCause.KERNEL_CACHE, cached, text)
            unowned, mapped = max(unowned - cached, 0), max(mapped - max(cached - unowned, 0), 0)
    if facts.host.get(HostFigure.MIMALLOC):
        if mapped >= amounts.min_bytes:
            text = " ".join(heap.rules.mimalloc_advice).format(size=format_size(mapped))
            yield HostFinding(HostCause.UNTRIMMED, mapped, text)
        mapped = 0
    if unowned + mapped < amounts.min_unowned:
        return
    size = format_size(unowned + mapped)
    text = f"Native code has {size} that no object was found to own: a leak, or a library's cache."
    if mapped and (not facts.malloc or facts.host.get(HostFigure.UNREAD_ARENAS)):
        text += " It may also be malloc's free space, which could not be read."
    if amounts.how_to_weigh and unowned > mapped:
        text += f" {amounts.how_to_weigh}"
    for package, advice in heap.rules.memory_pools:
        if package in facts.versions and mapped > unowned:
            text += f" {advice}"
    text += " `memray run --native` finds its stack."
    yield HostFinding(HostCause.NATIVE, unowned + mapped, text)


def copied_dataset(attribution: Attribution) -> HostFinding | None:
    """Describe the job's Python container of which forked workers have copied most, if any.

    Any forked worker copies some of what libraries' modules hold, so that gets no advice.
    """
    objects = ObjectAttribution(attribution, under_large_roots(attribution.heap, MIN_DATASET_BYTES))
    nodes, nbytes = attribution.heap.graph.copies.T
    rows = objects.rows_of(nodes)
    totals = np.bincount(rows[rows >= 0], nbytes[rows >= 0], len(objects.sizes))
    totals[~is_among(objects.roots, JOBS_ROOTS)] = 0
    if not (copied := int(totals.max(initial=0))):
        return None
    place = details_of(objects.holder(int(totals.argmax())).path).expression()
    text = (
        f"Forked workers have copied {format_size(copied)} of {place}, since reading an object "
        "writes its reference count. Keep that in a numpy array, a tensor or an Arrow table."
    )
    return HostFinding(HostCause.COPYING_WORKERS, copied, text)


def _worker_findings(attribution: Attribution, amounts: HostAmounts) -> Iterator[HostFinding]:
    """Yield a finding if forked workers have copied much of one of the job's containers."""
    found = copied_dataset(attribution) if amounts.figures[COPIED] >= amounts.min_bytes else None
    if found is not None and found.nbytes >= amounts.min_bytes:
        yield found
