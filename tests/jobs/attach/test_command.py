"""`heapgraph attach`, on real processes."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from job_support import command, saved, started, top_holder

import heapgraph
from heapgraph.jobs.attach import errors, request

PROGRAMS = Path(__file__).with_name("programs")
HAS_REMOTE_EXEC = hasattr(sys, "remote_exec")
pytestmark = pytest.mark.skipif(not (request.CAN_INJECT or HAS_REMOTE_EXEC), reason="cannot attach")

BUSY = """
    import select, sys
    print("ready")
    while not select.select([sys.stdin], [], [], 0.01)[0]: pass
    print("done")
"""


def target(source, *flags):
    return started(*flags, "-c", textwrap.dedent(source))


def attach(directory, process, *options):
    (directory / "tmp").mkdir(exist_ok=True)
    options = ("--timeout", "2m", *options)
    result = command(directory, "attach", process.pid, *options, env={"TMPDIR": "tmp"})
    if "the permission that a debugger needs" in result.stderr:
        pytest.skip("this system does not let one process attach to another")
    assert not result.returncode or (result.returncode, result.stderr.count("\n")) == (2, 1)
    return result


def test_attach_saves_a_snapshot_and_leaves_no_name_or_thread(tmp_path):
    source = """
        kept, names = [bytearray(2**22)], set(globals()) | {"kept", "names"}
        print("ready")
        while not __import__("select").select([0], [], [], 0.01)[0]: pass
        assert set(globals()) == names
        import threading
        assert threading.current_thread() is threading.main_thread() and threading.main_thread().is_alive()
        print([thread.name for thread in threading.enumerate()])
    """
    with target(source) as process:
        result = attach(tmp_path, process)
        assert result.stdout == f"{saved(tmp_path)[0]}\n", result.stderr
        assert attach(tmp_path, process, "-o", "a.heapgraph").returncode == 0
        assert "exists already" in attach(tmp_path, process, "-o", "a.heapgraph").stderr
        assert process.communicate("\n", timeout=120)[0] == "['MainThread']\n"
    snapshot = heapgraph.load(tmp_path / "a.heapgraph")
    assert snapshot.holders("python")[0].path.to_dict()["expression"] == "__main__.kept[0]"
    assert (snapshot.to_dict()["pid"], snapshot.to_dict()["parent"]) == (process.pid, os.getpid())
    assert not list((tmp_path / "tmp").iterdir())


def test_an_idle_service_is_diagnosed_with_attach_and_diff(tmp_path):
    with started(PROGRAMS / "service.py") as process:
        port = int(process.stdout.readline())
        attach(tmp_path, process)
        for _ in range(100):
            with socket.create_connection(("127.0.0.1", port)) as connection:
                connection.sendall(bytes(2**16))
                connection.recv(1)
        attach(tmp_path, process)
    change = command(tmp_path, "diff", "heapgraph-snapshots")
    assert "+6.3 MiB  python" in change.stdout and "service.py, pid" in change.stderr
    assert "<string>" not in change.stdout, "the attach's own script shows"
    answer = command(tmp_path, *shlex.split(change.stdout.rpartition("Next: heapgraph ")[2]))
    assert ".audit" in answer.stdout and "service.py:11 in handle" in answer.stdout


def test_a_request_to_a_suspended_process_does_nothing_later(tmp_path):
    with target(BUSY) as process:
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        assert "did not answer in 0.2 s" in attach(tmp_path, process, "--timeout", "0.2").stderr
        process.send_signal(signal.SIGCONT)
        assert process.communicate("\n", timeout=120)[0] == "done\n"
    assert not saved(tmp_path) and not list((tmp_path / "tmp").iterdir())


def test_a_request_that_waited_for_the_gil_does_nothing_later(tmp_path):
    source = """
        import ctypes, sys, time
        print("ready")
        ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)
        time.sleep(0.3)
        print("heapgraph" in sys.modules)
    """
    with target(source) as process:
        assert "native code keeps" in attach(tmp_path, process, "--timeout", "0.3").stderr
        assert process.communicate("\n", timeout=120)[0] == "False\n"
    assert not saved(tmp_path) and not list((tmp_path / "tmp").iterdir())


def test_attach_says_how_to_install_it_in_the_target(tmp_path):
    with target(BUSY, "-IS") as process:
        advice = f"`{sys.executable} -m pip install .` in a clone of heapgraph"
        assert advice in attach(tmp_path, process).stderr
        assert process.communicate("\n", timeout=120)[0] == "done\n"


@pytest.mark.skipif(not HAS_REMOTE_EXEC, reason="needs Python 3.14")
def test_a_process_that_has_opted_out_saves_nothing(tmp_path):
    with target(BUSY, "-X", "disable-remote-debug") as process:
        assert "remote debugging enabled" in attach(tmp_path, process).stderr
        assert process.communicate("\n", timeout=120)[0] == "done\n"


def test_without_ptrace_it_takes_remote_exec_or_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(request, "CAN_INJECT", False)
    with target("\n    import numpy; kept = numpy.ones(2**20)" + BUSY) as process:
        if HAS_REMOTE_EXEC:
            path = request.request_snapshot(process.pid, tmp_path, 120, False, False)
            assert top_holder(path) == "__main__.kept"
        else:
            with pytest.raises(errors.AttachError, match=r"3\.14 or later.*heapgraph run"):
                request.request_snapshot(process.pid, tmp_path, 120, False, False)


@pytest.mark.skipif(not request.CAN_INJECT, reason="needs x86-64 Linux")
def test_another_program_is_left_alone(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert "which is not Python 3.11 or later" in attach(tmp_path, process).stderr
        assert process.communicate(b"same")[0] == b"same"


@pytest.mark.parametrize(
    ("bounding", "owner", "scope", "cure"),
    [
        ("a80425fb", 1000, "0", "--cap-add SYS_PTRACE"),
        ("1ffffffffff", 33, "0", "belongs to user 33, so run this with sudo"),
        ("1ffffffffff", 1000, "1", "sysctl kernel.yama.ptrace_scope=0"),
        ("1ffffffffff", 1000, "3", "only a reboot"),
    ],
)
def test_the_missing_permission_is_named(monkeypatch, bounding, owner, scope, cure):
    monkeypatch.setattr(errors, "ptrace_scope", lambda: int(scope))
    monkeypatch.setattr(errors, "read_status", lambda _: {"CapBnd": bounding, "Uid": f"{owner} 0"})
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    message = str(errors.permission_error(1))
    assert cure in message and "SIGUSR1" in message


@pytest.mark.slow
@pytest.mark.long
def test_many_attaches_to_a_busy_job_all_give_a_file_and_change_nothing(tmp_path):
    with started(PROGRAMS / "busy_job.py") as process:
        for _ in range(int(os.environ.get("HEAPGRAPH_BUSY_SNAPSHOTS", 200))):
            path = Path(request.request_snapshot(process.pid, tmp_path, 60, False, False))
            assert heapgraph.load(path).to_dict()["pid"] == process.pid
            path.unlink()
        assert process.communicate("\n", timeout=120)[0] == "[1, 1, 1]\n"


def test_a_fork_waits_for_the_import_and_an_exec_is_noticed(tmp_path):
    source = """
        import os, sys, time
        print("ready")
        while "numpy" not in sys.modules: time.sleep(0.001)
        if not os.fork():
            os._exit(print(__import__("numpy").ones(1)) or 0)
        os.execvp("cat", ["cat"])
    """
    with target(source, "-Wignore") as process:
        result = attach(tmp_path, process)
        assert process.stdout.readline() == "[1.]\n"
        assert saved(tmp_path) or "ended before it saved" in result.stderr
