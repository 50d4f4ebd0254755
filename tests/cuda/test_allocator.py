"""CUDA's allocator: its figures, its history, and its lock."""

import importlib.util

import pytest

ALLOCATORS = ["", "expandable_segments:True", "backend:cudaMallocAsync"]


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_freed_bytes_and_the_ledger_are_the_allocators_on_a_transformer_step(program, allocator):
    program("transformer_step", allocator=allocator)


def test_direct_reading_agrees_with_the_api(program):
    output = program("../../adapters/direct/programs/agreement", "cuda", "blocks", "checkpointed")
    assert output.stdout.count("nodes agree") == 2


def test_what_only_cpp_holds_on_the_device_is_counted_and_freed_as_promised(program):
    program("hidden_tensors")


@pytest.mark.parametrize("stacks", ["python", "all"])
def test_history_gives_stacks_and_imports_nothing(program, stacks):
    program("history_gives_stacks", stacks)


@pytest.mark.parametrize(
    "order", ["watcher alone", "user first", "user later", "before import", "cpu only", "collector"]
)
def test_the_watcher_turns_off_only_its_own_history(program, order):
    program("watcher_history", order)


def test_private_pools_and_the_pinned_cache_are_told_apart(program):
    overview = program("pools").stdout
    assert "torch's private pools" in overview and "In use on cuda:0: 0 B" not in overview
    assert "Pinned host memory has 132.0 MiB reserved" in overview


@pytest.mark.standin
def test_a_stuck_allocator_costs_its_figures_and_nothing_else(program):
    program("stuck_allocator")


@pytest.mark.standin
def test_looking_only_reads_the_drivers_state_and_never_from_the_child(program, tmp_path):
    program("driver_calls", env={"STANDIN_CHILD_LOG": "calls", "STANDIN_LOG": "all calls"})
    assert (tmp_path / "calls").read_text() == "cudaGetDeviceCount\n"  # the program's own probe


@pytest.mark.parametrize("allocator", ["", "expandable_segments:True"])
def test_releasable_is_what_empty_cache_returns(program, allocator):
    program("fragmentation", 12, allocator=allocator)


@pytest.mark.parametrize(
    "names",
    ["conv lstm gpt2 llama-autocast", "gpt2-autocast gpt2-checkpointed llama llama-checkpointed"],
)
def test_the_peak_is_the_allocators(program, names):
    if importlib.util.find_spec("transformers") is None:
        pytest.skip("needs transformers")
    program("peaks", *names.split())


@pytest.mark.hardware
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_real_training_step_with_fused_kernels(program, allocator):
    if importlib.util.find_spec("transformers") is None:
        pytest.skip("needs transformers")
    print(program("real_training", allocator=allocator).stdout)


@pytest.mark.hardware
@pytest.mark.parametrize("library", ["jax", "cupy"])
def test_another_librarys_arrays_are_its_pools(program, library):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"needs {library}")
    print(program("device_arrays", library, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}).stdout)
