"""Finds the pools in which Python's allocator keeps its small objects.

The list of them is private to the interpreter, but each starts with a header that is unmistakable.
"""

from typing import NamedTuple

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.system._memory import gather
from heapgraph.system.ranges import Ranges

POOL, ALIGNMENT, MAX_POOLED_BYTES = 2**14, 16, 512
HEADER_WORDS = 6
# The header's fields, in halves of words.
BLOCKS_IN_USE, SIZE_CLASS, NEXT_OFFSET, LAST_OFFSET = 0, 9, 10, 11
STRIDE = 2**18  # a quarter of an arena


class Pools(NamedTuple):
    ranges: Ranges
    used: int  # bytes


def _pools_among(addresses: Array) -> tuple[Array, Array]:
    """Return the addresses that start a pool, and the bytes in use in each of those pools."""
    headers = gather(addresses, HEADER_WORDS).view(np.uint32)
    sizes = (headers[:, SIZE_CLASS].astype(np.int64) + 1) * ALIGNMENT
    used = headers[:, BLOCKS_IN_USE] * sizes
    is_pool = (sizes <= MAX_POOLED_BYTES) & (headers[:, LAST_OFFSET] == POOL - sizes)
    is_pool &= (used < POOL) & (headers[:, NEXT_OFFSET] <= POOL)
    return addresses[is_pool], used[is_pool]


def pools_in(resident: Ranges) -> Pools:
    """Find the pools in resident memory, by sampling it and looking closely around each hit."""
    met, _ = _pools_among(resident.every(STRIDE))
    starts, used = _pools_among((Ranges.of(met - STRIDE, met + STRIDE) & resident).every(POOL))
    return Pools(Ranges.of(starts, starts + POOL), int(used.sum()))
