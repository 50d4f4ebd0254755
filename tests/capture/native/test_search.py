"""The census and the search for holders, against the bytes of torch's profiler."""

import ctypes.util
import json
import os
import sys

import numpy as np
import pytest
from support import needs_torch, run_python

from heapgraph.capture.native._pointer_scan import PointerScan
from heapgraph.system.elf.loaded import loaded_libraries
from heapgraph.system.structs.numpy import cached_blocks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

NBYTES = 200_084
NO_TENSOR = 2000  # bytes that a TorchScript module has from torch's allocator, for its source


def reports(output):
    return [json.loads(line) for line in output.stdout.splitlines() if line.startswith("{")]


def assert_counted(report):
    """The profiler misses what gloo's threads free, so a reducer has what dropping it frees."""
    truth = report["freed" if report["holder"] == "reducer" else "made"]
    slack = NO_TENSOR if report["holder"] == "script_module" else 0
    assert truth >= NBYTES and 0 <= truth - report["counted"] <= slack, report
    return slack


def assert_confirmed_and_right(report, slack):
    text = report["text"]
    assert report["has_words"] and "Nothing here can be dropped" not in text, text
    assert report["freed"] >= NBYTES and bool(report["cut"]) == report["has_cut"], text
    if report["has_cut"]:
        assert NBYTES <= report["promised"] <= report["freed"], text
        assert report["freed"] - report["promised"] <= slack or "possibly freed" in text, text


@needs_torch
@pytest.mark.slow
@pytest.mark.long
def test_each_holder_is_counted_and_either_right_or_labelled_a_guess(program):
    found = reports(program("native_holders", 100, 1, timeout=900))
    assert len(found) == 11
    for report in found:
        slack = assert_counted(report)
        if report["is_guess"]:
            assert "possibly held by" in report["text"] and not report["promised"], report["text"]
        else:
            assert_confirmed_and_right(report, slack)


@needs_torch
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


@needs_torch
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
    """This uses glibc's own malloc even under a sanitizer's."""
    program("planted_heap")


@needs_torch
@pytest.mark.slow
@pytest.mark.long
def test_a_churned_heap_gives_no_false_tensor_and_no_false_path(program):
    count = int(os.environ.get("HEAPGRAPH_CHURNED_SNAPSHOTS", 4))
    output = program("churned_heap", 1000, count, timeout=100 + 20 * count)
    (seen,) = reports(output)
    faults = {
        name: seen.get(name, 0) for name in ("false tensors", "missed tensors", "false paths")
    }
    assert not any(faults.values()), (seen, output.stderr)
    assert seen.get("confirmed", 0) + seen.get("guessed", 0) == count, seen


def test_a_block_that_numpy_has_handed_out_again_is_not_taken_for_free():
    libraries, array = loaded_libraries(), np.empty(1009, np.uint8)
    address = array.ctypes.data
    del array
    assert address in cached_blocks(libraries)
    array = np.empty(1009, np.uint8)
    assert array.ctypes.data == address and address not in cached_blocks(libraries)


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
        from heapgraph.system.glibc import blocks

        libc = ctypes.PyDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        with ThreadPoolExecutor(1) as pool:
            block = pool.submit(libc.malloc, 5000).result()
            listed = blocks.writable_anonymous()
            pool.submit(lambda: [libc.malloc(50_000) for _ in range(100)]).result()
        blocks.writable_anonymous = lambda: listed
        assert block in blocks.blocks_in_use().rows[:, 0]
    """)
