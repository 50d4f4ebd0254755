"""Judges one process by its snapshots over time."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median_high

from heapgraph._wording import PYTHON, format_size
from heapgraph.analysis.diagnosis.copying import copying_problem
from heapgraph.analysis.diagnosis.in_malloc import with_parts_charged
from heapgraph.analysis.diagnosis.moment import garbage_rows, piled_up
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
from heapgraph.analysis.diagnosis.threads import PilingThreads, with_threads_once
from heapgraph.analysis.diagnosis.verdict import ProcessFindings, each_cause_once
from heapgraph.analysis.gpu.causes import advice_on, part_text
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.host.causes import findings_in, whole_amounts
from heapgraph.analysis.timeline.bounds import filling_of
from heapgraph.analysis.timeline.samples import Sample
from heapgraph.analysis.timeline.trends import CHILDREN, Series, warm_up_end
from heapgraph.graph.gpu_record import GpuPart
from heapgraph.graph.parts import Part
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.diagnosis import Problem, ProblemKind
from heapgraph.results.gpu import UnownedPart
from heapgraph.results.host import HostCause
from heapgraph.results.timeline import MIN_SAMPLES, Shape, Timeline, Trend, gain
from heapgraph.results.verdict import Verdict

MIN_GARBAGE_BYTES, MIN_GARBAGE_SHARE = 2**20, 0.05  # of all the tensors' memory
IN_BRIEF_CHILDREN = "Its workers have too few snapshots to show why. Watch the job for longer."
CHILDREN_GREW = "Its workers gained {} while they could be measured. Watch the job for longer."
MIN_UNSEEN_BYTES = 2**27
UNSEEN_CHILDREN = (
    "This process has no tensors, and its children, with {}, have too few snapshots to be judged. "
    "Watch the job under `heapgraph diagnose` for longer, while they work."
)
FREE_SPACE_CAUSES = HostCause.ARENAS, HostCause.UNTRIMMED


def _known_cause(attribution: Attribution, part: str) -> str | None:
    """Return the advice on a known cause that would make a part of resident memory grow."""
    causes = FREE_SPACE_CAUSES if part == Part.MALLOC_FREE else (HostCause.KERNEL_CACHE,)
    findings = findings_in(attribution, whole_amounts(attribution.heap))
    return next((each.advice for each in findings if each.cause in causes), None)


def _gpu_problem(evidence: SnapshotEvidence, trend: Trend, series: Series) -> Problem:
    """Describe a part of a GPU's memory that grows, although no holder does."""
    graph, device = evidence.heap.graph, details_of(trend).device or ""
    samples = series.samples[len(series.samples) // 3], series.samples[-1]
    earlier, now = (each.plans.get(device, 0) for each in samples)
    advice = advice_on(graph, device, trend.name, new_plans=now - earlier)
    text = part_text(graph, device, trend.name)
    growth = UnownedPart(device, trend.name, gain(trend), text, advice)
    return gpu_leak(evidence, growth, Pace(trend.bytes_per_second))


def _resident_problem(evidence: SnapshotEvidence, trend: Trend, series: Series) -> Problem:
    """Describe a part of resident memory that grows, although no holder does."""
    advice: str | None
    if trend.name == CHILDREN:
        advice = IN_BRIEF_CHILDREN if series.has_saved_children else IN_CHILDREN
    else:
        advice = _known_cause(evidence.attribution, trend.name)
    if advice is None and trend.name in (Part.OTHER_MALLOC, Part.OTHER_MAPPINGS):
        advice = IN_NATIVE_CODE
    summary = f"Resident memory has gained {format_size(gain(trend))} in {trend.name}."
    return unowned_problem(evidence, gain(trend), Pace(trend.bytes_per_second), summary, advice)


def _part_problem(evidence: SnapshotEvidence, trend: Trend, series: Series) -> Problem:
    """Describe a part that grows, with the command that compares the first and the last file."""
    if details_of(trend).is_gpu_part:
        problem = _gpu_problem(evidence, trend, series)
    else:
        problem = _resident_problem(evidence, trend, series)
    arguments: list[object] = (
        ["diff", series.files[0], series.files[-1]] if series.files[1:] else []
    )
    details = replace(details_of(problem), part=trend.name, command=Lazy(lambda: arguments))
    return replace(problem, _details_=details)


def _leak(evidence: SnapshotEvidence, trend: Trend, series: Series) -> Problem:
    if (holder := trend.holder) is None:
        return _part_problem(evidence, trend, series)
    is_garbage = evidence.heap.verdict(holder.path.root.id) == Verdict.GARBAGE
    kind = ProblemKind.GARBAGE if is_garbage else ProblemKind.LEAK
    problem = holder_problem(kind, evidence, holder, Pace(trend.bytes_per_second))
    filling = filling_of(evidence.attribution, holder)
    return problem if filling is None else with_evidence(problem, filling.sentence)


def too_few_snapshots(count: int) -> str:
    start = "One snapshot" if count == 1 else f"{count} snapshots"
    return f"{start} cannot tell a leak from warm-up. That takes {MIN_SAMPLES} of one process."


def _most_tensor_bytes(samples: Sequence[Sample]) -> int:
    """Return the most bytes that the holders of tensors and arrays have in any one sample."""
    return max(
        sum(n for key, n in s.sizes.items() if s.devices.get(key) != PYTHON) for s in samples
    )


def _recurring_garbage(series: Series, device: str | None) -> list[Problem]:
    """Find the cycles that hold tensors, if most snapshots have some, and more keeps coming."""
    sizes = [sample.garbage for sample in series.samples]
    least = max(MIN_GARBAGE_BYTES, MIN_GARBAGE_SHARE * _most_tensor_bytes(series.samples))
    rises = sum(later > earlier for earlier, later in pairwise(sizes))
    if max(sizes) < least or rises < 2 or 2 * sum(map(bool, sizes)) < len(sizes):
        return []
    amounts = {sample.created: sample.garbage for sample in series.samples}
    source = max(series.sources, key=lambda each: amounts.get(each.created, 0))
    evidence = SnapshotEvidence(source.open(), source.file)
    rows = garbage_rows(evidence, device)[:MAX_ROWS]
    return [holder_problem(ProblemKind.GARBAGE, evidence, row, Pace()) for row in rows]


def _gain_since(trend: Trend, time: float) -> int:
    sizes = [point.nbytes for point in trend.series if point.time >= time]
    return max(sizes[-1] - sizes[0], 0) if sizes else 0


def _leaks(series: Series, trends: list[Trend], threads: PilingThreads) -> list[Problem]:
    if not trends:
        return []
    evidence = SnapshotEvidence(series.newest(), series.sources[-1].file)
    problems = [threads.blamed(_leak(evidence, t, series), t) for t in trends[:MAX_ROWS]]
    return with_parts_charged(with_threads_once(problems), evidence)


def unseen_children_doubts(samples: Sequence[Sample]) -> list[str]:
    """Write that a launcher cannot vouch for its job: it has no tensors, and large children."""
    has_tensors = _most_tensor_bytes(samples) >= 2**20
    nbytes = median_high(each.in_children for each in samples)
    if has_tensors or nbytes < MIN_UNSEEN_BYTES:
        return []
    return [UNSEEN_CHILDREN.format(format_size(nbytes))]


def _hidden_growth_doubts(series: Series, timeline: Timeline) -> list[str]:
    """Write that workers were growing until their own snapshots, which are too few, hid that."""
    if not series.samples[-1].has_saving_children:
        return []
    unclear = (t for t in details_of(timeline).parts if details_of(t).shape is Shape.UNCLEAR)
    gains = [gain(each) for each in unclear if each.name == CHILDREN]
    return [CHILDREN_GREW.format(format_size(nbytes)) for nbytes in gains]


def judge_series(
    series: Series, timeline: Timeline, device: str | None, *, has_watched_children: bool
) -> ProcessFindings:
    """Find a process's leaks and garbage. `timeline` is that of its series, for `device`.

    The growth of its children is left to their own snapshots, if `has_watched_children`.
    """
    details = details_of(timeline)
    if len(series.samples) < MIN_SAMPLES:
        problems = piled_up(SnapshotEvidence(series.newest(), series.sources[-1].file), device)
        grown = (f" {t.name} has gained {format_size(gain(t))}." for t in timeline.growing[:1])
        doubt = too_few_snapshots(len(series.samples)) + "".join(grown)
        return ProcessFindings(each_cause_once(problems), [], [doubt], details.remarks)
    growing, threads = list(timeline.growing), PilingThreads(series)
    if device is None and all(trend.name != Part.STACKS for trend in growing):
        growing += threads.growing_stacks(details.parts)
    copying = {trend: found for trend in growing if (found := copying_problem(series, trend))}
    if has_watched_children:  # whose snapshots show all other growth
        growing = [trend for trend in growing if trend.name != CHILDREN or trend in copying]
    others = [trend for trend in growing if trend not in copying]
    problems = [*copying.values(), *_leaks(series, others, threads)]
    if all(problem.kind is not ProblemKind.GARBAGE for problem in problems):
        problems += _recurring_garbage(series, device)
    doubtful = [t for t in details.holders if details_of(t).shape in (Shape.SLIGHT, Shape.UNCLEAR)]
    doubtful += [
        trend
        for gpu in details.gpus
        for trend in gpu.unexplained
        if trend.name == GpuPart.MERGED and trend.bytes_per_second
    ]
    growth = sum(_gain_since(trend, warm_up_end(timeline)) for trend in growing + doubtful)
    doubts = list(details.doubts)
    if not has_watched_children:
        doubts += unseen_children_doubts(series.samples) + _hidden_growth_doubts(series, timeline)
    return ProcessFindings(each_cause_once(problems), [], doubts, details.remarks, growth)
