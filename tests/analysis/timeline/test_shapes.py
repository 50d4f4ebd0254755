"""Series of known causes get their shapes."""

import math
import random

import pytest

from heapgraph.analysis.timeline import trends
from heapgraph.analysis.timeline.samples import Sample
from heapgraph.analysis.timeline.shapes import shape_of
from heapgraph.analysis.timeline.trends import Series, timeline
from heapgraph.results.timeline import Point, Shape
from heapgraph.timelines.digests import migrate_names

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
    "shrinking": (lambda x: 100 - 50 * x, Shape.FELL, 0),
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


def noisy_series(slope, count):
    """Sizes that are caught at random moments of a step, which uses up to 100 MiB."""
    choose = random.Random(0)
    return [points(lambda x: slope * x + 100 * choose.random(), count) for _ in range(1000)]


@pytest.mark.parametrize("count", [6, 10, 30])
def test_a_leak_is_found_whichever_moments_of_a_step_are_caught(count):
    assert {shape_of(each, MIB)[0] for each in noisy_series(1000, count)} == {Shape.STEADY}


@pytest.mark.parametrize("count", [6, 10, 30])
def test_working_memory_that_reaches_no_new_high_is_never_a_leak(count):
    """A series whose highest size comes last by chance is one that a leak could give too."""
    highest_is_early = [
        each
        for each in noisy_series(0, count)
        if max(each, key=lambda point: point.nbytes) in each[: -(count // 3)]
    ]
    assert len(highest_is_early) > 500
    assert Shape.STEADY not in {shape_of(each, MIB)[0] for each in highest_is_early}


@pytest.mark.parametrize(
    ("mebibytes", "is_chance"),
    [([0, 0, 1, 3, 5], True), ([0, 2, 4, 6], False), ([0] * 6 + [1, 2, 3, 4, 5, 6], False)],
    ids=["late in two backward passes", "in one long pass", "in many snapshots"],
)
def test_a_pass_that_is_caught_ever_further_on_is_no_leak(mebibytes, is_chance):
    names = {"cpu 1": "history[*]", "cpu 2": "model (gradients)", "cpu 3": "<native Tensor>"}
    samples = [
        Sample(at, sizes=dict.fromkeys(names, size * MIB), names=names, temporaries=["cpu 3"])
        for at, size in enumerate(mebibytes)
    ]
    found = timeline(Series("job", 1, None, list(map(migrate_names, samples)), 0, [], None, []))
    expected = ["history[*]"] if is_chance else list(names.values())
    assert [trend.name for trend in found.growing] == expected


@pytest.mark.parametrize(
    ("parameters", "counts", "growing"),
    [
        ([5] * 5, [3, 9, 15, 21, 27], []),
        ([5] * 5, [1] * 5, ["gradients"]),
        ([1, 2, 3, 4, 5], [3, 6, 9, 12, 15], ["gradients", "parameters"]),
        ([2] * 5, [3, 9, 15, 21, 27], ["gradients"]),
    ],
    ids=["ever later in backward", "a sparse gradient", "more models", "more than the model's"],
)
def test_gradients_that_spread_over_one_models_parameters_are_no_leak(
    parameters, counts, growing, monkeypatch
):
    monkeypatch.setattr(trends, "holders_by_key", lambda _: {})  # there are only samples
    roles = {"cpu 1": "gradients", "cpu 2": "parameters"}
    samples = [
        Sample(
            at,
            sizes={"cpu 1": (at + 1) * MIB, "cpu 2": parameters[at] * MIB},
            names=roles,
            roles=roles,
            expressions=dict.fromkeys(roles, "model"),
            counts={"cpu 1": counts[at]},
        )
        for at in range(5)
    ]
    found = timeline(Series("job", 1, None, samples, 0, [], lambda: None, []))
    assert sorted(trend.name for trend in found.growing) == growing
