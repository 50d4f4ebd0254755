"""A GPU's ledger from any figures, however they disagree. tests/cuda has the driver's own."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from json_reference import assert_documented

import heapgraph
from heapgraph.analysis.gpu.memory import gpu_changes, gpu_memories
from heapgraph.capture import gpus
from heapgraph.graph import file
from heapgraph.graph.gpu_record import GpuRecord, OtherProcessRecord

MIB = 2**20
SIZES = st.integers(0, 4000).map(lambda n: n * MIB)
NAMES = ("rounding", "unattributed", "awaiting_free", "private_pools", "cached")
REST = "context, code and other libraries"


@pytest.fixture(scope="module")
def graph():
    return heapgraph.snapshot().graph


def with_gpu(graph, used, process, allocator=(), nccl=0, unread=(), others=()):
    record = GpuRecord("cuda:0", 8000 * MIB, used, 8000 * MIB - used, process, "why", list(others))
    facts = replace(
        graph.facts,
        gpus=[] if "driver" in unread else [record],
        allocators={"cuda:0": dict(allocator)} if allocator else {},
        gpu_parts={"cuda:0": {"NCCL's buffers": nccl}},
        unread_gpu_sources=list(unread),
    )
    return replace(graph, facts=facts)


@given(SIZES, st.just(-1) | SIZES, st.dictionaries(st.sampled_from(NAMES), SIZES), SIZES)
def test_the_parts_add_up_and_an_excess_is_said(graph, used, process, allocator, nccl):
    (gpu,) = gpu_memories(with_gpu(graph, used, process, allocator, nccl))
    assert sum(gpu.parts.values()) == used and all(n > 0 for n in gpu.parts.values())
    assert (gpu.process is None) == (process < 0) == ("is not known, because why" in str(gpu))
    excess = sum(allocator.values()) + nccl - (used if gpu.process is None else gpu.process)
    assert ("more on cuda:0 than the driver does" in str(gpu)) == (excess >= 4 * MIB)


@pytest.mark.parametrize("source", ["driver", "allocators", "nccl"])
def test_what_only_one_snapshot_could_count_is_no_change(graph, source):
    figures = {"allocator": {"cached": 300 * MIB}, "nccl": 100 * MIB}
    whole = with_gpu(graph, 1000 * MIB, 900 * MIB, **figures)
    figures.pop({"allocators": "allocator"}.get(source, source), None)
    partial = with_gpu(graph, 1000 * MIB, 900 * MIB, **figures, unread=[source])
    assert gpu_changes(whole, partial) == gpu_changes(partial, whole) == []


def test_a_new_context_is_growth_but_the_processes_that_were_there_are_not(graph):
    (change,) = gpu_changes(with_gpu(graph, 3000 * MIB, 500 * MIB), graph)
    assert change.by_part == {REST: 500 * MIB} and change.unowned[0].advice is None


def test_a_file_keeps_the_ledger_and_a_name_stays_text(graph, tmp_path):
    other = OtherProcessRecord(7, "<b>\x1b[31m", 100 * MIB)
    file.save(with_gpu(graph, 600 * MIB, 500 * MIB, others=[other]), tmp_path / "file")
    loaded = heapgraph.load(tmp_path / "file")
    assert loaded.gpus[0].parts == {REST: 500 * MIB, "other processes": 100 * MIB}
    assert r"<b>\x1b[31m (pid 7) with 100.0 MiB" in str(loaded)
    assert_documented(loaded, "Summary")
    loaded.to_html(tmp_path / "report.html")
    assert r"&lt;b&gt;\x1b[31m (pid 7)" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("version", "is_contained", "expected"),
    [("535.104.05", True, True), ("535.113.01", True, False), ("470.82", False, False)],
)
def test_only_an_old_driver_in_a_container_has_other_pids(
    monkeypatch, version, is_contained, expected
):
    monkeypatch.setattr(gpus, "is_in_pid_namespace", lambda: is_contained)
    assert gpus.gives_host_pids(version) == expected
