"""Gathers all that the report of one process shows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from heapgraph._wording import PYTHON
from heapgraph.analysis.cycles.listing import cycles
from heapgraph.analysis.diff.compare import diff
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.index.parallel import in_parallel
from heapgraph.analysis.overview.summary import origin, overview
from heapgraph.analysis.peak.breakdown import composition, tensor_shares
from heapgraph.analysis.peak.records import recorded_peak
from heapgraph.analysis.report.icicle import icicles, tree_of_objects
from heapgraph.analysis.report.judgement import judgement_of
from heapgraph.analysis.report.module_table import module_table
from heapgraph.analysis.report.questions import QuestionQueue
from heapgraph.analysis.report.segment_map import segment_map
from heapgraph.analysis.report.storage_table import ask_about_storages, storage_table
from heapgraph.analysis.timeline.trends import Series, timeline
from heapgraph.graph.peak_record import PeakRecord
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.diagnosis import Diagnosis
from heapgraph.results.holder import Holder, total_bytes
from heapgraph.results.overview import Overview
from heapgraph.results.report import Growth, HolderTable, PeakTable, Report, Trends
from heapgraph.results.timeline import Shape, Trend

MAX_HOLDERS = 50
MAX_STORAGES = 2000
MAX_TRENDS = 8  # for each device, and as many parts of resident memory
MIN_LEVEL_OBJECTS = 2**23  # bytes, for a band that never changes; imports make many smaller
PEAK_PLACE = 5  # of its parts, in the queue of questions


class ReportSources(NamedTuple):
    """What a report is made from."""

    attribution: Attribution
    diagnosis: Diagnosis  # of the whole job
    file: str | None = None
    peaks: Sequence[PeakRecord] = ()  # the one that the snapshot is of, if any
    earlier: Attribution | None = None
    earlier_file: str | None = None
    series: Series | None = None  # whose newest snapshot is this one


def report(sources: ReportSources, share: float = 1) -> Report:
    """Gather all the sections of one process's HTML report. A `share` below 1 shortens them."""
    attribution, questions = sources.attribution, QuestionQueue(sources.attribution)
    heap, summary = attribution.heap, overview(attribution)
    holders = _holders(summary, questions)
    growth = _growth(sources, sources.earlier, questions) if sources.earlier else None
    trends = sources.series and _trends(attribution, sources.series, questions)
    peak = _peak(attribution, sources.peaks[0], questions) if sources.peaks else None
    objects, asked = in_parallel(
        heap.graph,
        lambda: tree_of_objects(attribution),
        lambda: ask_about_storages(attribution, questions, int(MAX_STORAGES * share)),
    )
    trees, homes = icicles(attribution, objects, questions, share)
    per_device = share / max(len(summary.fragmentation), 1)
    segments = [segment_map(attribution, f, questions, per_device) for f in summary.fragmentation]
    modules = module_table(attribution, questions, share)
    answers = questions.answers(share)
    samples = len(sources.series.samples) if sources.series else 1
    parts = details_of(peak.peak).parts() if peak else {}
    judgement = judgement_of(sources.diagnosis, summary.origin.pid, samples, answers, parts)
    return Report(
        file=sources.file,
        diagnosis=sources.diagnosis,
        judgement=judgement,
        overview=summary,
        holders=holders,
        growth=growth,
        trends=trends,
        peak=peak,
        modules=modules,
        icicles=trees,
        segments=segments,
        cycles=details_of(cycles(heap, with_arrays=True)).census(),
        storages=storage_table(attribution, asked, homes),
        answers=[replace(answer, judgement=judgement) for answer in answers],
    )


def _holders(summary: Overview, questions: QuestionQueue) -> HolderTable:
    """Tabulate the largest holders, of tensors or objects, less libraries' constants."""
    listings = summary.holders, summary.python_holders
    is_minor = details_of(summary.holders).is_minor
    assert is_minor is not None
    shown: list[Holder] = [summary.holders[at] for at in np.flatnonzero(~is_minor)[:MAX_HOLDERS]]
    shown += summary.python_holders[:MAX_HOLDERS]
    shown = sorted(shown, key=lambda holder: -total_bytes(holder))[:MAX_HOLDERS]
    entries = [questions.about_holder(holder, rank) for rank, holder in enumerate(shown)]
    total = sum(int(details_of(each).sizes.sum()) for each in listings)
    others = sum(map(len, listings)) - len(shown)
    return HolderTable(entries, others, total - sum(map(total_bytes, shown)))


def _growth(sources: ReportSources, earlier: Attribution, questions: QuestionQueue) -> Growth:
    """Build the report's section on what grew since an earlier snapshot."""
    change = diff(sources.attribution, earlier)
    sizes = details_of(change.grown).sizes
    ranked = np.argsort(-sizes, kind="stable")
    entries = [
        questions.about_part(change.grown[at], rank, is_growth=True)
        for rank, at in enumerate(ranked[:MAX_HOLDERS].tolist())
    ]
    rest = sizes[ranked[MAX_HOLDERS:]]
    table = HolderTable(entries, len(rest), int(rest.sum()))
    return Growth(origin(earlier.heap.graph), sources.earlier_file, change, table)


def _peak(attribution: Attribution, record: PeakRecord, questions: QuestionQueue) -> PeakTable:
    """Build the report's section on a recorded peak: its parts, and its idle holders."""
    peak = recorded_peak(attribution, record)
    findings = enumerate(details_of(peak).idle().findings)
    idle = [questions.about_part(each.holder, at, idle=each) for at, each in findings]
    parts = composition(attribution.heap, tensor_shares(attribution, record.device))
    keys = {
        name: questions.about_storages(rows.storages, f"At the peak: {name}", PEAK_PLACE)
        for name, rows in parts.items()
        if rows.nbytes.any()
    }
    return PeakTable(peak, idle, keys)


def _highest_bytes(trend: Trend) -> int:
    return max(point.nbytes for point in trend.series)


def _interest(trend: Trend) -> tuple[bool, int]:
    """Return a sort key that is lowest for the largest of the trends that change."""
    return details_of(trend).shape is Shape.LEVEL, -_highest_bytes(trend)


def _chart_of(trend: Trend) -> tuple[str | None, bool]:
    """Return what is equal for the trends that share a chart's limit on bands."""
    return details_of(trend).device, details_of(trend).is_gpu_part


def _is_worth_a_band(trend: Trend) -> bool:
    """Tell whether a trend is charted: not if it is level, and ends empty or with few objects."""
    details = details_of(trend)
    if details.shape is not Shape.LEVEL:
        return True
    return trend.series[-1].nbytes > (MIN_LEVEL_OBJECTS if details.device == PYTHON else 0)


def _trends(attribution: Attribution, series: Series, questions: QuestionQueue) -> Trends:
    """Choose the trends to chart: those that leak, then those that change, then the largest."""
    found = timeline(series._replace(newest=Lazy(lambda: attribution)))
    details, shown = details_of(found), list(found.growing[: 2 * MAX_TRENDS])
    for trends in (details.holders, *(gpu.parts for gpu in details.gpus), details.parts):
        for trend in sorted(trends, key=_interest):
            alike = sum(_chart_of(each) == _chart_of(trend) for each in shown)
            if trend not in shown and alike < MAX_TRENDS and _is_worth_a_band(trend):
                shown.append(trend)
    shown.sort(key=lambda trend: not trend.series[-1].nbytes)  # what is gone has no answer
    keys = [
        questions.about_holder(trend.holder, rank).key if trend.holder else ""
        for rank, trend in enumerate(shown)
    ]
    return Trends(found, list(zip(shown, keys, strict=True)), series.files)
