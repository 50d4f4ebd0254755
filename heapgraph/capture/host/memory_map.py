"""Sorts this process's mappings by what they are for, as Linux lists them."""

import os
import re
from typing import NamedTuple

import numpy as np

from heapgraph.capture._walker import read_file
from heapgraph.capture.findings import table
from heapgraph.capture.host.ranges import Ranges
from heapgraph.graph.schema import Array

ANONYMOUS = re.compile(rb"\n(\w+)-(\w+) (...)p \w+ 00:00 0 (?! *\[v) *(\S*)")
BACKED = re.compile(rb"\n(\w+)-(\w+) ...(.) \w+ \S+ [1-9]\d* +(.*)")
LIBC_DATA = re.compile(rb"\n(\w+)-(\w+) rw-p .*/libc[.-][^/\n]*")
HUGE_PAGES = re.compile(rb"\n(\w+)-(\w+) rw-p \w+ \S+ \d+ +/anon_hugepage")
TORCH_ALLOCATOR = re.compile(rb" (/.*/libc10(?:-\w+)?\.so)\n")
SHARED_NAMES = (b"/dev/", b"/memfd:", b"/SYSV", b"[anon_shmem")
LARGEST_MAPPING = (
    2**38
)  # a larger one is a reservation, as a sanitizer's, and too slow to ask about
LARGEST_GUARD, LARGEST_STACK = 2**16, 2**26
KERNEL_BYTES = 2**18  # that oneDNN maps for each kernel that it generates


class Backing(NamedTuple):
    """A mapping of a file, or of shared memory."""

    start: int
    end: int
    name: str  # without its folder
    is_shared_memory: bool


def _bounds(matches: list[tuple[bytes, ...]]) -> Array:
    return table([(int(match[0], 16), int(match[1], 16)) for match in matches], 2)


class Mappings:
    """This process's mappings, at one moment."""

    def __init__(self, text: bytes | None = None) -> None:
        """Read the mappings now, or from an earlier text of /proc/self/maps."""
        self._text = b"\n" + (read_file("/proc/self/maps") if text is None else text)
        found = ANONYMOUS.findall(self._text)
        rows = _bounds(found)
        access, names = (np.array([match[at] for match in found], "S8") for at in (2, 3))
        sizes = rows[:, 1] - rows[:, 0]
        accessible = rows[(access != b"---") & (sizes < LARGEST_MAPPING)]
        self.anonymous = Ranges.of(*accessible.T)
        self.each_anonymous = Ranges(accessible)  # in which neighbours are not joined
        self.main_heap = Ranges.of(*rows[names == b"[heap]"].T)

        is_guard = (access == b"---") & (sizes <= LARGEST_GUARD)
        is_stack = np.roll(is_guard, 1) & (np.roll(rows[:, 1], 1) == rows[:, 0])
        self.stacks = Ranges.of(
            *rows[is_stack & (sizes <= LARGEST_STACK) | (names == b"[stack]")].T
        )
        is_code = (access == b"rwx") & (sizes % KERNEL_BYTES == 0)
        self.kernels = int(sizes[is_code].sum()) // KERNEL_BYTES

    @property
    def huge_pages(self) -> Ranges:
        """The private mappings from the kernel's pool of huge pages, which are not in VmRSS."""
        return Ranges.of(*_bounds(HUGE_PAGES.findall(self._text)).T)

    def libc_data(self) -> Ranges:
        return Ranges.of(*_bounds(LIBC_DATA.findall(self._text)).T)

    def torch_allocator(self) -> str | None:
        """Return the path of the library that has torch's CPU allocator, if it is loaded."""
        found = TORCH_ALLOCATOR.search(self._text)
        return None if found is None else os.fsdecode(found[1])

    def backings(self) -> list[Backing]:
        """Ascending."""
        return [
            Backing(
                int(start, 16),
                int(end, 16),
                path.removesuffix(b" (deleted)").rpartition(b"/")[2].decode(errors="replace"),
                sharing == b"s" and path.startswith(SHARED_NAMES),
            )
            for start, end, sharing, path in BACKED.findall(self._text)
        ]
