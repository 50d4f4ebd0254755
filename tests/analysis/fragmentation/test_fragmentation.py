"""Fragmentation and the causes of failure, from made-up segments. tests/cuda has real ones."""

import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
from json_reference import assert_documented
from support import TORCH_RELEASE, run_python

import heapgraph
from heapgraph.adapters.torch.failed_request import failed_request
from heapgraph.adapters.torch.segments import block_rows
from heapgraph.adapters.torch.variables import ALLOCATOR_VARIABLES
from heapgraph.cli.main import main
from heapgraph.graph.arrays import FailedRequest

MIB = 2**20
TABLE = np.ones(2 * MIB, np.uint8)


def segment(address, *sizes, **fields):
    """A negative size is that of a free block."""
    states = {True: "active_allocated", False: "inactive"}
    blocks = [{"size": abs(size) * MIB, "state": states[size > 0]} for size in sizes]
    return {
        "address": address,
        "total_size": sum(b["size"] for b in blocks),
        "blocks": blocks,
    } | fields


def with_segments(*segments):
    """The arrays of this process, as if an allocator with these segments had served them."""
    graph = heapgraph.snapshot().graph
    cpu = graph.facts.devices.index("cpu")
    rows = [(cpu, *row) for each in segments for row in block_rows(each, set())]
    facts = replace(
        graph.facts, devices=["xpu:0" if d == "cpu" else d for d in graph.facts.devices]
    )
    return replace(graph, blocks=np.array(rows, np.int64), facts=facts)


def test_free_memory_is_told_apart_and_its_holders_are_named(tmp_path):
    graph = with_segments(
        segment(TABLE.ctypes.data, 2, -1),
        segment(1 << 50, -64),
        segment(2 << 50, -30, segment_pool_id=(0, 1)),
        segment(3 << 50, 5, -50, 5, is_expandable=True),
        segment(4 << 50, 13, -7),
    )
    heapgraph.Snapshot(graph).save(tmp_path / "file")
    snapshot = heapgraph.load(tmp_path / "file")
    (found,) = snapshot.fragmentation("xpu")
    assert (found.releasable, found.stranded) == (84 * MIB, (1 + 30 + 30 + 7) * MIB)
    assert found.largest_free_block == 64 * MIB and not snapshot.fragmentation("cuda")
    assert found.pinned_by[0].path.to_dict()["expression"].endswith(".TABLE")
    assert_documented(found, "Fragmentation")
    for line in (".TABLE pins 1.0 MiB", "30.0 MiB  in private pools", "no tensor's pin 7.0 MiB"):
        assert line in str(found)


@pytest.mark.parametrize(
    ("requested", "fields", "cause", "helps"),
    [
        (2000, {}, "too large", False),
        (900, {}, "held", False),
        (300, {}, "fragmentation", True),
        (380, {}, "fragmentation", False),
        (300, {"is_expandable": True}, "fragmentation", False),
        (300, {"segment_pool_id": (1, 0)}, "held", False),
    ],
)
def test_the_cause_of_a_failure(requested, fields, cause, helps):
    graph = with_segments(*(segment(at << 50, 305, -195, **fields) for at in (1, 2)))
    request = FailedRequest("xpu:0", requested * MIB, 1000 * MIB, 0)
    snapshot = heapgraph.Snapshot(request.noted_in(graph))
    assert snapshot.to_dict()["out_of_memory"]["cause"] == cause
    assert_documented(snapshot, "Summary")
    assert str(snapshot).startswith("A request for ")
    assert ("expandable_segments:True" in str(snapshot)) == helps


@pytest.mark.parametrize(("requested", "has_next"), [(900, True), (2000, False)])
def test_no_holder_is_blamed_for_a_request_that_could_never_fit(
    requested, has_next, tmp_path, capsys
):
    request = FailedRequest("xpu:0", requested * MIB, 1000 * MIB, 0)
    graph = request.noted_in(with_segments(segment(1 << 50, 305, -195)))
    heapgraph.Snapshot(graph).save(tmp_path / "file")
    assert main(["summary", str(tmp_path / "file")]) == 0
    assert ("Next: heapgraph retainers" in capsys.readouterr().out) == has_next


def advice_in_file(request, path):
    graph = with_segments(*(segment(at << 50, 305, -195) for at in (1, 2)))
    heapgraph.Snapshot(request.noted_in(graph)).save(path)
    return " ".join(str(heapgraph.load(path)).split())


@pytest.mark.skipif(TORCH_RELEASE < (2, 13), reason="needs a torch that tells its settings")
@pytest.mark.parametrize(
    ("settings", "others"),
    [
        ({}, ""),
        (
            {"ALLOC": "roundup_power2_divisions:[256:1, >:4]"},
            "roundup_power2_divisions:[256:1,>:4],",
        ),
        (
            {"HIP_ALLOC": "max_split_size_mb:31", "ALLOC": "max_split_size_mb:32"},
            "max_split_size_mb:31,",
        ),
        (
            {"CUDA_ALLOC": "expandable_segments:False, max_split_size_mb:33"},
            "max_split_size_mb:33,",
        ),
        ({"CUDA_ALLOC": "", "ALLOC": "max_split_size_mb:32"}, ""),
    ],
)
def test_following_the_advice_keeps_the_settings_that_torch_used(
    settings, others, monkeypatch, tmp_path
):
    settings = {f"PYTORCH_{name}_CONF": value for name, value in settings.items()}
    text = "XPU out of memory. Tried to allocate 300.00 MiB. GPU 0 has a total capacity of 1.00 GiB"
    for name in ALLOCATOR_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with monkeypatch.context() as job:
        for name, value in settings.items():
            job.setenv(name, value)
        request = failed_request(RuntimeError(text))
    advice = re.search(r"Set (\S+), which lets", advice_in_file(request, tmp_path / "file"))[1]
    name, _, value = shlex.split(advice)[0].partition("=")
    asked = "import torch; print(torch._C._accelerator_getAllocatorSettings())"
    in_effect = run_python(asked, env=settings | {name: value}).stdout
    assert in_effect == f"{others}expandable_segments:True\n"


def test_a_file_without_the_jobs_settings_advises_adding_to_them(tmp_path):
    text = advice_in_file(FailedRequest("xpu:0", 300 * MIB, 1000 * MIB, 0), tmp_path / "file")
    assert "Add expandable_segments:True to the job's PYTORCH_CUDA_ALLOC_CONF, or to" in text


def test_a_request_is_read_from_the_message():
    text = "XPU out of memory. Tried to allocate 1.50 GiB. GPU 1 has a total capacity of 16.00 GiB"
    found = failed_request(RuntimeError(f"{text} of which 512.00 MiB is free."))
    assert found[:4] == ("xpu:1", 1536 * MIB, 2**34, 512 * MIB)
    assert failed_request(RuntimeError("CUDA error: out of memory")) is None
