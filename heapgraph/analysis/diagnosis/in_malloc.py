"""Counts growth in a part of malloc's memory towards the leak of a holder that may cause it."""

from dataclasses import replace

from heapgraph._wording import format_rate, format_size
from heapgraph.analysis.diagnosis.problems import (
    HOST_DEVICES,
    SnapshotEvidence,
    deadline_of,
    with_evidence,
)
from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.parts import MIN_WEIGHT, Part
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Problem

SENTENCES = {
    Part.OTHER_MALLOC: "malloc's other blocks have also gained {} ({}), possibly inside these.",
    Part.MALLOC_FREE: (
        "malloc's free space has also gained {} ({}), probably in the gaps between these."
    ),
}


def _may_cause(heap: Heap, leak: Problem, growth: Problem) -> bool:
    """Tell whether a problem is a holder's on the host that can account for a part's growth.

    Blocks that are kept between larger ones that are freed leave gaps which later requests miss.
    Trimming would hide those for a while, and leave their cause. And an extension's object may have
    blocks that are too small to be weighed.
    """
    if (holder := leak.holder) is None or leak.device not in HOST_DEVICES:
        return False
    if details_of(growth).part == Part.MALLOC_FREE:
        return True
    is_plain = heap.graph.type_module(details_of(holder.path).end.id) in ("", "builtins")
    return not (is_plain or holder.storages) and growth.nbytes <= MIN_WEIGHT * holder.count


def with_parts_charged(problems: list[Problem], evidence: SnapshotEvidence) -> list[Problem]:
    """Replace each part of malloc's that a leak accounts for by a sentence in that leak."""
    heap = evidence.heap
    for part, text in SENTENCES.items():
        growth = next((each for each in problems if details_of(each).part == part), None)
        leak = growth and next((each for each in problems if _may_cause(heap, each, growth)), None)
        if growth is None or leak is None:
            continue
        rate = growth.bytes_per_second or 0.0
        deadline = deadline_of(heap, leak.device, rate + (leak.bytes_per_second or 0.0))
        charged = replace(leak, _details_=replace(details_of(leak), deadline=deadline))
        charged = with_evidence(charged, text.format(format_size(growth.nbytes), format_rate(rate)))
        problems = [charged if each is leak else each for each in problems if each is not growth]
    return problems
