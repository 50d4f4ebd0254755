"""Decides whether workers with too few snapshots to be judged leave the verdict open.

One that has ended has returned its memory. One that lasts and grows may leak, and its parent's
figure for it cannot show that: a snapshot's child shares, and so hides, a worker's private memory.
"""

from collections.abc import Sequence

from heapgraph._wording import counted, format_size
from heapgraph.analysis.diagnosis.verdict import ProcessFindings
from heapgraph.analysis.timeline.samples import Sample
from heapgraph.analysis.timeline.shapes import shape_of
from heapgraph.analysis.timeline.trends import (
    MIN_COPIED_BYTES,
    MIN_OTHER_PART_GAIN,
    MIN_PART_BYTES,
    Series,
)
from heapgraph.results.timeline import MIN_SAMPLES, Point, Shape

GROWING = "A worker has gained {}, but has too few snapshots to show why. Watch the job for longer."


def _steady_gain(samples: Sequence[Sample], pid: str) -> int:
    """Return the resident memory that a process's child has gained, if steadily and notably."""
    points = [Point(each.created, each.children[pid]) for each in samples if pid in each.children]
    gained = points[-1].nbytes - points[0].nbytes
    if len(points) < MIN_SAMPLES or gained < MIN_OTHER_PART_GAIN:
        return 0
    return gained if shape_of(points, MIN_PART_BYTES)[0] is Shape.STEADY else 0


class BriefWorkers:
    """Gathers what a job's processes know of those workers, in any order."""

    def __init__(self, device: str | None) -> None:
        self._counts_host = device is None  # as for any part of resident memory
        self._copied: list[tuple[str, int]] = []  # each one's pid, and `Sample.copied` if notable
        self._gains: dict[str, int] = {}  # of every descendant in a process's last snapshot

    def add(self, series: Series, *, is_worker: bool) -> None:
        last = series.samples[-1]
        for pid in last.children if self._counts_host else ():
            self._gains[pid] = max(self._gains.get(pid, 0), _steady_gain(series.samples, pid))
        if is_worker and len(series.samples) < MIN_SAMPLES:
            copied = last.copied if last.copied >= MIN_COPIED_BYTES else 0
            self._copied.append((str(series.pid), copied))

    def findings(self) -> ProcessFindings:
        """Return a doubt if one of them lasts and grows, and otherwise a remark on them all."""
        gains = (self._gains[pid] + copied for pid, copied in self._copied if pid in self._gains)
        if most := max(gains, default=0):
            return ProcessFindings(doubts=[GROWING.format(format_size(most))])
        remark = f"{counted(len(self._copied), 'worker')} had too few snapshots to be judged."
        return ProcessFindings(remarks=[remark] if self._copied else [])
