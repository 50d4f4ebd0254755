"""JAX, against `jax.live_arrays()`."""

import gc

import cases
import jax
import jax.numpy as jnp
import numpy as np
from cases import MIB, counted
from jax.sharding import NamedSharding, PartitionSpec

import heapgraph

MESH = jax.make_mesh((4,), ("x",))
HELD = {}


def make(mebibytes=1):
    return (jnp.ones((256 * mebibytes, 1024)) * 2).block_until_ready()


def live_bytes():
    gc.collect()
    arrays = [array for array in jax.live_arrays() if not array.is_deleted()]
    shards = [shard.data for array in arrays for shard in array.addressable_shards]
    buffers = {shard.unsafe_buffer_pointer(): shard.nbytes for shard in shards}
    return sum(nbytes for nbytes in buffers.values() if nbytes >= 2**18)


def check_shards_aliases_and_donation():
    HELD["plain"] = make(2)
    HELD["alias"] = jax.device_put(HELD["plain"])
    HELD["split"] = jax.device_put(make(4), NamedSharding(MESH, PartitionSpec("x")))
    HELD["copies"] = jax.device_put(make(), NamedSharding(MESH, PartitionSpec()))
    HELD["elsewhere"] = jax.device_put(make(3), jax.devices()[2])
    HELD["donated"], HELD["deleted"] = make(5), make(6)
    HELD["result"] = jax.jit(lambda x: x + 1, donate_argnums=0)(HELD["donated"])
    HELD["deleted"].delete()
    HELD["view"] = np.asarray(HELD["result"])
    jax.block_until_ready([HELD["split"], HELD["copies"], HELD["elsewhere"]])

    arrays = len(jax.live_arrays())
    first = heapgraph.snapshot()
    assert len(jax.live_arrays()) == arrays, "looking has made arrays"
    assert counted(first) == live_bytes() == 18 * MIB and not first.to_dict()["notes"]
    assert counted(heapgraph.snapshot()) == 18 * MIB, "now with the arrays of the shards"
    for name in ("split", "copies", "elsewhere", "plain", "result"):
        answer, before = heapgraph.snapshot().retainers(HELD[name]), live_bytes()
        for reference in answer.cut:
            del HELD[reference.name.strip("[']")]
        assert answer.freed_bytes == {"cpu": before - live_bytes()} != {"cpu": 0}, str(answer)
    assert list(HELD) == ["donated", "deleted"] and not counted(heapgraph.snapshot())


def check_that_nothing_is_waited_for():
    busy = jax.jit(lambda x: jax.lax.fori_loop(0, 150, lambda _, y: y @ x / 2048, x))
    start = make(4)
    pending = {"result": busy(start)}
    snapshot = heapgraph.snapshot(native=False)
    assert not pending["result"].is_ready(), "the snapshot waited, or the machine is very fast"
    assert snapshot.retainers(pending["result"]).freed_bytes == {"cpu": 4 * MIB}
    with heapgraph.no_leaks():  # it is the same storage once it has an address
        pending["result"].block_until_ready()


def check_constants_of_jit():
    for remedy in (jax.clear_caches, lambda: HELD.pop("function")):
        HELD["table"] = make(3)
        HELD["function"] = jax.jit(lambda x: (x * HELD["table"]).sum())
        HELD["function"](1.0).block_until_ready()
        del HELD["table"]
        snapshot, before = heapgraph.snapshot(), live_bytes()
        answer = snapshot.retainers(snapshot.holders()[0])
        assert [each.name for each in answer.cut] == ["['function']"], str(answer)
        assert "jax.clear_caches()" in str(answer)
        remedy()
        assert answer.freed_bytes["cpu"] == before - live_bytes() == 3 * MIB, answer.freed_bytes


def check_a_view_that_outlives_its_array():
    array = make(2)
    view = np.asarray(array)
    array.delete()
    assert heapgraph.snapshot().retainers(view).freed_bytes["cpu"] == 2 * MIB


def check_a_half_made_array():
    array = make()
    kept = type(array).__new__(type(array))  # noqa: F841
    assert "1 JAX array could not be read" in str(heapgraph.snapshot())


def check_all_entry_points():
    cases.check_entry_points(make)


def beside_torch(torch):
    HELD["own"], HELD["tensor"] = make(2), torch.ones(MIB)
    HELD["lent"] = torch.from_dlpack(make(3))
    snapshot = heapgraph.snapshot()
    assert counted(snapshot) == 9 * MIB
    answer = snapshot.retainers(HELD["lent"])
    assert answer.freed_bytes == {"cpu": 3 * MIB} and len(answer.cut) == 1, str(answer)
    cases.check_entry_points(make)


cases.run(globals(), beside_torch)
