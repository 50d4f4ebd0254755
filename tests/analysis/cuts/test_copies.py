"""The cut while a statement runs over a copy, against what is freed once that has ended."""

import sys
import weakref

import numpy as np
import pytest
from support import needs_torch, torch

import heapgraph

pytestmark = pytest.mark.usefixtures("no_garbage")

LOOPS = {
    "list": lambda table: list(table.values()),
    "tuple": lambda table: (*table.values(),),
    "set": lambda table: set(table.values()),
    "pairs": lambda table: enumerate(list(table.items())),
    "dict": lambda table: table.copy().values(),
    "reversed": lambda table: reversed(list(table.values())),
}


def callback_that_keeps(data):
    return lambda: data


def look_from_python():
    """A function's stack can be read while it calls Python code, and before 3.14 only then."""
    return heapgraph.snapshot()


def snapshot_in_loop(over, table, look):
    for _ in over(table):
        del _
        return look()
    pytest.fail("the loop did not run")


@pytest.mark.parametrize(("count", "look"), [(2, heapgraph.snapshot), (200, look_from_python)])
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_over_a_copy_does_not_move_the_cut(loop, count, look):
    table = {number: callback_that_keeps(np.zeros(1000)) for number in range(count)}
    watched = [weakref.ref(each()) for each in table.values()]
    answer = snapshot_in_loop(LOOPS[loop], table, look).retainers(*watched)
    assert sorted(each.name for each in answer.cut) == sorted(f"[{n}]" for n in range(count))
    assert answer.freed_bytes == {"cpu": 8000 * count}
    (note,) = (each for each in answer.notes if "has a temporary copy" in each)
    assert look is heapgraph.snapshot or " in snapshot_in_loop has" in note
    table.clear()
    assert all(each() is None for each in watched)


def test_nor_does_a_copy_that_cannot_be_edited_and_has_the_target_itself():
    table = {"first": np.zeros(1000), "second": np.zeros(1000)}
    # With a list in it, the collector tracks the tuple in every release of Python.
    snapshot = snapshot_in_loop(lambda it: (*it.values(), []), table, heapgraph.snapshot)
    answer = snapshot.retainers(table["second"])
    assert [each.name for each in answer.cut] == ["['second']"]
    assert answer.freed_bytes == {"cpu": 8000} and "temporary copy" in str(answer)


def test_a_temporary_that_alone_holds_its_entries_is_no_copy():
    watched = []

    def made():
        callbacks = [callback_that_keeps(np.zeros(1000)) for _ in range(3)]
        watched.append(weakref.ref(callbacks[-1]()))
        return callbacks

    for _ in made():
        answer = heapgraph.snapshot().retainers(*watched)
        assert len(answer.cut) == 1 and answer.freed_bytes == {"cpu": 8000}
        assert "temporary copy" not in str(answer)
        break


@needs_torch
@pytest.mark.parametrize("count", [2, 50])
def test_leaked_hooks_get_their_line_from_inside_a_hook(count):
    layer, watched, snapshots = torch.nn.Identity(), [], []
    layer.register_forward_hook(lambda *_: snapshots.append(heapgraph.snapshot()))

    def leak(batch):
        watched.append(weakref.ref(batch))
        return layer.register_forward_hook(lambda *_: batch), sys._getframe().f_lineno

    handles, lines = zip(*(leak(torch.zeros(1000)) for _ in range(count)), strict=True)
    layer(None)
    answer = snapshots[0].retainers(*watched)
    assert len(answer.cut) == count and f"test_copies.py:{lines[0]} " in answer.cut[0].stored_at[0]
    assert "Call remove() on the handle" in str(answer)
    for handle in handles:
        handle.remove()
    assert answer.freed_bytes == {"cpu": 4000 * sum(each() is None for each in watched)}
