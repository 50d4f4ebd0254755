"""What the walker finds, and what it calls it."""

import asyncio
import collections
import contextvars
import functools
import gc
import queue
import sys
import threading
import types
import weakref

import numpy as np
import pytest
from support import Box, collector_off, names

import heapgraph

HELD = {}


class Prize:
    def method(self):
        pass

    def __call__(self, *_):
        pass


class Slotted:
    __slots__ = ("slot",)

    def __init__(self, value):
        self.slot = value


class Derived(Slotted):
    pass


class Items(list):
    pass


class Array(np.ndarray):
    pass


Pair = collections.namedtuple("Pair", "left right")
WATCHED = Box()


def closure(captured):
    return lambda: captured


def with_dict(value):
    box = Box(field=value)
    vars(box)
    return box


def generator(local):
    yield


async def coroutine(local):
    await asyncio.sleep(0)


async def async_generator(local):
    yield


def started(task):
    task.send(None)
    return task


def traceback_of(local):
    try:
        raise ValueError
    except ValueError as error:
        return error


def caused_by(value):
    error = KeyError()
    error.__cause__ = ValueError(value)
    return error


def context_with(value):
    context = contextvars.Context()
    context.run(contextvars.ContextVar("request").set, value)
    return context


def object_array(value, shape, position, order="C"):
    array = np.empty(shape, object, order)
    array[position] = value
    return array


def array_subclass(value):
    array = np.zeros(2).view(Array)
    array.note = value
    return array


def simple_queue(value):
    waiting = queue.SimpleQueue()
    waiting.put(value)
    return waiting


def thread_local(value):
    local = threading.local()
    local.scratch = value
    return local


def cached(value, maxsize):
    pending = [value]
    function = functools.lru_cache(maxsize)(lambda key: pending.pop())
    function(7)
    return function


def module(value):
    made = types.ModuleType("made")
    made.value = value
    return made


def future(value):
    loop = asyncio.new_event_loop()
    made = loop.create_future()
    made.set_result(value)
    loop.close()
    return made


HOLDERS = {
    "inline attribute": (lambda x: Box(field=x), [".field"]),
    "instance dict": (with_dict, [".field"]),
    "odd attribute": (lambda x: Box(**{"a b": x}), [".__dict__['a b']"]),
    "slot": (Slotted, [".slot"]),
    "inherited slot": (Derived, [".slot"]),
    "list": (lambda x: [0, x], ["[1]"]),
    "list subclass": (lambda x: Items([0, 0, x]), ["[2]"]),
    "tuple": (lambda x: (0, x), ["[1]"]),
    "named tuple": (lambda x: Pair(0, x), [".right"]),
    "string key": (lambda x: {"it's": x}, ['["it\'s"]']),
    "surrogate key": (lambda x: {"\udc80é😀": x}, ["['\\udc80é😀']"]),
    "control key": (lambda x: {"\x1b[2J\n": x}, ["['\\x1b[2J\\n']"]),
    "int key": (lambda x: {-3: x}, ["[-3]"]),
    "tuple key": (lambda x: {(1, "a", None, 0.5): x}, ["[(1, 'a', None, 0.5)]"]),
    "object key": (lambda x: {Box(): x}, ["[<Box>]"]),
    "as key": (lambda x: {x: 0}, ["(key)"]),
    "as ordered key": (lambda x: collections.OrderedDict({x: 0}), ["(key)"]),
    "defaultdict": (lambda x: collections.defaultdict(list, k=x), ["['k']"]),
    "set": (lambda x: {x}, ["(element)"]),
    "frozenset": (lambda x: frozenset([x]), ["(element)"]),
    "deque": (lambda x: collections.deque([0, 1, x]), ["[2]"]),
    "simple queue": (simple_queue, ["(items)"] * (sys.version_info < (3, 13)) + ["[0]"]),
    "namespace": (lambda x: types.SimpleNamespace(field=x), [".field"]),
    "closure": (closure, ["captured"]),
    "default": (lambda x: lambda a=x: a, [".__defaults__", "[0]"]),
    "keyword default": (lambda x: lambda *, a=x: a, [".__kwdefaults__", "['a']"]),
    "method": (lambda x: x.method, [".__self__"]),
    "builtin method": (lambda x: [x].append, [".__self__", "[0]"]),
    "partial": (lambda x: functools.partial(print, 0, x), [".args", "[1]"]),
    "partial keyword": (lambda x: functools.partial(print, end=x), [".keywords", "['end']"]),
    "property": (property, [".fget"]),
    "class": (lambda x: type("Made", (), {"shared": x}), [".shared"]),
    "module": (module, [".value"]),
    "code": (lambda x: compile("", "", "exec").replace(co_consts=(x,)), [".co_consts", "[0]"]),
    "generator": (lambda x: started(generator(x)), ["local"]),
    "coroutine": (lambda x: started(coroutine(x)), ["local"]),
    "async generator": (async_generator, ["local"]),
    "exception": (ValueError, [".args", "[0]"]),
    "cause": (caused_by, [".__cause__", ".args", "[0]"]),
    "traceback": (traceback_of, [".__traceback__", ".tb_frame", "local"]),
    "weakref callback": (lambda x: weakref.ref(WATCHED, x), [".__callback__"]),
    "context": (context_with, ["[<ContextVar request>]"]),
    "thread local": (thread_local, [".scratch"]),
    "future": (future, ["._result"]),
    "cache": (lambda x: cached(x, None), ["(cache)", "[7]"]),
    "bounded cache": (lambda x: cached(x, 4), ["(cache)", "[7] (result)"]),
    "object array": (lambda x: object_array(x, 3, 2), ["[2]"]),
    "fortran array": (lambda x: object_array(x, (2, 3), (0, 2), "F"), ["[0, 2]"]),
    "array view": (lambda x: object_array(x, 3, 2)[:1], [".base", "[2]"]),
    "array subclass": (array_subclass, [".note"]),
}


def plant_all():
    prizes = {}
    for case, (hold, _) in HOLDERS.items():
        prize = Prize()
        HELD[case], prizes[case] = hold(prize), weakref.ref(prize)
    del prize  # the traceback keeps this frame
    return prizes


@pytest.fixture(scope="module")
def planted():
    prizes = plant_all()
    yield heapgraph.snapshot(), prizes
    HELD.clear()


@pytest.mark.parametrize("case", HOLDERS)
def test_reference_is_named_and_counted_once(case, planted):
    snapshot, prizes = planted
    answer = snapshot.retainers(prizes[case])
    expected = HOLDERS[case][1]
    assert answer.verdict == "reachable"
    assert names(answer.paths[0])[-len(expected) :] == expected
    assert not any("native" in str(path).splitlines()[0] for path in answer.paths), str(answer)


def test_referents_and_referrers_read_like_attributes():
    child = Prize()
    parent = with_dict(child)
    snapshot = heapgraph.snapshot()
    node = snapshot.retainers(parent).target
    assert {reference.name for reference in node.referents} == {".field", ".__class__"}
    referrers = snapshot.retainers(child).target.referrers
    assert sorted(reference.name for reference in referrers) == [".field", "child"]
    assert node in [reference.source for reference in referrers]


def test_sizes_and_labels():
    things = [
        [0] * 100, (1, [], 3), dict.fromkeys(range(50)), {f"k{n}": n for n in range(9)}, set(range(50)),
        "é" * int("99"), "a" * int("99"), "😀" * int("9"), bytes(50), bytearray(70), 10 ** int("50"),
        float("1.5"), Slotted(0), collections.deque(), collections.deque(range(1000)), Box,
    ]  # fmt: skip
    labelled = {"100 items": things[0], "closure": closure, "Box": Box, "queue": queue}
    labelled["float32[2, 3]"] = np.zeros((2, 3), "f")
    snapshot = heapgraph.snapshot()
    nodes = snapshot.graph.nodes_at(map(id, things))
    assert [snapshot.node(node).size for node in nodes] == list(map(sys.getsizeof, things))
    nodes = snapshot.graph.nodes_at(map(id, labelled.values()))
    assert [snapshot.node(node).label for node in nodes] == list(labelled)


def test_every_tracked_object_is_found_with_all_that_it_reports(thawed):
    with collector_off():
        objects = gc.get_objects()
        snapshot = heapgraph.snapshot()
    graph = snapshot.graph
    nodes = graph.nodes_at(map(id, objects))
    assert (nodes >= 0).all()
    stable = (tuple, types.FunctionType, types.MethodType, types.CellType, property, frozenset)
    for thing, node in list(zip(objects, nodes.tolist(), strict=True))[::37]:
        if type(thing) in stable:
            found = graph.addresses(graph.indices[graph.indptr[node] : graph.indptr[node + 1]])
            assert sorted(found.tolist()) == sorted(map(id, gc.get_referents(thing)))


def test_locals_of_every_running_thread_are_roots(no_garbage):
    ready, done, prizes = threading.Barrier(3), threading.Event(), []

    def work():
        untracked = np.zeros(1000)
        prizes.append(weakref.ref(untracked))
        ready.wait()
        done.wait()

    threads = [threading.Thread(target=work, name=f"worker-{n}") for n in range(2)]
    for thread in threads:
        thread.start()
    ready.wait()
    snapshot = heapgraph.snapshot()
    answers = [snapshot.retainers(prize) for prize in prizes]
    done.set()
    for thread in threads:
        thread.join()
    assert [names(path) for answer in answers for path in answer.paths] == [["untracked"]] * 2
    titles = sorted(str(answer.paths[0]).partition(",")[0] for answer in answers)
    assert titles == ["thread 'worker-0'", "thread 'worker-1'"]
    assert [answer.freed_bytes["cpu"] for answer in answers] == [8000, 8000]


def test_a_running_generators_local_is_counted_once():
    def running():
        local = Prize()
        yield heapgraph.snapshot().retainers(local)

    assert [names(path) for path in next(running()).paths] == [["local"]]


def test_a_chain_500_000_deep_in_a_thread_with_a_small_stack(program):
    result = program("deep_chain")
    assert result.stdout.endswith("500001 True\n"), result.stderr
    assert "... 499,998 more references ..." in result.stdout
    assert result.stdout.count("\n") < 15


def test_a_yielding_generators_local_is_counted_once():
    class Once:
        pass

    snapshots, running = [], generator(Once())
    sys.setprofile(
        lambda _, event, __: event == "return" and snapshots.append(heapgraph.snapshot())
    )
    next(running)
    sys.setprofile(None)
    (local,) = snapshots[0].find(Once)
    assert [reference.name for reference in local.referrers] == ["local"]


def test_a_snapshot_inside_a_collection_says_so():
    class Dying:
        def __del__(self):
            notes.extend(heapgraph.snapshot().to_dict()["notes"])

    notes, dying = [], Dying()
    dying.me = dying
    del dying
    gc.collect()
    assert any("collection was running" in note for note in notes)
