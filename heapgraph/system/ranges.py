"""Sets of addresses."""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended
from heapgraph.graph.tables import table

END_OF_MEMORY = 2**62


class RangeColumn(IntEnum):
    """The columns of a table of address ranges."""

    START = 0
    END = 1  # the first address that is not in it


class Ranges:
    """A set of addresses, kept as ascending ranges that do not overlap."""

    def __init__(self, rows: Array) -> None:
        # A forked child gives up the pages of every array that owns its data, so this one does not.
        self.rows = np.frombuffer(rows.tobytes(), np.int64).reshape(-1, 2)
        self.starts, self.ends = self.rows.T

    @classmethod
    def of(cls, starts: Array, ends: Array) -> "Ranges":
        """Return the union of ranges that may overlap, and be in any order."""
        order = np.argsort(starts, kind="stable")
        order = order[ends[order] > starts[order]]
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        is_first = appended(True, starts[1:] > reach[:-1])[: len(starts)]
        return cls(np.column_stack([starts[is_first], reach[np.roll(is_first, -1)]]))

    @classmethod
    def of_pairs(cls, pairs: Iterable[tuple[int, int]]) -> "Ranges":
        """Return the union of ranges that are given as pairs of a start and an end."""
        return cls.of(*table(list(pairs), RangeColumn).T)

    @property
    def nbytes(self) -> int:
        return int((self.ends - self.starts).sum())

    def __or__(self, other: "Ranges") -> "Ranges":
        return Ranges.of(*np.concatenate([self.rows, other.rows]).T)

    def __invert__(self) -> "Ranges":
        gaps = np.concatenate([[0], self.rows.reshape(-1), [END_OF_MEMORY]]).reshape(-1, 2)
        return Ranges(gaps[gaps[:, RangeColumn.START] < gaps[:, RangeColumn.END]])

    def __and__(self, other: "Ranges") -> "Ranges":
        return ~(~self | ~other)

    def __sub__(self, other: "Ranges") -> "Ranges":
        return ~(~self | other)

    def bytes_within(self, starts: Array, ends: Array) -> Array:
        """Return how many bytes of each of the given ranges are in this set."""
        totals = appended(0, np.cumsum(self.ends - self.starts))
        next_starts = appended(self.starts, END_OF_MEMORY)

        def below(addresses: Array) -> Array:
            whole = np.searchsorted(self.ends, addresses, side="right")
            found: Array = totals[whole] + np.maximum(addresses - next_starts[whole], 0)
            return found

        within: Array = below(ends) - below(starts)
        return within

    def shared_with(self, other: "Ranges") -> int:
        """Return how many bytes both sets have."""
        return int(self.bytes_within(other.starts, other.ends).sum())

    def every(self, step: int) -> Array:
        """Return the addresses in this set that are multiples of `step`."""
        firsts = -(-self.starts // step)
        counts = -(-self.ends // step) - firsts
        before = np.cumsum(counts) - counts
        found: Array = (np.repeat(firsts - before, counts) + np.arange(counts.sum())) * step
        return found


def no_ranges() -> Ranges:
    return Ranges(table([], RangeColumn))
