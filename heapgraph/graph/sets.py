"""Sets and groups of integers, as arrays.

numpy's own set functions import numpy.ma on first use, which a capture may not do, and which would
show up in the next snapshot.
"""

from typing import Any

import numpy as np

from heapgraph.graph.schema import Array

MIX = np.uint64(0x9E3779B97F4A7C15)


def appended(first: Any, second: Any) -> Array:
    """Join two arrays or numbers into one array. `np.append` warns of numbers from numpy 2.6 on."""
    return np.concatenate([np.asarray(first), np.asarray(second)], axis=None)


def distinct(*parts: Array) -> Array:
    """Return the values of all the arrays in ascending order, each once."""
    values = np.sort(np.concatenate(parts))
    firsts: Array = values[appended(True, values[1:] != values[:-1])[: len(values)]]
    return firsts


def positions_in(ordered: Array, values: Array) -> Array:
    """Return where each value stands in an ascending array, or -1."""
    if not len(ordered):
        return np.full(len(values), -1, np.int32)
    at = ordered.searchsorted(values.astype(ordered.dtype, copy=False)).astype(np.int32)
    at[ordered.take(at, mode="clip") != values] = -1
    return at


def is_among(values: Array, others: Any) -> Array:
    """Return whether each value is one of the others, as `np.isin` does."""
    return positions_in(np.sort(np.asarray(others, np.int64)), values) >= 0


def combined(*columns: Array) -> Array:
    """Hash each row of several columns into one number."""
    result = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        result = (result ^ column.astype(np.uint64)) * MIX
        result ^= result >> np.uint64(32)
    return result


def groups(keys: Array) -> tuple[Array, Array]:
    """Group equal keys. Returns the indices in sorted order, and the bounds of each group there."""
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(appended(len(keys) > 0, keys[order][1:] != keys[order][:-1]))
    return order, appended(starts, len(keys))


def group_sums(values: Array, bounds: Array) -> Array:
    """Sum each group of values, given the bounds that `groups` returns."""
    return np.diff(appended(0, np.cumsum(values))[bounds])
