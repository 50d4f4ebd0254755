"""Snapshots of running jobs. Most need kernels that really run."""

import subprocess
import sys
from pathlib import Path

import pytest

import heapgraph


def test_interval_snapshots_beside_a_pinned_dataloader_change_nothing(program, tmp_path):
    plain = program("pinned_loader", 0).stdout
    script = Path(__file__).with_name("programs") / "pinned_loader.py"
    command = [
        sys.executable,
        "-m",
        "heapgraph",
        "run",
        "--interval",
        "1",
        "-o",
        "out",
        script,
        "3",
    ]
    watched = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert watched.stdout == plain and "could not" not in watched.stderr
    saved = [heapgraph.load(path) for path in (tmp_path / "out").glob("*-interval.heapgraph")]
    assert sum("cpu:pinned" in snapshot.to_dict()["allocators"] for snapshot in saved) >= 3


@pytest.mark.hardware
def test_snapshots_make_no_cuda_graph_be_recorded_again(program):
    program("reduce_overhead")


@pytest.mark.hardware
def test_a_signal_is_answered_while_a_kernel_runs(program):
    program("signal_during_a_kernel")


@pytest.mark.hardware
def test_snapshot_all_with_nccl(program):
    program("nccl_ranks")


@pytest.mark.hardware
def test_a_background_snapshot_of_a_large_process(program):
    print(program("large_process").stdout)  # `ARGS=-rP` shows it
