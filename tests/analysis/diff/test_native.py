"""A diff opens with native memory if, and only if, that is what grew the most."""

import json
import sys
from dataclasses import replace

import numpy
import pytest
from support import needs_torch, run_python

import heapgraph
from heapgraph.cli.main import main
from heapgraph.graph import file

pytestmark = [pytest.mark.fresh, pytest.mark.skipif(sys.platform != "linux", reason="needs glibc")]
PLANTED = 30 * 300_000


@pytest.fixture
def grown(program):
    return lambda kind: json.loads(program("native_growth", kind).stdout)


@pytest.mark.parametrize(
    ("kind", "owner", "type_name", "nbytes"),
    [
        ("one database", "__main__.log", "Connection", PLANTED),
        ("signal stack", "__main__.log", "Connection", PLANTED),
        ("compressors", "__main__.kept[*]", "Compress", 30 * 2**18),
    ],
)
def test_the_owner_is_named_and_has_the_first_row(grown, kind, owner, type_name, nbytes):
    diff = grown(kind)
    headline, first = diff["text"].partition("\n")[0], diff["grown"][0]
    assert headline.startswith("Native memory grew by ")
    assert headline.endswith(f" in malloc's blocks, owned by {owner} ({type_name})"), diff["text"]
    assert first["path"]["expression"] == owner and not diff["findings"]
    assert 0.8 * nbytes < first["retained_bytes"]["python"] < 1.5 * nbytes
    assert diff["searches"] == ["needless", "done", "needless"]


@pytest.mark.parametrize(
    ("kind", "owner"), [("each database", "shards"), ("new databases", "kept")]
)
def test_objects_that_stale_pointers_may_join_are_named_at_least_as_possible(grown, kind, owner):
    headline = grown(kind)["text"].partition("\n")[0]
    assert headline.endswith(f"owned by __main__.{owner}[*] (Connection)")


def headline_with_guess(folder, node, nbytes):
    """That of the saved diff, had a stale pointer left these bytes a guess, nearest to a node."""
    graph = heapgraph.load(folder / "later").graph
    file.save(replace(graph, possible_gains=numpy.array([[node, nbytes]])), folder / "guessed")
    diff = heapgraph.load(folder / "guessed").diff(heapgraph.load(folder / "earlier"))
    return str(diff).partition("\n")[0]


def test_a_possible_owner_of_less_than_half_is_named_with_its_share(grown, tmp_path):
    grown("leak")
    log = heapgraph.load(tmp_path / "later").at("__main__.log").id
    headline = headline_with_guess(tmp_path, log, 4 * 2**20)
    assert headline.endswith("4.0 MiB of it possibly owned by __main__.log (Connection)")


def test_a_sure_and_a_possible_owner_are_named_together_only_if_held_alike(grown, tmp_path):
    grown("compressors and leak")
    later = heapgraph.load(tmp_path / "later")
    weights = dict(later.graph.weights.tolist())
    compressors = [later.at(f"__main__.kept[{at}]").id for at in range(0, 60, 2)]
    for choose in (min, max):
        headline = headline_with_guess(tmp_path, choose(compressors, key=weights.get), PLANTED)
        assert headline.endswith("blocks, possibly owned by __main__.kept[*] (Compress)")
    headline = headline_with_guess(tmp_path, later.at("__main__.log").id, PLANTED)
    assert headline.endswith("8.6 MiB of it possibly owned by __main__.log (Connection)")


def test_a_stale_pointer_in_a_neighbours_buffer_does_not_get_it_the_blame(grown):
    assert set(grown("each database")["guessed_shards"]) <= {0, 2}


@pytest.mark.parametrize("kind", ["leak", "leak and replace"])
def test_a_heavy_bystander_is_not_blamed_for_memory_that_has_no_owner(grown, kind):
    diff = grown(kind)
    headline, advice = diff["text"].splitlines()[:2]
    assert headline.startswith("Native memory grew by ") and "owned by" not in headline
    assert "no object was found to own" in advice and "memray run --native" in advice
    assert diff["findings"][0]["nbytes"] == pytest.approx(PLANTED, rel=0.25)


@pytest.mark.parametrize("kind", ["idle", "questions", "small arrays", "larger arrays"])
def test_other_growth_is_not_called_native(grown, kind):
    diff = grown(kind)
    assert "Native" not in diff["text"]
    if kind in ("idle", "questions"):
        assert "grew" not in diff["text"] and set(diff["searches"]) == {"needless"}


@pytest.mark.parametrize("kind", ["one database", "leak"])
def test_the_command_and_the_report_open_in_the_same_way(grown, tmp_path, capsys, kind):
    headline = grown(kind)["text"].partition("\n")[0]
    files = [str(tmp_path / name) for name in ("earlier", "later")]
    assert main(["diff", *files]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith(headline) and ("heapgraph retainers" in printed) == (kind != "leak")
    earlier, later = map(heapgraph.load, files)
    later.to_html(tmp_path / "page.html", earlier=earlier)
    assert headline.partition(" in ")[0] in (tmp_path / "page.html").read_text()


@needs_torch
@pytest.mark.slow
def test_an_idle_program_does_not_grow_by_being_searched_or_asked():
    source = """
        import heapgraph, torch
        kept, earlier = torch.ones(1000), heapgraph.snapshot()
        for native in (None, True, None, True, True, None):
            print(earlier)
            later = heapgraph.snapshot(native=native)
            diff = later.diff(earlier)
            assert str(diff).startswith("No change in tensor memory\\n"), diff.bytes_by_part
            assert abs(diff.bytes_by_part.get("other malloc blocks", 0)) < 2**21, diff.bytes_by_part
            assert not diff.to_dict()["findings"] and (native or later.graph.facts.search == "needless")
            earlier = later
    """
    run_python(source)
