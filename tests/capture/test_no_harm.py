"""Looking runs no user code, collects nothing, and keeps nothing alive."""

import _signal
import gc
import sys
import types
import weakref

import pytest
from support import Box, collector_off, needs_torch, torch, watch

import heapgraph

CALLS = []


def tattle(name, result=None):
    def method(*arguments, **options):
        CALLS.append(name)
        return result

    return method


class Meta(type):
    def __getattribute__(cls, name):
        CALLS.append(f"class {name}")
        return super().__getattribute__(name)

    __instancecheck__ = __subclasscheck__ = tattle("check", False)
    __hash__ = tattle("class hash", 0)


def liar(base):
    methods = ["getattr", "repr", "str", "sizeof", "eq", "len", "iter", "bool", "index", "buffer"]
    members = {f"__{name}__": tattle(name) for name in methods}
    members |= {"__hash__": tattle("hash", 0), "__getattribute__": tattle("getattribute")}
    members |= {"__class__": property(tattle("class", dict))}
    return Meta("Liar", (base,), members)


def look_at(target):
    snapshot = heapgraph.snapshot()
    text = f"{snapshot.retainers(target)}\n{snapshot}\n{snapshot.cycles(include_all=True)}"
    snapshot.retained(target)
    return text


def test_liars_are_never_called(monkeypatch):
    bases = (object, dict, list, str, int, bytearray, Exception)
    liars = [liar(base)() for base in bases]
    keyed = [{key: Box()} for key in liars] + [weakref.proxy(Box())]
    monkeypatch.setitem(sys.modules, "lying_module", liar(types.ModuleType)("lying_module"))
    monkeypatch.setitem(sys.modules, "not_a_module", liars[0])
    CALLS.clear()
    assert "Liar" in look_at(liars[1])
    assert CALLS == []
    assert len(keyed) == len(liars) + 1


def test_a_signal_handler_is_found_without_being_asked_anything():
    handler = liar(object)()
    type(handler).__call__ = tattle("call")
    before = _signal.signal(_signal.SIGINT, handler)
    try:
        CALLS.clear()
        assert "(SIGINT handler)" in look_at(handler)
        assert CALLS == []
    finally:
        _signal.signal(_signal.SIGINT, before)


@needs_torch
def test_tensor_overrides_and_modes_are_never_called():
    from torch.overrides import TorchFunctionMode
    from torch.utils._python_dispatch import TorchDispatchMode

    class Sly(torch.Tensor):
        __torch_function__ = classmethod(tattle("torch function"))
        shape = device = dtype = grad = grad_fn = _base = property(tattle("property"))
        untyped_storage = data_ptr = __hash__ = __repr__ = tattle("method")

    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(tattle("torch dispatch"))

    class FunctionMode(TorchFunctionMode):
        __torch_function__ = tattle("function mode")

    class DispatchMode(TorchDispatchMode):
        __torch_dispatch__ = tattle("dispatch mode")

    sly = torch.Tensor._make_subclass(Sly, torch.zeros(7, 3), True)
    others = [
        torch.Tensor._make_wrapper_subclass(
            Wrapper,
            (2,),
            dispatch_sizes_strides_policy="sizes",
            dispatch_device=True,
            dispatch_layout=True,
        ),
        torch.eye(3).to_sparse(),
    ]
    with FunctionMode(), DispatchMode():
        CALLS.clear()
        text = look_at(sly)
        calls = list(CALLS)
    assert calls == []
    assert "Sly float32[7, 3]" in text
    assert len(others) == 2


def test_a_local_deleted_after_a_snapshot_is_freed_at_once():
    with collector_off():
        local = Box()
        reference = weakref.ref(local)
        snapshot = heapgraph.snapshot()
        answer = snapshot.retainers(local)
        del local
        assert reference() is None
    assert [reference.name for reference in answer.cut] == ["local"]


@needs_torch
def test_a_tensor_and_its_graph_are_freed_at_once():
    with collector_off():
        hidden = torch.ones(100, requires_grad=True).exp()
        memory, loss = watch(hidden), hidden.sum()
        snapshot = heapgraph.snapshot()
        str(snapshot.retainers(hidden))
        del hidden, loss
        assert memory.expired()


def test_no_collection_starts_however_low_the_threshold(program):
    program("low_threshold")


def test_capture_imports_nothing_and_is_not_traced(program):
    program("no_imports")


def test_instances_do_not_gain_a_dict():
    box = Box(field=Box())
    before = [id(referent) for referent in gc.get_referents(box)]
    look_at(box)
    assert [id(referent) for referent in gc.get_referents(box)] == before


def test_earlier_snapshots_and_their_answers_never_appear():
    target = Box()
    first = heapgraph.snapshot()
    kept = [first.retainers(target), first.holders(), str(first)]
    second = heapgraph.snapshot()
    assert [second.find(name) for name in ("Snapshot", "Retention", "Links")] == [[], [], []]
    assert second.retained(kept)["python"] < 100_000
    sizes = [[storage.nbytes for storage in each.storages()] for each in (first, second)]
    assert set(sizes[1]) <= set(sizes[0])


@needs_torch
def test_the_fork_is_seen_by_no_hook_or_handler(program):
    program("unseen_fork")


@needs_torch
def test_tensors_can_still_be_swapped_and_stay_copy_on_write():
    first, second = torch.zeros(3), torch.ones(3)
    lazy = first._lazy_clone()
    snapshot = heapgraph.snapshot()
    assert torch._C._is_cow_tensor(lazy)
    torch.utils.swap_tensors(first, second)
    assert first.tolist() == [1, 1, 1]
    assert snapshot.storages()


def test_an_object_made_after_the_snapshot_is_refused():
    class Late:
        pass

    snapshot = heapgraph.snapshot()
    with pytest.raises(heapgraph.NotInSnapshotError, match="Late is not in the snapshot"):
        snapshot.retainers(Late())
    with pytest.raises(heapgraph.NotInSnapshotError, match="dead"):
        snapshot.retainers(weakref.ref(Late()))


@needs_torch
def test_a_tensor_made_after_the_snapshot_is_refused_even_at_a_reused_address():
    tensors = [torch.zeros(8) for _ in range(200)]
    addresses = set(map(id, tensors))
    snapshot = heapgraph.snapshot()
    for at in range(200):
        tensors[at] = None
        tensors[at] = torch.zeros(8)
    # Python fills its other free blocks first, and an old heap has many.
    while not addresses & set(map(id, tensors[-200:])):
        assert len(tensors) < 1_000_000
        tensors += [torch.zeros(8) for _ in range(200)]
    for tensor in tensors[:200] + tensors[200:][-200:]:
        with pytest.raises(heapgraph.NotInSnapshotError):
            snapshot.retainers(tensor)


def test_another_threads_memoryview_is_not_kept(monkeypatch):
    from heapgraph.capture import reading

    buffer = bytearray(10)
    views, read = [memoryview(buffer)], reading.read

    def resize_in_mid_capture(*given):
        views.clear()
        buffer.clear()
        return read(*given)

    monkeypatch.setattr(reading, "read", resize_in_mid_capture)
    heapgraph.snapshot()
    assert buffer == b""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_process_forked_during_another_threads_snapshot_collects(program):
    program("fork_during_a_snapshot")


def test_an_argument_that_is_still_in_place_gets_no_note():
    """From 3.14 a call borrows its arguments from its caller."""
    box = Box()
    assert "was not found" not in look_at(box)
