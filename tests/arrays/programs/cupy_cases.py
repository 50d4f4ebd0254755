"""CuPy's real arrays, over allocations that only count themselves, so that no GPU is needed."""

import ctypes
import gc
import itertools

import cupy
from cupy.cuda import memory

import heapgraph

MIB, HELD, LIVE = 2**20, {}, {}
ADDRESSES = itertools.count(2**40, 2**30)


class Allocation(memory.BaseMemory):
    def __init__(self, nbytes):
        self.ptr, self.size, self.device_id = next(ADDRESSES), nbytes, 1
        LIVE[self.ptr] = nbytes

    def __del__(self, live=LIVE):
        del live[self.ptr]


class Hostile(cupy.ndarray):
    data = shape = property(lambda _: print("the user's code has run"))


def over(allocation, offset=0, kind=cupy.ndarray):
    return kind((256, 1024), "float32", memory.MemoryPointer(allocation, offset))


def unowned(array, owner):
    return over(memory.UnownedMemory(array.data.ptr, MIB, owner, 1))


HELD["plain"], HELD["subclass"] = over(Allocation(MIB)), over(Allocation(2 * MIB), kind=Hostile)
HELD["shared"] = over(Allocation(4 * MIB))
HELD["part"], HELD["pointer"] = over(HELD["shared"].data.mem, MIB), HELD["shared"].data
HELD["lender"] = over(Allocation(8 * MIB))
HELD["borrower"], bare = unowned(HELD["lender"], HELD["lender"]), unowned(HELD["plain"], None)
half_made = cupy._core.core._ndarray_base.__new__(cupy._core.core._ndarray_base)

for snapshot in (
    heapgraph.snapshot(),
    heapgraph.load(heapgraph.snapshot_in_background("file").result()),
):
    summary = snapshot.to_dict()
    assert summary["devices"]["cuda:1"]["bytes"] == sum(LIVE.values()) and not summary["notes"]
    assert {(each.dtype, each.shape) for each in snapshot.tensors()} == {("float32", (256, 1024))}
for name in ("plain", "subclass", "shared", "lender"):
    answer, before = heapgraph.snapshot().retainers(HELD[name]), sum(LIVE.values())
    for reference in answer.cut:
        del HELD[reference.name.strip("[']")]
    gc.collect()
    assert answer.freed_bytes == {"cuda:1": before - sum(LIVE.values())}, str(answer)
assert not LIVE and not HELD

# A pool cannot allocate without a GPU, so its counter of reserved bytes is found and set.
earlier = heapgraph.snapshot()
pool = memory.SingleDeviceMemoryPool.__new__(memory.SingleDeviceMemoryPool)
words = (ctypes.c_size_t * (type(pool).__basicsize__ // 8)).from_address(id(pool))
for at in [at for at, word in enumerate(words) if not word]:
    words[at] = 64 * MIB
    if pool.total_bytes():
        break
    words[at] = 0
assert (pool.total_bytes(), pool.used_bytes()) == (64 * MIB, 0)
change = heapgraph.snapshot().diff(earlier)
assert change.gpu_bytes_by_part == {"cuda:0": {"CuPy's pool": 64 * MIB}}, change
assert "cuda:0 gained 64.0 MiB in CuPy's pool" in str(change)
print("All cases ran.")
