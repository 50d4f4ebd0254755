"""Lists a process's descendants, with the memory that each has for itself."""

import mmap
import os
import time
from typing import NamedTuple

import numpy as np

from heapgraph.capture.host._pages import children_of
from heapgraph.capture.host.kernel import figures
from heapgraph.capture.host.ranges import Ranges
from heapgraph.capture.host.stat import read_stat
from heapgraph.graph.schema import Array

MOST_CHILDREN = 1024
MOST_SECONDS = 0.25  # the kernel takes about 10 ms for each GiB of a child
LEAST_PRIVATE_BYTES = 2**25  # for a child to be asked what it has copied
SAMPLES, IS_EXCLUSIVE = 256, 1 << 56  # of pages; and a bit of one's entry


class Descendant(NamedTuple):
    pid: int
    name: str
    resident: int
    private: int  # -1 if it is not known


class Family(NamedTuple):
    children: list[Descendant]
    pages: Array  # a sample of the parent's pools, by address
    copied: Array  # for each of those, the bytes that it stands for in the children's copies


def _are_copied(pid: int, pages: Array) -> Array:
    """Whether a forked child has each of these pages of its parent's for itself."""
    try:
        with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as stream:
            places = (pages // mmap.PAGESIZE * 8).tolist()
            entries = b"".join([os.pread(stream.fileno(), 8, at).ljust(8, b"\0") for at in places])
    except OSError:  # it has ended, or is another user's; so no advice will rest on it
        return np.zeros(len(pages), bool)
    found: Array = np.frombuffer(entries, np.int64) & IS_EXCLUSIVE != 0
    return found


def read_family(parent: int, pools: Ranges) -> Family:
    """Without heapgraph's own children, which send no signal when they end."""
    found: list[Descendant] = []
    waiting, deadline = children_of(parent), time.monotonic() + MOST_SECONDS
    own = read_stat(parent) if waiting else None
    step = (pools.nbytes // (SAMPLES * mmap.PAGESIZE) | 1) * mmap.PAGESIZE
    pages = pools.every(step)
    copied = np.zeros_like(pages)
    while waiting and len(found) < MOST_CHILDREN:
        pid = waiting.pop(0)
        if (stat := read_stat(pid)) is None or not stat.exit_signal:
            continue
        sizes = figures(f"/proc/{pid}/smaps_rollup") if time.monotonic() < deadline else {}
        private = sizes.get("Private_Dirty", -1)
        is_fork = own is not None and stat.stack_start == own.stack_start
        if is_fork and private >= LEAST_PRIVATE_BYTES:
            copied += step * _are_copied(pid, pages)
        found.append(Descendant(pid, stat.name, stat.resident_pages * mmap.PAGESIZE, private))
        waiting += children_of(pid)
    return Family(found, pages[copied > 0], copied[copied > 0])
