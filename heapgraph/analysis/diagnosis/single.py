"""Diagnoses a single snapshot, which can show a problem but never that there is none."""

from heapgraph.analysis.diagnosis.failure import failure_problems
from heapgraph.analysis.diagnosis.moment import piled_up
from heapgraph.analysis.diagnosis.over_time import too_few_snapshots
from heapgraph.analysis.diagnosis.problems import SnapshotEvidence
from heapgraph.analysis.diagnosis.verdict import ProcessFindings, diagnosis_of, each_cause_once
from heapgraph.analysis.diagnosis.waste import waste_in
from heapgraph.results.diagnosis import Diagnosis, Extent


def diagnose_moment(evidence: SnapshotEvidence, device: str | None) -> Diagnosis:
    problems = each_cause_once(piled_up(evidence, device)) + failure_problems(evidence, device)
    found = ProcessFindings(problems, waste_in(evidence, device), [too_few_snapshots(1)])
    return diagnosis_of([found], Extent(1))
