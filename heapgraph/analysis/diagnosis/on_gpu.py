"""Describes as problems the parts of a GPU's memory that no object owns."""

from dataclasses import replace

from heapgraph._devices import device_matches
from heapgraph._wording import format_size
from heapgraph.analysis.diagnosis.problems import (
    Pace,
    SnapshotEvidence,
    deadline_of,
    unowned_problem,
)
from heapgraph.analysis.gpu.causes import idle_context_advice
from heapgraph.analysis.gpu.ledger import own_bytes
from heapgraph.graph.gpu_record import UNKNOWN
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Problem, ProblemDetails, ProblemKind
from heapgraph.results.gpu import UnownedPart


def gpu_leak(evidence: SnapshotEvidence, growth: UnownedPart, pace: Pace) -> Problem:
    summary = f"{growth.device} has gained {format_size(growth.nbytes)} in {growth.text}."
    problem = unowned_problem(evidence, growth.nbytes, pace, summary, growth.advice, growth.device)
    deadline = deadline_of(evidence.heap, growth.device, pace.per_second, growth.part)
    details = replace(details_of(problem), part=growth.part, deadline=deadline)
    return replace(problem, _details_=details)


def idle_contexts(evidence: SnapshotEvidence, device: str | None) -> list[Problem]:
    """Describe as savings the contexts on GPUs other than those that have the tensors."""
    graph, found = evidence.heap.graph, []
    for each in graph.facts.gpus:
        advice = idle_context_advice(graph, each.device)
        if advice and each.process != UNKNOWN and device_matches(each.device, device):
            summary = f"This process has a context on {each.device}, and no tensor there."
            details = ProblemDetails(evidence.process, summary)
            figures = each.device, own_bytes(each), None, None
            found.append(Problem(ProblemKind.WASTE, *figures, None, None, advice, details))
    return found
