"""Follows the parts of each GPU's memory over time."""

from collections.abc import Sequence

from heapgraph._devices import device_matches
from heapgraph._wording import format_duration, format_rate, printable
from heapgraph.analysis.gpu.causes import DRIVER_WAS_UNREAD, includes_gpus
from heapgraph.analysis.gpu.ledger import CACHES, OF_DRIVER, as_if_unread, usable_cache
from heapgraph.analysis.timeline.samples import Sample
from heapgraph.analysis.timeline.shapes import is_slight, late_gain, shape_by_evidence, shape_of
from heapgraph.graph.gpu_record import GpuPart, GpuSource
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.gpu import NOT_HELD
from heapgraph.results.timeline import (
    MIN_SAMPLES,
    GpuTrends,
    Point,
    Shape,
    Trend,
    TrendDetails,
    spread,
)

MIN_CHANGE_BYTES, MIN_GAIN_BYTES = 2**22, 2**23
MIN_DOUBTFUL_BYTES = 2**25
USED = "in use"
RISING = (Shape.STEADY, Shape.FILLING, Shape.SLIGHT, Shape.UNCLEAR)
OF_HOLDERS = (GpuPart.TENSORS, GpuPart.ROUNDING)  # whose growth has trends of its own
# What may be no more than another side of the holders' growth, or of a step's working memory.
BESIDE_HOLDERS = (*CACHES, GpuPart.PRIVATE_POOLS, GpuPart.UNATTRIBUTED, GpuPart.PENDING)


def _trend(name: str, device: str, points: list[Point]) -> Trend:
    shape, rate = shape_of(points, MIN_CHANGE_BYTES)
    if shape is Shape.STEADY and len(points) >= MIN_SAMPLES:
        slight = is_slight(points, rate, MIN_GAIN_BYTES)
        shape = Shape.SLIGHT if slight else shape_by_evidence(points, gains_entries=False)
    details = TrendDetails(shape, printable(device), Lazy(lambda: None), False, is_gpu_part=True)
    return Trend(printable(name), rate if shape is Shape.STEADY else 0.0, points, details)


def _is_unexplained(part: Trend, parts: list[Trend], holders: list[Trend]) -> bool:
    """Tell whether a part's growth is neither the holders', nor only what another part has lost."""
    if part.name not in BESIDE_HOLDERS:
        return part.name not in OF_HOLDERS
    gains = {
        each.name: late_gain(list(each.series)) for each in parts if each.name not in OF_DRIVER
    }
    if part.name in CACHES:
        others = [each for each in (*parts, *holders) if each.name not in (*CACHES, *OF_DRIVER)]
        is_alone = not any(each.bytes_per_second for each in others)
        return is_alone and 2 * sum(gains.values()) >= gains[part.name]
    # What comes and goes with each step has gained or lost only by chance.
    lasting = {each.name for each in parts if details_of(each).shape is not Shape.SAWTOOTH}
    in_use = sum(nbytes for name, nbytes in gains.items() if name in lasting - {*CACHES})
    rising = (each for each in holders if details_of(each).shape in RISING)
    in_holders = sum(max(late_gain(list(each.series)), 0) for each in rising)
    return 2 * in_use >= gains[part.name] > 2 * in_holders


def _seconds_left(sample: Sample, device: str, filling: list[Trend]) -> float | None:
    """Estimate when one of some trends will find no more memory on a GPU."""
    if (free := sample.gpu_free.get(device)) is None:
        return None
    rates = [(usable_cache(sample.gpus[device], t.name), t.bytes_per_second) for t in filling]
    total = sum(rate for _, rate in rates)
    outside = sum(rate for cache, rate in rates if not cache)
    cache = max((cache for cache, rate in rates if rate), default=0)
    limits = [room / rate for room, rate in ((free + cache, total), (free, outside)) if rate]
    return min(limits, default=None)


def _of_device(samples: Sequence[Sample], device: str, holders: list[Trend]) -> GpuTrends:
    """Build the trends of one GPU. A sample without the driver's figures has none of its parts."""
    samples = [each for each in samples if device in each.gpus]
    # An allocator is busy now and then, so its samples are skipped. A search is left out for long.
    samples = [s for s in samples if GpuSource.ALLOCATORS not in s.unread_gpu_sources] or samples
    unread = {name for each in samples for name in each.unread_gpu_sources} - {GpuSource.DRIVER}
    ledgers = [(each.created, as_if_unread(each.gpus[device], unread)) for each in samples]

    def points_of(name: str) -> list[Point]:
        known = [(time, each) for time, each in ledgers if name in each or name not in OF_DRIVER]
        return [Point(time, each.get(name, 0)) for time, each in known]

    names = dict.fromkeys(name for _, ledger in ledgers for name in ledger)
    parts = [_trend(name, device, points_of(name)) for name in names]
    whole = [(t, each) for t, each in ledgers if any(name in each for name in OF_DRIVER)] or ledgers
    used = _trend(USED, device, [Point(time, sum(each.values())) for time, each in whole])
    unexplained = [each for each in parts if _is_unexplained(each, parts, holders)]
    filling = [each for each in unexplained if each.name not in CACHES]
    filling += [each for each in parts if each.name == GpuPart.ROUNDING]
    return GpuTrends(
        device=printable(device),
        used=used,
        parts=sorted(parts, key=lambda trend: -spread(trend)),
        unexplained=unexplained,
        seconds_left=_seconds_left(samples[-1], device, [*holders, *filling]),
    )


def gpu_trends(
    samples: Sequence[Sample], device: str | None, holders: list[Trend]
) -> list[GpuTrends]:
    """Build the trends of each matching GPU, given those of all the holders."""
    names = dict.fromkeys(name for sample in samples for name in sample.gpus)
    return [
        _of_device(samples, name, [each for each in holders if details_of(each).device == name])
        for name in names
        if device_matches(name, device)
    ]


def leaking_parts(gpu: GpuTrends) -> list[Trend]:
    """List the parts of a GPU that this process holds, and that grow although no holder does."""
    return [each for each in gpu.unexplained if each.bytes_per_second and each.name not in NOT_HELD]


def filling_doubt(device: str, part: str, rate: str, seconds_left: float | None = None) -> str:
    """Say that a GPU fills by a part that may be no leak of this process, and what would tell."""
    when = "" if seconds_left is None else f", and is full in {format_duration(seconds_left)}"
    if part == GpuPart.OTHERS:
        what = "Run `heapgraph diagnose --pid` on those"
    elif part == GpuPart.MERGED:
        what = "The driver does not say which. Run the job alone on a GPU, or with driver 565.57"
    else:
        what = "That is given up when memory runs short. Run for longer, to see whether it stops"
    return f"{device} is filling at {rate} in {part}{when}. {what}."


def driver_doubts(samples: Sequence[Sample], device: str | None) -> list[str]:
    """Write that a GPU cannot be called healthy, if its driver has answered too seldom."""
    unread = sum(GpuSource.DRIVER in each.unread_gpu_sources for each in samples)
    is_unknown = unread and len(samples) - unread < MIN_SAMPLES
    return [DRIVER_WAS_UNREAD] if is_unknown and includes_gpus(device) else []


def gpu_doubts(gpu: GpuTrends) -> list[str]:
    """Write why a GPU that has no leak cannot be called healthy."""
    doubts = []
    for trend in gpu.unexplained:
        may_be_held = trend.name not in NOT_HELD or trend.name == GpuPart.MERGED
        is_large = trend.series[-1].nbytes - trend.series[:2][-1].nbytes >= MIN_DOUBTFUL_BYTES
        if trend.bytes_per_second and trend.name in NOT_HELD and (is_large or may_be_held):
            rate = format_rate(trend.bytes_per_second)
            doubts.append(filling_doubt(gpu.device, trend.name, rate, gpu.seconds_left))
        elif details_of(trend).shape is Shape.UNCLEAR and is_large and may_be_held:
            doubts.append(
                f"On {gpu.device}, {trend.name} grew of late, but too few times to tell. Watch the "
                "job for longer."
            )
    return doubts
