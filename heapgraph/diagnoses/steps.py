"""Diagnoses a step by calling it in rounds, with a snapshot after each."""

import time

from heapgraph._guard import Suspension
from heapgraph._snapshot import Snapshot
from heapgraph._source_text import add_source_text
from heapgraph.analysis.diagnosis.problems import SnapshotEvidence
from heapgraph.analysis.diagnosis.rounds import Round, judge_rounds, still_growing
from heapgraph.analysis.diagnosis.verdict import ProcessFindings, diagnosis_of
from heapgraph.analysis.diagnosis.waste import waste_in
from heapgraph.analysis.diff.compare import diff, on_device
from heapgraph.analysis.gpu.causes import DRIVER_WAS_UNREAD, includes_gpus
from heapgraph.analysis.paths.blind_spots import capture_notes
from heapgraph.checks.calling import (
    GARBAGE_CALLS,
    Step,
    collect_until_clean,
    garbage_left_by,
    snapshot_with,
)
from heapgraph.graph.gpu_record import GpuSource
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Diagnosis, Extent
from heapgraph.results.diff import Diff
from heapgraph.results.holder import total_bytes

MIN_CALLS, WARM_UP_CALLS, MAX_CALLS = 3, 5, 100  # in a row
WARM_UP_SECONDS, ROUND_SECONDS = 3.0, 1.0
MAX_ROUND_BYTES = 2**27  # that a leak is made to add in one round
ROUNDS = 3  # in all of which a leak has grown
MIN_GARBAGE_BYTES_PER_CALL = 2**14


def _warm_up(outside: Suspension, step: Step) -> float:
    """Call a step a few times, and return the seconds that its quickest call took."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < WARM_UP_CALLS and sum(times) < WARM_UP_SECONDS):
        start = time.perf_counter()
        outside(step)
        times.append(time.perf_counter() - start)
    return max(min(times), 1e-9)


def _collected_snapshot(step: Step) -> Snapshot:
    collect_until_clean()
    return snapshot_with(step, "diagnose")


def _change(later: Snapshot, earlier: Snapshot, device: str | None) -> Diff:
    now, then = (details_of(each).attribution() for each in (later, earlier))
    return on_device(diff(now, then, for_check=True), device)


def _calls_per_round(seconds: float, nbytes: float) -> int:
    """Choose how often to call a step that takes this long, and adds this much, for one round."""
    return int(
        max(min(ROUND_SECONDS / seconds, MAX_ROUND_BYTES / max(nbytes, 1), MAX_CALLS), MIN_CALLS)
    )


def diagnose_step(outside: Suspension, step: Step, device: str | None) -> Diagnosis:
    """Call a step until it is clear whether it leaks, and whether it leaves tensors in garbage."""
    seconds, before = _warm_up(outside, step), _collected_snapshot(step)
    garbage, seen = garbage_left_by(outside, step, "diagnose", device, MIN_GARBAGE_BYTES_PER_CALL)
    probe = _change(seen, before, None)
    native = details_of(probe).native
    amounts = [sum(map(total_bytes, probe.grown[:8])), native.nbytes if native else 0]
    added = max(*amounts, *(each.nbytes for each in details_of(probe).gpu_growth)) / GARBAGE_CALLS
    calls, rounds = _calls_per_round(seconds, added), list[Round]()
    del before, seen, probe

    first = later = _collected_snapshot(step)
    while not rounds or (len(rounds) < ROUNDS and still_growing(rounds)):
        for _ in range(calls):
            outside(step)
        earlier, later = later, _collected_snapshot(step)
        # Native growth has had the snapshots search from then on, and so they can be compared.
        first = first if rounds else later
        evidence = SnapshotEvidence(details_of(later).attribution())
        change = _change(later, earlier, device)
        rounds.append(Round.of(evidence.heap, details_of(earlier).heap, change, calls))
    total, found = calls * len(rounds), ProcessFindings()
    if still_growing(rounds):
        found = judge_rounds(evidence, rounds, _change(later, first, device), total - calls)
    if GpuSource.DRIVER in later.graph.facts.unread_gpu_sources and includes_gpus(device):
        found.doubts.append(DRIVER_WAS_UNREAD)
    found.problems += garbage
    found.savings = waste_in(evidence, device)
    found.remarks += capture_notes(evidence.heap)
    add_source_text(found.problems + found.savings, evidence.heap.graph.facts)
    return diagnosis_of([found], Extent(len(rounds) + 1, calls=total))
