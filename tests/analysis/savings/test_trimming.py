"""The advice to trim malloc's heaps, against the resident memory that this gives back."""

import json

import pytest

pytestmark = pytest.mark.fresh


def test_space_that_was_freed_once_is_a_saving(program):
    said, truth = (json.loads(program("free_space", way).stdout) for way in ("once", "trimmed"))
    assert said == pytest.approx(truth, 0.05)


@pytest.mark.parametrize("way", ["in_every_step", "in_a_callback", "by_snapshots"])
def test_space_that_a_step_or_a_snapshot_has_left_is_none(program, way):
    assert json.loads(program("free_space", way).stdout) == []
