"""Finds forked workers that copy a dataset, by their own snapshots or by their parent's."""

from dataclasses import replace

from heapgraph._wording import format_size
from heapgraph.analysis.diagnosis.problems import Pace, SnapshotEvidence, unowned_problem
from heapgraph.analysis.host.causes import copied_dataset
from heapgraph.analysis.timeline.trends import CHILDREN, COPIES, Series
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Problem
from heapgraph.results.timeline import Trend, gain

SUMMARIES = {
    CHILDREN: "Its workers have gained {} of private memory.",
    COPIES: "It has gained {} of private memory.",
}


def copying_problem(series: Series, trend: Trend) -> Problem | None:
    """Describe a trend as the copying of a dataset, if that is most of it, and went on of late.

    The dataset bounds such growth, so the problem has no deadline.
    """
    end, first, last = trend.series[-1].time, series.samples[0], series.samples[-1]
    source = next((each for each in reversed(series.sources) if each.created <= end), None)
    if trend.name not in SUMMARIES or source is None or 2 * end < first.created + last.created:
        return None
    attribution = series.newest() if source is series.sources[-1] else source.open()
    found = copied_dataset(attribution)
    if found is None or 2 * found.nbytes < gain(trend):
        return None
    evidence, pace = SnapshotEvidence(attribution, source.file), Pace(trend.bytes_per_second)
    summary = SUMMARIES[trend.name].format(format_size(gain(trend)))
    problem = unowned_problem(evidence, gain(trend), pace, summary, found.advice)
    return replace(problem, _details_=replace(details_of(problem), deadline=None))
