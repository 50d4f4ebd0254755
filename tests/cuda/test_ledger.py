"""The ledger of each GPU, against the driver, and all that is built on it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import heapgraph
from heapgraph.jobs.attach.request import request_snapshot

pytestmark = pytest.mark.alone
PROGRAMS = Path(__file__).with_name("programs")
ASYNC = "backend:cudaMallocAsync"


def diagnose(folder, name, *arguments):
    command = [sys.executable, "-m", "heapgraph", "diagnose", "--json", PROGRAMS / name, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def test_the_ledger_is_the_drivers_after_each_kind_of_use(program):
    print(program("gpu_ledger").stdout)


@pytest.mark.parametrize(
    ("seed", "allocator"), [*enumerate(["", "expandable_segments:True", ASYNC])]
)
def test_the_parts_add_up_on_a_random_history(program, seed, allocator):
    program("gpu_histories", seed, allocator=allocator)


@pytest.mark.standin
def test_containers_errors_and_a_stuck_driver_cost_only_what_they_withhold(program):
    program("gpu_obstacles", env={"STANDIN_STUCK_DRIVER": "driver", "STANDIN_STUCK_NVML": "nvml"})


def test_gpus_are_matched_in_any_order_and_an_idle_context_is_pointed_out(program):
    count = program("gpu_count").stdout
    if int(count) < 2:
        pytest.skip("needs two GPUs")
    program("several_gpus", env={"CUDA_VISIBLE_DEVICES": "1,0"})


@pytest.mark.parametrize("allocator", ["", ASYNC])
def test_a_snapshot_is_safe_during_a_graphs_capture(program, allocator):
    program("during_a_capture", allocator=allocator)


@pytest.mark.parametrize("allocator", ["", "expandable_segments:True"])
def test_a_private_pool_has_a_holder_and_is_freed_as_promised(program, allocator):
    program("graph_pools", allocator=allocator)


@pytest.mark.parametrize(
    "backend", ["cudagraphs", pytest.param("inductor", marks=pytest.mark.hardware)]
)
def test_the_pool_of_a_compiled_function(program, backend):
    program("compiled_pools", backend)


def test_tensors_that_are_shared_by_ipc(program):
    program("shared_by_ipc")


def test_tensors_that_are_asleep(program):
    program("sleep_mode")


@pytest.mark.standin
def test_the_buffers_of_nccl(program):
    program("communicators")


def test_nothing_gives_an_all_clear_while_the_gpu_fills(program):
    program("filling_gpu")


def test_an_unchanged_job_whose_extension_leaks_on_the_gpu(tmp_path):
    found = diagnose(tmp_path, "leaky_extension.py")
    if "does not say which" not in str(found["notes"]):
        (problem,) = found["problems"]
        assert (problem["kind"], problem["device"]) == ("leak", "cuda:0")
        assert problem["seconds_left"]


@pytest.mark.parametrize(
    ("taker", "expected"),
    [
        ("process", "other processes"),
        ("pool", "__main__.graph has"),
        ("library", "context, code and other libraries"),
        ("cache", "is in torch's cache"),
    ],
)
def test_an_out_of_memory_diagnosis_names_who_had_the_rest(tmp_path, taker, expected):
    problems = diagnose(tmp_path, "gpu_taken.py", taker)["problems"]
    assert (
        problems[0]["kind"] == "out of memory" and "mostly not by tensors" in problems[0]["summary"]
    )
    evidence = " ".join(problems[0]["evidence"])
    assert expected in evidence or "libraries and other processes" in evidence, problems
    assert "weights" not in evidence


def test_a_full_gpu_is_not_blamed_for_an_error_of_the_hosts(tmp_path):
    found = diagnose(tmp_path, "gpu_taken.py", "host")
    assert not [each for each in found["problems"] if each["device"] == "cuda:0"], found


def test_attach_gives_the_ledger_of_a_process_that_has_no_heapgraph(tmp_path):
    source = """if True:
        import sys, torch
        kept = torch.ones(2**24, device="cuda")
        print(torch.cuda.memory_reserved(), flush=True)
        sys.modules["pynvml"] = None
        sys.path[:] = [folder for folder in sys.path if "-packages" not in folder]
        sys.stdin.readline()
        assert "heapgraph" not in sys.modules and torch.ones(1, device="cuda").is_cuda
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", source], cwd=tmp_path, **pipes) as process:
        reserved = int(process.stdout.readline())
        path = request_snapshot(process.pid, tmp_path, 120, False, False)
    snapshot = heapgraph.load(path)
    (record,) = snapshot.graph.facts.gpus
    assert process.returncode == 0 and record.used >= record.process > reserved
    assert snapshot.holders()[0].retained_bytes == {"cuda:0": 2**26}
