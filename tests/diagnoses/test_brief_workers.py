"""Workers that have too few snapshots to be judged."""

from dataclasses import replace

import pytest

import heapgraph
from heapgraph.graph import file
from heapgraph.graph.schema import ChildColumn
from heapgraph.graph.tables import table

MIB = 2**20


@pytest.fixture(scope="module")
def graph():
    return heapgraph.snapshot(native=False).graph


@pytest.mark.parametrize(
    ("resident", "verdict", "note"),
    [
        ([240, 243, 246, 249, 252], "undecided", "A worker has gained 12.0 MiB, but has too few"),
        ([200, 250, 250, 250, 250], "healthy", "1 worker had too few snapshots"),
        ([240, 241, 242, 243, 244], "healthy", "1 worker had too few snapshots"),
        ([240, 250, 260, 270, None], "healthy", "1 worker had too few snapshots"),
    ],
    ids=["growing", "warmed up", "slight", "ended"],
)
def test_only_one_that_lasts_and_grows_leaves_a_doubt(graph, tmp_path, resident, verdict, note):
    """Its private memory looks level, as it does while a snapshot's child shares its pages."""
    facts = graph.facts
    for at, size in enumerate(resident):
        children = table([(1, 0, size * MIB, MIB)] if size else [], ChildColumn)
        parent = replace(facts, created=facts.created + at)
        file.save(replace(graph, facts=parent, children=children), tmp_path / f"{at}.heapgraph")
    worker = replace(facts, pid=1, lineage=["1:1", *facts.lineage], created=facts.created + 2)
    file.save(replace(graph, facts=worker, children=children[:0]), tmp_path / "worker.heapgraph")
    found = heapgraph.diagnose(tmp_path)
    assert found.verdict == verdict and any(each.startswith(note) for each in found.notes)
