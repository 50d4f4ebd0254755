"""Paths, cuts and verdicts, and what the user reads."""

import ctypes
import json
import textwrap
import weakref

import networkx as nx
import numpy as np
import pytest
from support import Box, collector_off, names, needs_torch, run_python, torch

import heapgraph

pytestmark = pytest.mark.usefixtures("no_garbage")


def printed(source):
    return run_python(
        "import gc, heapgraph, weakref, numpy as np\n" + textwrap.dedent(source)
    ).stdout


def cut_names(answer):
    return sorted(reference.name for reference in answer.cut)


@needs_torch
def test_a_stored_loss_and_a_view_in_another_thread_to_the_letter(program):
    assert program("loss_and_view").stdout == textwrap.dedent("""\
        128.0 KiB on cpu, float32[32, 1024], is kept alive by 2 holders

        1. module __main__
             .trainer      Trainer
             .history      list, 20 items
             [17]          Tensor float32[]          <- drop this; stored at loss_and_view.py:24 in train
             .grad_fn      MeanBackward0
             ... 4 autograd nodes ...
             saved 'self'  Tensor float32[32, 1024]
           A stored result keeps its autograd graph. Store loss.detach() or loss.item().

        2. thread 'feeder', in feeder_loop (loss_and_view.py:18)
             staged_batch  Tensor float32[1, 1024], a view  <- drop this; stored at loss_and_view.py:17 in feeder_loop

        Dropping both frees 128.0 KiB on cpu.
    """)


def test_a_garbage_cycle_to_the_letter(program):
    assert program("garbage_cycle").stdout == textwrap.dedent("""\
        4.0 KiB on cpu, float64[512], is garbage: only a reference cycle holds it

        1. a garbage cycle through Node
             .children  list, 1 item
             [0]        Node
             .parent    back to Node          <- drop this; stored at garbage_cycle.py:16 in plant
             which also holds
             .data      ndarray float64[512]
           This refers back to the Node that holds it. Store a weak reference instead: weakref.ref() or weakref.proxy().

        The next gc.collect() frees 4.0 KiB on cpu. Dropping the marked reference frees it without one.
    """)


def test_the_callers_global_is_listed_last():
    text = printed("""
        mine = np.zeros(512)
        cache = {"a": {"b": [mine]}}
        print(heapgraph.snapshot().retainers(mine))
    """)
    assert text.index(".cache") < text.index(".mine")
    assert text.endswith("Dropping both frees 4.0 KiB on cpu.\n")


@needs_torch
def test_two_variables_that_share_a_model_are_two_holders():
    teacher = student = torch.nn.Sequential(torch.nn.Linear(8, 8))
    answer = heapgraph.snapshot().retainers(weakref.ref(teacher[0].weight))
    assert sorted(map(names, answer.paths)) == [
        ["student", "[0]", ".weight"],
        ["teacher", "[0]", ".weight"],
    ]
    assert cut_names(answer) == ["student", "teacher"]
    assert answer.freed_bytes == {"cpu": 4 * 72}
    assert student is teacher


def test_routes_that_converge_above_the_mistake_share_its_mark():
    first = Box(history=[np.zeros(10), np.zeros(20)])
    second = Box(other=first)
    answer = heapgraph.snapshot().retainers(weakref.ref(second.other.history[1]))
    assert sorted(map(names, answer.paths)) == [
        ["first", ".history", "[1]"],
        ["second", ".other", ".history", "[1]"],
    ]
    assert [path.marked for path in answer.paths] == [answer.cut[0]] * 2
    assert answer.freed_bytes == {"cpu": 160}


def test_paths_of_one_shape_merge():
    base = np.zeros(412)
    history = [{"row": base[at:]} for at in range(412)]
    answer = heapgraph.snapshot().retainers(base)
    assert [path.count for path in answer.paths] == [412, 1]
    assert names(answer.paths[-1]) == ["base"]
    assert cut_names(answer) == sorted(["base", *(f"[{at}]" for at in range(len(history)))])
    assert "[*]" in str(answer)
    assert "412 times" in str(answer)


def test_very_many_holders_still_fit_a_screen(monkeypatch):
    target = np.zeros(10)
    for at in range(300):
        monkeypatch.setitem(globals(), f"name_{at}", [target])
    answer = heapgraph.snapshot().retainers(target)
    assert len(answer.paths) == len(answer.cut) == 301
    assert str(answer).count("\n") < 55
    assert "301. target in" in str(answer)


def test_a_tuple_item_is_never_marked():
    holder = Box(pair=(0, (np.zeros(10),)))
    answer = heapgraph.snapshot().retainers(weakref.ref(holder.pair[1][0]))
    assert cut_names(answer) == [".pair"]


def test_an_entry_counts_once_and_frees_its_key_and_its_value():
    key = Box(data=np.zeros(10))
    table = {key: (key, np.zeros(5))}
    target = weakref.ref(key)
    del key
    answer = heapgraph.snapshot().retainers(target)
    assert [reference.source.type_name for reference in answer.cut] == [type(table).__name__]
    assert answer.freed_bytes["cpu"] == 120


def test_bytes_that_an_unknown_holder_may_keep_are_not_promised():
    held = [frozenset([Box(data=np.zeros(10))])]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held[0]))
    target = weakref.ref(held[0])
    answer = heapgraph.snapshot().retainers(target)
    assert (answer.verdict, answer.freed_bytes, len(answer.paths)) == ("reachable", {}, 2)
    assert "Dropping it will not free it: C or C++ code holds it" in str(answer)
    held.clear()
    answer = heapgraph.snapshot().retainers(target)
    assert (answer.verdict, answer.cut, answer.freed_bytes) == ("native", [], {})
    assert "No reference to drop was found" in str(answer)
    ctypes.pythonapi.Py_DecRef(ctypes.c_void_p(id(target())))
    assert target() is None


@pytest.mark.parametrize("target", [json, vars(json), None, int])
def test_what_the_interpreter_keeps_has_an_empty_cut(target):
    answer = heapgraph.snapshot().retainers(target)
    assert (answer.verdict, answer.cut) == ("reachable", [])
    # Before Python 3.12 None is not immortal, and what holds it is not all known.
    assert "Nothing here can be dropped" in str(answer) or target is None


def test_the_cut_also_breaks_a_cycle_that_the_collector_cannot_see():
    grid = np.empty(1, object)
    grid[0] = Box(grid=grid, data=(np.zeros(100),))
    target = weakref.ref(grid)
    answer = heapgraph.snapshot().retainers(target)
    assert cut_names(answer) == ["[0]", "grid"]
    assert answer.freed_bytes == {"cpu": 808}
    grid[0] = None
    del grid
    assert target() is None


def plant_family(size):
    parent = Box(data=np.zeros(10))
    parent.children = [Box(parent=parent) for _ in range(size)]
    return weakref.ref(parent.data)


def test_all_back_references_of_one_kind_are_cut_together():
    with collector_off():
        target = plant_family(100)
        answer = heapgraph.snapshot().retainers(target)
    assert cut_names(answer) == [".parent"] * 100
    assert [path.count for path in answer.paths] == [100]


def test_like_cycles_are_one_holder_wherever_they_lie_in_memory():
    class Job:
        def __init__(self):
            self.batch, self.on_done = np.zeros(9973, "b"), self.close

        def close(self):
            pass

    with collector_off():
        for _ in range(50):
            Job()
        holders = heapgraph.snapshot().holders()
    assert [h.count for h in holders if h.retained_bytes["cpu"] % 9973 == 0] == [50]


@needs_torch
def test_cycles_are_listed_largest_first_by_their_shortest_loop():
    def plant(elements):
        box = Box(data=[torch.zeros(elements)])
        box.far = Box(further=Box(back=box))
        box.near = Box(back=box)

    with collector_off():
        plant(10), plant(30), plant_family(1)
        snapshot = heapgraph.snapshot()
    cycles = snapshot.cycles()
    assert [cycle.retained_bytes for cycle in cycles] == [{"cpu": 120}, {"cpu": 40}]
    loop = cycles[0].references
    assert [reference.name for reference in loop] == [".near", ".back"]
    assert loop[0].source == loop[-1].target
    assert names(cycles[0].path) == [".near", ".back", ".data", "[0]"]
    assert (cycles[0].verdict, cycles[0].fingerprint) == ("garbage", cycles[1].fingerprint)
    assert len(snapshot.cycles(include_all=True)) >= 3
    assert snapshot.cycles("cuda") == []


def test_find_takes_an_exact_type_or_a_name():
    class Base:
        pass

    class Uncommon(Base):
        pass

    kept = [Base(), Uncommon(), Uncommon()]
    snapshot = heapgraph.snapshot()
    assert len(snapshot.find(Base)) == 1
    for name in (
        Uncommon,
        "Uncommon",
        Uncommon.__qualname__,
        f"{__name__}.{Uncommon.__qualname__}",
    ):
        assert [node.type_name for node in snapshot.find(name)] == ["Uncommon"] * 2
    assert snapshot.find("elsewhere.Uncommon") == []
    with pytest.raises(TypeError, match="a type or its name"):
        snapshot.find(kept[0])


def test_to_networkx_gives_the_paths_first():
    target = Box()
    holders = [Box(held=target) for _ in range(30)]
    snapshot = heapgraph.snapshot()
    node, path = snapshot.retainers(target).target, snapshot.retainers(target).paths[0]
    whole = snapshot.to_networkx(target)
    assert isinstance(whole, nx.MultiDiGraph)
    assert (whole.in_degree(node.id), whole.graph["truncated"]) == (len(holders) + 1, False)
    small = snapshot.to_networkx([node], max_nodes=6)
    assert (len(small), small.graph["truncated"]) == (6, True)
    assert nx.has_path(small, path.root.id, node.id)


def test_every_result_prints_converts_and_displays():
    data = {"<b>": np.zeros(100_000)}
    with collector_off():
        plant_family(1)
        snapshot = heapgraph.snapshot()
    answer = snapshot.retainers(data["<b>"])
    results = [
        snapshot,
        answer,
        answer.paths[0],
        answer.cut[0],
        answer.target,
        answer.cut[0].target,
    ]
    results += [snapshot.storages(), snapshot.holders(), snapshot.holders()[0]]
    for result in [*results, snapshot.cycles(include_all=True)[0]]:
        assert str(result)
        assert len(repr(result)) < 100
        assert json.loads(json.dumps(result.to_dict())) == result.to_dict()
        assert "<b>" not in result._repr_html_()
    with pytest.raises(ValueError, match="read-only"):
        snapshot.graph.indices[0] = 0
    with pytest.raises(heapgraph.NotInSnapshotError, match="another snapshot"):
        heapgraph.snapshot().retainers(answer.target)


def test_routes_from_libraries_to_one_mistake_count_as_one_holder():
    output = printed("""
        import logging
        log = logging.getLogger("train")
        log.kept = [np.zeros(1000)]
        snapshot = heapgraph.snapshot()
        print(snapshot.retainers(snapshot.storages()[0]))
    """)
    assert "is kept alive by 1 holder\n" in output
    assert "module __main__" in output or "Also reached as __main__.log.kept[0]" in output
