"""Finds which pages are resident, and which allocator has each, before a capture takes any."""

import os
from dataclasses import dataclass, field

from heapgraph._guard import Hidden
from heapgraph.capture import _walker
from heapgraph.capture.attempts import Attempt
from heapgraph.capture.host import _pages
from heapgraph.capture.host.arenas import read_arenas
from heapgraph.capture.host.children import Family, read_family
from heapgraph.capture.host.glibc import FIRST_WITH_LIGHT_GUARDS, release
from heapgraph.capture.host.kernel import figures, figures_in
from heapgraph.capture.host.limits import memory_limit
from heapgraph.capture.host.memory_map import Mappings
from heapgraph.capture.host.mimalloc import has_mimalloc
from heapgraph.capture.host.pools import pools_in
from heapgraph.capture.host.ranges import END, Ranges, no_ranges
from heapgraph.capture.native.mappings import are_guarded, written
from heapgraph.graph.schema import HostFigure

COUNTERS = ("RssAnon", "RssFile", "RssShmem")
MOST_MISSES, MOST_MISSING = (16, 2**12, 2**40), 2**19  # pages in a row; bytes


@dataclass
class Residence(Hidden):
    """The process's resident pages. Each set of ranges is a part of `anonymous`."""

    pid: int
    mappings: Mappings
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
    figures: dict[str, int] = field(default_factory=dict)  # by `HostFigure`
    family: Family = field(init=False)


def read_residence(attempt: Attempt | None) -> Residence | None:
    """Measure the resident memory; None without Linux's /proc.

    A child, which passes its attempt, describes its parent as it was at the fork.
    """
    in_child = attempt is not None
    if in_child:
        pid, mappings = os.getppid(), Mappings(_walker.maps_at_fork())
    else:
        pid, mappings = os.getpid(), Mappings()
    if attempt is not None and attempt.has_reclaimed:  # so it lacks some of those pages
        anonymous = Ranges.of(*written(mappings.anonymous.rows.tolist(), pid).T)
    else:
        anonymous = Ranges.of(*_pages.resident_runs(mappings.anonymous.rows).T)
    counters = figures_in(_walker.status_at_fork()) if in_child else figures("/proc/self/status")
    if not anonymous.nbytes or not counters.keys() >= set(COUNTERS):
        return None
    if in_child:  # which has its parent's anonymous pages, but has yet to touch the others
        counters = counters | figures(f"/proc/{pid}/status") | {"RssAnon": counters["RssAnon"]}
    found = Residence(pid, mappings, counters, anonymous, _walker.buffer_bytes())
    if _pages.MALLOC == "glibc":
        _read_glibc(found, None if in_child else _pages.malloc_totals())
    else:
        _read_pools(found, anonymous)
        may_wait = attempt is None or not attempt.failures.all  # for this malloc's locks
        if may_wait and (totals := _pages.malloc_totals()):
            found.malloc = _pages.MALLOC
            found.malloc_allocated, found.malloc_free = totals["allocated"], totals["free"]
            found.figures[HostFigure.RELEASABLE] = totals["releasable"]
    found.stacks = _stacks(mappings) & anonymous
    found.figures[HostFigure.LIMIT] = memory_limit()
    found.figures[HostFigure.SWAPPED] = counters.get("VmSwap", 0)
    found.figures[HostFigure.KERNELS] = mappings.kernels
    if huge_pages := counters.get("HugetlbPages"):
        found.figures[HostFigure.HUGE_PAGES] = huge_pages
    if (library := mappings.torch_allocator()) and has_mimalloc(library):
        found.figures[HostFigure.MIMALLOC] = 1
    found.family = read_family(pid, found.pools)
    return found


def _stacks(mappings: Mappings) -> Ranges:
    if release() < FIRST_WITH_LIGHT_GUARDS:
        return mappings.stacks
    listed = mappings.each_anonymous
    return mappings.stacks | Ranges(listed.rows[are_guarded(listed.starts)])


def _read_pools(found: Residence, candidates: Ranges) -> None:
    pools = pools_in(candidates)
    found.pools = pools.ranges & found.anonymous
    found.pools_used = min(pools.used, found.pools.nbytes)


def _mapped_blocks(candidates: Ranges, mappings: Ranges, totals: dict[str, int] | None) -> Ranges:
    """Look further into other memory only while some are missing, since each page costs a read."""
    limits = mappings.ends[mappings.ends.searchsorted(candidates.starts, side="right")]
    largest = END if totals is None else totals["mapped"]
    for most_misses in MOST_MISSES:
        blocks = Ranges.of(*_pages.mapped_blocks(candidates.rows, limits, largest, most_misses).T)
        if totals is not None and blocks.nbytes >= totals["mapped"] - MOST_MISSING:
            break
    return blocks


def _read_glibc(found: Residence, totals: dict[str, int] | None) -> None:
    """With malloc's totals, its many small free chunks need not be visited."""
    resident = found.anonymous
    arenas = read_arenas(found.mappings, with_small_chunks=totals is None)
    if arenas is None:
        return _read_pools(found, resident)
    outside = resident - arenas.heaps
    _read_pools(found, outside)
    outside -= found.pools
    mapped = _mapped_blocks(outside, found.mappings.anonymous, totals) & outside
    free = arenas.free & resident
    found.malloc, found.in_blocks = "glibc", (resident & arenas.heaps) - free | mapped
    if totals is not None:
        found.in_small_chunks = min(
            max(totals["free"] - arenas.free.nbytes, 0), found.in_blocks.nbytes
        )
    found.malloc_free = free.nbytes + found.in_small_chunks
    found.figures |= {
        HostFigure.TRIMMABLE: resident.shared_with(arenas.trimmable),
        HostFigure.ARENAS: arenas.number,
        HostFigure.FREE_IN_ARENAS: (free - arenas.main_heap).nbytes,
    }
    if arenas.missed:
        found.figures[HostFigure.UNREAD_ARENAS] = arenas.missed
    return None
