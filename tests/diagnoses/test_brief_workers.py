"""Workers that have too few snapshots to be judged, and what their parent's show of them."""

from dataclasses import replace

import numpy
import pytest

import heapgraph
from heapgraph.graph import file
from heapgraph.graph.schema import ChildColumn, HostFigure
from heapgraph.graph.tables import table

MIB = 2**20


@pytest.fixture(scope="module")
def graph():
    tensors = numpy.ones(4 * MIB, numpy.uint8)  # so that it is no mere launcher
    found = heapgraph.snapshot(native=False).graph
    del tensors
    host = {key: n for key, n in found.facts.host.items() if key != HostFigure.SAVING_CHILDREN}
    return replace(found, facts=replace(found.facts, host=host), children=found.children[:0])


def save_parent(graph, folder, states):
    """Save a file for each state of a worker: resident and private MiB, and if it is saving."""
    for at, state in enumerate(states):
        rows = [(1, 0, state[0] * MIB, state[1] * MIB)] if state else []
        host = graph.facts.host | ({"saving_children": 1} if state and state[2] else {})
        facts = replace(graph.facts, created=graph.facts.created + at, host=host)
        saved = replace(graph, facts=facts, children=table(rows, ChildColumn))
        file.save(saved, folder / f"{at}.heapgraph")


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
    save_parent(graph, tmp_path, [size and (size, 1, False) for size in resident])
    facts = graph.facts
    worker = replace(facts, pid=1, lineage=["1:1", *facts.lineage], created=facts.created + 2)
    file.save(replace(graph, facts=worker), tmp_path / "worker.heapgraph")
    found = heapgraph.diagnose(tmp_path)
    assert found.verdict == verdict and any(each.startswith(note) for each in found.notes)
    assert heapgraph.diagnose(tmp_path, device="cuda").verdict == "healthy"


@pytest.mark.parametrize(
    ("private", "end", "verdict"),
    [
        ([20, 40, 60, 80, 100], [(200, 5, True)], "problems"),
        ([20, 40, 60, 80, 100], [None], "problems"),
        ([20, 40, 60, 80, 100], [None, None], "healthy"),
        ([20, 60, 100], [(200, 5, True)] * 2, "undecided"),
        ([0, 100, 200], [(200, 5, True)] * 2, "undecided"),
        ([20], [(900, size, True) for size in range(100, 600, 100)], "problems"),
        ([20, 100, 100, 100], [(200, 5, True)] * 2, "healthy"),
    ],
    ids=[
        "saving",
        "just ended",
        "long ended",
        "seldom measured",
        "started late",
        "another",
        "warmed up",
    ],
)
def test_growth_is_judged_by_the_snapshots_that_could_measure_it(
    graph, tmp_path, private, end, verdict
):
    save_parent(graph, tmp_path, [(200, size, False) for size in private] + end)
    assert heapgraph.diagnose(tmp_path).verdict == verdict
