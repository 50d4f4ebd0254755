"""Makes and reads tables. A table is a matrix of int64 whose columns an IntEnum names.

Code reads a column by its name, as in `rows[:, RangeColumn.END]`, or unpacks all of them in order
from `rows.T`. It never uses a column's number.
"""

from collections.abc import Sequence
from enum import IntEnum
from itertools import chain
from typing import Any

import numpy as np

from heapgraph.graph.schema import Array


def table(rows: Sequence[Any], columns: type[IntEnum]) -> Array:
    """Make a table from rows of Python integers."""
    width = len(columns)
    return np.fromiter(chain.from_iterable(rows), np.int64, len(rows) * width).reshape(-1, width)


def stacked(tables: Sequence[Array], columns: type[IntEnum]) -> Array:
    """Join any number of tables with these columns into one."""
    return np.concatenate([table([], columns), *tables])


def columns_of(rows: Array, *columns: IntEnum) -> Array:
    """Return some columns of a table, ready to be unpacked."""
    chosen: Array = rows.T[list(columns)]
    return chosen
