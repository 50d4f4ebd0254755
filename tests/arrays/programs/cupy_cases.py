"""CuPy's real arrays, over allocations that only count themselves, so that no GPU is needed."""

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
print("All cases ran.")
