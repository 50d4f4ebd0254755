"""Ways to take memory, and the kernel's word on it."""

import ctypes
import mmap
import re
from pathlib import Path

MIB = 2**20
libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]


def resident():
    return int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def allocate(count, nbytes):
    """Blocks that no object owns."""
    return [ctypes.memset(libc.malloc(nbytes), 1, nbytes) for _ in range(count)]


def fragment(nbytes):
    """Leaves so much free, in holes between small blocks."""
    holes = [(allocate(1, 60_000)[0], allocate(1, 2000)[0]) for _ in range(nbytes // 60_000)]
    for hole, _ in holes:
        libc.free(hole)


def touched(mapping):
    for at in range(0, len(mapping), mmap.PAGESIZE):
        mapping[at] = 1
    return mapping


def is_near(value, truth, share=0.1):
    return abs(value - truth) <= share * truth
