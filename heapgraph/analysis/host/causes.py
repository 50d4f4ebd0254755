"""Finds the known causes of a large part of resident memory, or of its growth."""

from collections import Counter
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np

from heapgraph._wording import format_size
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.objects import ObjectAttribution, under_large_roots
from heapgraph.analysis.host.ledger import parts_of
from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.parts import Part, move, usual_malloc_bytes
from heapgraph.graph.schema import AmountColumn, HostFigure, Search
from heapgraph.results.base import details_of
from heapgraph.results.host import HostCause, HostFinding

COPIED = "copied"  # a key beside those of the figures
FEWEST_KERNELS, FEWEST_ARENAS = 200, 4
MOST_KERNEL_BYTES = 2**21  # that one of oneDNN's cached kernels explains
LEAST_DATASET_BYTES = 2**24
RELEASING = {
    "glibc": "ctypes.CDLL(None).malloc_trim(0) returns it; call that now and then.",
    "jemalloc": "Add dirty_decay_ms:0 to MALLOC_CONF to have it returned at once.",
    "tcmalloc": "ctypes.CDLL(None).MallocExtension_ReleaseFreeMemory() returns it.",
}


class Amounts(NamedTuple):
    """What is to be explained: a snapshot's memory, or its growth since another."""

    parts: Counter[str]
    figures: Counter[str]
    usual: int  # of malloc's other blocks
    least: int  # bytes for a cause to be named


def _figures(heap: Heap) -> Counter[str]:
    copied = int(heap.graph.copies[:, AmountColumn.NBYTES].sum())
    return Counter(heap.graph.facts.host | {COPIED: copied})


def whole_amounts(heap: Heap) -> Amounts:
    parts = parts_of(heap)
    usual = usual_malloc_bytes(parts[Part.FILES])
    return Amounts(parts, _figures(heap), usual, max(2**26, parts.total() // 10))


def grown_amounts(later: Heap, earlier: Heap, change: dict[str, int]) -> Amounts:
    """Importing a library fills malloc's blocks too."""
    parts = Counter(change)
    for part, other in permutations((Part.OTHER_MALLOC, Part.OTHER_MAPPINGS)):
        move(parts, -parts[part], part, other)  # what one has lost, the other may have gained
    parts = +parts
    usual = min(parts[Part.FILES], usual_malloc_bytes(parts[Part.FILES]))
    return Amounts(
        parts, _figures(later) - _figures(earlier), usual, max(2**25, parts.total() // 10)
    )


def findings_in(attribution: Attribution, amounts: Amounts) -> list[HostFinding]:
    """Largest first."""
    heap = attribution.heap
    found = [*_free_space(heap, amounts), *_in_use(heap, amounts), *_workers(attribution, amounts)]
    return sorted(found, key=lambda finding: -finding.nbytes)


def _free_space(heap: Heap, amounts: Amounts) -> Iterator[HostFinding]:
    facts, figures = heap.graph.facts, amounts.figures
    kept = figures[HostFigure.TRIMMABLE] + figures[HostFigure.RELEASABLE]
    if kept >= amounts.least and facts.malloc in RELEASING:
        text = f"malloc has kept {format_size(kept)} that was freed. {RELEASING[facts.malloc]}"
        yield HostFinding(HostCause.UNTRIMMED, kept, text)
    arenas, spread = facts.host.get(HostFigure.ARENAS, 0), figures[HostFigure.FREE_IN_ARENAS]
    if spread >= amounts.least and arenas >= FEWEST_ARENAS:
        text = (
            f"{format_size(spread)} is free in malloc's {arenas} arenas, where threads do not "
            "reuse one another's. Start with MALLOC_ARENA_MAX=1, which may slow busy threads."
        )
        yield HostFinding(HostCause.ARENAS, spread, text)


def _in_use(heap: Heap, amounts: Amounts) -> Iterator[HostFinding]:
    facts, parts = heap.graph.facts, amounts.parts
    unowned = max(parts[Part.OTHER_MALLOC] - amounts.usual, 0)
    mapped = max(parts[Part.OTHER_MAPPINGS] - amounts.usual, 0)
    kernels = amounts.figures[HostFigure.KERNELS]
    if kernels >= FEWEST_KERNELS and "torch" in facts.versions:
        cached = min(
            parts[Part.OTHER_MALLOC] + parts[Part.OTHER_MAPPINGS], kernels * MOST_KERNEL_BYTES
        )
        if cached >= amounts.least // 2:
            text = (
                f"oneDNN caches a kernel for each shape, and has {kernels:,} in up to "
                f"{format_size(cached)}. Pad inputs to a few shapes, or start with "
                "ONEDNN_PRIMITIVE_CACHE_CAPACITY=8 and LRU_CACHE_CAPACITY=8."
            )
            yield HostFinding(HostCause.KERNEL_CACHE, cached, text)
            unowned, mapped = max(unowned - cached, 0), max(mapped - max(cached - unowned, 0), 0)
    if facts.host.get(HostFigure.MIMALLOC):
        if mapped >= amounts.least:
            text = (
                f"{format_size(mapped)} may be pages that torch's mimalloc has kept from freed "
                "tensors. Start with MIMALLOC_PURGE_DELAY=0 to have those returned at once; what "
                "then remains is another library's."
            )
            yield HostFinding(HostCause.UNTRIMMED, mapped, text)
        mapped = 0
    if unowned + mapped < amounts.least:
        return
    size = format_size(unowned + mapped)
    text = f"Native code has {size} that no object was found to own: a leak, or a library's cache."
    if mapped and (not facts.malloc or facts.host.get(HostFigure.UNREAD_ARENAS)):
        text += " It may also be malloc's free space, which could not be read."
    if (
        facts.search in (Search.OMITTED, Search.NEEDLESS)
        and facts.malloc == "glibc"
        and unowned > mapped
    ):
        text += " snapshot(native=True) weighs the objects of extensions."
    if "pyarrow" in facts.versions and mapped > unowned:
        text += " Arrow's pool may have it: try pyarrow.default_memory_pool().release_unused()."
    yield HostFinding(
        HostCause.NATIVE, unowned + mapped, f"{text} `memray run --native` finds its stack."
    )


def _workers(attribution: Attribution, amounts: Amounts) -> Iterator[HostFinding]:
    """Any forked worker copies some of the libraries' objects. Advice is for the user's."""
    if amounts.figures[COPIED] < amounts.least:
        return
    objects, (nodes, nbytes) = (
        ObjectAttribution(attribution, under_large_roots(attribution.heap, LEAST_DATASET_BYTES)),
        attribution.heap.graph.copies.T,
    )
    rows = objects.rows_of(nodes)
    totals = np.bincount(rows[rows >= 0], nbytes[rows >= 0], len(objects.sizes)) * objects.is_users
    if (copied := int(totals.max(initial=0))) >= amounts.least:
        place = details_of(objects.holder(int(totals.argmax())).path).expression()
        text = (
            f"Forked workers have copied {format_size(copied)} of {place}, since reading an object "
            "writes its reference count. Keep that in a numpy array, a tensor or an Arrow table."
        )
        yield HostFinding(HostCause.COPYING_WORKERS, copied, text)
