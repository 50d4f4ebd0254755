"""Tells a steady leak from warm-up, a cache that has filled, and a sawtooth."""

from itertools import pairwise
from statistics import fmean, linear_regression

from heapgraph.results.timeline import Point, Shape

NOISE = 0.1  # of a series' range: a fall of less is no fall
MIN_PACE = 0.4  # of the earlier rate, which a steady leak keeps up
MAX_PAUSE_RATIO = 1.5  # times the longest between two earlier rises
WARM_UP = 0.15  # of the time
MIN_IN_A_ROW = 8
MIN_BYTES_PER_SECOND = 2**26 / 86400
MIN_RISES = 3  # since the last fall
WOBBLE = 0.02  # of a size: a fall of less does not end a rise
MAX_SPARE_BYTES = 128  # for each entry, in a hash table that has just been enlarged
MIN_FOR_SAWTOOTH = 9  # points, for a rising sawtooth to be more than chance


def shape_of(points: list[Point], min_change: int) -> tuple[Shape, float]:
    """Classify a series, and give its bytes per second if it leaks. Under `min_change` is level."""
    sizes = [point.nbytes for point in points]
    if len(points) < 2 or points[0].time == points[-1].time or max(sizes) - min(sizes) < min_change:
        return Shape.LEVEL, 0.0
    late = _late(points)
    if _is_growing(late, min_change) and not _may_be_chance(points, late):
        return Shape.STEADY, _rate(late)
    if not (_falls(late, min_change) or _is_warm_up(points)) and _is_growing(points, min_change):
        return Shape.STEADY, _rate(points)
    if _falls(points, min_change):
        has_risen = _deepest_fall(points[::-1]) > NOISE * (max(sizes) - min(sizes))
        return Shape.SAWTOOTH if has_risen else Shape.FELL, 0.0
    if _is_warm_up(points):
        return Shape.WARM_UP, 0.0
    return Shape.ONE_STEP if len(_rises(points)) == 1 else Shape.FILLED, 0.0


def shape_within_step(points: list[Point], min_change: int) -> tuple[Shape, float]:
    """Classify a series of memory that each step builds up and frees, such as gradients.

    Two snapshots can catch a pass ever further on, so a short rise from nothing is no leak.
    """
    shape, rate = shape_of(points, min_change)
    late = _late(points)
    is_brief = len(late) < MIN_IN_A_ROW and not all(point.nbytes for point in late)
    return (Shape.SAWTOOTH, 0.0) if shape is Shape.STEADY and is_brief else (shape, rate)


def evened_by_entries(points: list[Point], counts: list[int]) -> list[Point] | None:
    """Return a container's sizes as if its table grew with each entry, and not by doubling.

    Returns None if the entries differ by more than a table's spare room can explain.
    """
    if len(counts) != len(points) or not all(counts):
        return None
    each = [point.nbytes / count for point, count in zip(points, counts, strict=True)]
    if max(each) - min(each) > MAX_SPARE_BYTES:
        return None
    return [Point(p.time, int(n * fmean(each))) for p, n in zip(points, counts, strict=True)]


def shape_by_evidence(points: list[Point], *, gains_entries: bool) -> Shape:
    """Judge whether a series that looks steady has risen often enough to be more than chance.

    Snapshots catch a step's working memory at random, and sometimes ever higher. That seldom passes
    for a collection that `gains_entries`, so anything else needs one rise more, or an even pace.
    """
    if len(points) >= MIN_FOR_SAWTOOTH and _falls(_late(points), 0):
        return Shape.STEADY  # its lows and its highs have both risen
    falls = [
        at for at, (a, b) in enumerate(pairwise(points), 1) if b.nbytes < (1 - WOBBLE) * a.nbytes
    ]
    run = points[max(falls, default=0) :]
    rises = len(_rises(run))
    if rises > MIN_RISES or (rises == MIN_RISES and (gains_entries or _has_even_pace(run))):
        return Shape.STEADY
    has_come_from_nothing = not (gains_entries or run[0].nbytes)
    return Shape.SAWTOOTH if falls or has_come_from_nothing else Shape.UNCLEAR


def is_slight(points: list[Point], rate: float, min_gain: int) -> bool:
    """Tell whether steady growth is too small or too slow to be a problem."""
    return _net_gain(points) < min_gain or rate < MIN_BYTES_PER_SECOND


def _has_even_pace(points: list[Point]) -> bool:
    """Tell whether a series has risen by about equal steps, or at about the same rate in each."""
    steps = [(b.nbytes - a.nbytes, b.time - a.time) for a, b in pairwise(points)]
    measures = [nbytes for nbytes, _ in steps], [nbytes / max(time, 1e-9) for nbytes, time in steps]
    return any(min(each) >= MIN_PACE * max(each) for each in measures)


def _late(points: list[Point]) -> list[Point]:
    """Return the last two thirds of a series. Early growth is no leak, and may dwarf one."""
    return points[min(len(points) // 3, max(len(points) - 3, 0)) :]


def late_gain(points: list[Point]) -> int:
    """Return the bytes that a series has gained in its last two thirds."""
    return _net_gain(_late(points)) if points else 0


def _rate(points: list[Point]) -> float:
    """Return the slope of the least-squares line, in bytes per second."""
    times = [point.time - points[0].time for point in points]
    return linear_regression(times, [point.nbytes for point in points]).slope if times[-1] else 0.0


def _net_gain(points: list[Point]) -> int:
    return points[-1].nbytes - points[0].nbytes


def _deepest_fall(points: list[Point]) -> int:
    """Return the most bytes by which a series drops below an earlier high."""
    highest = deepest = 0
    for _, nbytes in points:
        highest = max(highest, nbytes)
        deepest = max(deepest, highest - nbytes)
    return deepest


def _falls(points: list[Point], min_change: int) -> bool:
    """Tell whether a series ever drops by more than noise."""
    sizes = [point.nbytes for point in points]
    return _deepest_fall(points) > max(NOISE * (max(sizes) - min(sizes)), min_change / 4)


def _rises(points: list[Point]) -> list[float]:
    """List the times at which a series rose by more than a trifle since the point before."""
    trifle = _net_gain(points) / len(points) / 8
    return [b.time for a, b in pairwise(points) if b.nbytes - a.nbytes > max(trifle, 0)]


def _may_be_chance(points: list[Point], late: list[Point]) -> bool:
    """Tell whether a late rise is too short and too low to stand out from earlier swings."""
    earlier = max(point.nbytes for point in points[: len(points) - len(late) + 1])
    return len(late) < MIN_IN_A_ROW and late[-1].nbytes - earlier < _deepest_fall(points)


def _is_warm_up(points: list[Point]) -> bool:
    """Tell whether nearly all of a series' growth came at its start."""
    end = points[0].time + WARM_UP * (points[-1].time - points[0].time)
    early = [point for at, point in enumerate(points) if at < 2 or point.time <= end]
    return len(points) > 2 and _net_gain(early) >= (1 - NOISE) * _net_gain(points) > 0


def _is_growing(points: list[Point], min_change: int) -> bool:
    """Tell whether a series keeps rising to its end, without stopping or slowing much."""
    if _falls(points, min_change):
        return _is_rising_sawtooth(points, min_change)
    if _net_gain(points) < min_change or _rate(points) <= 0:
        return False
    if len(points) == 2:
        return True
    rises = _rises(points)
    if len(rises) < 2:
        return False
    pause = max(later - earlier for earlier, later in pairwise(rises))
    if points[-1].time - rises[-1] > MAX_PAUSE_RATIO * pause:
        return False
    # A leak that comes once an epoch is judged up to its latest step.
    risen = [point for point in points if point.time <= rises[-1]]
    first, second = risen[: len(risen) // 2 + 1], risen[len(risen) // 2 :]
    return _rate(second) >= MIN_PACE * _rate(first)


def _is_rising_sawtooth(points: list[Point], min_change: int) -> bool:
    """Tell whether a series' troughs and peaks both rise throughout, by more than chance."""
    third = len(points) // 3
    if third < 2:
        return False
    sizes = [point.nbytes for point in points]
    parts = sizes[:third], sizes[third:-third], sizes[-third:]
    step = max(min_change / 2, _deepest_fall(points) / min(third, 4))
    return all(
        extreme(later) - extreme(earlier) >= step
        for extreme in (min, max)
        for earlier, later in pairwise(parts)
    )
