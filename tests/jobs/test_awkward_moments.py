"""`heapgraph run` when signals, forks, execs and shortages come at the worst moment."""

import os
import signal
import subprocess
import sys

import pytest
from job_support import assert_as_under_python, command, reasons, started, wait_until, write
from support import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def job(directory, source, *options):
    write(directory / "job.py", source)
    return started("-m", "heapgraph", "run", *options, "job.py", cwd=directory)


def test_a_job_that_recovers_from_a_memory_error_is_unharmed_and_still_watched(tmp_path):
    source = """
        import glob, resource, time
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + 50 * 2**20, -1))
        held = []
        try:
            while True: held.append(bytearray(3000))
        except MemoryError:
            time.sleep(1.5)
        del held
        while not glob.glob("*/*.heapgraph"): time.sleep(0.01)
    """
    write(tmp_path / "job.py", source)
    result = command(tmp_path, "run", "--interval", "1", "job.py")
    assert result.returncode == 0 and "Exception ignored" not in result.stderr, result.stderr


def test_another_handlers_exception_does_not_cost_the_program_its_sigterm(tmp_path):
    source = """
        import signal, time
        def fail(*_): raise TimeoutError
        heard = []
        signal.signal(signal.SIGTERM, lambda *_: heard.append(1)), signal.signal(signal.SIGALRM, fail)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            signal.raise_signal(signal.SIGTERM), time.sleep(100)
        except TimeoutError:
            print(heard)
    """
    # The answer is made to last until after the alarm.
    slow = "import os, time\nreal = os.lstat\nos.lstat = lambda path: time.sleep(0.5 * path.endswith('sigterm.heapgraph')) or real(path)"
    write(tmp_path / "site/sitecustomize.py", slow)
    write(tmp_path / "job.py", source)
    result = assert_as_under_python(tmp_path, "job.py", env={"PYTHONPATH": "site"})
    assert result.stdout == "[1]\n" and reasons(tmp_path) == ["sigterm", "exit"]


def test_what_a_handler_raises_during_a_fork_comes_through(tmp_path):
    source = """
        import os, signal
        def fail(*_): raise TimeoutError
        parent = os.getpid()
        signal.signal(signal.SIGALRM, fail)
        def fork_until_alarm():  # Python 3.13 leaves a loop's jump back outside the try around it
            while signal.getitimer(signal.ITIMER_REAL)[0] and os.getpid() == parent:
                os.fork()
        for round in range(20):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002 + round * 1e-4)
                fork_until_alarm()
                if os.getpid() != parent: os._exit(0)
                __import__("time").sleep(1), print("lost")
            except TimeoutError:
                pass
    """
    write(tmp_path / "job.py", source)
    assert assert_as_under_python(tmp_path, "job.py").stdout == ""


def test_sigterm_ends_a_stuck_job_through_a_native_handler_that_chains(tmp_path):
    source = """
        import ctypes, faulthandler, os, signal
        faulthandler.register(signal.SIGTERM, chain=True, file=os.open(os.devnull, os.O_WRONLY))
        print("ready")
        list(map(ctypes.CDLL(None).pthread_mutex_lock, [bytes(64)] * 2))
    """
    with job(tmp_path, source) as process:
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    assert reasons(tmp_path) == ["sigterm"]


def test_a_forked_child_keeps_a_native_handler_of_sigterm(tmp_path):
    source = """
        import faulthandler, os, signal
        faulthandler.register(signal.SIGTERM, file=os.open(os.devnull, os.O_WRONLY))
        print(os.wait()[1]) if os.fork() else os._exit(signal.raise_signal(signal.SIGTERM) or 0)
    """
    write(tmp_path / "job.py", source)
    assert assert_as_under_python(tmp_path, "job.py").stdout == "0\n"


def test_no_thread_or_handler_runs_on_after_a_fatal_sigterm(tmp_path):
    source = """
        import glob, os, signal, threading, time
        def watch():
            while not glob.glob("*/*.heapgraph") + glob.glob("*/.*.tmp"): pass
            print("went on", flush=True)
        threading.Thread(target=watch).start()
        signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
        signal.setitimer(signal.ITIMER_REAL, 0.2), signal.raise_signal(signal.SIGTERM)
    """
    write(tmp_path / "job.py", source)
    result = command(tmp_path, "run", "job.py")
    assert (result.returncode, result.stdout) == (-signal.SIGTERM, "")
    assert reasons(tmp_path) == ["sigterm"]


def test_finalizers_run_only_on_the_jobs_own_threads(tmp_path):
    source = """
        import _thread, gc, time
        threads = set()
        class Cycle:
            def __init__(self): self.me = self
            def __del__(self): threads.add(_thread.get_ident())
        gc.set_threshold(2)
        end = time.monotonic() + 1
        while time.monotonic() < end: Cycle()
        print(threads == {_thread.get_ident()})
    """
    write(tmp_path / "job.py", source)
    assert command(tmp_path, "run", "--above", "100GiB", "job.py").stdout == "True\n"


def test_the_jobs_mocks_are_not_called(tmp_path):
    source = """
        import glob, time
        from unittest import mock
        names = dict.fromkeys(["urandom", "uname", "write", "open", "getpid"], mock.DEFAULT)
        with mock.patch.multiple("os", unlink=mock.DEFAULT, **names) as mocks:
            time.sleep(1)
            print([name for name, each in mocks.items() if each.called])
    """
    write(tmp_path / "job.py", source)
    result = command(tmp_path, "run", "--interval", "0.1", "job.py")
    assert result.stdout == "[]\n" and result.stderr.count("heapgraph: ") >= 2


def test_a_daemon_is_covered_for_as_long_as_its_threads_run(tmp_path):
    source = """
        import glob, os, threading, time
        def serve():
            while not glob.glob("*/*-interval.heapgraph"): time.sleep(0.01)
        if os.fork(): os._exit(0)
        threading.Thread(target=serve).start()
    """
    write(tmp_path / "job.py", source)
    command(tmp_path, "run", "--children", "--interval", "0.3", "job.py")
    assert "interval" in reasons(tmp_path)


def test_an_exec_waits_for_the_file_and_inherits_no_child(tmp_path):
    source = """
        import os, signal, sys
        signal.raise_signal(signal.SIGUSR1)
        children = f"print(open('/proc/self/task/{os.getpid()}/children').read())"
        os.execv(sys.executable, [sys.executable, "-c", children])
    """
    write(tmp_path / "job.py", source)
    assert command(tmp_path, "run", "job.py").stdout == "\n" and reasons(tmp_path) == ["signal"]


def test_a_closed_stderr_does_not_end_a_job_by_sigpipe(tmp_path):
    write(tmp_path / "job.py", "import signal\nsignal.signal(signal.SIGPIPE, signal.SIG_DFL)")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        run = [sys.executable, "-m", "heapgraph", "run", "job.py"]
        assert subprocess.call(run, cwd=tmp_path, stderr=closed) == 0
    assert "Broken pipe" in (tmp_path / "heapgraph-snapshots/job.log").read_text()


def test_ctrl_c_gives_up_the_last_snapshot_and_nothing_else(tmp_path):
    source = """
        import os, signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        os.fsync = lambda _: time.sleep(100)
        print("ready")
        raise ValueError
    """
    with job(tmp_path, source) as process:
        wait_until(lambda: list(tmp_path.glob("*/.*.tmp")))
        process.send_signal(signal.SIGINT)
        status, output = process.wait(60), process.stdout.read()
    assert status == 1 and output.count("Traceback") == 1, output
    assert "at Ctrl-C" in output and not list(tmp_path.glob("*/*")) + list(tmp_path.glob("*/.*"))


def test_an_audit_hook_cannot_wait_for_a_thread_that_a_snapshot_has_stopped():
    run_python("""
        import sys, threading, time, heapgraph
        lock, heard = threading.RLock(), []
        def hold():
            while True:
                with lock: time.sleep(0.01)
                time.sleep(0.0001)
        def hook(event, _):
            if event in ("builtins.id", "last"):
                with lock: heard.append(event)
        threading.Thread(target=hold, daemon=True).start()
        sys.addaudithook(hook)
        snapshot = heapgraph.snapshot()
        sys.audit("last")
        assert heard[-1] == "last" and snapshot.retainers(hook).verdict == "reachable"
    """)
