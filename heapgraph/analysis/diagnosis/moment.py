"""Finds the problems that one snapshot can show by itself."""

import numpy as np

from heapgraph.analysis.diagnosis.problems import Pace, SnapshotEvidence, holder_problem
from heapgraph.analysis.holders.listing import holder_of, holders
from heapgraph.analysis.paths.running import is_inside_pass
from heapgraph.analysis.timeline.samples import garbage_storages
from heapgraph.graph.sets import is_among
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Problem, ProblemKind
from heapgraph.results.holder import Holder, graph_count, total_bytes
from heapgraph.results.verdict import Verdict

MAX_ROWS = 20
MIN_BYTES = 2**20
MIN_SHARE = 0.02  # of the garbage, for a holder of it to be explained
MIN_GRAPHS = 8  # in one collection; a step may keep a few for its backward pass
MIN_CYCLES = 3  # that are alike; fewer may be left from the program's start
KINDS = {Verdict.GARBAGE: ProblemKind.GARBAGE, Verdict.UNCOLLECTABLE: ProblemKind.LEAK}


def garbage_rows(evidence: SnapshotEvidence, device: str | None) -> list[Holder]:
    """List the largest holders whose memory the next collection would free."""
    attribution = evidence.attribution
    members = np.flatnonzero(
        is_among(attribution.storages, garbage_storages(evidence.heap, device))
    )
    grouped, bounds, sizes = attribution.grouped(members)
    largest = np.argsort(-sizes, kind="stable")[:MAX_ROWS]
    largest = largest[sizes[largest] >= MIN_SHARE * sizes.sum()]
    return [holder_of(attribution, grouped[bounds[at] : bounds[at + 1]]) for at in largest]


def piled_up(evidence: SnapshotEvidence, device: str | None) -> list[Problem]:
    """Find the collections of results that keep their graphs, and the many like cycles."""
    heap, found = evidence.heap, []
    for holder in holders(evidence.attribution, device)[:MAX_ROWS]:
        root = holder.path.root.id
        if total_bytes(holder) < MIN_BYTES or is_inside_pass(heap, root):
            continue
        kind = KINDS.get(heap.verdict(root)) if holder.path.count >= MIN_CYCLES else None
        if kind is None and graph_count(holder) >= MIN_GRAPHS and details_of(holder).remedy():
            kind = ProblemKind.LEAK
        if kind is not None:
            found.append(holder_problem(kind, evidence, holder, Pace()))
    return found
