"""Makes a timeline from the samples of one process."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from heapgraph._devices import device_matches
from heapgraph._wording import PYTHON, format_size, printable
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.printed import target_for
from heapgraph.analysis.timeline.samples import MOST_HOLDERS, Sample, expression_in, holders_by_key
from heapgraph.analysis.timeline.shapes import shape_of, shape_within_step
from heapgraph.analysis.timeline.tracks import Track, points_of, tracks_in
from heapgraph.graph.parts import Part
from heapgraph.libraries.table import Role
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.holder import Holder
from heapgraph.results.timeline import (
    FEWEST_SAMPLES,
    Point,
    Shape,
    Timeline,
    TimelineDetails,
    Trend,
    TrendDetails,
    gain,
    spread,
)

# A smaller change is none.
LEAST_OF_STORAGES, LEAST_OF_OBJECTS, LEAST_OF_PARTS = 2**16, 2**18, 2**22
BESIDE_OWN = 0.05  # of the snapshots that are kept: what they have in blocks that are not counted
CHILDREN, RESIDENT = "child processes' own memory", "resident memory"
# The devices whose holders a part's growth belongs to, if they grew by about as much.
EXPLAINED_BY: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((Part.TENSORS, Part.SHARED, Part.PINNED, Part.FILES), ("cpu",)),
    **dict.fromkeys((Part.OBJECTS, Part.PYTHON_FREE), (PYTHON,)),
    Part.MALLOC_FREE: ("cpu", PYTHON),  # the gaps between what is kept
}


class Series(NamedTuple):
    """What a timeline is made from."""

    name: str
    pid: int
    rank: int | None
    samples: Sequence[Sample]  # in order
    digests: int  # how many of those have no file any more
    files: Sequence[str]  # of the others, if they came from files
    newest: Lazy[Attribution]  # of the last sample
    notes: list[str]


def _of_track(
    track: Track, samples: Sequence[Sample], holder: Callable[[], Holder | None]
) -> Trend:
    points = points_of(track, samples)
    least = LEAST_OF_OBJECTS if track.device == PYTHON else LEAST_OF_STORAGES
    is_in_pass = track.key in samples[-1].temporaries
    is_of_step = is_in_pass or track.name.endswith(f" ({Role.GRADIENTS.title})")
    shape, rate = (shape_within_step if is_of_step else shape_of)(points, least)
    is_temporary = is_in_pass and len(samples) - 2 not in track.sizes
    details = TrendDetails(shape, printable(track.device), Lazy(holder), is_temporary)
    return Trend(printable(track.name), rate, points, details)


def _of_holders(series: Series, device: str | None) -> list[Trend]:
    newest = Lazy(lambda: holders_by_key(series.newest()))

    def holder_by(key: str) -> Holder | None:
        return newest().get(key)

    trends = [
        _of_track(track, series.samples, partial(holder_by, track.key))
        for track in tracks_in(series.samples)
        if device_matches(track.device, device)
    ]
    with_storages = [trend for trend in trends if details_of(trend).device != PYTHON]
    return [
        trend
        for trend in trends
        if details_of(trend).device != PYTHON or not any(_wraps(trend, t) for t in with_storages)
    ]


def _wraps(objects: Trend, storages: Trend) -> bool:
    """Whether these are only the objects around those tensors, and so no second leak."""
    outer, inner = objects.name, expression_in(storages.name)
    is_above = inner == outer or inner.startswith((f"{outer}.", f"{outer}[", f"{outer} > "))
    return (is_above or outer.startswith(f"{inner}.grad_fn")) and gain(storages) >= gain(objects)


def _least_change(name: str, samples: Sequence[Sample]) -> int:
    """Of a part of resident memory. Looking itself may have changed it by less."""
    by_looking = 0
    if name in (RESIDENT, Part.MALLOC_FREE):
        by_looking = max((sample.left_free for sample in samples), default=0)
    elif name == Part.OTHER_MALLOC:
        by_looking = int(BESIDE_OWN * max(sample.parts.get(Part.OWN, 0) for sample in samples))
    return max(LEAST_OF_PARTS, by_looking)


def _of_parts(samples: Sequence[Sample]) -> list[Trend]:
    def trend(name: str, sizes: list[int]) -> Trend:
        points = [Point(each.created, nbytes) for each, nbytes in zip(samples, sizes, strict=True)]
        shape, rate = shape_of(points, _least_change(name, samples))
        details = TrendDetails(shape, None, Lazy(lambda: None), is_temporary=False)
        return Trend(printable(name), rate, points, details)

    names = dict.fromkeys(name for sample in samples for name in sample.parts)
    return [
        trend(RESIDENT, [sum(each.parts.values()) for each in samples]),
        trend(CHILDREN, [each.in_children for each in samples]),
        *(trend(name, [each.parts.get(name, 0) for each in samples]) for name in names),
    ]


def _unexplained(parts: list[Trend], holders: list[Trend]) -> list[Trend]:
    """The parts that grow steadily, for which no holder is to blame."""
    rates = Counter[str | None]()
    for trend in holders:
        rates[details_of(trend).device] += int(trend.bytes_per_second)
    return [
        trend
        for trend in parts
        if trend.name not in (RESIDENT, Part.OWN)
        and trend.bytes_per_second > 2 * sum(rates[d] for d in EXPLAINED_BY.get(trend.name, ()))
    ]


def _seconds_left(samples: Sequence[Sample], growing: list[Trend]) -> float | None:
    """Until the process and its children have all of the cgroup's limit."""
    used = [Point(each.created, sum(each.parts.values()) + each.in_children) for each in samples]
    _, rate = shape_of(used, _least_change(RESIDENT, samples))
    on_host = (t for t in growing if details_of(t).device in (None, PYTHON, "cpu"))
    rate = max(rate, sum(trend.bytes_per_second for trend in on_host))  # the total is noisier
    limit = samples[-1].limit if samples else 0
    return max(limit - used[-1].nbytes, 0) / rate if limit and rate > 0 else None


def command_for(series: Series, trend: Trend | None) -> list[object]:
    """The arguments of the command that explains a trend; none without files."""
    if trend is None or not series.files:
        return []
    if trend.holder is not None:
        return ["retainers", series.files[-1], target_for(series.newest(), trend.holder)]
    return ["diff", series.files[0], series.files[-1]] if len(series.files) > 1 else []


def _notes(samples: Sequence[Sample]) -> list[str]:
    notes = []
    if len(samples) < FEWEST_SAMPLES:
        notes.append(f"{len(samples)} snapshots are too few to tell a leak from warm-up.")
    if len({sample.was_searched for sample in samples}) > 1:
        notes.append(
            "Only some of the snapshots searched native memory, so what that finds comes and goes. "
            "Take them all with native=True."
        )
    if ceiling := max(samples[-1].ceilings.values(), default=0):
        notes.append(
            f"Only the {MOST_HOLDERS} largest holders are followed. The others have at most "
            f"{format_size(ceiling)} each."
        )
    return notes


def timeline(series: Series, device: str | None = None) -> Timeline:
    """With a device, only its holders; and resident memory only if they can be in it."""
    is_host = device in (None, PYTHON, "cpu")
    measured = [sample for sample in series.samples if sample.parts and is_host]
    holders, parts = _of_holders(series, device), _of_parts(measured) if measured else []
    steady = [trend for trend in holders if details_of(trend).shape is Shape.STEADY]
    growing = steady + (_unexplained(parts, steady) if device is None else [])
    growing.sort(key=lambda trend: -trend.bytes_per_second)
    worst = next((trend for trend in growing if trend.name != CHILDREN), next(iter(growing), None))
    details = TimelineDetails(
        name=printable(series.name, 80),
        pid=series.pid,
        rank=series.rank,
        times=[sample.created for sample in series.samples],
        digests=series.digests,
        holders=sorted(holders, key=lambda trend: -spread(trend)),
        resident=parts[0] if parts else None,
        parts=sorted(parts[1:], key=lambda trend: -spread(trend)),
        limit=series.samples[-1].limit,
        seconds_left=_seconds_left(measured, growing),
        has_growing_children=any(trend.name == CHILDREN for trend in growing),
        command=Lazy(lambda: command_for(series, worst)),
        notes=series.notes + _notes(series.samples),
    )
    return Timeline(growing, details)


def own_rate(found: Timeline) -> float:
    """The bytes per second by which a process grows, without its children."""
    return sum(trend.bytes_per_second for trend in found.growing if trend.name != CHILDREN)
