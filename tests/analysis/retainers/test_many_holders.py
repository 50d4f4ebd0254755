"""Thousands of like holders are merged while the cut is chosen. It must be the same cut."""

import numpy as np
import pytest
from support import Box

import heapgraph
from heapgraph.analysis.cuts import stand_ins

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
