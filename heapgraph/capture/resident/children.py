"""Lists a process's descendants, with the memory that each has for itself."""

import mmap
from typing import NamedTuple

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.system.family import is_fork_of
from heapgraph.system.pagemap import are_exclusive
from heapgraph.system.procfs import Stat, read_stat
from heapgraph.system.ranges import Ranges

MIN_PRIVATE_BYTES = 2**25  # for a child to be asked what it has copied
SAMPLES = 256  # pages


class Descendant(NamedTuple):
    """A child process, or one below it."""

    pid: int
    name: str
    resident: int
    private: int  # -1 if it is not known


class Descendants(NamedTuple):
    """A process's descendants, and the pages of its objects that they have copied."""

    children: list[Descendant]
    pages: Array  # a sample of the parent's pools, by address
    copied: Array  # for each of those, the bytes that it stands for in the children's copies


def read_family(parent: int, pools: Ranges, measured: list[tuple[int, Stat, int]]) -> Descendants:
    """Describe a process's descendants, and sample which of its `pools` they have copied."""
    own = read_stat(parent) if measured else None
    step = (pools.nbytes // (SAMPLES * mmap.PAGESIZE) | 1) * mmap.PAGESIZE
    pages = pools.every(step)
    copied = np.zeros_like(pages)
    for pid, stat, private in measured:
        if is_fork_of(stat, own) and private >= MIN_PRIVATE_BYTES:
            copied[are_exclusive(pid, pages)] += step
    found = [Descendant(pid, stat.name, stat.resident, private) for pid, stat, private in measured]
    return Descendants(found, pages[copied > 0], copied[copied > 0])
