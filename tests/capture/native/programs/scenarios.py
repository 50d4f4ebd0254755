"""What a user sees of the search of native memory. The arguments name functions."""

import contextlib
import ctypes
import gc
import sys
import weakref

import numpy as np
import torch
from holder_catalogue import HELD, NBYTES, SIZE, future

import heapgraph


def searched(**options):
    return heapgraph.snapshot(**options).graph.facts.search


def hidden(snapshot):
    return [storage for storage in snapshot.storages() if storage.nbytes == NBYTES]


def evidence():
    model = torch.nn.Linear(3, 3)
    for batch in [torch.ones(3)]:  # the loop's iterator has a holder that no search would find
        loss = model(batch).sum()
        assert (searched(), searched(native=False)) == ("needless", "omitted")
    loss.backward()
    with contextlib.nullcontext(model):  # nor would it that of the block's exit, or of arguments
        assert (lambda *_: searched()).__call__(*[[model]]) == "needless"
    with torch.autocast("cpu"):
        assert searched() == "done"
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held := [torch.ones(3)]))
    assert searched() == "done"
    held.clear()
    assert searched() == "needless"
    future()
    assert len(hidden(heapgraph.snapshot())) == 1 and not hidden(heapgraph.snapshot(native=False))
    assert len(hidden(heapgraph.load(heapgraph.snapshot_in_background("file").result()))) == 1


def diffs():
    future()
    HELD.clear()
    gc.collect()
    plain = heapgraph.snapshot()
    future()
    without, thorough = heapgraph.snapshot(native=False), heapgraph.snapshot()
    assert [each.graph.facts.search for each in (plain, thorough)] == ["needless", "done"]
    for change in (thorough.diff(without), without.diff(thorough)):
        assert not change.bytes_by_device and not change.grown, change
        assert "195.4 KiB on cpu that this found is left out" in str(change)
    grown = thorough.diff(plain)  # a future would have been evidence, so this one is new
    assert grown.bytes_by_device == {"cpu": NBYTES} and "HELD['future']" in str(grown.grown[0])
    with heapgraph.no_leaks():
        torch.ones(3).sum()


def cycle():
    class Request:
        pass

    request = Request()
    request.reply, request.state = torch.futures.Future(), torch.ones(SIZE)
    request.reply.set_result(request)
    target = weakref.ref(request)
    del request
    gc.collect()
    snapshot = heapgraph.snapshot()
    (found,) = snapshot.cycles()
    assert found.verdict == "uncollectable" and "c10::ivalue::Future" in str(found), found
    assert [reference.name for reference in snapshot.retainers(target).cut] == [".reply"]
    del target().reply
    assert target() is None


def untracked():
    HELD["reply"] = torch.futures.Future()
    HELD["reply"].set_result((np.ones(SIZE, np.float32),))
    gc.collect()  # which stops tracking the tuple
    array = weakref.ref(HELD["reply"].value()[0])
    answer = heapgraph.snapshot().retainers(array)
    assert [reference.name for reference in answer.cut] == ["['reply']"], answer
    assert answer.freed_bytes == {"cpu": NBYTES}
    HELD.clear()
    assert array() is None


def engine():
    """The later branch runs first, while the other's gradient waits in the engine."""
    answers = []

    def look(_):
        snapshot = heapgraph.snapshot()
        answers.extend(map(snapshot.retainers, hidden(snapshot)))

    waiting = torch.ones(SIZE, dtype=torch.float16, requires_grad=True).float()
    running = torch.ones(3, requires_grad=True).clone()
    running.register_hook(look)
    loss = (waiting * 2).sum() + running.sum()
    del waiting
    loss.backward()
    (answer,) = answers
    assert answer.verdict == "native" and not answer.cut, answer
    text = str(answer)
    if (
        "1. an unknown native holder" in text
    ):  # the stack of a running pass is full of stale pointers
        assert "possibly held by" in text and "Use counts do not confirm that" in text, text
    else:
        assert "1. the autograd engine's" in text and "A backward pass is running" in text, text


def guess():
    """One holder is a future, and the other cannot be found, so the counts do not add up."""
    HELD["reply"] = torch.futures.Future()
    HELD["reply"].set_result(result := [torch.ones(SIZE)])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(result))
    del result
    snapshot = heapgraph.snapshot()
    snapshot.save("file")
    answer, loaded = (each.retainers(*hidden(each)) for each in (snapshot, heapgraph.load("file")))
    assert answer.verdict == "native" and str(answer) == str(loaded)
    assert "possibly held by" in str(answer) and "HELD['reply']" in str(answer), answer
    (reference,) = answer.paths[0].root.referrers
    assert not reference.confirmed and all(each.confirmed for each in answer.paths[0].references)
    of_future = snapshot.retainers(weakref.ref(HELD["reply"]))
    assert "cpu" not in of_future.freed_bytes and "possibly freed" in str(of_future), of_future


def other_tensors():
    """Beside a tensor whose holder is unknown, what dropping a holder frees is a lower bound."""

    def answers():
        snapshot = heapgraph.snapshot()
        return str(snapshot.retainers(*hidden(snapshot))), str(snapshot.retainers(HELD["plain"]))

    future()
    HELD["plain"] = torch.ones(3)
    assert "possibly freed" not in answers()[0]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(other := torch.ones(3)))
    other = weakref.ref(other)
    of_native, of_plain = answers()
    assert "possibly freed" in of_native and "possibly freed" not in of_plain, of_native
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(other()))


def weak_pointer():
    tensor = torch.ones(SIZE)
    HELD["weak"], HELD["strong"] = (
        torch._C._WeakTensorRef(tensor),
        torch._C.ScriptDict({"a": tensor}),
    )
    del tensor
    snapshot = heapgraph.snapshot()
    answer = snapshot.retainers(*hidden(snapshot))
    assert [reference.name for reference in answer.cut] == ["['strong']"], answer


def erased_entry():
    """A flat hash table leaves an erased entry's words in its slot."""
    tensor = torch.ones(SIZE)
    HELD["table"] = torch._C.ScriptDict({"gone": tensor, "kept": torch.ones(1)})
    del HELD["table"]["gone"]
    export = torch.utils.dlpack.to_dlpack(tensor)
    ctypes.pythonapi.PyCapsule_SetDestructor(ctypes.py_object(export), None)  # the true holder
    del tensor, export
    snapshot = heapgraph.snapshot(native=True)
    (storage,) = hidden(snapshot)
    assert "table" not in str(answer := snapshot.retainers(storage)), answer


def rival_item():
    """An item that only looks like a pointer does not outweigh a pybind11 instance's own."""
    HELD["list"] = torch._C.ScriptList([torch.ones(SIZE)])
    wrapped = ctypes.c_int64.from_address(id(HELD["list"]) + object.__basicsize__).value
    HELD["numbers"] = torch._C.ScriptList([ctypes.c_int64.from_address(wrapped).value])
    snapshot = heapgraph.snapshot()
    answer = snapshot.retainers(*hidden(snapshot))
    assert [reference.name for reference in answer.cut] == ["['list']"], answer


for name in sys.argv[1:]:
    globals()[name]()
    HELD.clear()
    gc.collect()
