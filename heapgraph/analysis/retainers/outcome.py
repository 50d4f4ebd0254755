"""Works out what dropping a cut, and then collecting garbage once, frees."""

import numpy as np

from heapgraph._wording import PYTHON
from heapgraph.analysis.index.dropping import AfterDrop
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.steps import are_entries
from heapgraph.analysis.retainers.question import RetainersQuestion, RowMemory
from heapgraph.graph.schema import Array, DescriptorColumn
from heapgraph.graph.sets import distinct, is_among
from heapgraph.results.retention import Outcome

MIN_EMPTIED_SHARE = 0.9  # of a collection's entries, for it to give back the room that they took


def outcome_of(after: AfterDrop, question: RetainersQuestion) -> tuple[Outcome, Array]:
    """Work out what the cut and one collection would free, and the unrooted nodes affected."""
    heap, cut, targets = after.heap, after.dropped, question.targets
    seeds = np.concatenate([after.lost, targets, heap.graph.indices[cut], heap.sources[cut]])
    affected = heap.search(seeds[after.is_unrooted[seeds]], after.is_unrooted).nodes
    needed = after.collections_needed(affected)
    freed = affected[(needed >= 0) & (needed <= 1)]
    is_freed, is_freed_at_once = np.zeros((2, heap.graph.node_count), bool)
    is_freed[freed] = is_freed_at_once[affected[needed == 0]] = True
    nbytes = heap.memory.bytes_of(freed, python=True)
    # Only a row has its collection's table, and the objects of other garbage, counted as freed.
    is_row = question.row is not None and bool(nbytes)
    if is_row and (room := _room_given_back(heap, cut[~is_freed[heap.sources[cut]]])):
        nbytes[PYTHON] = nbytes.get(PYTHON, 0) + room
    outcome = Outcome(
        freed=nbytes,
        other_garbage=_other_garbage(heap, is_freed, python=is_row),
        frees_target=bool(is_freed[targets].all()),
        needs_collection=not is_freed_at_once[targets].all(),
        staying=0 if question.row is None else _staying(heap, question.row, is_freed, cut),
    )
    return outcome, affected


def _other_garbage(heap: Heap, is_freed: Array, *, python: bool) -> dict[str, int]:
    """Sum what any collection frees, apart from the nodes of a mask."""
    garbage = heap.unrooted.nodes
    is_counted = ~is_freed[garbage] & (heap.memory.is_storage(garbage) | python)
    if not is_counted.any():
        return {}
    is_collected = (heap.unrooted.freed_by >= 0) & (heap.unrooted.freed_by <= 1)
    return heap.memory.bytes_of(garbage[is_counted & is_collected], python=python)


def _room_given_back(heap: Heap, cut: Array) -> int:
    """Sum the bytes by which the lists, dicts and sets that a cut empties would shrink."""
    graph = heap.graph
    owners, counts = np.unique(heap.sources[cut[are_entries(heap, cut)]], return_counts=True)
    lengths = graph.length_of(owners)
    is_emptied = (lengths > 0) & (counts >= MIN_EMPTIED_SHARE * lengths)
    owners, shares = owners[is_emptied], counts[is_emptied] / lengths[is_emptied]
    types, room = graph.type_of(owners), 0.0
    for kind in distinct(types).tolist():
        alike = graph.descriptors[:, DescriptorColumn.TYPE] == kind
        sizes = graph.descriptors[alike, DescriptorColumn.SIZE]
        extra = graph.size_of(owners[types == kind]) - sizes[sizes > 0].min(initial=sizes.max())
        room += float((extra * shares[types == kind]).sum())
    return int(room)


def _staying(heap: Heap, row: RowMemory, is_freed: Array, cut: Array) -> int:
    """Return the bytes of a row's Python objects that the cut does not free."""
    if not len(row.objects):
        return 0
    is_gone = is_freed[row.objects]
    freed = int(heap.graph.size_of(row.objects[is_gone]).sum())
    freed += _room_given_back(heap, cut[is_among(heap.sources[cut], row.objects[~is_gone])])
    return max(row.nbytes.get(PYTHON, 0) - freed, 0)
