"""Finds which pages are resident, and which allocator has each, before a capture takes any."""

import os
from dataclasses import dataclass, field

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.capture import _walker
from heapgraph.capture.resident.children import Descendants, read_family
from heapgraph.graph.schema import HostFigure
from heapgraph.libraries.registry import ALL_RULES
from heapgraph.libraries.table import matches
from heapgraph.system import _process
from heapgraph.system._memory import resident_runs
from heapgraph.system.address_map import AddressMap, has_mimalloc
from heapgraph.system.cgroups import memory_limit
from heapgraph.system.fork import Attempt
from heapgraph.system.glibc._chunks import MALLOC, malloc_totals
from heapgraph.system.glibc.arenas import find_mapped_blocks, read_arenas
from heapgraph.system.glibc.threads import stack_mappings
from heapgraph.system.pagemap import written
from heapgraph.system.procfs import read_sizes, sizes_in, unreserved_mappings
from heapgraph.system.pymalloc import pools_in
from heapgraph.system.ranges import RangeColumn, Ranges, no_ranges

COUNTERS = ("RssAnon", "RssFile", "RssShmem")


@dataclass(eq=False, repr=False)
class ResidentPages(Hidden):
    """The process's resident pages. Each set of ranges is a part of `anonymous`."""

    pid: int
    mappings: AddressMap
    counters: dict[str, int]  # the kernel's, by the names in COUNTERS
    anonymous: Ranges
    own_bytes: int  # in the graphs of earlier snapshots
    stacks: Ranges = field(default_factory=no_ranges)
    pools: Ranges = field(default_factory=no_ranges)
    pools_used: int = 0
    malloc: str = ""  # its name, if it could be read
    in_blocks: Ranges = field(default_factory=no_ranges)  # glibc's; with small free chunks
    in_small_chunks: int = 0  # the bytes of those
    malloc_free: int = 0  # all of it
    malloc_allocated: int = 0  # only under another malloc than glibc's, whose pages are not known
    outside_malloc: Ranges = field(default_factory=no_ranges)  # which cannot be that malloc's
    figures: dict[str, int] = field(default_factory=dict)  # by `HostFigure`
    family: Descendants = field(init=False)


def read_residence(attempt: Attempt | None) -> ResidentPages | None:
    """Measure the resident memory; returns None on a system other than Linux.

    A child, which passes its attempt, describes its parent as it was at the fork.
    """
    if attempt is not None:
        pid, mappings = attempt.look_at_parent().pid, AddressMap(_process.maps_at_fork())
    else:
        pid, mappings = os.getpid(), AddressMap()
    if attempt is not None and attempt.has_reclaimed:  # so it lacks some of those pages
        anonymous = Ranges.of(*written(mappings.anonymous.rows.tolist(), pid).T)
    else:
        anonymous = Ranges.of(*resident_runs(mappings.anonymous.rows).T)
    counters = read_sizes() if attempt is None else sizes_in(_process.status_at_fork())
    if not anonymous.nbytes or not counters.keys() >= set(COUNTERS):
        return None
    if (
        attempt is not None
    ):  # a child has its parent's anonymous pages, but has yet to touch the others
        counters = counters | attempt.look_at_parent().sizes | {"RssAnon": counters["RssAnon"]}
    graphs = np.array(_walker.buffer_extents(), np.int64).reshape(-1, len(RangeColumn))
    own_bytes = int(anonymous.bytes_within(*graphs.T).sum())
    found = ResidentPages(pid, mappings, counters, anonymous, own_bytes)
    if MALLOC == "glibc":
        _read_glibc(found, malloc_totals() if attempt is None else None)
    else:
        _read_pools(found, anonymous)
        may_wait = attempt is None or not attempt.failures.all  # for this malloc's locks
        if may_wait and (totals := malloc_totals()):
            found.malloc = MALLOC
            found.malloc_allocated, found.malloc_free = totals["allocated"], totals["free"]
            found.figures[HostFigure.RELEASABLE] = totals["releasable"]
            # jemalloc maps all its memory so, unless the kernel allows no overcommitting.
            if MALLOC == "jemalloc" and (unreserved := unreserved_mappings()):
                found.outside_malloc = anonymous - Ranges.of_pairs(unreserved)
    found.stacks = stack_mappings(mappings) & anonymous
    found.figures[HostFigure.LIMIT] = memory_limit()
    found.figures[HostFigure.SWAPPED] = counters.get("VmSwap", 0)
    found.figures[HostFigure.LIBRARY_CODE] = counters.get("VmLib", 0)
    found.figures[HostFigure.KERNELS] = mappings.kernel_count
    if huge_pages := counters.get("HugetlbPages"):
        found.figures[HostFigure.HUGE_PAGES] = huge_pages
    allocators = (path for path in mappings.libraries() if matches(ALL_RULES.allocator_files, path))
    if any(map(has_mimalloc, allocators)):
        found.figures[HostFigure.MIMALLOC] = 1
    found.family = read_family(pid, attempt)
    found.figures |= found.family.figures
    return found


def _read_pools(found: ResidentPages, candidates: Ranges) -> None:
    """Find the pools of Python's allocator among some resident ranges, and record them."""
    pools = pools_in(candidates)
    found.pools = pools.ranges & found.anonymous
    found.pools_used = min(pools.used, found.pools.nbytes)


def _read_glibc(found: ResidentPages, totals: dict[str, int] | None) -> None:
    """Fill in the pages of glibc's malloc. Given its totals, small free chunks are not visited."""
    resident = found.anonymous
    arenas = read_arenas(found.mappings, with_small_chunks=totals is None)
    if arenas is None:
        return _read_pools(found, resident)
    outside = resident - arenas.heaps
    _read_pools(found, outside)
    outside -= found.pools
    total = None if totals is None else totals["mapped"]
    mapped = find_mapped_blocks(outside, found.mappings.anonymous, total) & outside
    free = arenas.free & resident
    found.malloc, found.in_blocks = "glibc", (resident & arenas.heaps) - free | mapped
    if totals is not None:
        found.in_small_chunks = min(
            max(totals["free"] - arenas.free.nbytes, 0), found.in_blocks.nbytes
        )
    found.malloc_free = free.nbytes + found.in_small_chunks
    found.figures |= {
        HostFigure.TRIMMABLE: resident.shared_with(arenas.trimmable),
        HostFigure.ARENAS: arenas.arena_count,
        HostFigure.FREE_IN_ARENAS: (free - arenas.main_heap).nbytes,
    }
    if arenas.missed:
        found.figures[HostFigure.UNREAD_ARENAS] = arenas.missed
    return None
