"""snapshot_on_oom and snapshot_on_signal."""

import signal
import socket

import pytest
from support import needs_torch, run_python, top_holders, torch

import heapgraph


@pytest.mark.parametrize(
    "ending",
    ["wrapped()", "thread = threading.Thread(target=step); thread.start(); thread.join(); step()"],
)
def test_an_uncaught_memory_error_is_saved_once_and_comes_through(tmp_path, ending):
    source = f"""
        import sys, threading, numpy as np, heapgraph
        if sys.argv[1:]: heapgraph.snapshot_on_oom(".")
        def step():
            batch = np.ones(2**22, np.uint8)
            bytearray(2**60)
        def wrapped():
            try: step()
            except MemoryError as error: raise RuntimeError("step failed") from error
        {ending}
    """
    plain = run_python(source, check=False)
    watched = run_python(source, "watch", cwd=tmp_path, check=False)
    lines = [line for line in watched.stderr.splitlines() if not line.startswith("heapgraph: ")]
    assert lines == plain.stderr.splitlines() and watched.returncode == plain.returncode == 1
    assert top_holders(tmp_path) == ["batch in step (<string>:6)"]


def test_other_errors_and_undone_hooks_save_nothing(program, tmp_path):
    assert program("undone_hooks", check=False).stderr.endswith("MemoryError\n")
    assert not list(tmp_path.iterdir())


@needs_torch
def test_the_cpu_allocators_failure_counts():
    from heapgraph.adapters.out_of_memory import out_of_memory_in

    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    assert out_of_memory_in(ExceptionGroup("tasks", [KeyError(), raised.value])) is raised.value
    assert out_of_memory_in(RuntimeError("shape mismatch")) is None


def test_each_signal_saves_that_moment_and_an_earlier_handler_still_runs(program, tmp_path):
    pid = program("two_signals").stdout.strip()
    assert top_holders(tmp_path) == ["__main__.first", "__main__.second"]
    host = socket.gethostname().partition(".")[0]
    assert all(path.name.startswith(f"{host}-{pid}-20") for path in tmp_path.iterdir())


def test_a_signal_is_answered_while_the_main_thread_is_stuck_in_native_code(program, tmp_path):
    program("stuck_main_thread")
    assert top_holders(tmp_path) == ["bucket in all_reduce (stuck_main_thread.py:34)"]


def test_an_event_loop_keeps_its_signals(program, tmp_path):
    program("event_loop")
    assert len(list(tmp_path.iterdir())) == 1


def test_a_full_disk_is_logged_and_harms_nothing(tmp_path):
    source = """
        import resource, signal, heapgraph
        heapgraph.snapshot_on_signal(".")
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        signal.raise_signal(signal.SIGUSR1)
        print("going on")
    """
    result = run_python(source, cwd=tmp_path)
    assert result.stdout == "going on\n" and not list(tmp_path.iterdir())
    assert result.stderr == f"heapgraph: could not save a snapshot in {tmp_path}: File too large\n"


@pytest.mark.parametrize("bad", ["SIGNOPE", 0, 9999, signal.SIGKILL, "segv"])
def test_an_unusable_signal_is_refused(tmp_path, bad):
    with pytest.raises(ValueError, match=r"is not a signal|cannot be used"):
        heapgraph.snapshot_on_signal(tmp_path, bad)


@needs_torch
def test_the_traceback_comes_before_the_file_even_if_another_hook_buffers_it(program, tmp_path):
    errors = program("oom_in_a_process_group", env={"GLOO_SOCKET_IFNAME": "lo"}, check=False).stderr
    *traceback, last = errors.splitlines()
    assert "[rank0]: MemoryError: the user's words" in "".join(traceback)
    assert last.startswith("heapgraph: saved ") and "[rank0]" not in last
    assert top_holders(tmp_path / "out") == ["batch in step (oom_in_a_process_group.py:14)"]


def test_a_save_that_failed_leaves_the_next_uncaught_error_its_file(program, tmp_path):
    assert "could not save" in program("failed_save", check=False).stderr
    assert top_holders(tmp_path / "out") == ["batch in step (failed_save.py:15)"]


@needs_torch
@pytest.mark.parametrize(
    "message",
    [
        "HIP error: out of memory",
        "CUDA driver error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "Triton Error [CUDA]: out of memory",
    ],
)
def test_drivers_and_libraries_have_their_own_words_for_it(message):
    from heapgraph.adapters.out_of_memory import out_of_memory_in

    assert out_of_memory_in(error := RuntimeError(message)) is error


def test_a_signal_that_interrupts_a_lock_of_threading_does_not_deadlock(program, tmp_path):
    program("signal_inside_a_lock")
    assert len(list(tmp_path.iterdir())) == 1
