"""A job's repeated snapshots search native memory only when it may have changed."""

import sys

import pytest
from job_support import command, saved, write
from support import needs_torch

import heapgraph

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"), pytest.mark.slow]

JOB = """
    import glob, time, zlib
    {}
    def wait_for(count):
        while len(glob.glob("heapgraph-snapshots/*interval.heapgraph")) < count:
            time.sleep(0.02)

    compressors = [zlib.compressobj() for _ in range(4)]
    wait_for(2)
    {}
    wait_for(len(glob.glob("heapgraph-snapshots/*interval.heapgraph")) + 2)
"""


def snapshots_of(directory, imports, change):
    write(directory / "job.py", JOB.format(imports, change))
    result = command(directory, "run", "--interval", "0.2", "--keep", "20", "job.py")
    assert result.returncode == 0, result.stderr
    return [heapgraph.load(path) for path in saved(directory) if "interval" in path.name]


def weights_of(snapshot):
    return [node.size for node in snapshot.find("Compress")]


def test_a_level_job_searches_once_and_keeps_its_weights(tmp_path):
    first, *later = snapshots = snapshots_of(tmp_path, "", "")
    assert [each.graph.facts.search for each in snapshots] == ["done"] + ["unchanged"] * len(later)
    assert min(weights_of(first)) > 2**17
    assert all(weights_of(each) == weights_of(first) for each in later)
    assert "searched native memory" not in f"{heapgraph.timeline(snapshots)}{later[-1].diff(first)}"


def test_native_growth_brings_a_search_that_finds_its_owner(tmp_path):
    change = "compressors += [zlib.compressobj(9, 8, 15, 9) for _ in range(100)]"
    snapshots = snapshots_of(tmp_path, "", change)
    assert snapshots[1].graph.facts.search == "unchanged"
    assert len(weights_of(snapshots[-1])) == 104 and min(weights_of(snapshots[-1])) > 2**17
    assert "compressors" in str(snapshots[-1].diff(snapshots[1]))


def test_a_new_object_does_not_get_the_weight_of_one_that_was_at_its_address(tmp_path):
    imports = "import lzma; reader = lzma.LZMADecompressor(); "
    imports += "reader.decompress(lzma.compress(b'x', preset=7)[:-9])"
    change = "del reader; reader = lzma.LZMADecompressor()"
    snapshots = snapshots_of(tmp_path, imports, change)
    before, after = (snapshots[at].at("__main__.reader").size for at in (1, -1))
    assert before > 2**23 and after < 2**16


@needs_torch
def test_a_small_tensor_that_only_cpp_holds_is_in_every_later_snapshot(tmp_path):
    change = "future = torch.futures.Future(); future.set_result(torch.ones(1009))"
    snapshots = snapshots_of(tmp_path, "import torch", change)
    assert [each.graph.facts.search for each in snapshots[:2]] == ["done", "unchanged"]
    assert 4036 in [storage.nbytes for storage in snapshots[-1].storages()]
