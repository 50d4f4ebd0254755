"""Tells a steady leak from warm-up, a cache that has filled, and a sawtooth."""

from itertools import pairwise
from statistics import linear_regression

from heapgraph.results.timeline import Point, Shape

NOISE = 0.1  # of a series' range: a fall of less is no fall
LEAST_PACE = 0.4  # of the earlier rate, which a steady leak keeps up
LONGEST_PAUSE = 1.5  # times the longest between two earlier rises
WARM_UP = 0.15  # of the time
FEWEST_IN_A_ROW = 8


def shape_of(points: list[Point], least: int) -> tuple[Shape, float]:
    """A series' shape, and its bytes per second if it is growing. Less than `least` is nothing."""
    sizes = [point.nbytes for point in points]
    if len(points) < 2 or points[0].time == points[-1].time or max(sizes) - min(sizes) < least:
        return Shape.LEVEL, 0.0
    late = _late(points)
    if _is_growing(late, least) and not _may_be_chance(points, late):
        return Shape.STEADY, _rate(late)
    if not (_falls(late, least) or _is_warm_up(points)) and _is_growing(points, least):
        return Shape.STEADY, _rate(points)
    if _falls(points, least):
        has_risen = _deepest_fall(points[::-1]) > NOISE * (max(sizes) - min(sizes))
        return Shape.SAWTOOTH if has_risen else Shape.LEVEL, 0.0
    if _is_warm_up(points):
        return Shape.WARM_UP, 0.0
    return Shape.ONE_STEP if len(_rises(points)) == 1 else Shape.FILLED, 0.0


def shape_within_step(points: list[Point], least: int) -> tuple[Shape, float]:
    """`shape_of` for memory that each step builds up and lets go, such as gradients.

    Two snapshots can catch a pass ever further on, so a short rise from nothing is no leak.
    """
    shape, rate = shape_of(points, least)
    late = _late(points)
    is_brief = len(late) < FEWEST_IN_A_ROW and not all(point.nbytes for point in late)
    return (Shape.SAWTOOTH, 0.0) if shape is Shape.STEADY and is_brief else (shape, rate)


def _late(points: list[Point]) -> list[Point]:
    """The last two thirds. What happened early says nothing of a leak, and may dwarf it."""
    return points[min(len(points) // 3, max(len(points) - 3, 0)) :]


def _rate(points: list[Point]) -> float:
    times = [point.time - points[0].time for point in points]
    return linear_regression(times, [point.nbytes for point in points]).slope if times[-1] else 0.0


def _gain(points: list[Point]) -> int:
    return points[-1].nbytes - points[0].nbytes


def _deepest_fall(points: list[Point]) -> int:
    highest = deepest = 0
    for _, nbytes in points:
        highest = max(highest, nbytes)
        deepest = max(deepest, highest - nbytes)
    return deepest


def _falls(points: list[Point], least: int) -> bool:
    sizes = [point.nbytes for point in points]
    return _deepest_fall(points) > max(NOISE * (max(sizes) - min(sizes)), least / 4)


def _rises(points: list[Point]) -> list[float]:
    """The times by which it had risen by more than a trifle."""
    trifle = _gain(points) / len(points) / 8
    return [b.time for a, b in pairwise(points) if b.nbytes - a.nbytes > max(trifle, 0)]


def _may_be_chance(points: list[Point], late: list[Point]) -> bool:
    """A few points that rise prove nothing, unless they end well above the earlier swings."""
    earlier = max(point.nbytes for point in points[: len(points) - len(late) + 1])
    return len(late) < FEWEST_IN_A_ROW and late[-1].nbytes - earlier < _deepest_fall(points)


def _is_warm_up(points: list[Point]) -> bool:
    end = points[0].time + WARM_UP * (points[-1].time - points[0].time)
    early = [point for at, point in enumerate(points) if at < 2 or point.time <= end]
    return len(points) > 2 and _gain(early) >= (1 - NOISE) * _gain(points) > 0


def _is_growing(points: list[Point], least: int) -> bool:
    if _falls(points, least):
        return _is_rising_sawtooth(points, least)
    if _gain(points) < least or _rate(points) <= 0:
        return False
    if len(points) == 2:
        return True
    rises = _rises(points)
    if len(rises) < 2:
        return False
    pause = max(later - earlier for earlier, later in pairwise(rises))
    if points[-1].time - rises[-1] > LONGEST_PAUSE * pause:
        return False
    # A leak that comes once an epoch is judged up to its latest step.
    risen = [point for point in points if point.time <= rises[-1]]
    first, second = risen[: len(risen) // 2 + 1], risen[len(risen) // 2 :]
    return _rate(second) >= LEAST_PACE * _rate(first)


def _is_rising_sawtooth(points: list[Point], least: int) -> bool:
    """Whether its troughs and its peaks both rise throughout, by more than chance would give."""
    third = len(points) // 3
    if third < 2:
        return False
    parts = [
        [p.nbytes for p in part] for part in (points[:third], points[third:-third], points[-third:])
    ]
    step = max(least / 2, _deepest_fall(points) / min(third, 4))
    return all(
        extreme(later) - extreme(earlier) >= step
        for extreme in (min, max)
        for earlier, later in pairwise(parts)
    )
