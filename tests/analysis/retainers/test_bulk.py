"""An answer about many storages explains most of their bytes, and says so first."""

import numpy as np
import pytest
from support import needs_torch, torch

import heapgraph
from heapgraph.cli.main import main

MIB = 2**20
CONSTANTS = {}


def row_named(snapshot, name):
    return next(row for row in snapshot.holders() if name in row.path.to_dict()["expression"])


def evaluated(weight):
    """One slice pins the largest storage, but the loss's graph has five times as much."""
    hidden = torch.ones(256, 256) @ weight
    for _ in range(20):
        hidden = hidden.tanh()
    return {"step": 1, "ids": ["a"], "loss": hidden.sum(), "last": torch.ones(1024, 256)[-1]}


@needs_torch
@pytest.mark.parametrize("as_record", [dict, lambda fields: tuple(fields.values())[::-1]])
def test_the_path_and_the_advice_are_about_most_of_a_row(as_record, tmp_path, capsys):
    weight = torch.ones(256, 256, requires_grad=True)
    metrics = [as_record(evaluated(weight)) for _ in range(3)]  # noqa: F841
    snapshot = heapgraph.snapshot(native=False)
    row = row_named(snapshot, "metrics")
    answer = snapshot.retainers(row)
    assert row.count == 3 and "(3 graphs" in str(row) and "in 3 autograd graphs" in str(answer)
    assert "loss.detach()" in row.to_dict()["remedy"] and "loss.detach()" in answer.paths[0].remedy

    snapshot.save(tmp_path / "file")
    printed = row.path.to_dict()["expression"]
    for target in (printed, printed.partition(" in ")[0]):
        assert main(["retainers", str(tmp_path / "file"), target]) == 0
        assert capsys.readouterr().out == f"{answer}\n", target


def test_many_small_fields_outweigh_one_slice():
    def record():
        return {"preview": np.ones(MIB)[:4], "tiles": [np.ones(MIB // 4) for _ in range(20)]}

    records = [record()]
    snapshot = heapgraph.snapshot(native=False)
    answer = snapshot.retainers(records[0]["preview"], *records[0]["tiles"])
    assert "['tiles']" in str(answer) and "Store a copy" not in str(answer)


def test_holders_of_few_bytes_come_after_one_of_many():
    CONSTANTS.update(one=np.ones(2))
    large = [np.ones(MIB)]
    snapshot = heapgraph.snapshot(native=False)
    first, second = snapshot.retainers(CONSTANTS["one"], large[0]).paths
    assert (first.references[0].name, second.marked.name) == ("large", "['one']")
    CONSTANTS.update(one=np.ones(MIB // 2))
    first, _ = heapgraph.snapshot(native=False).retainers(CONSTANTS["one"], large[0]).paths
    CONSTANTS.clear()
    assert first.marked.name == "['one']", "among like sizes, the caller's variable is last"


def test_what_is_never_freed_does_not_hide_the_entries_beside_it(tmp_path, capsys):
    replies = [None, 0, bytearray(MIB), bytearray(MIB)]  # noqa: F841
    heapgraph.snapshot(native=False).save(tmp_path / "file")
    assert main(["retainers", str(tmp_path / "file"), "replies[*]"]) == 0
    assert "Dropping both frees 2.0 MiB of Python objects" in capsys.readouterr().out
