"""Puts the findings of a job's processes together, with each problem once."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

from heapgraph._wording import PYTHON
from heapgraph.analysis.diagnosis.problems import marked_references
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Diagnosis, DiagnosisDetails, Extent, Problem, ProblemKind

MIN_SHARE = 0.02  # of the worst leak's rate, for another in the same process to be named
WEAK_REFERENCES = ("ReferenceType", "KeyedRef")


@dataclass
class ProcessFindings:
    """What has been found in one process. The fields are those of a `Diagnosis`."""

    problems: list[Problem] = field(default_factory=list)
    savings: list[Problem] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    growth: int = 0


def _rate(problem: Problem) -> float:
    return problem.bytes_per_second or problem.bytes_per_call or 0.0


def _severity(problem: Problem) -> tuple[int, float, int]:
    """Return a sort key that is lowest for the worst problem."""
    return list(ProblemKind).index(problem.kind), -_rate(problem), -problem.nbytes


def _causes(problem: Problem) -> set[Hashable]:
    """Return the marks and lines of a problem. Rows that share one are the same mistake."""
    if (cause := details_of(problem).cause) is not None:
        return {cause}
    marked = marked_references(problem.retention) if problem.retention else []
    return {
        (
            problem.kind,
            (each.stored_at[0], *each.called_from[:1]) if each.stored_at else each.source,
        )
        for each in marked
    }


def _added(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first + second


def _joined(problem: Problem, other: Problem) -> Problem:
    """Add the memory of another row with the same cause, if it is on the same device."""
    if problem.device == PYTHON and other.device != PYTHON and 2 * _rate(other) >= _rate(problem):
        return other  # the tensors, rather than the objects around them
    # A row of tiny tensors has been given the figure of its objects, which may be the other row.
    overlaps = any(p.device == PYTHON and p.holder and p.holder.storages for p in (problem, other))
    if other.device != problem.device or overlaps:
        return problem
    details = replace(details_of(problem), row_count=details_of(problem).row_count + 1)
    per_second = _added(problem.bytes_per_second, other.bytes_per_second)
    if details.deadline and problem.bytes_per_second and per_second:
        seconds = details.deadline.seconds * problem.bytes_per_second / per_second
        details = replace(details, deadline=details.deadline._replace(seconds=seconds))
    return replace(
        problem,
        nbytes=problem.nbytes + other.nbytes,
        bytes_per_second=per_second,
        bytes_per_call=_added(problem.bytes_per_call, other.bytes_per_call),
        _details_=details,
    )


def each_cause_once(problems: list[Problem]) -> list[Problem]:
    """Merge the rows of one process that have the same cause, and leave out the trifling ones."""
    merged: list[tuple[Problem, set[Hashable]]] = []
    for problem in sorted(problems, key=_severity):
        causes = _causes(problem)
        at = next((at for at, (_, known) in enumerate(merged) if known & causes), None)
        if at is None:
            merged.append((problem, causes))
        else:
            merged[at] = _joined(merged[at][0], problem), merged[at][1] | causes
    found = [problem for problem, _ in merged]

    def is_trifling(problem: Problem) -> bool:
        alike = (_rate(each) for each in found if each.kind is problem.kind)
        return problem.device == PYTHON and _rate(problem) < MIN_SHARE * max(alike)

    found = [problem for problem in found if not is_trifling(problem)]
    return [problem for problem in found if not _is_of_weak_references(problem)] or found


def _is_of_weak_references(problem: Problem) -> bool:
    """Tell whether weak references pile up, as a registry's do when other objects leak."""
    end = details_of(problem.holder.path).end if problem.holder else None
    return end is not None and end.type_name in WEAK_REFERENCES


def _identity(problem: Problem) -> Hashable:
    """Return what is equal for the same problem in two ranks, or in two workers."""
    place = problem.lines[:1] or (problem.holder and problem.holder.fingerprint)
    return problem.kind, problem.device.partition(":")[0], place


def _across_processes(problems: Iterable[Problem]) -> list[Problem]:
    """Keep the worst of the problems that several processes have alike, worst first."""
    worst: dict[Hashable, Problem] = {}
    for problem in sorted(problems, key=_severity):
        first = worst.setdefault(_identity(problem), problem)
        if first is not problem and problem.pid == first.pid:
            worst[id(problem)] = problem
        elif first is not problem:
            details_of(first).others.append(details_of(problem).process)
    return sorted(worst.values(), key=_severity)


def diagnosis_of(found: list[ProcessFindings], extent: Extent) -> Diagnosis:
    """Build the diagnosis of a job from what has been found in each of its processes."""
    problems = _across_processes(problem for each in found for problem in each.problems)
    savings = _across_processes(saving for each in found for saving in each.savings)
    causes = {line for problem in problems for line in problem.lines[:1]}
    savings = [saving for saving in savings if not causes.intersection(saving.lines[:1])]
    doubts = dict.fromkeys(doubt for each in found for doubt in each.doubts)
    remarks = dict.fromkeys(remark for each in found for remark in each.remarks)
    growth = sum(each.growth for each in found)
    return Diagnosis(problems, savings, DiagnosisDetails(extent, [*doubts], [*remarks], growth))
