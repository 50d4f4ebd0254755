"""TensorFlow, against its allocator's count."""

import gc
import weakref

import cases
import tensorflow as tf
from cases import MIB, counted

import heapgraph

HELD = {}


def make(mebibytes=1):
    return tf.ones((256 * mebibytes, 1024)) * 2


def allocated():
    gc.collect()
    return tf.config.experimental.get_memory_info("CPU:0")["current"]


def assert_promise_is_kept(target, names, mebibytes):
    answer, before = heapgraph.snapshot().retainers(target()), allocated()
    assert sorted(each.name.strip("[']") for each in answer.cut) == names, str(answer)
    for name in names:
        del HELD[name]
    freed = round((before - allocated()) / MIB)
    assert answer.freed_bytes["cpu"] // MIB == freed == mebibytes, (freed, str(answer))
    return str(answer)


def check_tensors_and_variables():
    HELD["plain"], HELD["variable"] = make(2), tf.Variable(make(4))
    HELD["reshaped"], HELD["read"] = tf.reshape(HELD["plain"], (-1,)), HELD["variable"].value()
    HELD["half"] = tf.cast(make(2), tf.bfloat16)
    HELD["piece"] = tf.split(make(8), 8)[3]
    HELD["deep"] = tf.ones((2,) * 7 + (4096,), tf.int16) + 1
    snapshot = heapgraph.snapshot()
    assert counted(snapshot) == 16 * MIB and not snapshot.to_dict()["notes"]
    described = {(each.dtype, each.shape) for each in snapshot.tensors()}
    for each in HELD.values():
        assert (each.dtype.name, tuple(each.shape)) in described
    assert_promise_is_kept(lambda: HELD["plain"], ["plain", "reshaped"], 2)
    assert_promise_is_kept(lambda: HELD["variable"], ["read", "variable"], 4)
    assert_promise_is_kept(lambda: HELD["piece"], ["piece"], 8)
    HELD.clear()


def check_odd_tensors():
    HELD["tables"] = [
        tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0) for _ in range(3)
    ]
    HELD["variable"] = tf.Variable(make(2))
    HELD["recast"] = tf.bitcast(make(4)[:16], tf.uint8)
    HELD["texts"] = tf.constant([b"x" * MIB] * 5)
    dlpack = tf.experimental.dlpack
    HELD["borrowed"] = dlpack.from_dlpack(dlpack.to_dlpack(make(8)))[:256]
    snapshot = heapgraph.snapshot()
    assert counted(snapshot) // MIB == 2 + 4 + 5 + 1 and "borrowed from an owner" in str(snapshot)
    assert snapshot.retainers(HELD["texts"]).freed_bytes["cpu"] // MIB == 5
    HELD.clear()


def check_what_a_function_captures():
    HELD["table"] = make(3)
    HELD["function"] = tf.function(lambda x: tf.reduce_sum(x * HELD["table"]), autograph=False)
    HELD["function"](1.0)
    table = weakref.ref(HELD.pop("table"))
    text = assert_promise_is_kept(lambda: table, ["function"], 3)
    assert "A tf.function keeps" in text, text


def check_what_a_tape_keeps():
    weight = tf.Variable(2.0)
    with tf.GradientTape(persistent=True) as HELD["tape"]:
        inner = tf.tanh(tf.tanh(make(2) * weight))
        tf.reduce_sum(inner)
    inner = weakref.ref(inner)
    snapshot, before = heapgraph.snapshot(), allocated()
    answer = snapshot.retainers(inner)
    del HELD["tape"]
    assert counted(snapshot) == 6 * MIB == round((before - allocated()) / MIB) * MIB
    # Which of the tape's pointers are confirmed depends on the stale pointers in its memory.
    is_whole = answer.freed_bytes.get("cpu", 0) // MIB == 6
    assert "['tape']" in str(answer) and (is_whole or "possibly" in str(answer)), str(answer)


def check_a_holder_that_cannot_be_seen():
    queue, tensor = tf.queue.FIFOQueue(2, tf.float32), make()
    queue.enqueue(tensor)
    assert not heapgraph.snapshot(native=False).retainers(tensor).freed_bytes


def check_all_entry_points():
    cases.check_entry_points(make)


def beside_torch(torch):
    HELD["own"], HELD["tensor"] = make(2), torch.ones(MIB)
    assert counted(heapgraph.snapshot()) == 6 * MIB
    assert_promise_is_kept(lambda: HELD["own"], ["own"], 2)


cases.run(globals(), beside_torch)
