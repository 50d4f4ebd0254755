"""Plants blocks in a heap with an unusual layout. The search and the ledger must find just those.

The arguments name the functions that bring the layout about.
"""

import ctypes
import mmap
import os
import sys
import threading
import traceback

import numpy as np

import heapgraph
from heapgraph.capture.native.search import PARTLY_READ
from heapgraph.system.glibc.blocks import blocks_in_use

MIB, PAGE = 2**20, mmap.PAGESIZE
libc = ctypes.PyDLL(None)
libc.malloc.restype = libc.memalign.restype = libc.sbrk.restype = libc.mmap.restype = (
    ctypes.c_size_t
)
libc.free.argtypes = libc.malloc_usable_size.argtypes = [ctypes.c_size_t]
libc.malloc_usable_size.restype = ctypes.c_size_t
libc.madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
kept, lost = [], []  # blocks in use; and those whose headers a child lacks


def allocate(count, nbytes):
    return [ctypes.memset(libc.malloc(nbytes), 1, nbytes) for _ in range(count)]


def in_living_thread(work):
    """Run a function in a thread that then keeps its arena and its cache, and allocates no more."""
    done, never = threading.Lock(), threading.Lock()
    done.acquire(), never.acquire()
    threading.Thread(target=lambda: (work(), done.release(), never.acquire()), daemon=True).start()
    done.acquire()


def blocked_brk():
    """A mapping is in the heap's way, so the main arena goes on in mappings of its own."""
    end = -(-libc.sbrk(ctypes.c_ssize_t(0)) // PAGE) * PAGE
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    assert libc.mmap(ctypes.c_size_t(end), ctypes.c_size_t(PAGE), 0, flags, -1, None) == end


def foreign_sbrk():
    ctypes.memset(libc.sbrk(ctypes.c_ssize_t(3 * PAGE)), 0xA5, 3 * PAGE)


def dontfork():
    """As NCCL registers its buffers with InfiniBand: whole pages, with no header among them."""

    def register():
        kept.append(block := libc.memalign(ctypes.c_size_t(PAGE), ctypes.c_size_t(PAGE)))
        assert not libc.madvise(block, PAGE, mmap.MADV_DONTFORK)

    register()
    in_living_thread(register)


def dontfork_header():
    """A registered buffer is not aligned, so a child lacks the header in its first page too."""

    def register():
        before, block = libc.memalign(ctypes.c_size_t(PAGE), 100_000), libc.malloc(100_000)
        assert not libc.madvise((block - 8) // PAGE * PAGE, PAGE, mmap.MADV_DONTFORK)
        kept.extend([before, *allocate(100, 100_000)])
        lost.append(block)

    in_living_thread(register)


def free_into_cache():
    for address in cached:
        libc.free(address)


def check_blocks():
    found = blocks_in_use()
    sizes = dict(found.rows.tolist())
    assert found.is_complete == (not lost)
    assert not sizes.keys() & {*cached, *lost}
    # From glibc 2.43, the last words of a mapped block are not its to use.
    wrong = [
        (n, sizes.get(at)) for at, n in usable.items() if sizes.get(at) not in (n, n + 8, n + 16)
    ]
    assert not wrong, wrong
    starts, ends = found.rows[:, 0], found.rows.sum(axis=1)
    assert np.all(ends[:-1] <= starts[1:])


earlier = heapgraph.snapshot(native=False)
for name in sys.argv[1:]:
    globals()[name]()
kept += allocate(400, 100_000) + allocate(1, 40 * MIB) + allocate(100, 24)
in_living_thread(lambda: kept.extend(allocate(800, 100_000)))  # more than one heap holds
usable = {address: libc.malloc_usable_size(address) for address in kept}
cached = []
in_living_thread(lambda: (cached.extend(allocate(3, 920) + allocate(3, 56)), free_into_cache()))

later = heapgraph.snapshot(native=True)
grown = later.diff(earlier).bytes_by_part
assert abs(grown["other malloc blocks"] - sum(usable.values())) < 8 * MIB, grown
assert later.graph.facts.search == "done" and not later.host.to_dict()["notes"], later.host
assert later.graph.facts.notes == ([PARTLY_READ] if lost else []), later.graph.facts.notes

if not (child := os.fork()):
    try:
        check_blocks()
        os._exit(0)
    except AssertionError:
        traceback.print_exc()
        os._exit(1)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
