"""Entries that bring both arrays and other objects."""

import numpy as np

import heapgraph


def test_large_objects_get_a_row_beside_the_arrays_that_they_came_with():
    records = []
    earlier = heapgraph.snapshot(native=False)
    records += [(np.ones(2**17), str(number).rjust(2**20)) for number in range(3)]
    grown = heapgraph.snapshot(native=False).diff(earlier).grown
    sizes = [sum(each.retained_bytes.values()) for each in grown]
    rows = (each.retained_bytes for each in grown if "records" in str(each.path))
    arrays, *others = sorted(rows, key=list)
    assert sizes == sorted(sizes, reverse=True)
    # A tuple at an old one's address passes for that, and then its string has a row of its own.
    objects = sum(each["python"] for each in others)
    assert arrays == {"cpu": 3 * 2**20} and objects // 2**20 == 3
