"""Lists this process's memory, on Linux. A range is a row of its start and its end."""

import mmap
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heapgraph.capture._walker import paused_stack, read_file
from heapgraph.capture.findings import table
from heapgraph.graph.schema import Array

PAGE = mmap.PAGESIZE
PRESENT_OR_SWAPPED, GUARD = np.uint64(3 << 62), np.uint64(1 << 58)  # bits of a page's entry
PAGES_AT_ONCE = 2**20
LARGEST = 2**40  # bytes of a mapping; a sanitizer's shadow is larger, and holds no objects
HEAP = re.compile(rb"^(\w+)-(\w+) rw.p \w+ 00:00 0 +\[heap\]$", re.MULTILINE)


class Mapping(NamedTuple):
    start: int
    end: int
    name: bytes


def anonymous() -> list[Mapping]:
    """The private, writable mappings that no file backs: heaps, arenas and stacks."""
    found = []
    with open("/proc/self/maps", "rb") as stream:
        for line in stream.read().splitlines():
            extent, access, _, _, inode, *name = line.split(None, 5)
            has_no_file = inode == b"0" or b"".join(name).startswith(b"/anon_hugepage")
            if access[:2] == b"rw" and access[3:] == b"p" and has_no_file:
                start, end = (int(text, 16) for text in extent.split(b"-"))
                found.append(Mapping(start, end, b"".join(name)))
    return [mapping for mapping in found if mapping.end - mapping.start < LARGEST]


def main_heap() -> tuple[int, int]:
    """The largest readable part of the heap that `brk` moves; a program may protect others."""
    parts: list[tuple[int, int]] = []
    for found in HEAP.finditer(read_file("/proc/self/maps")):  # without /proc it is only slower
        start, end = int(found[1], 16), int(found[2], 16)
        # Advice on a block, as for huge pages, splits the mapping.
        parts.append((parts.pop()[0] if parts and parts[-1][1] == start else start, end))
    return max(parts, key=lambda part: part[1] - part[0], default=(0, 0))


def written(ranges: Sequence[Sequence[int]], pid: int | str = "self") -> Array:
    """The parts of some ranges whose pages are in memory or in swap. The others read as zeros."""
    try:
        pagemap = os.open(f"/proc/{pid}/pagemap", os.O_RDONLY)
    except OSError:  # as in some sandboxes; reading all is only slower
        return table(ranges, 2)
    runs = [table([], 2)]
    try:
        for start, end in ranges:
            last = -(-end // PAGE)
            for first in range(start // PAGE, last, PAGES_AT_ONCE):
                entries = os.pread(pagemap, 8 * min(PAGES_AT_ONCE, last - first), 8 * first)
                flags = np.frombuffer(entries, np.uint64)
                is_written = (flags & PRESENT_OR_SWAPPED != 0) & (flags & GUARD == 0)
                changes = np.flatnonzero(np.diff(is_written, prepend=False, append=False))
                runs.append(
                    np.minimum(np.maximum((first + changes.reshape(-1, 2)) * PAGE, start), end)
                )
    finally:
        os.close(pagemap)
    return np.concatenate(runs)


def are_guarded(starts: Array) -> Array:
    """Return whether a guard is at each address. From glibc 2.42 a thread's stack starts with one.

    Such a guard is no mapping of its own, so neighbouring stacks are listed as one mapping.
    """
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as stream:
            places = (starts // PAGE * 8).tolist()
            entries = b"".join([os.pread(stream.fileno(), 8, at).ljust(8, b"\0") for at in places])
    except OSError:  # as in some sandboxes, which have no such guards either
        return np.zeros(len(starts), bool)
    found: Array = np.frombuffer(entries, np.uint64) & GUARD != 0
    return found


def object_memory() -> Array:
    """The written memory in which any malloc keeps its blocks; not this thread's stack."""
    here = paused_stack()
    mappings = [m for m in anonymous() if m.name != b"[stack]" and not m.start <= here < m.end]
    return written([(mapping.start, mapping.end) for mapping in mappings])
