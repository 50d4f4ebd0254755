"""Describes a snapshot's savings as problems of the kind "waste"."""

from heapgraph.analysis.diagnosis.on_gpu import idle_contexts
from heapgraph.analysis.diagnosis.problems import SnapshotEvidence, answer_about, lines_to_change
from heapgraph.analysis.savings.listing import savings
from heapgraph.results.diagnosis import Problem, ProblemDetails, ProblemKind

MAX_SAVINGS = 5


def waste_in(evidence: SnapshotEvidence, device: str | None) -> list[Problem]:
    heap, found = evidence.heap, []
    for each in savings(evidence.attribution, device)[:MAX_SAVINGS]:
        code = lines_to_change(heap, list(each.references))
        details = ProblemDetails(evidence.process, each.summary, code=code)
        answer = None if each.holder is None else answer_about(heap, each.holder)
        figures = each.device, each.nbytes, None, None
        found.append(
            Problem(ProblemKind.WASTE, *figures, each.holder, answer, each.advice, details)
        )
    return found + idle_contexts(evidence, device)
