"""Borrowed memory is followed to its lender, or else no bytes are promised."""

import array
import ctypes
import gc
import itertools
import mmap
import sys
import weakref

import numpy as np
import pytest
from support import assert_counts_as_resident, collector_off, needs_later_torch, needs_torch, torch

import heapgraph
from heapgraph.adapters.registry import readers
from heapgraph.capture.process import capture

pytestmark = [
    needs_torch,
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.usefixtures("no_garbage"),
]

N = 100_000


def from_buffer(buffer, **part):
    return torch.frombuffer(buffer, dtype=torch.uint8, **part)


# For each kind: how to make N bytes, and how to borrow a few through a temporary of any kind.
KINDS = {
    "array": (lambda: np.ones(N, "B"), lambda a: torch.from_numpy(a[5:9])),
    "reversed array": (lambda: np.ones((N // 4, 4), "B"), lambda a: torch.as_tensor(a[::-1][0])),
    "array by DLPack": (lambda: np.ones(N, "B"), lambda a: torch.from_dlpack(a[5:9])),
    "tensor": (lambda: torch.ones(N // 4), lambda t: torch.from_numpy(t.numpy()[5:9])),
    "tensor by DLPack": (lambda: torch.ones(N // 4), lambda t: torch.from_dlpack(t[5:9])),
    "tensor by a capsule": (
        lambda: torch.ones(N // 4),
        lambda t: torch.from_dlpack(torch.utils.dlpack.to_dlpack(t[5:9])),
    ),
    "bytes": (lambda: bytes(N), lambda b: from_buffer(b, offset=5, count=4)),
    "array.array": (lambda: array.array("B", bytes(N)), lambda a: from_buffer(a, count=4)),
    "memoryview": (lambda: bytearray(N), lambda b: from_buffer(memoryview(b)[5:9])),
    "bytearray under an array": (
        lambda: bytearray(N),
        lambda b: torch.from_numpy(np.frombuffer(b, "B")[5:9]),
    ),
}


@pytest.fixture(scope="module")
def planted():
    alone = {kind: [borrow(make())] for kind, (make, borrow) in KINDS.items()}
    owners = {kind: make() for kind, (make, _) in KINDS.items()}
    shared = {kind: [borrow(owners[kind])] for kind, (_, borrow) in KINDS.items()}
    gc.collect()  # or earlier tests' garbage would count among the bytes that are freed
    return heapgraph.snapshot(), alone, shared, owners


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_borrower_holds_the_whole_of_its_lender(kind, planted):
    snapshot, alone, _, _ = planted
    answer = snapshot.retainers(alone[kind][0])
    assert (answer.verdict, answer.freed_bytes) == ("reachable", {"cpu": N})
    assert snapshot.retained(alone[kind])["python"] < N // 10, "its bytes are counted once"


@pytest.mark.parametrize("kind", KINDS)
def test_a_lender_that_has_another_holder_is_in_the_cut(kind, planted):
    snapshot, _, shared, _ = planted
    assert "cpu" not in snapshot.retained(shared[kind])
    cut = snapshot.retainers(shared[kind][0]).cut
    assert len(cut) == 2 and f"[{kind!r}]" in [reference.name for reference in cut]


def test_two_slices_of_one_array_must_both_go():
    data = np.ones(N, np.uint8)
    parts, lender = [torch.from_numpy(data[:70]), torch.from_numpy(data[80:])], weakref.ref(data)
    del data
    answer = heapgraph.snapshot().retainers(parts[0])
    assert answer.freed_bytes == {"cpu": N}
    assert sorted(reference.name for reference in answer.cut) == ["[0]", "[1]"]
    parts[0] = None
    assert lender() is not None
    parts[1] = None
    assert lender() is None


def test_a_mapping_holds_only_the_part_that_is_borrowed():
    mapping = mmap.mmap(-1, N)
    held = [from_buffer(mapping, count=4096)]
    answer = heapgraph.snapshot().retainers(held[0])
    assert answer.target.nbytes == 4096
    assert sorted(reference.name for reference in answer.cut) == ["[0]", "mapping"]


def test_memory_with_an_unknown_owner_is_not_promised():
    owner = (ctypes.c_char * N)()
    held = [from_buffer(owner)]
    answer = heapgraph.snapshot().retainers(held[0])
    assert answer.freed_bytes == {}
    assert f"{N:,} bytes in 1 storage are borrowed from an owner that cannot" in str(answer)


def test_overlapping_windows_have_an_edge_each_to_their_lender():
    series = np.ones(2064)
    before = heapgraph.snapshot().graph.edge_count
    windows = [torch.from_numpy(series[at : at + 64]) for at in range(2000)]
    del series
    snapshot = heapgraph.snapshot()
    assert snapshot.retained(windows)["cpu"] == 8 * 2064
    assert snapshot.graph.edge_count - before < 20 * len(windows)


def test_memory_that_a_storage_only_points_to_is_not_promised():
    owner = (ctypes.c_char * N)()
    pointer = ctypes.addressof(owner), torch.device("cpu"), N
    held = [torch.empty(0).set_(torch._C._construct_storage_from_data_pointer(*pointer))]
    assert heapgraph.snapshot().retainers(held[0]).freed_bytes == {}


@needs_later_torch
def test_the_slices_of_a_mapped_checkpoint_hold_it_together(tmp_path):
    torch.save([torch.ones(N), torch.ones(N)], tmp_path / "weights")
    loaded = torch.load(tmp_path / "weights", mmap=True)
    assert all(each.all() for each in loaded)  # only what is resident counts
    snapshot = assert_counts_as_resident(
        tmp_path / "weights", lambda each: sum(each.retainers(loaded[0]).freed_bytes.values()), None
    )
    answer = snapshot.retainers(loaded[0])
    assert answer.target.nbytes == (tmp_path / "weights").stat().st_size
    assert len(answer.cut) == 2 and "native" not in str(answer)


def test_the_child_keeps_the_pages_of_a_lender_that_is_gone(program):
    program("closed_lender")


@pytest.mark.parametrize(
    "borrow",
    [
        lambda array, at: torch.from_numpy(array[at : at + 9]),
        lambda array, at: torch.from_numpy(array[:9].copy()),
        lambda array, at: torch.from_dlpack(array[at : at + 9]),
        lambda array, at: torch.frombuffer(array.base, dtype=torch.uint8, offset=at, count=9),
    ],
    ids=["windows", "arrays", "exports", "buffer"],
)
def test_no_python_code_runs_for_each_borrowed_tensor(borrow):
    def lines_run(count):
        array, lines = np.ndarray(N, "B", bytearray(N)), itertools.count()
        tensors = [borrow(array, at) for at in range(count)]

        def trace(*_):
            next(lines)
            return trace

        with collector_off():
            sys.settrace(trace)
            try:
                graph = capture(readers(), native=False).graph
            finally:
                sys.settrace(None)
        assert len(graph.tensors) >= len(tensors) and not graph.facts.notes
        return next(lines)

    heapgraph.snapshot()
    assert lines_run(5000) - lines_run(10) < 2500
