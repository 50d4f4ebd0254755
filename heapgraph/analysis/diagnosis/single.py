"""Diagnoses a single snapshot, which can show a problem but never that there is none."""

from heapgraph.analysis.diagnosis.failure import failure_problems
from heapgraph.analysis.diagnosis.moment import piled_up
from heapgraph.analysis.diagnosis.over_time import too_few_snapshots
from heapgraph.analysis.diagnosis.problems import SnapshotEvidence
from heapgraph.analysis.diagnosis.verdict import ProcessFindings, diagnosis_of, each_cause_once
from heapgraph.analysis.diagnosis.waste import waste_in
from heapgraph.graph.arrays import Metadata
from heapgraph.results.diagnosis import Diagnosis, Extent


def diagnose_moment(
    evidence: SnapshotEvidence, device: str | None, earlier: Metadata | None = None
) -> Diagnosis:
    """Find one snapshot's problems and savings. An `earlier` one of its process is counted too."""
    facts, extent = evidence.heap.graph.facts, Extent(1)
    if earlier is not None and (earlier.pid, earlier.lineage[:1]) == (facts.pid, facts.lineage[:1]):
        extent = Extent(2, seconds=abs(facts.created - earlier.created))
    problems = each_cause_once(piled_up(evidence, device)) + failure_problems(evidence, device)
    doubts = [too_few_snapshots(extent.snapshots)]
    return diagnosis_of([ProcessFindings(problems, waste_in(evidence, device), doubts)], extent)
