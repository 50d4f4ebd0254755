"""Finds the storages that a file or shared memory backs, and how much of each is resident."""

import numpy as np

from heapgraph.capture.builder import GraphBuilder
from heapgraph.capture.resident.residence import ResidentPages
from heapgraph.graph.schema import Array, Backed
from heapgraph.graph.sets import distinct
from heapgraph.graph.tables import table
from heapgraph.system.pagemap import written
from heapgraph.system.ranges import RangeColumn, Ranges

MIN_UNTOUCHED = 2**16  # bytes of anonymous memory, for a storage to get a row


def add_residency(
    builder: GraphBuilder, residence: ResidentPages, nodes: Array, starts: Array, ends: Array
) -> None:
    """Fill in the table `residency` for these storages of host memory."""
    resident = residence.anonymous.bytes_within(starts, ends)
    kinds, names = np.zeros((2, len(nodes)), np.int64)
    others = np.flatnonzero(residence.mappings.anonymous.bytes_within(starts, starts + 1) == 0)
    if len(others) and (backings := residence.mappings.backed()):
        firsts, lasts = table([(each.start, each.end) for each in backings], RangeColumn).T
        around = np.searchsorted(firsts, starts[others], side="right") - 1
        is_backed = (around >= 0) & (starts[others] < lasts[around])
        others, around = others[is_backed], around[is_backed]
        described = np.zeros((len(backings), 2), np.int64)
        for at in distinct(around).tolist():
            kind = Backed.BY_SHARED_MEMORY if backings[at].is_shared_memory else Backed.BY_FILE
            described[at] = kind, builder.text(backings[at].name)
        kinds[others], names[others] = described[around].T
        # Small gaps are bridged, so that the thousands of buffers in one file take one call.
        asked = Ranges.of(
            starts[others],
            np.maximum(np.minimum(ends[others] + 2**20, lasts[around]), ends[others]),
        )
        present = Ranges.of(*written(asked.rows.tolist(), residence.pid).T)
        resident[others] = present.bytes_within(starts[others], ends[others])
    has_row = (kinds != Backed.BY_NOTHING) | (ends - starts - resident >= MIN_UNTOUCHED)
    builder.tables["residency"] = np.column_stack([nodes, resident, kinds, names])[has_row]
