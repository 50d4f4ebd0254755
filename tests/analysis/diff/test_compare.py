"""later.diff(earlier)."""

import collections
import json

import numpy as np
import pytest
from support import Box, needs_torch, torch

import heapgraph

pytestmark = pytest.mark.usefixtures("no_garbage")


class Record:
    pass


def diff_of(change):
    earlier = heapgraph.snapshot()
    change()
    return heapgraph.snapshot().diff(earlier)


def rows(diff):
    return [
        (h.path.to_dict()["expression"].split(" in ")[0], h.count, h.retained_bytes)
        for h in diff.grown
    ]


@needs_torch
def test_growth_is_listed_by_holder_and_files_agree(tmp_path):
    owner = Box(history=[torch.zeros(256)], cache={})
    earlier = heapgraph.snapshot()
    owner.history += [torch.zeros(256) for _ in range(3)]
    owner.cache.update({step: torch.zeros(8) for step in range(2)})
    later = heapgraph.snapshot()
    diff = later.diff(earlier)
    assert rows(diff) == [
        ("owner.history[*]", 3, {"cpu": 3072}),
        ("owner.cache[*]", 2, {"cpu": 64}),
    ]
    assert diff.bytes_by_device == {"cpu": 3136} and diff.counts_by_type["Tensor"] == 5
    assert len(diff.grown[0].storages) == 3
    assert str(diff).startswith("+3.1 KiB on cpu\n\nGrown\n  +3.0 KiB  cpu  owner.history[*]")

    earlier.save(tmp_path / "a")
    later.save(tmp_path / "b")
    loaded = heapgraph.load(tmp_path / "b").diff(heapgraph.load(tmp_path / "a"))
    assert str(loaded) == str(diff)
    assert json.dumps(loaded.to_dict()) == json.dumps(diff.to_dict())

    backwards = earlier.diff(later)
    assert backwards.bytes_by_device == {"cpu": -3136} and "reverse order" in str(backwards)


@needs_torch
def test_what_is_replaced_moved_or_renamed_is_no_growth():
    owner = Box(last=torch.zeros(256), todo=[torch.zeros(64) for _ in range(9)], done=[])
    owner.window = collections.deque([Box(x=torch.zeros(4)) for _ in range(3)], maxlen=3)

    def change():
        owner.last = torch.zeros(256)
        owner.done += [owner.todo.pop() for _ in range(5)]
        owner.window.append(Box(x=torch.zeros(4)))

    diff = diff_of(change)
    assert not diff.grown and not diff.bytes_by_device and "Tensor" not in diff.counts_by_type


@needs_torch
def test_a_leak_shows_although_more_was_freed_elsewhere():
    owner = Box(big=torch.zeros(1000), log=[])

    def change():
        owner.log.append(torch.zeros(1))
        del owner.big

    diff = diff_of(change)
    assert diff.bytes_by_device == {"cpu": -3996}
    assert [row[1:] for row in rows(diff)] == [(1, {"cpu": 4})]


@needs_torch
def test_views_that_pile_up_have_a_holder_though_no_bytes():
    data, views = torch.zeros(8), []
    diff = diff_of(lambda: views.extend(data.detach() for _ in range(6)))
    assert not diff.bytes_by_device
    assert [row[:2] for row in rows(diff)] == [("views[*]", 6)]


def test_objects_and_arrays():
    records, arrays = [Record()], []

    def change():
        records.extend(Record() for _ in range(7))
        arrays.append(np.zeros(100))

    diff = diff_of(change)
    assert diff.counts_by_type["Record"] == 7
    assert [row[:2] for row in rows(diff)] == [("arrays[0]", 1), ("records[*]", 7)]
    assert diff.bytes_by_device == {"cpu": 800}


@pytest.mark.parametrize("heap", ["plain", pytest.param("torch", marks=needs_torch)])
def test_looking_is_no_growth(program, heap):
    program("only_looking", heap)
