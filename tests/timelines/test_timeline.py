"""`timeline()` and its command, on a job whose curves are known."""

import gzip
import json
import re
import shlex
import shutil
import weakref
from dataclasses import replace

import numpy as np
import pytest
from json_reference import documented
from support import TESTS, needs_torch, run_program, torch

import heapgraph
from heapgraph.analysis.diagnosis.over_time import unseen_children_doubts
from heapgraph.analysis.timeline import trends
from heapgraph.analysis.timeline.samples import Sample, sample_of
from heapgraph.cli.main import main
from heapgraph.graph import file
from heapgraph.results.base import details_of
from heapgraph.timelines import digests, series

MIB = 2**20
pytestmark = pytest.mark.xdist_group("timeline")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its files are a minute apart, in a process with a limit of 1 GiB."""
    directory = tmp_path_factory.mktemp("curves")
    (directory / "series").mkdir()
    run_program(TESTS / "timelines/programs/many_curves.py", cwd=directory)
    for number, path in enumerate(sorted((directory / "series").iterdir())):
        graph = file.load(path)
        host = graph.facts.host | {"limit": 2**30}
        file.save(
            replace(graph, facts=replace(graph.facts, created=1e9 + 60 * number, host=host)), path
        )
    return directory / "series"


@pytest.fixture(scope="module")
def found(folder):
    return heapgraph.timeline(folder)


def test_only_the_leaks_are_growing_and_their_rates_are_true(found):
    leak, native = found.growing
    assert "history[*]" in leak.name and leak.holder.retained_bytes == {"cpu": 18 * MIB}
    assert [point.nbytes for point in leak.series] == [2 * MIB * n for n in range(1, 10)]
    assert leak.bytes_per_second == pytest.approx(2 * MIB / 60)
    assert (native.name, native.holder) == ("other malloc blocks", None)
    assert native.bytes_per_second == pytest.approx(1.5 * MIB / 60, rel=0.15)
    shapes = {each["name"]: each["shape"] for each in found.to_dict()["holders"]}
    names = ("__main__.table[0]", "__main__.cache[*]", "__main__.batch[*]")
    assert [shapes[name] for name in names] == ["warm-up", "filled", "sawtooth"]
    assert repr(found) == "<Timeline of 9 snapshots, 2 growing>" and "+2.0 MiB/min" in repr(leak)


def test_the_command_tells_the_time_left_and_leads_to_the_line(folder, capsys):
    assert main(["timeline", str(folder)]) == 0
    text = capsys.readouterr().out
    assert re.search(r"\+2\.0 MiB/min +2\.0 MiB to 18\.0 MiB +cpu +trainer\.history\[\*\]", text)
    assert re.search(r"the limit of 1\.0 GiB is reached within [2-5]\.\d h", text), text
    assert main(shlex.split(text.rpartition("Next: heapgraph ")[2])) == 0
    assert "stored at many_curves.py:21 in step" in capsys.readouterr().out

    assert main(["timeline", str(folder), "--json", "--device", "cpu"]) == 0
    content = documented(capsys.readouterr().out)
    assert [trend["holder"]["count"] for trend in content["growing"]] == [9]


def test_digests_give_what_their_files_gave_and_damage_is_told(folder, found, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    kept_in = copy / f"host-{found.to_dict()['pid']}-first{digests.SUFFIX}"
    for path in sorted(copy.glob("*.heapgraph"))[1:-1]:
        digests.append(kept_in, digests.digest_of(file.load(path)))
        path.unlink()
    after, before = heapgraph.timeline(copy).to_dict(), found.to_dict()
    assert [after[key] == before[key] for key in ("growing", "holders", "parts")] == [True] * 3
    assert json.loads(gzip.decompress(kept_in.read_bytes()).splitlines()[0])["left_free"] == 0
    assert after["digests"] == 7 and kept_in.stat().st_size < 7 * 2000

    whole = kept_in.read_bytes()
    for damaged in (whole[:-30], whole + gzip.compress(b'{"sizes": [1]}\n'), whole + b"junk"):
        kept_in.write_bytes(damaged)
        after = heapgraph.timeline(copy).to_dict()
        assert after["digests"] >= 6 and "is damaged" in after["notes"][0]


def test_one_file_is_in_memory_at_a_time(folder, monkeypatch):
    loaded = []

    def load(path, redact):
        assert not any(each() for each in loaded)
        snapshot = heapgraph.load(path)
        loaded.append(weakref.ref(snapshot.graph))
        return snapshot

    monkeypatch.setattr(series, "opened", load)
    assert heapgraph.timeline(sorted(folder.iterdir(), reverse=True)[:4]).growing
    assert len(loaded) == 5  # the newest again, for its holders


def test_live_snapshots():
    kept, snapshots = [], []
    for _ in range(2):
        kept.append(np.ones(8 * MIB, np.uint8))
        snapshots.append(heapgraph.snapshot(native=False))
    found = heapgraph.timeline(snapshots)
    (trend,) = (each for each in found.growing if "kept[*]" in each.name)
    assert snapshots[-1].retainers(trend.holder).freed_bytes["cpu"] == 16 * MIB
    assert sample_of(details_of(snapshots[0]).attribution()).left_free > 0
    assert "too few to tell a leak from warm-up" in str(found) and "Next" not in str(found)


@pytest.mark.parametrize(
    ("objects", "storages", "is_told"),
    [
        ("log[*]", "log[*]", False),
        ("log[*]", "log[*]['loss'] (activations)", False),
        ("log[*].grad_fn", "log[*] (activations)", False),
        ("log", "logits[*]", True),
        ("log[*].text", "log[*]", True),
    ],
)
def test_objects_are_a_leak_of_their_own_unless_they_wrap_tensors(objects, storages, is_told):
    names = {"python 1": objects, "cpu 2": storages}
    samples = [
        Sample(60.0 * n, sizes={"python 1": n * MIB, "cpu 2": 2 * n * MIB}, names=names)
        for n in range(1, 8)
    ]
    samples = list(map(digests.migrate_names, samples))
    found = trends.timeline(trends.Series("job", 1, None, samples, 7, [], None, []))
    assert [trend.name for trend in found.growing] == [storages] + [objects] * is_told


@pytest.mark.parametrize(("step", "is_leak"), [(3 * MIB, False), (10 * MIB, True)])
def test_the_free_space_that_snapshots_leave_is_no_leak(step, is_leak):
    samples = [
        Sample(60.0 * n, 2**30, parts={"malloc's free space": n * step}, left_free=25 * MIB)
        for n in range(8)
    ]
    found = trends.timeline(trends.Series("job", 1, None, samples, 8, [], None, []))
    assert bool(found.growing) == ("the limit of 1.0 GiB is reached" in str(found)) == is_leak


@pytest.mark.parametrize(
    ("in_use", "step", "is_leak"), [(400, 8, False), (400, 20, True), (40_000, 50, True)]
)
def test_free_space_that_settles_is_no_leak(in_use, step, is_leak):
    parts = [{"malloc's free space": n * step * MIB, "tensors": in_use * MIB} for n in range(7)]
    samples = [Sample(2.0 * n, parts=each) for n, each in enumerate(parts)]
    found = trends.timeline(trends.Series("job", 1, None, samples, 7, [], None, []))
    assert bool(found.growing) == is_leak


@pytest.mark.parametrize(
    ("tensors", "children", "is_doubtful"), [(0, 500, True), (0, 20, False), (40, 500, False)]
)
def test_a_launcher_does_not_vouch_for_children_that_were_not_seen(tensors, children, is_doubtful):
    sample = Sample(0.0, sizes={"cpu 1": tensors * MIB}, in_children=children * MIB)
    assert bool(unseen_children_doubts([sample] * 5)) == is_doubtful


def test_bad_input_is_named(folder, tmp_path, capsys):
    first, other = min(folder.iterdir()), next((TESTS / "fixtures").glob("*.heapgraph"))
    for source, error, cause in (
        (first, ValueError, "two snapshots or more, not 1"),
        ([first, other], ValueError, "different processes"),
        ([first, 3], TypeError, "paths or Snapshots"),
        (tmp_path, heapgraph.SnapshotFileError, "no .heapgraph file"),
    ):
        with pytest.raises(error, match=cause):
            heapgraph.timeline(source)
    shutil.copy(first, tmp_path)
    for arguments, cause in (
        (["timeline", tmp_path], "no two snapshots of one process"),
        (["diff", tmp_path], "no two snapshots of one process"),
        (["diff", first], "give two snapshots"),
        (["timeline", first], "is one file"),
        (["timeline", folder, "--pid", 1], "no snapshot of process 1"),
        (["timeline", tmp_path / "nowhere"], "No such file"),
    ):
        assert main(list(map(str, arguments))) == 2 and cause in capsys.readouterr().err


@needs_torch
def test_a_digest_with_only_printed_names_gives_the_same_sample(tmp_path):
    layer = torch.nn.Linear(512, 512)
    layer(torch.ones(512)).sum().backward()
    graph = heapgraph.snapshot().graph
    record = json.loads(digests.digest_of(graph))
    assert {"parameters", "gradients"} <= set(record["roles"].values())
    old = {k: v for k, v in record.items() if k not in ("devices", "roles", "expressions")}
    for each in (record, old):
        digests.append(tmp_path / "digests", json.dumps(each))
    current, migrated = digests.read(tmp_path / "digests", digests.process_key(graph.facts), [])
    assert migrated == current
