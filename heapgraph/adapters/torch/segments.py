"""Lists a caching allocator's blocks, with what `empty_cache()` would return of each."""

import os
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from heapgraph.adapters.torch.variables import ALLOCATOR_VARIABLES
from heapgraph.capture.findings import Findings
from heapgraph.capture.tables import MemoryColumn
from heapgraph.graph.schema import Array, BlockFlag

DEFAULT_POOL = (0, 0)
IN_USE = "active_allocated"
MIB = 2**20
SMALL_PAGE, LARGE_PAGE = 2 * MIB, 20 * MIB  # by which an expandable segment is mapped

Segment = dict[str, Any]
Pool = tuple[int, ...]


def pool_id_of(segment: Segment) -> Pool:
    return tuple(segment.get("segment_pool_id", DEFAULT_POOL))


def _page_size(segment: Segment) -> int:
    """Return the size of the pages by which an expandable segment is mapped."""
    if segment.get("segment_type") == "small":
        return SMALL_PAGE
    settings = next((os.environ[name] for name in ALLOCATOR_VARIABLES if name in os.environ), "")
    chosen = re.search(r"large_segment_size_mb\s*:\s*(\d+)", settings)
    return int(chosen[1]) * MIB if chosen else LARGE_PAGE


def _bytes_of_whole_pages(start: int, end: int, page: int) -> int:
    return max(0, end // page - -(-start // page)) * page


def block_rows(segment: Segment, abandoned: set[Pool]) -> Iterator[tuple[int, ...]]:
    """Yield a row of `Graph.blocks`, less the device, for each used block and run of free ones.

    A block that awaits a stream counts as free, since `empty_cache()` waits for that first.
    """
    base, pool, page = segment["address"], pool_id_of(segment), _page_size(segment)
    is_expandable = bool(segment.get("is_expandable"))
    flags = BlockFlag.EXPANDABLE if is_expandable else 0
    flags |= 0 if pool == DEFAULT_POOL else BlockFlag.PRIVATE
    can_return, start = pool == DEFAULT_POOL or pool in abandoned, 0
    for is_in_use, run in groupby(segment["blocks"], lambda block: block["state"] == IN_USE):
        sizes = [block["size"] for block in run]
        for size in sizes if is_in_use else [sum(sizes)]:
            if is_in_use:
                yield base, base + start, size, flags, 0, 0
            else:
                pages = _bytes_of_whole_pages(start, start + size, page)
                returned = size if size == segment["total_size"] else pages if is_expandable else 0
                returned = returned if can_return else 0
                yield base, base + start, size, flags | BlockFlag.FREE, returned, pages
            start += size


def ranges_inside(
    findings: Findings, device: str, starts: Array, sizes: Array
) -> tuple[Array, Array]:
    """Find the rows of "ranges" that start inside some blocks or segments, and which each is in."""
    ranges, order = findings.rows("ranges"), np.argsort(starts)
    addresses = ranges[:, MemoryColumn.ADDRESS]
    at = order[np.searchsorted(starts[order], addresses, side="right") - 1]
    is_inside = (addresses >= starts[at]) & (addresses < starts[at] + sizes[at])
    rows = np.flatnonzero(is_inside & (ranges[:, MemoryColumn.DEVICE] == findings.text(device)))
    return rows, at[rows]
