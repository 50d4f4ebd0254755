"""An object at a dead one's address never gets its answer without a note. Others get no note."""

import atexit
import collections
import gc
import sys
import threading
import weakref

import numpy as np
import pytest
from support import Box, collector_off

import heapgraph

GLOBAL = {}


class Item:
    """Instances have a size of their own, so the next one takes the address of the last freed."""

    __slots__ = ("__weakref__", *(f"field_{number}" for number in range(45)))

    def run(self): ...


class Slotted:
    __slots__ = ("first", "second")


def closure_of(value):
    return lambda: value


def waiting(value):
    yield


def object_array(value):
    array = np.empty(1, object)
    array[0] = value
    return array


def is_doubted(snapshot, target):
    return any("Take a new snapshot" in note for note in snapshot.retainers(target).notes)


def item_at(address):
    """Make new items until one has this address."""
    made = [Item() for _ in range(200)]
    return next(item for item in made if id(item) == address)


HOLDERS = {
    "list": lambda item: [None, item],
    "tuple": lambda item: (item,),
    "deque": lambda item: collections.deque([None, item]),
    "set": lambda item: {item},
    "value": lambda item: {"key": item},
    "number key": lambda item: {1000: item},
    "long key": lambda item: {"key" * 100: item},
    "key": lambda item: {item: None},
    "ordered": lambda item: collections.OrderedDict(key=item),
    "attribute": lambda item: Box(item=item),
    "closure": closure_of,
    "generator": waiting,
    "method": lambda item: item.run,
    "array": object_array,
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_only_a_new_object_is_doubted(kind):
    GLOBAL["holder"], neighbour = HOLDERS[kind](item := Item()), Item()  # noqa: F841
    item.field_0 = bytearray(1) if kind == "array" else None
    address, reference = id(item), weakref.ref(item)
    del item
    snapshot = heapgraph.snapshot(native=False, redact=kind == "value")
    reference().field_1 = "changed"
    counts = sys.getrefcount(reference()), weakref.getweakrefcount(reference())
    assert not is_doubted(snapshot, reference) and not is_doubted(snapshot, reference())
    assert (sys.getrefcount(reference()), weakref.getweakrefcount(reference())) == counts
    GLOBAL.clear()
    assert reference() is None
    GLOBAL["other"] = HOLDERS[kind](new := item_at(address))
    assert is_doubted(snapshot, new)
    with pytest.warns(UserWarning, match="Take a new snapshot"):
        snapshot.retained(new)
    GLOBAL.clear()


@pytest.mark.parametrize("kind", [Box, Slotted])
def test_another_attribute_of_the_same_holder_is_another_place(kind):
    holder, neighbour = kind(), Item()  # noqa: F841
    holder.first = Item()
    address, snapshot = id(holder.first), heapgraph.snapshot(native=False)
    holder.first = None
    holder.second = item_at(address)
    assert is_doubted(snapshot, holder.second)


def test_variables_of_any_thread_and_the_interpreter_are_places():
    def work(item):
        references.append(weakref.ref(item))
        started.set()
        done.wait()

    local, registered, started, done = Item(), Item(), threading.Event(), threading.Event()
    references = [weakref.ref(registered)]
    atexit.register(registered.run)
    del registered
    threading.Thread(target=lambda: work(Item())).start()
    started.wait()
    try:
        snapshot = heapgraph.snapshot(native=False)
        assert not any(is_doubted(snapshot, each) for each in (local, *references, Item, sys))
    finally:
        done.set()
        atexit.unregister(references[0]().run)
    address = id(local)
    del local
    other = item_at(address)
    assert is_doubted(snapshot, other)


def test_a_variable_may_move_on_while_the_list_stays():
    items = [Item(), Item()]
    for each in items:  # noqa: B007
        pass
    snapshot = heapgraph.snapshot(native=False)
    each = None  # noqa: F841
    assert not is_doubted(snapshot, items[1])


def test_garbage_is_doubted_once_it_has_been_collected():
    with collector_off():
        item, neighbour = Item(), Item()  # noqa: F841
        item.field_0, address, reference = item, id(item), weakref.ref(item)
        del item
        snapshot = heapgraph.snapshot(native=False)
        assert not is_doubted(snapshot, reference)
        gc.collect()
        new = item_at(address)
        new.field_0 = new
        assert is_doubted(snapshot, new)
        new.field_0 = None


def test_a_value_of_another_size_is_refused_even_in_the_same_place():
    held, neighbour = [bytes(420)], bytes(420)  # noqa: F841
    address, snapshot = id(held[0]), heapgraph.snapshot(native=False)
    assert not is_doubted(snapshot, held[0])
    held[0] = None
    made = [bytes(421) for _ in range(200)]
    held[0] = next(each for each in made if id(each) == address)
    with pytest.raises(heapgraph.NotInSnapshotError):
        snapshot.retainers(held[0])


def test_an_array_of_another_shape_is_doubted():
    held = [np.ones(6)]
    snapshot = heapgraph.snapshot(native=False)
    assert not is_doubted(snapshot, held[0])
    held[0].resize(8, refcheck=False)
    assert is_doubted(snapshot, held[0])
