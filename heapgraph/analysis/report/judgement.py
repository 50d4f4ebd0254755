"""Finds, in the snapshot that a report is of, the memory that the job's diagnosis blames."""

from collections.abc import Mapping, Sequence

from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Diagnosis, Health
from heapgraph.results.report import Answer, Judgement, blamed_holder
from heapgraph.results.timeline import MIN_SAMPLES


def judgement_of(
    diagnosis: Diagnosis,
    pid: int,
    samples: int,
    answers: Sequence[Answer],
    peak_parts: Mapping[str, int],
) -> Judgement:
    """Gather what a diagnosis says of one process, of which it has seen so many `samples`.

    A problem may have been found in another snapshot, so its holder is looked up by fingerprint.
    """
    fingerprints = frozenset(
        holder.fingerprint
        for problem in diagnosis.problems
        if pid in (problem.pid, *(other.pid for other in details_of(problem).others))
        if (holder := blamed_holder(problem))
    )
    cuts = (
        details_of(each.retention()).cut_edges
        for each in answers
        if each.holder and each.retention and each.holder.fingerprint in fingerprints
    )
    is_settled = samples >= MIN_SAMPLES and diagnosis.verdict is not Health.UNDECIDED
    return Judgement(fingerprints, distinct(ids(), *cuts), is_settled, peak_parts)
