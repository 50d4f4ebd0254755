"""The forked child: any failure is retried, and it costs the job little memory."""

import os
import signal
import sys
import time
from ctypes.util import find_library

import numpy as np
import pytest
from support import needs_torch

import heapgraph
from heapgraph import _background
from heapgraph.capture import child
from heapgraph.capture.child import ChildError, ForkedWork, Stage

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

FAULTS = {
    "killed by signal 9": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exited with status 3": lambda: os._exit(3),
    "ZeroDivisionError": lambda: 1 / 0,
    "stopped making progress": lambda: time.sleep(60),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_failure_is_retried_and_the_last_one_is_reported(reason, monkeypatch):
    def work(attempt):
        return attempt.failures if len(attempt.failures) >= 2 else FAULTS[reason]()

    assert reason in ForkedWork(work, 60).result()[0].reason
    monkeypatch.setattr(child, "STALL_SECONDS", (1, 1))
    with pytest.raises(ChildError, match=reason):
        ForkedWork(work, 60).result()


@linux_only
def test_a_child_that_is_only_slow_is_waited_for(monkeypatch):
    def work(attempt):
        while time.process_time() < 0.2:
            pass
        return "done"

    monkeypatch.setattr(child, "STALL_SECONDS", (0.001,) * 5)  # less than the time between beats
    assert ForkedWork(work, 60).result() == "done"


def test_waiting_is_allowed_once_the_child_writes():
    def work(attempt):
        attempt.enter(Stage.WRITING)
        time.sleep(3 * child.STALL_SECONDS[0])
        return [failure for failure in attempt.failures if failure.stage is Stage.WRITING]

    assert ForkedWork(work, 60).result() == []


def test_a_child_that_works_is_not_taken_for_stalled(monkeypatch):
    def work(_):
        while time.process_time() < 1.5:
            sum(range(10**6))
        return "done"

    monkeypatch.setattr(child, "STALL_SECONDS", (1,))
    assert ForkedWork(work, 60).result() == "done"


def test_a_background_snapshot_that_was_retried_says_so(tmp_path, monkeypatch):
    def crash_at_first(readers, attempt, notes):
        return capture(readers, attempt, notes) if attempt.failures else os.abort()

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
