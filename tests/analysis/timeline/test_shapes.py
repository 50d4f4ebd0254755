"""Series of known causes get their shapes."""

import math
import random

import pytest

from heapgraph.analysis.timeline.query import Series, timeline
from heapgraph.analysis.timeline.samples import Sample
from heapgraph.analysis.timeline.shapes import shape_of
from heapgraph.results.timeline import Point, Shape

MIB = 2**20
CASES = {  # mebibytes, by the share of the run that has passed; and the rate over the whole run
    "a leak": (lambda x: 100 * x, Shape.STEADY, 100),
    "a leak on much else": (lambda x: 5000 + 20 * x, Shape.STEADY, 20),
    "a slow leak after warm-up": (lambda x: 4000 * (x > 0) + 30 * x, Shape.STEADY, 30),
    "a leak that starts late": (lambda x: max(x - 0.3, 0) * 100, Shape.STEADY, 100),
    "warm-up": (lambda x: 300 * (x > 0), Shape.WARM_UP, 0),
    "a cache that fills early": (lambda x: min(x, 0.45) * 200, Shape.FILLED, 0),
    "a cache that fills late": (lambda x: min(x, 0.7) * 200, Shape.FILLED, 0),
    "a cache that misses less and less": (lambda x: 99 - 99 * math.exp(-5 * x), Shape.FILLED, 0),
    "one step": (lambda x: 50 * (x > 0.6), Shape.ONE_STEP, 0),
    "a last step": (lambda x: 50 * (x == 1), Shape.ONE_STEP, 0),
    "a sawtooth": (lambda x: 100 * (x * 3.2 % 1), Shape.SAWTOOTH, 0),
    "a sawtooth that ends high": (lambda x: 100 * (x * 2.95 % 1), Shape.SAWTOOTH, 0),
    "a sawtooth of two teeth": (lambda x: 100 * (x * 1.95 % 1), Shape.SAWTOOTH, 0),
    "nothing": (lambda x: 100, Shape.LEVEL, 0),
    "shrinking": (lambda x: 100 - 50 * x, Shape.LEVEL, 0),
}


def points(curve, count):
    return [Point(1e9 + 60 * at, int(curve(at / (count - 1)) * MIB)) for at in range(count)]


@pytest.mark.parametrize("count", [8, 12, 30, 1000])
@pytest.mark.parametrize("case", CASES)
def test_shape_and_rate(case, count):
    curve, expected, mebibytes = CASES[case]
    shape, rate = shape_of(points(curve, count), MIB)
    assert shape is expected
    assert rate * 60 * (count - 1) / MIB == pytest.approx(mebibytes, rel=0.1)


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_short_series(count):
    assert shape_of(points(lambda x: 100 * x, count), MIB)[0] is Shape.STEADY
    assert count == 2 or shape_of(points(lambda x: 99 * (x > 0), count), MIB)[0] is Shape.WARM_UP


@pytest.mark.parametrize("count", [30, 1000])
@pytest.mark.parametrize(
    "curve",
    [lambda x: 20 * int(x * 5.5), lambda x: 110 * x + 60 * (x * 7.3 % 1)],
    ids=["once an epoch", "under a sawtooth"],
)
def test_a_leak_that_is_not_smooth(curve, count):
    shape, rate = shape_of(points(curve, count), MIB)
    assert shape is Shape.STEADY and rate * 60 * count / MIB == pytest.approx(110, rel=0.25)


@pytest.mark.parametrize(("count", "most_wrong"), [(6, 10), (10, 2), (30, 0)])
def test_memory_that_is_caught_at_random_moments_of_a_step(count, most_wrong):
    """Of 500 series, how many pass for a leak; and with a large leak added, how many do not."""
    choose = random.Random(0)

    def leaks(slope):
        series = (points(lambda x: slope * x + 100 * choose.random(), count) for _ in range(500))
        return sum(shape_of(each, MIB)[0] is Shape.STEADY for each in series)

    assert leaks(0) <= most_wrong and 500 - leaks(1000) <= 10 * most_wrong


@pytest.mark.parametrize(
    ("mebibytes", "is_chance"),
    [([0, 0, 3, 5], True), ([0, 2, 4, 6], False), ([0] * 6 + [1, 2, 3, 4, 5, 6], False)],
    ids=["late in two backward passes", "in one long pass", "in many snapshots"],
)
def test_a_pass_that_is_caught_ever_further_on_is_no_leak(mebibytes, is_chance):
    names = {"cpu 1": "history[*]", "cpu 2": "model (gradients)", "cpu 3": "<native Tensor>"}
    samples = [
        Sample(at, sizes=dict.fromkeys(names, size * MIB), names=names, temporaries=["cpu 3"])
        for at, size in enumerate(mebibytes)
    ]
    found = timeline(Series("job", 1, None, samples, 0, [], None, []))
    expected = ["history[*]"] if is_chance else list(names.values())
    assert [trend.name for trend in found.growing] == expected
