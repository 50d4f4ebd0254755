"""Explains what the leak assertions saw growing, with the answers that `retainers()` gives."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.leaks.replaced import StoragePlaces
from heapgraph.analysis.retainers.explain import retainers
from heapgraph.graph.schema import Array
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, is_among, positions_in
from heapgraph.results.base import details_of
from heapgraph.results.diff import Diff
from heapgraph.results.holder import Holder
from heapgraph.results.leak import BlockLeak, LeakHolder
from heapgraph.results.retention import Retention

MAX_HOLDERS = 3
MAX_COMPARED = 8  # of the holders that grew


def block_leak(heap: Heap, now: StoragePlaces, growth: Counter[int], made: Array) -> BlockLeak:
    """Report the storages that a `no_leaks()` block made in places that grew, and their holders."""
    grown = np.sort(np.array(list(growth), np.uint64))
    leaked = now.storages[is_among(now.storages, made) & (positions_in(grown, now.keys) >= 0)]
    nbytes = heap.memory.bytes_of(leaked)
    return BlockLeak(len(leaked), nbytes, growth.total(), retainers(heap, leaked))


def growing_holders(change: Diff, explain: Callable[[Holder], Retention]) -> list[LeakHolder]:
    """Pick the holders of a diff that best explain a leak, and give the answer about each.

    One that gained several entries says more than one that grew in this diff alone. One whose
    references have all been marked already is left out.
    """
    found, marked = [], ids()
    for holder in sorted(change.grown[:MAX_COMPARED], key=lambda h: h.count < 2)[:MAX_HOLDERS]:
        device, nbytes = max(holder.retained_bytes.items(), key=lambda item: item[1])
        answer = explain(holder)
        cut = details_of(answer).cut_edges
        if not len(cut) or not is_among(cut, marked).all():
            found.append(LeakHolder(device, nbytes, answer))
        marked = appended(marked, cut)
    return found
