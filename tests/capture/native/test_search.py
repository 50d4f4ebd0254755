"""The census and the search for holders, against the bytes of torch's profiler."""

import ctypes.util
import json
import os
import sys

import numpy as np
import pytest
from support import needs_torch, run_python

from heapgraph.capture.native._scan import PointerScan
from heapgraph.capture.native.libraries import loaded_libraries
from heapgraph.capture.native.roots import numpys_free_blocks

pytestmark = [needs_torch, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

NBYTES = 200_084
NO_TENSOR = 2000  # bytes that a TorchScript module has from torch's allocator, for its source


def reports(output):
    return [json.loads(line) for line in output.stdout.splitlines() if line.startswith("{")]


def assert_counted(report):
    if report["holder"] == "reducer":  # the profiler misses what gloo's threads free
        report["made"] = 3 * NBYTES  # the parameters, their gradients and the bucket
    slack = NO_TENSOR if report["holder"] == "script_module" else 0
    assert 0 <= report["made"] - report["counted"] <= slack, report
    return slack


@pytest.mark.slow
@pytest.mark.long
def test_each_holder_is_counted_named_and_freed_as_promised(program):
    found = reports(program("native_holders", 100, 1))
    # An old word beside the true pointer makes a guess of it, now and then. It stays where it is
    # for the life of the process, so such a holder is asked about in another.
    assert len(found) == 11 and sum(report["is_guess"] for report in found) <= 3, found
    for report in found:
        for _ in range(2):
            if report["is_guess"]:
                assert_counted(report)
                (report,) = reports(program("native_holders", 100, 1, report["holder"]))
        slack, text = assert_counted(report), report["text"]
        assert report["has_words"] and not report["is_guess"], text
        assert "unknown" not in text and "Nothing here can be dropped" not in text, text
        assert report["freed"] >= NBYTES and bool(report["cut"]) == report["has_cut"], text
        if report["has_cut"]:
            assert 0 <= report["freed"] - report["promised"] <= slack, text


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("name", ["jemalloc", "tcmalloc_minimal"])
def test_under_another_malloc_all_is_counted_and_the_answer_says_why_it_has_suspects(program, name):
    if (library := ctypes.util.find_library(name)) is None:
        pytest.skip(f"needs {name}")
    holders = ("reducer", "future")
    found = reports(program("native_holders", 50, 1, *holders, env={"LD_PRELOAD": library}))
    assert len(found) == len(holders)
    for report in found:
        assert_counted(report)
        assert "does not use glibc's malloc" in report["text"] and not report["cut"], report["text"]
    assert "may be DistributedDataParallel's reducer: " in found[0]["text"]


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize(
    "cases",
    [
        "evidence diffs erased_entry rival_item",
        "cycle untracked other_tensors engine weak_pointer guess",
    ],
)
def test_scenarios(program, cases):
    program("scenarios", *cases.split())


def test_blocks_and_pointers_of_a_planted_heap(program):
    """This needs no torch, and uses glibc's own malloc even under a sanitizer's."""
    program("planted_heap")


@pytest.mark.slow
@pytest.mark.long
def test_a_churned_heap_gives_no_false_tensor_and_no_false_path(program):
    count = int(os.environ.get("HEAPGRAPH_CHURNED_SNAPSHOTS", 4))
    output = program("churned_heap", 1000, count, timeout=100 + 20 * count)
    (seen,) = reports(output)
    faults = {
        name: seen.get(name, 0) for name in ("false tensors", "missed tensors", "false paths")
    }
    assert not any(faults.values()) and seen["confirmed"] >= 0.75 * count, (seen, output.stderr)


def test_a_block_that_numpy_has_handed_out_again_is_not_taken_for_free():
    libraries, array = loaded_libraries(), np.empty(1009, np.uint8)
    address = array.ctypes.data
    del array
    assert address in numpys_free_blocks(libraries)
    array = np.empty(1009, np.uint8)
    assert array.ctypes.data == address and address not in numpys_free_blocks(libraries)


def test_a_last_word_that_points_to_the_next_block_is_no_short_string():
    heap = np.zeros(16, np.int64)
    first = heap.ctypes.data + 32
    starts = np.array([first, first + 32])
    heap[0], heap[6] = starts  # in a root, and at the end of the first block
    roots = np.array([[heap.ctypes.data, heap.ctypes.data + 8]])
    pointers, _ = PointerScan(starts, np.array([24, 24])).run(roots)
    assert pointers[:, :2].tolist() == [[-1, 0], [0, 1]]


@pytest.mark.skipif("libasan" in os.environ.get("LD_PRELOAD", ""), reason="needs glibc's malloc")
def test_a_heap_that_grows_after_the_mappings_are_listed_is_walked():
    run_python("""
        import ctypes
        from concurrent.futures import ThreadPoolExecutor
        from heapgraph.capture.native import malloc, mappings

        libc = ctypes.PyDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        with ThreadPoolExecutor(1) as pool:
            block = pool.submit(libc.malloc, 5000).result()
            listed = mappings.anonymous()
            pool.submit(lambda: [libc.malloc(50_000) for _ in range(100)]).result()
        mappings.anonymous = lambda: listed
        assert block in malloc.Malloc().blocks()[:, 0]
    """)
