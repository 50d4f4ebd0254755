"""JAX's or CuPy's arrays on the device, against what its own pool has given out."""

import gc
import sys

import heapgraph

MIB, HELD = 2**20, {}

if sys.argv[1] == "jax":
    import jax
    import jax.numpy as xp

    def settled(array):
        return array.block_until_ready()

    def in_use():
        return jax.devices()[0].memory_stats()["bytes_in_use"]

    def reserved():
        return jax.devices()[0].memory_stats()["pool_bytes"]

    def alias(array):
        return jax.device_put(array)

else:
    import cupy as xp

    in_use, alias = xp.get_default_memory_pool().used_bytes, lambda array: array[:10]
    reserved = xp.get_default_memory_pool().total_bytes

    def settled(array):
        return array


def make(mebibytes):
    return settled(xp.ones((256 * mebibytes, 1024), "float32") * 2)


def counted(snapshot):
    return sum(storage.nbytes for storage in snapshot.storages("cuda"))


def drop(name, measure=in_use):
    """Follows the answer for an entry, and checks its promise."""
    answer, before = heapgraph.snapshot().retainers(HELD[name]), measure()
    print(answer)
    for reference in answer.cut:
        del HELD[reference.name.strip("[']")]
    gc.collect()
    assert answer.freed_bytes == {"cuda:0": before - measure()} != {"cuda:0": 0}, before - measure()


HELD["plain"], HELD["shared"] = make(8), make(16)
HELD["alias"] = alias(HELD["shared"])
snapshot = heapgraph.snapshot()
print(snapshot)
assert counted(snapshot) == 24 * MIB <= in_use() < 24 * MIB + 2**16, (counted(snapshot), in_use())
assert not snapshot.to_dict()["notes"]
parts, name = snapshot.gpus[0].parts, {"jax": "JAX's pool", "cupy": "CuPy's pool"}[sys.argv[1]]
assert abs(parts.get(name, 0) + parts["tensors and arrays"] - reserved()) < 2**16, (
    parts,
    reserved(),
)
assert counted(heapgraph.load(heapgraph.snapshot_in_background("file").result())) == 24 * MIB
drop("plain")
drop("shared")
assert not HELD

earlier = heapgraph.snapshot()
history = [make(4) for _ in range(3)]
assert heapgraph.snapshot().diff(earlier).grown[0].retained_bytes == {"cuda:0": 12 * MIB}
with heapgraph.no_leaks():
    make(4)
history.clear()

import torch  # noqa: E402

HELD["lent to torch"] = torch.from_dlpack(make(4))
assert counted(heapgraph.snapshot()) == 4 * MIB
drop("lent to torch")
HELD["lent by torch"] = xp.from_dlpack(torch.ones(MIB, device="cuda"))
assert counted(heapgraph.snapshot()) == 4 * MIB
drop("lent by torch", torch.cuda.memory_allocated)
