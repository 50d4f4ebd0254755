"""Thousands of like holders are merged while the cut is chosen. It must be the same cut."""

import random

import numpy as np
import pytest
from support import Box

import heapgraph
from heapgraph.analysis.cuts import mincut, stand_ins

SHAPES = {
    "attribute": lambda array: Box(data=array),
    "record": lambda array: {"body": array},
    "nested": lambda array: Box(parts=[{"body": array}]),
}


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("shape", SHAPES)
def test_merging_changes_no_cut(monkeypatch, shape, is_shared):
    array = np.zeros(5003, np.uint8)
    arrays = [array if is_shared else array.copy() for _ in range(1100)]
    owner = Box(log=list(map(SHAPES[shape], arrays)), last=Box(kept=arrays[7]))
    owner.again = owner.log[3]
    del array, arrays
    snapshot = heapgraph.snapshot()
    targets = [each for each in snapshot.storages() if each.nbytes == 5003]
    merged = snapshot.retainers(*targets)
    monkeypatch.setattr(stand_ins, "MIN_MERGED", 10**9)
    apart = snapshot.retainers(*targets)
    assert [(r.source.id, r.name) for r in merged.cut] == [(r.source.id, r.name) for r in apart.cut]
    assert merged.freed_bytes["cpu"] >= 5003 * len(targets)


def link_backward(entries):
    for entry, previous in zip(entries, [None, *entries], strict=False):
        entry.previous = previous


def link_both_ways(entries):
    link_backward(entries)
    for entry, following in zip(entries, [*entries[1:], None], strict=True):
        entry.following = following


def link_at_random(entries):
    choose = random.Random(0).choice
    for entry in entries:
        entry.parent = choose(entries)


@pytest.mark.parametrize("link", [link_backward, link_both_ways, link_at_random])
def test_linked_entries_are_merged_and_get_the_same_cut(monkeypatch, link):
    owner = Box(log=[Box(data=np.zeros(5007, np.uint8)) for _ in range(300)])
    link(owner.log)
    snapshot, sizes, crossing = heapgraph.snapshot(), [], mincut._crossing
    targets = [each for each in snapshot.storages() if each.nbytes == 5007]
    monkeypatch.setattr(mincut, "_crossing", lambda a, b: sizes.append(len(a)) or crossing(a, b))
    apart = snapshot.retainers(*targets)
    assert max(sizes) > 100
    sizes.clear()
    monkeypatch.setattr(stand_ins, "MIN_MERGED", 20)
    merged = snapshot.retainers(*targets)
    assert max(sizes, default=0) < 30
    assert [(r.source.id, r.name) for r in merged.cut] == [(r.source.id, r.name) for r in apart.cut]
    assert merged.freed_bytes == apart.freed_bytes
