"""Sets of addresses."""

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended

END = 2**62


class Ranges:
    """Ascending ranges that do not overlap. `rows` has the start and the end of each."""

    def __init__(self, rows: Array) -> None:
        # A forked child gives up the pages of every array that owns its data, so this one does not.
        self.rows = np.frombuffer(rows.tobytes(), np.int64).reshape(-1, 2)
        self.starts, self.ends = self.rows.T

    @classmethod
    def of(cls, starts: Array, ends: Array) -> "Ranges":
        """The union of any ranges."""
        order = np.argsort(starts, kind="stable")
        order = order[ends[order] > starts[order]]
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        is_first = appended(True, starts[1:] > reach[:-1])[: len(starts)]
        return cls(np.column_stack([starts[is_first], reach[np.roll(is_first, -1)]]))

    @property
    def nbytes(self) -> int:
        return int((self.ends - self.starts).sum())

    def __or__(self, other: "Ranges") -> "Ranges":
        return Ranges.of(*np.concatenate([self.rows, other.rows]).T)

    def __invert__(self) -> "Ranges":
        gaps = np.concatenate([[0], self.rows.reshape(-1), [END]]).reshape(-1, 2)
        return Ranges(gaps[gaps[:, 0] < gaps[:, 1]])

    def __and__(self, other: "Ranges") -> "Ranges":
        return ~(~self | ~other)

    def __sub__(self, other: "Ranges") -> "Ranges":
        return ~(~self | other)

    def bytes_within(self, starts: Array, ends: Array) -> Array:
        """How much of each of some other ranges is in the set."""
        totals = appended(0, np.cumsum(self.ends - self.starts))
        next_starts = appended(self.starts, END)

        def below(addresses: Array) -> Array:
            whole = np.searchsorted(self.ends, addresses, side="right")
            found: Array = totals[whole] + np.maximum(addresses - next_starts[whole], 0)
            return found

        within: Array = below(ends) - below(starts)
        return within

    def shared_with(self, other: "Ranges") -> int:
        return int(self.bytes_within(other.starts, other.ends).sum())

    def every(self, step: int) -> Array:
        """The multiples of a step that are in the set."""
        firsts = -(-self.starts // step)
        counts = -(-self.ends // step) - firsts
        before = np.cumsum(counts) - counts
        found: Array = (np.repeat(firsts - before, counts) + np.arange(counts.sum())) * step
        return found


def no_ranges() -> Ranges:
    return Ranges(np.empty((0, 2), np.int64))
