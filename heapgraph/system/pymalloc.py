"""Finds the pools in which Python's allocator keeps its small objects.

The list of them is private to the interpreter, but each starts with a header that is unmistakable.
"""

from typing import NamedTuple

import numpy as np

from heapgraph.capture.host._pages import gather
from heapgraph.capture.host.ranges import Ranges
from heapgraph.graph.schema import Array

POOL, ALIGNMENT, LARGEST_SMALL = 2**14, 16, 512
HEADER_WORDS = 6
# The header's fields, in halves of words.
BLOCKS_IN_USE, SIZE_CLASS, NEXT_OFFSET, LAST_OFFSET = 0, 9, 10, 11
STRIDE = 2**18  # a quarter of an arena


class Pools(NamedTuple):
    ranges: Ranges
    used: int  # bytes


def _pools_among(addresses: Array) -> tuple[Array, Array]:
    """Those that start a pool, and the bytes in use in each."""
    headers = gather(addresses, HEADER_WORDS).view(np.uint32)
    sizes = (headers[:, SIZE_CLASS].astype(np.int64) + 1) * ALIGNMENT
    used = headers[:, BLOCKS_IN_USE] * sizes
    is_pool = (sizes <= LARGEST_SMALL) & (headers[:, LAST_OFFSET] == POOL - sizes)
    is_pool &= (used < POOL) & (headers[:, NEXT_OFFSET] <= POOL)
    return addresses[is_pool], used[is_pool]


def pools_in(resident: Ranges) -> Pools:
    """Look at the resident memory here and there, and closely around each pool that is met."""
    met, _ = _pools_among(resident.every(STRIDE))
    starts, used = _pools_among((Ranges.of(met - STRIDE, met + STRIDE) & resident).every(POOL))
    return Pools(Ranges.of(starts, starts + POOL), int(used.sum()))
