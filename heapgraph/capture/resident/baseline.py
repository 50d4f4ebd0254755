"""Remembers how malloc's memory stood at this process's earlier snapshots.

That tells a capture, at no cost, whether native memory has grown enough to be worth a search. It
also tells a search which blocks are new, although the earlier snapshot did not weigh their owners.
"""

from dataclasses import dataclass
from typing import NamedTuple

from heapgraph._guard import Hidden
from heapgraph.capture.findings import Findings
from heapgraph.capture.resident.residence import ResidentPages
from heapgraph.graph.schema import SearchOutcome
from heapgraph.system.ranges import Ranges, no_ranges


class NewMemory(NamedTuple):
    """The resident memory that malloc has handed out since earlier snapshots, if there were any."""

    since_last: Ranges
    since_unweighed: Ranges


@dataclass(eq=False, repr=False)
class MallocBaseline(Hidden):
    """What the live snapshots so far have seen of malloc."""

    least_excess: int | None = None  # the lowest `malloc_excess` since the last search
    last: Ranges | None = None  # the blocks at the last snapshot
    unweighed: Ranges | None = None  # the same, of the last that made no search

    def growth(self, excess: int | None) -> int:
        """Return by how many bytes a `malloc_excess` is above the lowest since the last search."""
        return 0 if excess is None or self.least_excess is None else excess - self.least_excess

    def new_memory(self, residence: ResidentPages | None) -> NewMemory:
        """Find the memory that malloc has in use now, and did not have at earlier snapshots."""
        now = residence.in_blocks if residence else no_ranges()
        earlier = self.last, self.unweighed
        return NewMemory(*(no_ranges() if then is None else now - then for then in earlier))

    def advance(self, residence: ResidentPages | None, findings: Findings) -> None:
        """Take note of a capture that has ended."""
        has_searched = findings.search not in (SearchOutcome.NEEDLESS, SearchOutcome.OMITTED)
        if has_searched or self.growth(findings.malloc_excess) <= 0:
            self.least_excess = findings.malloc_excess
        self.last = residence.in_blocks if residence and residence.in_blocks.nbytes else None
        if not has_searched:
            self.unweighed = self.last


BASELINE = MallocBaseline()
