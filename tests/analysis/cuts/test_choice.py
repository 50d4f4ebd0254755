"""The cut, against the memory that dropping it really frees."""

import functools
import sys
import threading
import types
import weakref

import numpy as np
import pytest
from support import Box, collector_off, needs_torch, torch

import heapgraph
from heapgraph.analysis.index.dropping import drop
from heapgraph.results.base import details_of


@needs_torch
@pytest.mark.slow
def test_dropping_the_cut_frees_what_was_promised_and_keeping_any_of_it_does_not(program):
    assert program("random_cuts", 0, 40, timeout=600).stdout == "garbage reachable uncollectable\n"


@needs_torch
@pytest.mark.slow
@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="needs a search of native memory")
def test_so_it_does_where_cpp_holds_some_of_the_references(program):
    assert "reachable" in program("random_cuts", 1000, 1006, timeout=600).stdout


def test_entries_of_two_lists_are_two_edits_however_many_there_are():
    class Listener:
        def __init__(self, source):
            self.source, self.seen = source, [np.zeros(100)]
            source.on_start.append(self.__repr__)
            source.on_end.append(self.__str__)

    source = Box(on_start=[], on_end=[])
    watched = [weakref.ref(Listener(source).seen[0]) for _ in range(10)]
    snapshot = heapgraph.snapshot()
    answer = snapshot.retainers(*(each() for each in watched))
    assert sorted(each.name for each in answer.cut) == sorted([f"[{n}]" for n in range(10)] * 2)
    source.on_start.clear()
    assert all(each() is not None for each in watched)
    source.on_end.clear()
    assert all(each() is None for each in watched)


@needs_torch
def test_a_list_of_tensors_that_was_put_on_a_librarys_layer_is_no_detail_of_that():
    layer = torch.nn.Linear(1, 1)
    layer.inputs = []
    for _ in range(3):
        layer.inputs.append(torch.ones(100))
    snapshot = heapgraph.snapshot()
    (reference,) = snapshot.retainers(layer.inputs[1]).cut
    line = sys._getframe().f_lineno - 3
    assert reference.name == "[1]" and f"test_choice.py:{line} in" in reference.stored_at[0]


@pytest.mark.parametrize("count", [3, 100])
def test_like_cycles_are_one_path_and_another_kind_is_another(count):
    def wrapped():
        box = Box(data=np.zeros(100))
        box.call = functools.partial(print, box)
        return weakref.ref(box)

    def nested():
        box = Box(data=np.zeros(100))
        box.child = Box(parent=box)
        return weakref.ref(box)

    with collector_off():
        boxes = [wrapped() for _ in range(count)] + [nested()]
        snapshot = heapgraph.snapshot()
        answer = snapshot.retainers(*(box().data for box in boxes))
        assert sorted(path.count for path in answer.paths) == [1, count], answer
        assert sorted(each.name for each in answer.cut) == [".call"] * count + [".parent"]
        del boxes[-1]().child.parent
        for box in boxes[:-1]:
            del box().call
        assert all(box() is None for box in boxes)


def value_under_its_key(home, data):
    """Dropping the entry also drops its value, so the value's own reference is needless."""
    target = Box(data=data)
    home.table = {target: Box(items=[target])}


def loops_that_share_a_reference(home, data):
    """The reference that breaks a later loop also breaks the first."""
    first, second, third = Box(data=data), Box(), Box()
    first.f0, second.f1, first.parent_2 = [second], {third: second}, second
    third.f3, first.f4, third.last_5 = first, second, [first]


def loop_marked_at_a_needless_reference(home, data):
    first, second = Box(data=data), Box()
    first.f0, second.last_1, second.last_2 = {second: first}, {first: second}, second


def library_object(data):
    """So many refer to it that the search back stops there, and finds only a library's detail."""
    event = threading.Event()
    event._data, event._peers = data, [[event] for _ in range(2000)]
    return event


def two_routes_to_a_library_object(home, data):
    """The first route is cheapest at its entry, but the second's mark parts them both."""
    owner = Box(event=library_object(data))
    home.routes = ([owner], (((owner,),),))


def many_entries_beside_a_library_object(home, data):
    """There are too many to try one by one, and all go with their owner."""
    home.owners = [Box(kept=[data] * 70, event=library_object(data))]


@pytest.mark.parametrize(
    "plant",
    [
        value_under_its_key,
        loops_that_share_a_reference,
        loop_marked_at_a_needless_reference,
        two_routes_to_a_library_object,
        many_entries_beside_a_library_object,
    ],
)
def test_a_cut_is_enough_and_needs_each_reference(plant, monkeypatch):
    monkeypatch.setitem(sys.modules, "home", home := types.ModuleType("home"))
    home.__file__ = "home.py"
    with collector_off():
        plant(home, data := np.zeros(100))
        target = weakref.ref(data)
        del data
        snapshot = heapgraph.snapshot()
        answer = snapshot.retainers(target)
    heap, cut = details_of(snapshot).attribution().heap, details_of(answer).cut_edges
    nodes, collections = np.array([answer.target.id], np.int32), int(answer.verdict != "garbage")
    assert drop(heap, cut).frees(nodes, collections).all()
    assert not any(drop(heap, cut[cut != edge]).frees(nodes, collections).all() for edge in cut)
    assert {path.marked for path in answer.paths} <= set(answer.cut)
    assert "._data" not in [reference.name for reference in answer.cut]
