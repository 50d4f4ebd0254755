"""Sets of integers as arrays.

numpy's own set functions import numpy.ma on first use, which a capture may not do, and which would
show up in the next snapshot.
"""

from typing import Any

import numpy as np

from heapgraph.graph.schema import Array


def distinct(*parts: Array) -> Array:
    """The values of all the arrays, ascending, each once."""
    values = np.sort(np.concatenate(parts))
    firsts: Array = values[np.append(True, values[1:] != values[:-1])[: len(values)]]
    return firsts


def positions_in(ordered: Array, values: Array) -> Array:
    """Where each value stands in an ascending array, or -1."""
    if not len(ordered):
        return np.full(len(values), -1, np.int32)
    at = np.minimum(np.searchsorted(ordered, values.astype(ordered.dtype)), len(ordered) - 1)
    return np.where(ordered[at] == values, at, -1).astype(np.int32)


def is_among(values: Array, others: Any) -> Array:
    return positions_in(np.sort(np.asarray(others, np.int64)), values) >= 0
