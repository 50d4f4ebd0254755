"""Plants blocks in glibc's heaps, and checks that the walk and the pointer scan find just those."""

import ctypes
import os
import threading

import numpy as np

from heapgraph.capture.native._pointer_scan import PointerScan, sole_owners
from heapgraph.system._memory import find_words
from heapgraph.system.address_map import malloc_memory
from heapgraph.system.glibc.blocks import blocks_in_use

libc = ctypes.CDLL("libc.so.6")
allocate, release = libc["__libc_malloc"], libc["__libc_free"]
allocate.restype, release.argtypes = ctypes.c_void_p, [ctypes.c_void_p]


def block(size, *words):
    address = allocate(ctypes.c_size_t(size))
    ctypes.memset(address, 0, size)
    (ctypes.c_uint64 * len(words)).from_address(address)[:] = words
    return address


def plant(sizes):
    made = [block(size) for size in sizes for _ in range(40)]
    kept.extend(made[::2])
    for address in made[::8]:  # as if taken from the end of a free list, and not written since
        ctypes.c_uint64.from_address(address).value = address >> 12
    return made[1::2]


def plant_in_thread():
    """No other thread allocates from this one's arena, or from its cache."""
    freed.extend(plant([40, 1000, 3000]))
    freed.extend(block(88) for _ in range(300))  # all but a cache's worth go to a fast bin
    freed.extend(cached)
    for address in freed:
        release(address)
    done.release()
    never.acquire()


kept, freed = [], []
for address in plant([24, 100, 1000, 5000]):
    release(address)
cached = [block(472) for _ in range(3)] if os.confstr("CS_GNU_LIBC_VERSION") >= "glibc 2.26" else []
done, never = threading.Lock(), threading.Lock()
done.acquire(), never.acquire()
threading.Thread(target=plant_in_thread, daemon=True).start()
done.acquire()
kept.append(block(1 << 26))  # mapped by itself

live, spare, in_text, in_deque, marker = (block(24) for _ in range(5))
items, text = block(24, live, spare), block(40, 0x6162636465666768, 0, in_text)
segment = block(512, in_deque)
vector, string = (items, items + 8, items + 24), (text, 8, 39)
iterator = (segment, segment, segment + 512, block(8, segment))
root = block(96, *vector, *string, *iterator)

blocks = blocks_in_use().rows
starts, sizes = np.ascontiguousarray(blocks.T)
assert (starts[:-1] + sizes[:-1] <= starts[1:]).all()
assert set(kept) <= set(starts.tolist())
assert not set(freed) & set(starts.tolist())

pointers, used = PointerScan(starts, sizes).run(np.array([[root, root + 96]]))
found = dict(zip(starts.tolist(), used.tolist(), strict=True))
assert [found[each] for each in (items, text, live)] == [8, 0, -1] and found[segment] >= 512
assert {live, spare, in_text, in_deque} <= set(starts[pointers[:, 1]].tolist())
assert marker not in starts[pointers[:, 1]]

needle = block(24, 0, 0x1234_5678_9ABC_DEF0)
assert needle + 8 in find_words(malloc_memory(), np.array([0x1234_5678_9ABC_DEF0]))[:, 0]
assert not len(find_words(np.array([[4096, 8192]]), np.array([0])))

# 0 and 1 are owners. 0 -> 2 <-> 3 -> 4 <- 1, and nothing leads to 5.
indptr, indices = np.array([0, 1, 2, 3, 5, 5, 5], np.int32), np.array([2, 4, 3, 2, 4], np.int32)
is_owner = np.array([1, 1, 0, 0, 0, 0], np.uint8)
assert sole_owners(indptr, indices, is_owner).tolist() == [0, 1, 0, 0, -2, -1]
