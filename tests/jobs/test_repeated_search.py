"""A job's repeated snapshots search native memory only when it may have changed."""

import sys

import pytest
from job_support import command, saved, write
from support import needs_torch

import heapgraph

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"), pytest.mark.slow]

JOB = """
    import glob, time, zlib

    def wait_for_snapshots(wanted):
        '''Print the number of the first snapshot that starts from now on, and wait for some.'''
        def count():
            return len(glob.glob("heapgraph-snapshots/*interval.heapgraph"))

        print(first := count() + 1)
        while count() < first + wanted:
            time.sleep(0.02)

    {}
    compressors = [zlib.compressobj() for _ in range(16)]
    wait_for_snapshots(2)
    {}
    wait_for_snapshots(1)
"""


def snapshots_of(directory, setup, change):
    """Return the job's snapshots up to the second after its setup, and one after its change."""
    write(directory / "job.py", JOB.format(setup, change))
    result = command(directory, "run", "--interval", "0.2", "--keep", "50", "job.py")
    assert result.returncode == 0, result.stderr
    settled, changed = map(int, result.stdout.split())
    files = [path for path in saved(directory) if "interval" in path.name]
    return list(map(heapgraph.load, files[: settled + 2])), heapgraph.load(files[changed])


def weights_of(snapshot):
    return [node.size for node in snapshot.find("Compress")]


def test_a_level_job_stops_searching_and_keeps_its_weights(tmp_path):
    before, last = snapshots_of(tmp_path, "", "")
    searched = [each for each in before if each.graph.facts.search == "done"][-1]
    assert before[-1].graph.facts.search == last.graph.facts.search == "unchanged"
    assert weights_of(last) == weights_of(searched) and min(weights_of(last)) > 2**17
    printed = f"{heapgraph.timeline([*before, last])}{last.diff(searched)}"
    assert "searched native memory" not in printed


def test_native_growth_brings_a_search_that_finds_its_owner(tmp_path):
    change = "compressors += [zlib.compressobj(9, 8, 15, 9) for _ in range(100)]"
    (*_, before), after = snapshots_of(tmp_path, "", change)
    assert before.graph.facts.search == "unchanged"
    assert len(weights_of(after)) == 116 and min(weights_of(after)) > 2**17
    assert "compressors" in str(after.diff(before))


def test_a_new_object_does_not_get_the_weight_of_one_that_was_at_its_address(tmp_path):
    setup = "import lzma; reader = lzma.LZMADecompressor(); "
    setup += "reader.decompress(lzma.compress(bytes(2**23), preset=6)[:-9])"
    (*_, before), after = snapshots_of(
        tmp_path, setup, "del reader; reader = lzma.LZMADecompressor()"
    )
    assert before.at("__main__.reader").size > 2**22 and after.at("__main__.reader").size < 2**16


@needs_torch
def test_a_small_tensor_that_only_cpp_holds_brings_a_search(tmp_path):
    change = "future = torch.futures.Future(); future.set_result(torch.ones(1009))"
    (*_, before), after = snapshots_of(tmp_path, "import torch", change)
    assert before.graph.facts.search == "unchanged"
    assert 4036 in [storage.nbytes for storage in after.storages()]
