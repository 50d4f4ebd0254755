"""Positions and shapes are stored as data, which a file of an earlier version gets on loading."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import heapgraph
from heapgraph.graph import file
from heapgraph.graph._labels import number_pairs
from heapgraph.graph.labels import Position, TensorType

SHAPES = [(), (0,), (7, 1, 3), (1,) * 32]


def as_version_2(graph, path):
    """Save a graph as that version did, with only the labels."""
    bare = replace(graph, positions=graph.positions[:0], shapes=graph.shapes[:0])
    file.save(bare, path)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(f"{path}.2", "w") as target:
        manifest = json.loads(source.read("manifest.json")) | {"version": 2}
        target.writestr("manifest.json", json.dumps(manifest))
        for name in source.namelist()[1:]:
            target.writestr(name, source.read(name))
    return file.load(f"{path}.2")


@pytest.mark.parametrize("name", ["plain.py", "Untitled (1).py", "a:1) (b.py"])
def test_a_position_and_a_shape_are_the_true_ones_live_saved_and_migrated(name, tmp_path):
    scope = {}
    exec(compile("def waiting():\n    pass\n    yield", f"/folder/{name}", "exec"), scope)
    generator, arrays = scope["waiting"](), [np.empty(shape, "int16") for shape in SHAPES]
    next(generator)
    live = heapgraph.snapshot(native=False).graph
    file.save(live, tmp_path / "saved")
    node, *array_nodes = live.nodes_at(map(id, [generator, *arrays])).tolist()
    for graph in (live, file.load(tmp_path / "saved"), as_version_2(live, tmp_path / "old")):
        assert graph.position(node) == Position("waiting", name, generator.gi_frame.f_lineno)
        assert list(map(graph.tensor_type, array_nodes)) == [TensorType("int16", s) for s in SHAPES]


@given(st.lists(st.tuples(*[st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)] * 2)))
def test_pairs_are_numbered_in_the_order_that_they_first_occur(pairs):
    examples, numbers = number_pairs(*np.array(pairs, np.int64).reshape(-1, 2).T)
    distinct = list(dict.fromkeys(pairs))
    assert examples.tolist() == list(map(pairs.index, distinct))
    assert numbers.tolist() == list(map(distinct.index, pairs))
