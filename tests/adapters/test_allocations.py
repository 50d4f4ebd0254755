"""Devices other than the CPU, CUDA's allocator, and allocation stacks."""

import pytest
from support import TORCH_RELEASE, needs_torch, run_python, torch

import heapgraph
from heapgraph.adapters.torch import allocators
from heapgraph.capture.findings import MemoryRange


@pytest.mark.skipif(TORCH_RELEASE < (2, 10), reason="needs backends that are written in Python")
def test_a_python_backend_device_against_its_own_ledger(program):
    assert program("toy_device").stdout.startswith(
        "2.0 KiB on toy:0, float32[8, 64], is kept alive"
    )


def block(size, requested, state, *frames):
    frames = [{"filename": file, "line": line, "name": name} for file, line, name in frames]
    return {"size": size, "requested_size": requested, "state": state, "frames": frames}


def segments():
    frames = [("??", 0, "torch::unwind()"), ("model.py", 7, "forward"), ("train.py", 3, "main")]
    blocks = [
        block(1024, 1000, "active_allocated", *frames),
        block(512, 400, "active_allocated"),
        block(512, 512, "active_pending_free"),
        block(2048, 77, "inactive"),
    ]
    return [{"device": 1, "address": 8192, "total_size": 4096, "blocks": blocks}]


def test_reserved_memory_is_split_by_use_and_storages_get_their_stacks():
    whole, inside, elsewhere = (
        MemoryRange(*m) for m in [("cuda:1", 8192, 1000), ("cuda:1", 8200, 8), ("cuda:0", 8192, 1)]
    )
    totals = allocators.split_reserved_bytes("cuda", segments(), [whole, inside, elsewhere], set())
    parts = {"tensors": 1000, "unattributed": 400, "rounding": 136, "awaiting_free": 512}
    assert totals == {"cuda:1": {"reserved": 4096, "cached": 2048} | parts}
    assert (whole.stack, elsewhere.stack) == ("train.py:3 in main\nmodel.py:7 in forward", "")


def make_in_helper():
    return torch.ones(50) * 2, torch.tensor([1.0, 2.0])


@needs_torch
def test_record_allocations_on_the_cpu():
    from heapgraph.adapters.torch.recording.allocations import STORAGE_SITES

    older = torch.ones(50)
    with heapgraph.record_allocations():
        made, view = make_in_helper(), older[:2].add_(1)
    snapshot = heapgraph.snapshot()
    for tensor in made:
        stack = snapshot.retainers(tensor).target.allocation_stack
        assert stack[-1].endswith(" in make_in_helper")
    assert "Allocated at:" in str(snapshot.retainers(made[0]))
    assert snapshot.retainers(view).target.allocation_stack == ()
    assert snapshot.retainers(made[0]).freed_bytes["cpu"] >= 200
    recorded = len(STORAGE_SITES.entries)
    del made, tensor, snapshot
    assert len(STORAGE_SITES.entries) == recorded - 2


@needs_torch
@pytest.mark.slow
def test_record_allocations_leaves_torch_compile_on():
    run_python("""
        import torch, heapgraph
        compiled = []
        function = torch.compile(lambda x: x * 2, backend=lambda g, _: compiled.append(g) or g)
        with heapgraph.record_allocations():
            function(torch.ones(2))
        assert compiled
    """)


@needs_torch
def test_looking_does_not_initialise_cuda(program):
    program("cuda_is_untouched")


@needs_torch
def test_record_allocations_imports_nothing_that_keeps_the_users_frame(program):
    program("first_recording")


def test_free_blocks_of_a_private_pool_are_not_called_cached():
    (segment,) = segments()
    private = segment | {"segment_pool_id": (0, 1)}
    parts = allocators.split_reserved_bytes("xpu", [private], [], set())["xpu:1"]
    assert (parts["cached"], parts["private_pools"]) == (0, 2048)
