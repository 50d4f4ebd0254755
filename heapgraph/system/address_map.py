"""Sorts this process's mappings by what they are for: heaps, stacks, files and libraries."""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.graph.tables import table
from heapgraph.system import pagemap
from heapgraph.system._process import Mapping, parse_maps, paused_stack, read_file
from heapgraph.system.procfs import read_mappings, read_maps
from heapgraph.system.ranges import RangeColumn, Ranges

LIBC = re.compile(r".*/libc[.-][^/]*")
HEAP, STACK, HUGE_PAGES = "[heap]", "[stack]", "/anon_hugepage"
KERNELS_OWN = "[v"  # starts [vdso], [vvar] and [vsyscall]
SHARED_MEMORY = ("/dev/", "/memfd:", "/SYSV", "[anon_shmem")
MAX_MEASURED_BYTES = 2**38  # a larger mapping is a reservation, and too slow to ask about
MAX_SCANNED_BYTES = 2**40  # a sanitizer's shadow is larger, and holds no objects
MAX_GUARD_BYTES, MAX_STACK_BYTES = 2**16, 2**26
KERNEL_BYTES = 2**18  # that oneDNN maps for each kernel that it generates
MIMALLOC_MARK = b"mimalloc: "  # which starts its messages


class BackedMapping(NamedTuple):
    """A mapping of a file, or of shared memory."""

    start: int
    end: int
    name: str  # without its folder
    is_shared_memory: bool


def _is_anonymous(mapping: Mapping) -> bool:
    return not mapping.inode and mapping.access[3] == "p" and mapping.path[:2] != KERNELS_OWN


class AddressMap:
    """This process's mappings at one moment. It keeps their text, and no object for each."""

    def __init__(self, text: bytes | None = None) -> None:
        """Read the mappings now, or from an earlier text of /proc/self/maps."""
        self._text = read_maps() if text is None else text
        mappings = parse_maps(self._text)
        found = list(filter(_is_anonymous, mappings))
        rows = table([(each.start, each.end) for each in found], RangeColumn)
        access = np.array([each.access[:3] for each in found], "U3")
        names = np.array([each.path for each in found], "U8")
        starts, ends = rows.T
        sizes = ends - starts
        accessible = rows[(access != "---") & (sizes < MAX_MEASURED_BYTES)]
        self.anonymous = Ranges.of(*accessible.T)
        self.each_anonymous = Ranges(accessible)  # in which neighbours are not joined
        self.main_heap = Ranges.of(*rows[names == HEAP].T)

        is_guard = (access == "---") & (sizes <= MAX_GUARD_BYTES)
        is_stack = np.roll(is_guard, 1) & (np.roll(ends, 1) == starts) & (sizes <= MAX_STACK_BYTES)
        self.stacks = Ranges.of(*rows[is_stack | (names == STACK)].T)
        is_code = (access == "rwx") & (sizes % KERNEL_BYTES == 0)
        self.kernel_count = int(sizes[is_code].sum()) // KERNEL_BYTES

        def writable(is_wanted: Callable[[str], object]) -> Ranges:
            chosen = (m for m in mappings if m.access == "rw-p" and is_wanted(m.path))
            return Ranges.of_pairs((each.start, each.end) for each in chosen)

        self.libc_data = writable(LIBC.fullmatch)
        self.huge_pages = writable(lambda path: path.startswith(HUGE_PAGES))  # not in VmRSS
        self._code_files = "\0".join({each.path for each in mappings if each.access == "r-xp"})

    def libraries(self) -> list[str]:
        """Return the paths of the files whose code is loaded."""
        return self._code_files.split("\0")

    def backed(self) -> list[BackedMapping]:
        """Return the mappings of files and of shared memory, in ascending order."""
        return [
            BackedMapping(
                each.start,
                each.end,
                each.path.removesuffix(" (deleted)").rpartition("/")[2],
                each.access[3] == "s" and each.path.startswith(SHARED_MEMORY),
            )
            for each in parse_maps(self._text)
            if each.inode
        ]


def writable_anonymous() -> list[Mapping]:
    """Return the private, writable mappings that no file backs: heaps, arenas and stacks."""
    return [
        each
        for each in read_mappings()
        if each.access in ("rw-p", "rwxp") and each.end - each.start < MAX_SCANNED_BYTES
        if not each.inode or each.path.startswith(HUGE_PAGES)
    ]


def readable_heap() -> tuple[int, int]:
    """Return the largest readable range of the heap that `brk` moves, or zeros if there is none.

    Advice on a block splits that mapping, and a program may protect a part of it.
    """
    pieces = (each for each in read_mappings() if each.path == HEAP and each.access[:2] == "rw")
    joined = Ranges.of_pairs((each.start, each.end) for each in pieces).rows.tolist()
    start, end = max(joined, key=lambda piece: piece[1] - piece[0], default=(0, 0))
    return start, end


def malloc_memory() -> Array:
    """Return the written ranges in which any malloc can have its blocks."""
    here = paused_stack()
    heaps = (m for m in writable_anonymous() if m.path != STACK and not m.start <= here < m.end)
    return pagemap.written([(each.start, each.end) for each in heaps])


@cache
def has_mimalloc(library: str) -> bool:
    """Return whether a library has its own copy of mimalloc, which exports none of its names."""
    return MIMALLOC_MARK in read_file(library)
