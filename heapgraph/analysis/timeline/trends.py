"""Makes a timeline from the samples of one process."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import dropwhile
from typing import NamedTuple

from heapgraph._devices import device_matches
from heapgraph._wording import PYTHON, format_rate, format_size, printable
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.printed import target_for
from heapgraph.analysis.timeline.bounds import bound_of, eviction_doubt, filling_of, host_capacity
from heapgraph.analysis.timeline.gpu_trends import (
    driver_doubts,
    gpu_doubts,
    gpu_trends,
    leaking_parts,
)
from heapgraph.analysis.timeline.samples import (
    MAX_HOLDERS,
    HolderTrack,
    Sample,
    holders_by_key,
    points_of,
    tracks_in,
)
from heapgraph.analysis.timeline.shapes import (
    NOISE,
    evened_by_entries,
    is_slight,
    late_gain,
    shape_by_evidence,
    shape_of,
    shape_within_step,
)
from heapgraph.graph.parts import Part
from heapgraph.libraries.registry import ALL_RULES
from heapgraph.libraries.table import Role
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.holder import Holder
from heapgraph.results.timeline import (
    MIN_SAMPLES,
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
MIN_STORAGE_BYTES, MIN_OBJECT_BYTES, MIN_PART_BYTES = 2**16, 2**18, 2**22
# Steady growth of less is slight. A log of each step's loss, for one, is no problem.
MIN_OBJECT_GAIN, MIN_OTHER_PART_GAIN = 2**20, 2**23
MIN_DOUBTFUL_BYTES = 2**25  # of a part that has risen, but not often enough
SETTLING_SHARE, MAX_SETTLING_BYTES = 0.25, 2**28  # of the other parts: see `_min_gain`
MIN_COPIED_BYTES = 2**25  # since a worker was forked, which is long before its first snapshot
MAX_REMARKS = 2
SLOWED = Shape.WARM_UP, Shape.FILLED, Shape.ONE_STEP
MAX_GAPS = 32  # times what a container has gained, that malloc's free space may gain because of it
PAGE_PADDING = 0.04  # of a block: glibc rounds those of 128 KiB or more up to a page
OVERHEAD = 0.3  # other mallocs round by up to a quarter, and nodes have had up to a sixth more
BESIDE_OWN = 0.05  # of the snapshots that are kept: what they have in blocks that are not counted
CHILDREN, RESIDENT = "child processes' own memory", "resident memory"
COPIES = "copies of its parent's objects"  # which take the place of pages that were resident too
MIN_PART_GAIN: dict[str, int] = dict.fromkeys((CHILDREN, Part.MALLOC_FREE, Part.PYTHON_FREE), 2**25)
# The devices whose holders a part's growth belongs to, if they grew by about as much.
EXPLAINED_BY: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((Part.TENSORS, Part.SHARED, Part.PINNED, Part.FILES), ("cpu",)),
    **dict.fromkeys((Part.OBJECTS, Part.PYTHON_FREE, COPIES), (PYTHON,)),
    Part.MALLOC_FREE: ("cpu", PYTHON),  # the gaps between what is kept
}


class Source(NamedTuple):
    """A snapshot of a series, which is opened when it is needed."""

    created: float
    file: str | None
    open: Callable[[], Attribution]


class Series(NamedTuple):
    """The samples of one process over time, from which a timeline is made."""

    name: str
    pid: int
    rank: int | None
    samples: Sequence[Sample]  # in order
    digests: int  # how many of those have no file any more
    files: Sequence[str]  # of the others, if they came from files
    newest: Lazy[Attribution]  # of the last sample
    notes: list[str]
    sources: Sequence[Source] = ()  # the snapshots that can be opened again
    has_saved_children: bool = False  # some of its child processes have snapshots too


def _screened(track: HolderTrack, points: list[Point], rate: float) -> Shape:
    """Judge whether a holder whose series looks steady has grown enough, and often enough."""
    if is_slight(points, rate, MIN_OBJECT_GAIN if track.device == PYTHON else 0):
        return Shape.SLIGHT
    counts = list(track.counts.values())[-MIN_SAMPLES:]
    gains_entries = not counts or (counts == sorted(counts) and counts[-1] > counts[0])
    return shape_by_evidence(points, gains_entries=gains_entries)


def _is_bounded_by_parameters(track: HolderTrack, samples: Sequence[Sample]) -> bool:
    """Tell whether gradients have grown only as more of one model's parameters have got theirs.

    Snapshots can catch backward passes ever further on. A sparse gradient grows by itself instead.
    """
    if track.role != Role.GRADIENTS.title or len(set(track.counts.values())) < 2:
        return False
    weights = Role.PARAMETERS.title, track.expression
    last = samples[-1]
    keys = [
        key for key in last.sizes if (last.roles.get(key), last.expressions.get(key)) == weights
    ]
    has_grown = any(s.sizes.get(k, last.sizes[k]) < last.sizes[k] for s in samples for k in keys)
    return not has_grown and max(track.sizes.values()) <= sum(last.sizes[key] for key in keys)


def _holder_trend(track: HolderTrack, series: Series, newest: Lazy[dict[str, Holder]]) -> Trend:
    """Build one holder's `Trend`: its sizes over time, their shape and their rate of growth."""
    samples, holder = series.samples, Lazy(lambda: newest().get(track.key))
    points, remark = points_of(track, samples), ""
    min_change = MIN_OBJECT_BYTES if track.device == PYTHON else MIN_STORAGE_BYTES
    is_in_pass = track.key in samples[-1].temporaries
    is_of_step = is_in_pass or track.role == Role.GRADIENTS.title
    shape, rate = (shape_within_step if is_of_step else shape_of)(points, min_change)
    if shape is Shape.STEADY and _is_bounded_by_parameters(track, samples):
        shape = Shape.SAWTOOTH
    judged = points
    if track.device == PYTHON and shape in SLOWED:
        evened = evened_by_entries(points, list(track.counts.values()))
        if evened and (found := shape_of(evened, min_change))[0] is Shape.STEADY:
            judged, (shape, rate) = evened, found
    if shape is Shape.STEADY and len(samples) >= MIN_SAMPLES:
        shape = _screened(track, judged, rate)
    name = printable(track.name)
    if shape is Shape.SLIGHT:
        remark = f"{name} grows by {format_rate(rate)}, which is too little to matter so far."
    elif shape is Shape.UNCLEAR:
        remark = f"{name} has grown of late, but too few times to tell. Watch it for longer."
    if shape in (Shape.STEADY, Shape.UNCLEAR) and track.counts and (row := holder()):
        # If the container has stayed as long, what grows is inside an entry.
        was_filling = len(track.lengths) == 1 or len(set(track.lengths[-MIN_SAMPLES:])) > 1
        filling = filling_of(series.newest(), row) if was_filling else None
        if filling is not None and filling.will_fit:
            shape, remark = Shape.FILLING, filling.sentence
        elif filling is None and (doubt := eviction_doubt(series.newest().heap, row)):
            shape, remark = Shape.UNCLEAR, doubt
    is_temporary = is_in_pass and len(samples) - 2 not in track.sizes
    details = TrendDetails(
        shape, printable(track.device), holder, is_temporary, remark, role=track.role
    )
    return Trend(name, rate if shape is Shape.STEADY else 0.0, points, details)


def _holder_trends(series: Series, device: str | None) -> tuple[list[Trend], list[Trend]]:
    """Build the trend of each holder on a device, or on all.

    The second list has the objects around growing tensors, which are no second leak.
    """
    newest = Lazy(lambda: holders_by_key(series.newest()))
    trends = {
        track: _holder_trend(track, series, newest)
        for track in tracks_in(series.samples)
        if device_matches(track.device, device)
    }
    tensors = [(t.expression, gain(trend)) for t, trend in trends.items() if t.device != PYTHON]
    holders, wrappers = list[Trend](), list[Trend]()
    for track, trend in trends.items():
        is_wrapper = track.device == PYTHON and any(
            _wraps(track.expression, path) and n >= gain(trend) for path, n in tensors
        )
        (wrappers if is_wrapper else holders).append(trend)
    return holders, wrappers


def _wraps(objects: str, tensors: str) -> bool:
    """Tell whether objects at one path contain the tensors at another, or are in their graph."""
    is_above = f"{tensors}.".startswith((f"{objects}.", f"{objects}[", f"{objects} > "))
    return is_above or any(objects.startswith(f"{tensors}.{n}") for n in ALL_RULES.graph_references)


def _min_change(name: str, samples: Sequence[Sample]) -> int:
    """Return the smallest change in a part of resident memory that snapshots cannot cause."""
    by_looking = 0
    if name in (RESIDENT, Part.MALLOC_FREE):
        by_looking = max((sample.left_free for sample in samples), default=0)
    elif name == Part.OTHER_MALLOC:
        by_looking = int(BESIDE_OWN * max(sample.parts.get(Part.OWN, 0) for sample in samples))
    return max(MIN_PART_BYTES, by_looking)


def _min_gain(name: str, samples: Sequence[Sample]) -> int:
    """Return the gain below which a part's steady growth is slight.

    malloc's free space rises for a job's first steps, until its gaps can serve every request.
    """
    least = MIN_PART_GAIN.get(name, MIN_OTHER_PART_GAIN)
    if name != Part.MALLOC_FREE:
        return least
    in_use = sum(nbytes for part, nbytes in samples[-1].parts.items() if part != name)
    return max(least, min(int(SETTLING_SHARE * in_use), MAX_SETTLING_BYTES))


def _with_children_measured(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Keep the samples from the workers' start until just before their end, unless one saved."""
    has_just_ended = len(samples) > 1 and samples[-2].children and not samples[-1].in_children
    kept = samples[:-1] if has_just_ended else samples
    kept = list(dropwhile(lambda each: not each.in_children, kept))
    return [each for each in kept if not each.has_saving_children] or samples[-1:]


def _resident_trends(samples: Sequence[Sample]) -> list[Trend]:
    """Build the trends of resident memory: its total, what is private to forks, and each part."""

    def trend(name: str, sizes: list[int], taken: Sequence[Sample] = samples) -> Trend:
        points = [Point(each.created, nbytes) for each, nbytes in zip(taken, sizes, strict=True)]
        shape, rate = shape_of(points, _min_change(name, samples))
        remark = ""
        if shape is Shape.STEADY and len(samples) >= MIN_SAMPLES:
            slight = is_slight(points, rate, _min_gain(name, samples))
            shape = Shape.SLIGHT if slight else shape_by_evidence(points, gains_entries=False)
        if shape is Shape.UNCLEAR and sizes[-1] - sizes[1] >= MIN_DOUBTFUL_BYTES:
            remark = f"{name} grew of late, but too few times to tell. Watch the job for longer."
        details = TrendDetails(shape, None, Lazy(lambda: None), False, remark.capitalize())
        return Trend(printable(name), rate if shape is Shape.STEADY else 0.0, points, details)

    names = dict.fromkeys(name for sample in samples for name in sample.parts)
    copied = [each.copied for each in samples]
    # One worker that saves need not hide the growth of another, so all the samples count too.
    children = (
        trend(CHILDREN, [each.in_children for each in taken], taken)
        for taken in (_with_children_measured(samples), samples)
    )
    return [
        trend(RESIDENT, [sum(each.parts.values()) for each in samples]),
        max(children, key=lambda each: bool(each.bytes_per_second)),
        *([trend(COPIES, copied)] if max(copied) >= MIN_COPIED_BYTES else []),
        *(trend(name, [each.parts.get(name, 0) for each in samples]) for name in names),
    ]


def _is_overhead(series: Series, part: Trend, gains: Counter[str | None]) -> bool:
    """Tell whether a part may have gained only the unmeasured rest of what holders have gained.

    That is malloc's padding of their blocks, and the vectors inside autograd nodes.
    """
    if part.name != Part.OTHER_MALLOC:
        return False
    padding = PAGE_PADDING if series.newest().heap.graph.facts.malloc == "glibc" else OVERHEAD
    return late_gain(list(part.series)) <= padding * gains["cpu"] + OVERHEAD * gains[PYTHON]


def _unexplained(series: Series, parts: list[Trend], holders: list[Trend]) -> list[Trend]:
    """Keep the parts of resident memory that grow steadily, and by far more than holders do."""
    gains = Counter[str | None]()
    for trend in holders:
        gains[details_of(trend).device] += max(late_gain(list(trend.series)), 0)
    total = gain(parts[0]) if parts else 0  # one part may only have gained what another has lost
    return [
        trend
        for trend in parts
        if trend.bytes_per_second and trend.name not in (RESIDENT, Part.OWN, Part.FILES)
        if trend.name in (CHILDREN, COPIES) or 2 * total >= gain(trend)
        if late_gain(list(trend.series))
        > 2 * sum(gains[d] for d in EXPLAINED_BY.get(trend.name, ()))
        if not _is_overhead(series, trend, gains)
    ]


def _gaps_of_filling(series: Series, part: Trend, holders: list[Trend]) -> str:
    """Say that a part is the gaps between a bounded container's entries, and will fit; else "".

    Entries that are made between a step's larger, passing blocks can pin many times their size.
    """
    on_host = (t for t in holders if details_of(t).device in EXPLAINED_BY[Part.MALLOC_FREE])
    filling = max(
        (t for t in on_host if details_of(t).shape is Shape.FILLING), key=gain, default=None
    )
    if part.name != Part.MALLOC_FREE or filling is None or gain(part) > MAX_GAPS * gain(filling):
        return ""
    heap = series.newest().heap
    if filling.holder is None or (bound := bound_of(heap, filling.holder)) is None:
        return ""
    final = part.series[-1].nbytes * bound.max_length // max(bound.length, 1)
    capacity, left = host_capacity(heap)
    if capacity and final - part.series[-1].nbytes > left:
        return ""
    return f"{part.name} grows in the gaps between those entries, to about {format_size(final)}."


def _seconds_left(samples: Sequence[Sample], growing: list[Trend]) -> float | None:
    """Estimate the seconds until the process and its children reach the cgroup's limit."""
    used = [Point(each.created, sum(each.parts.values()) + each.in_children) for each in samples]
    _, rate = shape_of(used, _min_change(RESIDENT, samples))
    on_host = (t for t in growing if details_of(t).device in (None, PYTHON, "cpu"))
    rate = max(rate, sum(trend.bytes_per_second for trend in on_host))  # the total is noisier
    limit = samples[-1].limit if samples else 0
    return max(limit - used[-1].nbytes, 0) / rate if limit and rate > 0 else None


def command_for(series: Series, trend: Trend | None) -> list[object]:
    """Return the arguments of the heapgraph command that explains a trend, or [] without files."""
    if trend is None or not series.files:
        return []
    if trend.holder is not None:
        return ["retainers", series.files[-1], target_for(series.newest(), trend.holder)]
    return ["diff", series.files[0], series.files[-1]] if len(series.files) > 1 else []


def _notes(samples: Sequence[Sample]) -> list[str]:
    """Write the caveats of a timeline: too few samples, uneven searches, or holders left out."""
    notes = []
    if len(samples) < MIN_SAMPLES:
        notes.append(f"{len(samples)} snapshots are too few to tell a leak from warm-up.")
    if len({sample.was_searched for sample in samples}) > 1:
        notes.append(
            "Only some of the snapshots searched native memory, so what that finds comes and goes. "
            "Take them all with native=True."
        )
    if ceiling := max(samples[-1].ceilings.values(), default=0):
        notes.append(
            f"Only the {MAX_HOLDERS} largest holders are followed. The others have at most "
            f"{format_size(ceiling)} each."
        )
    return notes


def _remarks(trends: list[Trend], *shapes: Shape) -> list[str]:
    """Return the remarks on the few trends of these shapes that have gained the most."""
    chosen = (t for t in trends if details_of(t).shape in shapes and details_of(t).remark)
    return [details_of(t).remark for t in sorted(chosen, key=gain, reverse=True)[:MAX_REMARKS]]


def timeline(series: Series, device: str | None = None) -> Timeline:
    """Find what grows across a process's snapshots, on one device or on all.

    Resident memory is included only if that device's memory is part of it.
    """
    is_host = device in (None, PYTHON, "cpu")
    measured = [sample for sample in series.samples if sample.parts and is_host]
    holders, wrappers = _holder_trends(series, device)
    parts = _resident_trends(measured) if measured else []
    unexplained = _unexplained(series, parts, holders + wrappers) if device is None else []
    excuses = {trend: _gaps_of_filling(series, trend, holders) for trend in unexplained}
    growing = [trend for trend in holders if details_of(trend).shape is Shape.STEADY]
    growing += [trend for trend, excuse in excuses.items() if not excuse]
    gpus = gpu_trends(series.samples, device, holders)
    growing += [trend for gpu in gpus for trend in leaking_parts(gpu)]
    growing.sort(key=lambda trend: -trend.bytes_per_second)
    natives = [trend for trend in parts if trend.name in (Part.OTHER_MALLOC, Part.OTHER_MAPPINGS)]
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
        gpus=gpus,
        has_unseen_growing_children=not series.has_saved_children
        and any(trend.name == CHILDREN for trend in growing),
        command=Lazy(lambda: command_for(series, worst)),
        notes=series.notes + _notes(series.samples),
        doubts=_remarks([*holders, *(natives if device is None else [])], Shape.UNCLEAR)
        + [doubt for gpu in gpus for doubt in gpu_doubts(gpu)]
        + driver_doubts(series.samples, device),
        remarks=[*_remarks(holders, Shape.FILLING, Shape.SLIGHT), *filter(None, excuses.values())],
    )
    return Timeline(growing, details)


def own_rate(found: Timeline) -> float:
    """Return the bytes per second by which a process grows, without its children."""
    return sum(trend.bytes_per_second for trend in found.growing if trend.name != CHILDREN)


def warm_up_end(found: Timeline) -> float:
    """Return the time by which all that grew only at the start had nearly all of its growth."""
    details = details_of(found)
    early = (t for t in details.holders if details_of(t).shape is Shape.WARM_UP)
    reached = (
        next(p.time for p in t.series if t.series[-1].nbytes - p.nbytes <= NOISE * gain(t))
        for t in early
    )
    return max(reached, default=details.times[0])
