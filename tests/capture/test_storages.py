"""Ranges of memory become storages."""

import tracemalloc

import numpy as np
import pytest

import heapgraph
from heapgraph.capture.buffers.storages import _merge_ranges

RANGES = np.array([(0, 1000, 500), (0, 1100, 500), (0, 1100, 200), (0, 1600, 8), (1, 1000, 8)])


def test_ranges_that_overlap_on_one_device_are_one_storage():
    merged, group = _merge_ranges(RANGES, np.zeros(5, bool))
    assert merged.tolist() == [[0, 1000, 600], [0, 1600, 8], [1, 1000, 8]]
    assert group.tolist() == [0, 0, 0, 1, 2]


def test_handles_of_buffers_are_one_storage_only_if_they_are_equal():
    merged, group = _merge_ranges(RANGES, np.ones(5, bool))
    assert merged.tolist() == [[0, 1000, 500], [0, 1100, 500], [0, 1600, 8], [1, 1000, 8]]
    assert group.tolist() == [0, 1, 1, 2, 3]


@pytest.mark.skipif(not hasattr(np.dtypes, "StringDType"), reason="needs numpy 2")
@pytest.mark.parametrize("native", [False, True])
def test_the_text_of_a_string_array_counts(native):
    tracemalloc.start()
    try:
        texts = np.array([str(n).rjust(200) for n in range(20_000)], np.dtypes.StringDType())
        texts[:1000] = "x" * 3000
        allocated = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert allocated > 7_000_000
    assert sum(heapgraph.snapshot(native=native).retained(texts).values()) == pytest.approx(
        allocated, rel=0.02
    )
