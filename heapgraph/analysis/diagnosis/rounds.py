"""Judges a step by what grows in each of some rounds of calls."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from heapgraph._wording import PYTHON, format_size
from heapgraph.analysis.diagnosis.moment import garbage_rows
from heapgraph.analysis.diagnosis.on_gpu import gpu_leak
from heapgraph.analysis.diagnosis.problems import (
    IN_CHILDREN,
    IN_NATIVE_CODE,
    MAX_ROWS,
    Pace,
    SnapshotEvidence,
    holder_problem,
    unowned_problem,
    with_evidence,
)
from heapgraph.analysis.diagnosis.verdict import ProcessFindings, each_cause_once
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.timeline.bounds import eviction_doubt, filling_of, has_gained_entries
from heapgraph.analysis.timeline.gpu_trends import filling_doubt
from heapgraph.analysis.timeline.samples import garbage_storages
from heapgraph.analysis.timeline.shapes import MIN_PACE
from heapgraph.graph.parts import Part
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Problem, ProblemKind
from heapgraph.results.diff import Diff
from heapgraph.results.gpu import UnownedPart
from heapgraph.results.holder import Holder, total_bytes
from heapgraph.results.host import HostCause

NATIVE, WORKERS = "native", "workers"  # keys beside the holders' fingerprints
MAX_COMPARED = 64  # of the rows of one round
# A call that adds less is no leak: it may log a number, or leave a timer that will expire.
MIN_OBJECT_BYTES_PER_CALL = 2**10
MIN_NATIVE_BYTES_PER_CALL, MIN_NATIVE_BYTES_PER_ROUND = 2**10, 2**19
MIN_WORKERS_BYTES_PER_ROUND = 2**22  # a forked one gains each page that either side first writes to


class Round(NamedTuple):
    """What some calls of a step have added, in bytes per call."""

    rates: dict[str, float]  # by a holder's fingerprint, a GPU's device and part, or the above
    filling: set[str]  # those in a bounded container that has become longer

    @classmethod
    def of(cls, later: Heap, earlier: Heap, change: Diff, calls: int) -> "Round":
        rates, filling = Counter[str](), set[str]()
        for row in change.grown[:MAX_COMPARED]:
            is_of_objects = set(row.retained_bytes) == {PYTHON}
            if not is_of_objects or total_bytes(row) >= MIN_OBJECT_BYTES_PER_CALL * calls:
                rates[row.fingerprint] += total_bytes(row)
                filling |= {row.fingerprint} if has_gained_entries(later, earlier, row) else set()
        native = _native_bytes(change)
        if native >= max(MIN_NATIVE_BYTES_PER_ROUND, MIN_NATIVE_BYTES_PER_CALL * calls):
            rates[NATIVE] = native
        if (in_workers := details_of(change).in_children) >= MIN_WORKERS_BYTES_PER_ROUND:
            rates[WORKERS] = in_workers
        rates.update({_key_of(each): each.nbytes for each in details_of(change).gpu_growth})
        return cls({key: nbytes / calls for key, nbytes in rates.items()}, filling)


def _key_of(growth: UnownedPart) -> str:
    return f"{growth.device} {growth.part}"


def _native_bytes(change: Diff) -> int:
    """Return the growth of the memory that native code uses, outside objects and storages."""
    if (native := details_of(change).native) is not None:
        return native.nbytes
    return sum(
        change.bytes_by_part.get(part, 0) for part in (Part.OTHER_MALLOC, Part.OTHER_MAPPINGS)
    )


def still_growing(rounds: list[Round]) -> dict[str, float]:
    """Return the latest rate of all that has grown in every round, without slowing down much."""
    return {
        key: rate
        for key, rate in rounds[-1].rates.items()
        if all(key in each.rates for each in rounds)
        and rate >= MIN_PACE * rounds[-2:][0].rates[key]
    }


def _native_problem(evidence: SnapshotEvidence, change: Diff, pace: Pace) -> Problem:
    """Describe native memory that grows, by the extension's object that owns it, if any."""
    native, nbytes = details_of(change).native, _native_bytes(change)
    owner = native and native.owner
    if owner is not None and (holder := owner.holder) is not None:
        problem = holder_problem(ProblemKind.LEAK, evidence, holder, pace)
        gained = f"has gained {format_size(owner.nbytes)} of native memory"
        summary = f"{owner.expression} ({owner.type_name}) {gained}."
        advice = "Replace it with a new one from time to time, which frees that."
        details = replace(details_of(problem), summary=summary)
        return replace(problem, device="cpu", nbytes=owner.nbytes, advice=advice, _details_=details)
    resident = details_of(change).resident
    findings = resident.findings() if resident else []
    known = (each.advice for each in findings if each.cause is HostCause.KERNEL_CACHE)
    where = "mappings of its own" if native and not native.is_in_malloc else "malloc's blocks"
    summary = f"Native code has gained {format_size(nbytes)} in {where}."
    guess = [f"It is possibly owned by {owner.expression} ({owner.type_name})."] if owner else []
    problem = unowned_problem(evidence, nbytes, pace, summary, next(known, IN_NATIVE_CODE))
    return with_evidence(problem, *guess)


def judge_rounds(
    evidence: SnapshotEvidence, rounds: list[Round], change: Diff, calls: int
) -> ProcessFindings:
    """Find the leaks of a step. `change` is from its latest `calls` calls."""
    found, rates = ProcessFindings(), still_growing(rounds)
    rows: dict[str, Holder] = {}
    for row in change.grown[:MAX_COMPARED]:
        if row.fingerprint in rates and len(rows) < MAX_ROWS:
            rows.setdefault(row.fingerprint, row)
    for key, row in rows.items():
        has_room = any(key in each.filling for each in rounds[-2:])
        filling = filling_of(evidence.attribution, row) if has_room else None
        if filling is not None and filling.will_fit:
            found.remarks.append(filling.sentence)
        elif filling is None and (doubt := eviction_doubt(evidence.heap, row)):
            found.doubts.append(doubt)
        else:
            problem = holder_problem(ProblemKind.LEAK, evidence, row, Pace(None, rates[key], calls))
            found.problems.append(with_evidence(problem, *([filling.sentence] if filling else [])))
    if NATIVE in rates:  # a round may also have a block that was taken only once, such as a cache's
        rates[NATIVE] = min(each.rates[NATIVE] for each in rounds[-2:])
    # What the objects of those rows have in C or C++ is no leak of its own.
    native = details_of(change).native
    owner = native.row.fingerprint if native and native.row else ""
    if rates.get(NATIVE, 0) > 2 * sum(rates[key] for key in rows if key != owner):
        others = (p for p in found.problems if p.holder and p.holder.fingerprint != owner)
        found.problems = [
            _native_problem(evidence, change, Pace(None, rates[NATIVE], calls)),
            *others,
        ]
    if WORKERS in rates:
        nbytes, pace = details_of(change).in_children, Pace(None, rates[WORKERS], calls)
        summary = f"Child processes have gained {format_size(nbytes)}."
        found.problems.append(unowned_problem(evidence, nbytes, pace, summary, IN_CHILDREN))
    for growth in details_of(change).gpu_growth:
        if (rate := rates.get(_key_of(growth))) and growth.is_held:
            found.problems.append(gpu_leak(evidence, growth, Pace(None, rate, calls)))
        elif rate:
            per_call = f"{format_size(round(rate))} per call"
            found.doubts.append(filling_doubt(growth.device, growth.part, per_call))
    found.problems = each_cause_once(found.problems)
    return found


def is_only_filling(attribution: Attribution, earlier: Heap, change: Diff) -> bool:
    """Tell whether all that has grown is in bounded containers that will fit when full."""
    details = details_of(change)
    has_unowned = details.native is not None or any(each.is_held for each in details.gpu_growth)
    if not change.grown or len(change.grown) > MAX_ROWS or has_unowned:
        return False
    rooms = (
        has_gained_entries(attribution.heap, earlier, row) and filling_of(attribution, row)
        for row in change.grown
    )
    return all(filling and filling.will_fit for filling in rooms)


def garbage_per_call(
    later: SnapshotEvidence,
    earlier: SnapshotEvidence,
    calls: int,
    device: str | None,
    min_bytes: int,
) -> list[Problem]:
    """Describe the garbage that `calls` more calls have added, if that is `min_bytes` for each."""
    now, then = (
        int(each.heap.memory.nbytes(garbage_storages(each.heap, device)).sum())
        for each in (later, earlier)
    )
    if now - then < min_bytes * calls:
        return []
    problems = [
        holder_problem(
            ProblemKind.GARBAGE,
            later,
            row,
            Pace(None, total_bytes(row) / now * (now - then) / calls),
        )
        for row in garbage_rows(later, device)[:MAX_ROWS]
    ]
    return each_cause_once(problems)
