"""The forked child: what is retried, what it leaves of the job, and what it costs."""

import fcntl
import mmap
import os
import platform
import signal
import socket
import sys
import time
from contextlib import ExitStack
from ctypes.util import find_library
from pathlib import Path

import numpy as np
import pytest
from job_support import started, wait_until
from support import needs_torch

import heapgraph
from heapgraph import _background
from heapgraph.capture import reading
from heapgraph.system import _process, fork, fork_safety
from heapgraph.system.fork import ChildError, Stage, TransientError
from heapgraph.system.forked_work import ForkedWork
from heapgraph.system.procfs import read_stat

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def fail(kind):
    raise kind


FAULTS = {
    "killed by signal 9": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exited with status 3": lambda: os._exit(3),
    "TransientError": lambda: fail(TransientError),
    "stopped making progress": lambda: time.sleep(60),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_failure_is_retried_and_the_last_one_is_reported(reason, monkeypatch):
    def work(attempt):
        failures = attempt.failures.all
        return failures[0].reason if len(failures) >= 2 else FAULTS[reason]()

    assert reason in ForkedWork(work, 60).result()
    monkeypatch.setattr(fork, "STALL_SECONDS", (1, 1))
    with pytest.raises(ChildError, match=reason):
        ForkedWork(work, 60).result()


@linux_only
def test_a_child_that_is_only_slow_is_waited_for(monkeypatch):
    def work(attempt):
        while time.process_time() < 0.2:
            pass
        return "done"

    monkeypatch.setattr(fork, "STALL_SECONDS", (0.001,) * 5)  # less than one tick
    assert ForkedWork(work, 60).result() == "done"


def test_waiting_is_allowed_once_the_child_writes():
    def work(attempt):
        attempt.enter(Stage.WRITING)
        time.sleep(3 * fork.STALL_SECONDS[0])
        return attempt.failures.in_stage(Stage.WRITING)

    assert ForkedWork(work, 60).result() == []


def test_a_child_that_works_is_not_taken_for_stalled(monkeypatch):
    def work(_):
        while time.process_time() < 1.5:
            sum(range(10**6))
        return "done"

    monkeypatch.setattr(fork, "STALL_SECONDS", (1,))
    assert ForkedWork(work, 60).result() == "done"


def test_a_background_snapshot_that_was_retried_says_so(tmp_path, monkeypatch):
    def crash_at_first(readers, attempt, *others):
        return capture(readers, attempt, *others) if attempt.failures.all else os.abort()

    capture, held = _background.capture_in_child, np.zeros(7005)
    monkeypatch.setattr(_background, "capture_in_child", crash_at_first)
    snapshot = heapgraph.load(heapgraph.snapshot_in_background(tmp_path / "file").result())
    assert held.nbytes in [storage.nbytes for storage in snapshot.storages()]
    assert "s after the snapshot was asked for, because the forked child" in str(snapshot)
    assert os.listdir(tmp_path) == ["file"]


@linux_only
@needs_torch
@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("malloc", ["glibc", "one arena", "jemalloc", "tcmalloc_minimal"])
def test_no_background_snapshot_beside_backward_is_lost(program, malloc):
    env = {"MALLOC_ARENA_MAX": "1"} if malloc == "one arena" else {}
    if "malloc" in malloc:
        env = {"LD_PRELOAD": find_library(malloc) or pytest.skip(f"needs {malloc}")}
    count = int(os.environ.get("HEAPGRAPH_BACKGROUND_SNAPSHOTS", "10"))
    print(program("beside_backward", count, env=env, timeout=200 + 10 * count).stdout)


@linux_only
@needs_torch
def test_the_child_gives_up_the_pages_of_data(program):
    program("data_is_discarded")


@pytest.fixture
def forks(monkeypatch):
    """Return the list of the children that are forked from now on."""
    pids, real = [], _process.fork
    heapgraph.snapshot()  # calibrates, which takes a child of its own
    monkeypatch.setattr(_process, "fork", lambda *given: pids.append(real(*given)) or pids[-1])
    return pids


def test_a_bug_costs_one_child_and_comes_back_with_its_traceback(tmp_path, monkeypatch, forks):
    monkeypatch.setattr(reading, "prepare_child", lambda *_: [][0])
    error = heapgraph.snapshot_in_background(tmp_path / "file").exception()
    assert "IndexError: list index out of range, at heapgraph/capture/process.py:" in str(error)
    assert f'File "{__file__}", line' in error.__notes__[0] and len(forks) == 1


def test_a_crash_that_recurs_is_given_up_early(forks):
    with pytest.raises(ChildError, match="signal 6"):
        ForkedWork(lambda _: os.abort(), 60).result()
    assert len(forks) == fork.MAX_CRASHES


def test_work_that_takes_too_long_is_not_tried_again(forks):
    with pytest.raises(ChildError, match="did not finish in 1 s"):
        ForkedWork(lambda _: sum(range(10**15)), 1).result()
    assert len(forks) == 1


@linux_only
@pytest.mark.parametrize("kind", [IndexError, MemoryError, OSError])
@pytest.mark.parametrize("is_live", [True, False])
def test_a_failed_search_costs_only_the_search(tmp_path, monkeypatch, forks, kind, is_live):
    monkeypatch.setattr(reading, "NativeSearch", lambda: fail(kind))
    held = np.zeros(7006)
    if is_live:
        snapshot = heapgraph.snapshot(native=True)
    else:
        snapshot = heapgraph.load(heapgraph.snapshot_in_background(tmp_path / "file").result())
    assert held.nbytes in [storage.nbytes for storage in snapshot.storages()] and len(forks) == 2
    expected = f"not searched, because the forked child failed ({kind.__name__}, at heapgraph/"
    assert expected in " ".join(snapshot.to_dict()["notes"])


@linux_only
def test_the_debugging_switch_raises_what_would_be_a_note(monkeypatch, forks):
    monkeypatch.setattr(reading, "NativeSearch", lambda: [][0])
    monkeypatch.setenv("HEAPGRAPH_DEBUG", "1")
    with pytest.raises(ChildError, match="IndexError") as raised:
        heapgraph.snapshot(native=True)
    assert "in <lambda>" in raised.value.__notes__[0] and len(forks) == 1


def test_a_result_larger_than_the_window_arrives_whole():
    data = os.urandom(5 * 2**20 + 1)
    assert ForkedWork(lambda _: data, 60).result() == data


@linux_only
def test_the_child_has_no_port_lock_or_shared_memory_of_the_jobs(tmp_path):
    def work(_):
        time.sleep(0.1)
        return sorted(os.listdir("/proc/self/fd")), shared[:4]

    for _ in range(10):
        with socket.socket(socket.AF_UNIX) as server, open(tmp_path / "lock", "w+b") as lock:
            server.bind(f"\0heapgraph-test-{os.getpid()}")
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.write(lock.fileno(), b"data")
            with mmap.mmap(lock.fileno(), 4) as shared:  # which also keeps the lock
                child = ForkedWork(work, 60)
        with socket.socket(socket.AF_UNIX) as server, open(tmp_path / "lock") as lock:
            server.bind(f"\0heapgraph-test-{os.getpid()}")
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert child.result() == (["0", "1", "2", "3"], bytes(4))


@linux_only
def test_the_child_cannot_write_to_memory_that_the_job_shares():
    with mmap.mmap(-1, 4) as shared:
        with pytest.raises(ChildError, match=r"signal 11|status 1"):  # or a sanitizer ends it
            ForkedWork(lambda _: shared.write(b"harm"), 60).result(retries=False)
        assert shared[:] == bytes(4)


@linux_only
@pytest.mark.parametrize("close_range", ["allowed", "refused"])
def test_a_job_without_a_free_descriptor_is_saved(program, tmp_path, close_range):
    program("without_descriptors", close_range)
    assert heapgraph.load(tmp_path / "file").at("__main__.held")


@linux_only
@pytest.mark.parametrize("doing", ["time.sleep(100)", "sum(range(10**15))", "os.kill(me(), 19)"])
def test_a_child_ends_with_its_job_and_leaves_no_half_file(tmp_path, doing):
    source = f"""if True:
        import os, sys, time, heapgraph
        me = lambda: int(os.readlink("/proc/self"))
        def hang(_):
            os.symlink(str(me()), "child")
            {doing}
        os.fsync = hang
        heapgraph.snapshot_in_background("file")
        heapgraph.system._process.stop_monitor()  # or it would end the stopped child itself
        print("ready"), sys.stdin.read()
    """
    with started("-c", source, cwd=tmp_path):
        wait_until((tmp_path / "child").is_symlink)
        status = Path("/proc", os.readlink(tmp_path / "child"), "stat")
        wait_until(lambda: "kill" not in doing or ") T " in status.read_text())
    wait_until(lambda: not read_stat(int(status.parent.name)), 10)
    assert os.listdir(tmp_path) == ["child"]


@needs_torch
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_another_thread_can_close_what_it_has_dropped(program):
    assert program("closing_thread").stdout == "0 errors\n"


@linux_only
@pytest.mark.parametrize(
    ("release", "variables", "is_safe"),
    [
        ((5, 10), {}, False),
        ((5, 13), {}, True),
        ((5, 10), {"FI_EFA_FORK_SAFE": "1"}, True),
        ((5, 10), {"FI_EFA_FORK_SAFE": "0"}, False),
        ((5, 10), {"RDMAV_FORK_SAFE": "1"}, True),
    ],
)
def test_a_job_that_uses_efa_is_forked_only_where_that_is_safe(
    tmp_path, monkeypatch, forks, release, variables, is_safe
):
    monkeypatch.setattr(fork_safety, "_linux_release", lambda: release)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert fork_safety.why_fork_is_unsafe() is None
    with ExitStack() as stack:
        for name in ("libfabric.so.1", "libefa.so.1"):
            (tmp_path / name).write_bytes(b"library")
            stream = stack.enter_context(open(tmp_path / name, "rb"))
            stack.enter_context(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
        notes = str(heapgraph.snapshot(native=True).to_dict()["notes"])
        path = heapgraph.snapshot_in_background(tmp_path / "file").result()
    assert bool(forks) == is_safe and ("FI_EFA_FORK_SAFE=1" in notes) != is_safe
    assert heapgraph.load(path).find("module")
