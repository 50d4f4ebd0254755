"""snapshot_in_background: the same answers, and no failure that is not the future's."""

import os
import signal
import threading
import weakref
from concurrent.futures import Future

import numpy as np
import pytest
from job_support import wait_until
from support import needs_torch, run_python, torch

import heapgraph
from heapgraph.system import _process, fork

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def answer_for(snapshot, nbytes):
    (storage,) = (storage for storage in snapshot.storages() if storage.nbytes == nbytes)
    return snapshot.retainers(storage)


def test_it_sees_the_moment_of_the_call_and_other_threads_locals(tmp_path):
    ready, done, local = threading.Event(), threading.Event(), threading.local()

    def work():
        batch, local.scratch = np.zeros(7001), np.zeros(7002)
        return ready.set() or done.wait() or batch

    thread = threading.Thread(target=work)
    thread.start()
    ready.wait()
    live, future = heapgraph.snapshot(), heapgraph.snapshot_in_background(tmp_path / "file")
    done.set()
    thread.join()
    assert future.result() == tmp_path / "file"
    saved = heapgraph.load(tmp_path / "file")
    for nbytes, name in ((8 * 7001, "batch"), (8 * 7002, ".scratch")):
        assert [reference.name for reference in answer_for(saved, nbytes).cut] == [name]
    assert str(answer_for(saved, 8 * 7001)) == str(answer_for(live, 8 * 7001))
    assert saved.to_dict()["pid"] == os.getpid()


@needs_torch
def test_it_sees_through_autograd(tmp_path):
    losses = [(torch.ones(7003) * torch.ones(1, requires_grad=True)).sum()]
    live, future = heapgraph.snapshot(), heapgraph.snapshot_in_background(tmp_path / "file")
    saved = answer_for(heapgraph.load(future.result()), 4 * 7003)
    assert saved.freed_bytes == answer_for(live, 4 * 7003).freed_bytes
    assert str(saved).splitlines()[3:] == str(answer_for(live, 4 * 7003)).splitlines()[3:]
    loss = weakref.ref(losses.pop())
    assert loss() is None


def test_an_error_in_the_child_is_the_futures(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        heapgraph.snapshot_in_background(tmp_path / "nowhere" / "file").result()


@pytest.mark.parametrize(("fault", "words"), [("killed", "signal 9"), ("stuck", "progress")])
def test_a_lost_child_leaves_no_zombie_and_no_half_file(fault, words, tmp_path, monkeypatch):
    def fail(descriptor):
        os.kill(os.getpid(), signal.SIGKILL if fault == "killed" else signal.SIGSTOP)

    pids, real = [], _process.fork
    monkeypatch.setattr(_process, "fork", lambda *given: pids.append(real(*given)) or pids[-1])
    monkeypatch.setattr(os, "fsync", fail)
    monkeypatch.setattr(fork, "STALL_SECONDS", (1, 1))
    (tmp_path / "file").write_text("earlier")
    with pytest.raises(RuntimeError, match=words):
        heapgraph.snapshot_in_background(tmp_path / "file").result()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
    with pytest.raises(ProcessLookupError):
        os.kill(pids[0], 0)


def test_without_fork_it_captures_in_the_foreground(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr(_process, "fork", refuse)
    held = np.zeros(7004)
    future = heapgraph.snapshot_in_background(tmp_path / "file")
    assert future.done()
    assert answer_for(heapgraph.load(future.result()), held.nbytes).cut[0].name == "held"


@pytest.mark.parametrize("call", ["save()", "atexit.register(save)"])
def test_the_process_waits_for_the_file_before_it_exits(call, tmp_path):
    source = "import atexit, sys, heapgraph\nsave = lambda: heapgraph.snapshot_in_background(sys.argv[1])\n"
    run_python(source + call, tmp_path / "file")
    assert heapgraph.load(tmp_path / "file").find("module")


def test_a_callback_may_wait_for_another_snapshot_and_leaves_no_thread(tmp_path):
    threads, second = threading.enumerate(), Future()

    def save_again(_):
        threading.current_thread()  # as logging does
        second.set_result(heapgraph.snapshot_in_background(tmp_path / "second").result())

    heapgraph.snapshot_in_background(tmp_path / "first").add_done_callback(save_again)
    assert second.result(120) == tmp_path / "second"
    wait_until(lambda: threading.enumerate() == threads)


def test_a_forked_worker_waits_for_the_file_before_it_ends(tmp_path):
    source = """
        import multiprocessing, heapgraph
        context = multiprocessing.get_context("fork")
        worker = context.Process(target=heapgraph.snapshot_in_background, args=("file",))
        worker.start(), worker.join()
    """
    run_python(source, cwd=tmp_path)
    assert heapgraph.load(tmp_path / "file").find("module")


def test_under_gevent_no_greenlet_runs_in_the_child(tmp_path):
    pytest.importorskip("gevent")
    source = """
        from gevent import monkey; monkey.patch_all()
        import contextlib, gevent, os, heapgraph
        with contextlib.suppress(ImportError):
            import torch
            loss = torch.ones(3, requires_grad=True).exp()
        def beat():
            while True:
                open(f"{os.getpid()}.pid", "w").close(), gevent.sleep(0.001)
        gevent.spawn(beat)
        heapgraph.snapshot_in_background("file").result(120)
        print(os.getpid(), heapgraph.snapshot().to_dict()["notes"])
    """
    pid, notes = run_python(source, cwd=tmp_path).stdout.split(None, 1)
    assert {path.name for path in tmp_path.iterdir()} == {"file", f"{pid}.pid"} and notes == "[]\n"


def test_the_process_waits_for_a_callback_before_it_exits(tmp_path):
    source = """
        import threading, time, heapgraph
        began = threading.Event()
        def upload(_):
            began.set(), time.sleep(0.5), print("uploaded")
        heapgraph.snapshot_in_background("file").add_done_callback(upload)
        began.wait()
    """
    assert run_python(source, cwd=tmp_path).stdout == "uploaded\n"
