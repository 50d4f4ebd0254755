"""DOT as Graphviz reads it, and .heapsnapshot as Chrome's DevTools does."""

import json
import random
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from report_support import HOSTILE, needs_graphviz, read_with_devtools
from support import TESTS, Box, run_program, run_python

import heapgraph
from heapgraph.export.json_stream import number_rows
from heapgraph.export.stable_ids import RESERVED, unique_ids

SYNTHETIC = 3
pytestmark = pytest.mark.xdist_group("exports")


def export(snapshot, path):
    """The file's content, its rows of nodes, and the snapshot's id for each of the real ones."""
    snapshot.to_heapsnapshot(path)
    content = json.loads(path.read_text())
    return content, np.reshape(content["nodes"], (-1, 5)), np.flatnonzero(snapshot._heap.visible)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    run_program(TESTS / "programs" / "report_job.py", HOSTILE, cwd=folder)
    return [heapgraph.load(folder / f"{name}.heapgraph") for name in ("earlier", "later")]


def test_devtools_agrees_on_retained_sizes(job, tmp_path):
    snapshot, path = job[1], tmp_path / "job.heapsnapshot"
    _, rows, visible = export(snapshot, path)
    nodes = [*snapshot.find("Job"), *snapshot.find("Knot"), *snapshot.storages()[:12]]
    nodes += [snapshot.node(at) for at in random.Random(0).sample(visible.tolist(), 500)]
    ids = rows[SYNTHETIC + np.searchsorted(visible, [node.id for node in nodes]), 2]
    read = read_with_devtools(path, ids.tolist())
    expected = [sum(snapshot.retained(node).values()) for node in nodes]
    assert [node["retainedSize"] for node in read["nodes"]] == expected
    assert [node["name"] for node in read["nodes"][:2]] == ["Job", "Knot"]
    assert 31 * 2**20 < expected[0] < 32 * 2**20  # garbage refers to the job, and takes none of it


def test_devtools_counts_a_storage_of_5_gib(tmp_path):
    source = """
        import heapgraph, numpy as np
        class Owner: pass
        owner = Owner()
        owner.array = np.empty(5 * 2**30, np.uint8)  # never touched, so it takes no memory
        heapgraph.snapshot().save("big.heapgraph")
    """
    run_python(source, cwd=tmp_path)
    snapshot, path = heapgraph.load(tmp_path / "big.heapgraph"), tmp_path / "big.heapsnapshot"
    _, rows, visible = export(snapshot, path)
    nodes = [snapshot.storages()[0], *snapshot.find("Owner")]
    ids = rows[SYNTHETIC + np.searchsorted(visible, [node.id for node in nodes]), 2]
    sizes = [node["retainedSize"] for node in read_with_devtools(path, ids.tolist())["nodes"]]
    assert sizes == [5 * 2**30, sum(snapshot.retained(nodes[1]).values())]


def test_an_object_keeps_its_id_between_snapshots(job, tmp_path):
    found = []
    for snapshot in job:
        _, rows, visible = export(snapshot, tmp_path / "out")
        links = [node.id for node in snapshot.find("Link")]
        found.append(set(rows[SYNTHETIC + np.searchsorted(visible, links), 2]))
        assert len(set(rows[:, 2])) == len(rows)
    assert len(found[0] & found[1]) >= 2095  # of 2,100; one may collide with a newcomer


def test_edges_have_names_and_hidden_objects_are_absent(tmp_path):
    source = """
        import heapgraph
        class Marker: pass
        box = {"needle": [None, Marker()]}
        earlier = heapgraph.snapshot()
        earlier.holders()
        heapgraph.snapshot().to_heapsnapshot("out")
    """
    run_python(source, cwd=tmp_path)
    content = json.loads((tmp_path / "out").read_text())
    nodes, edges = np.reshape(content["nodes"], (-1, 5)), np.reshape(content["edges"], (-1, 3))
    strings, header = content["strings"], content["snapshot"]
    assert (header["node_count"], header["edge_count"]) == (len(nodes), len(edges))
    assert not {"Snapshot", "Heap", "Places"} & {strings[at] for at in nodes[:, 1]}
    sources = np.repeat(np.arange(len(nodes)), nodes[:, 4])
    (marker,) = np.flatnonzero(nodes[:, 1] == strings.index("Marker"))
    (item,) = np.flatnonzero(edges[:, 2] == 5 * marker)
    (entry,) = np.flatnonzero(edges[:, 2] == 5 * sources[item])
    assert (edges[item, 1], strings[edges[entry, 1]]) == (1, "needle")


@given(st.lists(st.tuples(st.integers(0, 2**32 - 1), st.integers(0, 11)), min_size=1))
def test_numbers_are_written_as_json(rows):
    text = number_rows(list(np.array(rows).T))
    assert json.loads(b"[" + text[1:] + b"]") == [number for row in rows for number in row]


@given(st.lists(st.sampled_from([0, 1, 2**33, 2**63, 2**64 - 1]), max_size=50))
def test_colliding_hashes_get_different_ids(keys):
    ids = unique_ids(np.array(keys, np.uint64)).tolist()
    assert len(set(ids)) == len(keys)
    assert all(RESERVED <= number < 2**31 for number in ids)


@needs_graphviz
def test_graphviz_reads_keys_as_text():
    import pygraphviz

    keys = ['"]; evil -> x; //', "\\N\\G\\", "&amp;<b>", "\ud800\n"]
    box = Box(table=dict.fromkeys(keys, np.zeros(1024)))
    snapshot = heapgraph.snapshot()
    graph = pygraphviz.AGraph(string=snapshot.to_dot(box.table[keys[0]]))
    network = snapshot.to_networkx(box.table[keys[0]], 200)
    assert {int(node) for node in graph} == set(network)
    assert graph.number_of_edges() == network.number_of_edges()
    svg = ElementTree.fromstring(graph.draw(format="svg", prog="dot"))
    texts = {text.text.replace("\xa0", " ").split("  ")[0] for text in svg.findall(".//{*}text")}
    assert {f"[{key!r}]" for key in keys} <= texts


def test_dot_marks_the_cut_and_says_when_it_is_cut_off(job):
    storage = job[1].storages()[1]
    whole, short = job[1].to_dot(storage), job[1].to_dot(storage, max_nodes=2)
    assert whole.count("(drop this)") == 1
    assert "Cut off at 2 nodes" in short
    with pytest.raises(ValueError, match="max_nodes"):
        job[1].to_dot(storage, max_nodes=0)
