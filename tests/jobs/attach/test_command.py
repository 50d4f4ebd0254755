"""`heapgraph attach`, on real processes."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from job_support import (
    command,
    needs_injection,
    saved,
    stand_in_for_python,
    started,
    top_holder,
    wait_until,
    write,
)
from support import needs_torch

import heapgraph
from heapgraph.jobs.attach import errors, request, routes
from heapgraph.system.procfs import read_maps, read_status, threads_of

PROGRAMS = Path(__file__).with_name("programs")
HAS_REMOTE_EXEC = hasattr(sys, "remote_exec")
pytestmark = needs_injection

BUSY = """
    import select, sys
    print("ready")
    while not select.select([sys.stdin], [], [], 0.01)[0]: pass
    print("done")
"""


def target(source, *flags):
    return started(*flags, "-c", textwrap.dedent(source))


def attach(directory, process, *options):
    options = ("--timeout", "2m", *options)
    result = command(directory, "attach", process.pid, *options)
    assert not result.returncode or (result.returncode, result.stderr.count("\n")) == (2, 1)
    return result


def traces_in(pid):
    """What an attach could leave in a process, as the kernel shows it."""
    files = {line.partition(b"/")[2] for line in read_maps(pid).splitlines()}
    signals = [read_status(pid)[name] for name in ("SigCgt", "SigIgn", "SigBlk")]
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text()
    # glibc takes two signals for itself when a process starts its first thread.
    own = [int(mask, 16) & ~(3 << 31) for mask in signals]
    return files, own, threads_of(pid), children, os.listdir(f"/proc/{pid}/fd")


WATCHFUL = """
    import builtins, gc, sys
    kept, seen = [bytearray(2**22)], []
    class Finder:
        def find_spec(self, name, *_): seen.append(name)
    def state():
        return [*sys.modules], [*sys.path], [*sys.meta_path], [*sys.path_importer_cache], [*globals()]
    sys.meta_path.insert(0, Finder())
    builtins.__import__ = lambda name, *_: seen.append(name)
    gc.callbacks.append(lambda *_: seen.append("collection"))
    before = None
    before = state()
    print("ready")
    sys.addaudithook(lambda event, _: seen.append(event))
    gc.collect(), seen.clear(), gc.set_threshold(10)
    sys.stdin.buffer.raw.read(1)
    gc.disable()
    print(seen, state() == before)
"""


@pytest.mark.parametrize("flags", ["-IS", "-u"], ids=["without heapgraph or numpy", "with both"])
def test_attach_saves_a_snapshot_and_the_target_notices_nothing(flags, tmp_path):
    with target(WATCHFUL, flags) as process:
        wait_until(lambda: Path(f"/proc/{process.pid}/syscall").read_text().startswith("0 "))
        before, result = traces_in(process.pid), attach(tmp_path, process)
        assert result.stdout == f"{saved(tmp_path)[0]}\n", result.stderr
        assert attach(tmp_path, process, "-o", "a.heapgraph", "--compress").returncode == 0
        assert "exists already" in attach(tmp_path, process, "-o", "a.heapgraph").stderr
        assert traces_in(process.pid) == before
        assert process.communicate("\n", timeout=120)[0] == "[] True\n"
    snapshot = heapgraph.load(tmp_path / "a.heapgraph")
    large = (each for each in snapshot.holders("python") if each.retained_bytes["python"] > 2**19)
    names = {each.path.to_dict()["expression"] for each in large}
    # From 3.15 the collector tracks the dict of interned strings, which the child's imports enlarge.
    interned = ["<interpreter> > (interned strings)"] * (sys.version_info >= (3, 15))
    assert names == {"__main__.kept[0]", *interned}
    assert (snapshot.to_dict()["pid"], snapshot.to_dict()["parent"]) == (process.pid, os.getpid())
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "a.heapgraph",
        "heapgraph-snapshots",
    ]


@pytest.mark.parametrize(
    "setup",
    [
        "import json, resource, zipfile, numpy; assert json.IS_THE_JOBS",
        "sys.modules['numpy'] = None; sys.path.clear(); sys.meta_path.clear()",
        "sys.path.pop(0); from gevent import monkey; monkey.patch_all()",
        "sys.path.pop(0); import heapgraph; earlier = heapgraph.snapshot()",
    ],
    ids=["modules of its own", "no imports", "gevent", "heapgraph"],
)
def test_nothing_that_the_target_has_imported_is_in_the_way(setup, tmp_path):
    for name in ("json", "resource", "zipfile", "numpy", "dataclasses", "__future__"):
        write(tmp_path / "job" / f"{name}.py", "IS_THE_JOBS = True")
    source = f"import sys; kept = bytearray(2**23)\n{setup}\nprint('ready'); sys.stdin.readline()"
    with started("-c", source, cwd=tmp_path / "job") as process:
        snapshot = heapgraph.load(attach(tmp_path, process).stdout.strip())
        assert process.communicate("\n", timeout=120)[0] == ""
    assert snapshot.holders("python")[0].path.to_dict()["expression"] == "__main__.kept"
    assert not snapshot.storages(), "heapgraph's own arrays show"


def test_a_job_under_run_gives_its_own_heap(tmp_path):
    write(
        tmp_path / "job.py",
        "import numpy; kept = numpy.ones(2**20); print('ready', flush=True); input()",
    )
    with started("-m", "heapgraph", "run", "--interval", "1h", "job.py", cwd=tmp_path) as process:
        assert top_holder(attach(tmp_path, process).stdout.strip()) == "__main__.kept"


def test_another_version_of_python_gets_the_command_that_works(tmp_path):
    program, version = tmp_path / "python", f"3.{sys.version_info.minor + 1}"
    with stand_in_for_python(program, "cc", sys.hexversion + 2**16) as process:
        errors = [
            command(tmp_path, "attach", process.pid, "-o", "a b", env={"PATH": path}).stderr
            for path in ("", os.path.dirname(shutil.copy(program, tmp_path / "uvx")))
        ]
        assert threads_of(process.pid) == {str(process.pid)}
    assert f"runs Python {version}, " in errors[0] and f"Run: {program} -m venv " in errors[0]
    assert f"Run: uvx --python {version} --from file://" in errors[1]
    assert all(each.endswith(f"heapgraph attach {process.pid} -o 'a b'\n") for each in errors)


@needs_torch
@pytest.mark.long
def test_the_pid_of_torchrun_gives_every_rank_and_worker(tmp_path):
    source = """
        import os, pathlib, time, torch
        kept = torch.ones(2**18 * (1 + int(os.environ["RANK"])))
        batches = iter(torch.utils.data.DataLoader(range(99), num_workers=1))
        pathlib.Path(f"ready-{next(batches)[0]}-{os.getpid()}").touch()
        while not os.path.exists("stop"): time.sleep(0.05)
    """
    write(tmp_path / "job.py", source)
    launch = f"{sys.executable} -m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1"
    launch += " --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 job.py; true"
    with subprocess.Popen(["sh", "-c", launch], cwd=tmp_path, stderr=subprocess.DEVNULL) as shell:
        try:
            wait_until(lambda: len(list(tmp_path.glob("ready-*"))) == 2)
            assert "add --children" in attach(tmp_path, shell).stderr
            paths = attach(tmp_path, shell, "--children").stdout.split()
        finally:
            (tmp_path / "stop").touch()
    facts = [heapgraph.load(path).to_dict() for path in paths]
    assert sorted(paths) == list(map(str, saved(tmp_path)))
    assert [each["rank"] for each in facts] == [None, 0, 1, 0, 1]
    assert [each["devices"]["cpu"]["bytes"] >> 20 for each in facts[1:3]] == [1, 2]


def test_children_covers_the_pythons_below_a_shell_and_names_one_that_fails(tmp_path):
    python = f"{sys.executable} -IS -c 'print(flush=True); import os; os.read(3, 1)'"
    script = f"exec 3<&0; {python} & {python} & cat <&3 & wait"
    with subprocess.Popen(
        ["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as shell:
        shell.stdout.readline(), shell.stdout.readline()
        assert (
            "takes a directory" in attach(tmp_path, shell, "--children", "-o", "a.heapgraph").stderr
        )
        paths = attach(tmp_path, shell, "--children").stdout.split()
        first, second = (heapgraph.load(path).to_dict()["pid"] for path in paths)
        os.kill(first, signal.SIGSTOP)
        wait_until(lambda: read_status(first)["State"].startswith("T"))
        result = command(tmp_path, "attach", shell.pid, "--children", "--timeout", "3")
        os.kill(first, signal.SIGCONT)
    assert result.returncode == 2 and f"-{second}-" in result.stdout
    assert f"process {first} did not answer" in result.stderr and "only 1 of 2" in result.stderr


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
    answer = command(tmp_path, *shlex.split(change.stdout.rpartition("Next: heapgraph ")[2]))
    assert ".audit" in answer.stdout and "service.py:11 in handle" in answer.stdout


def test_a_request_to_a_suspended_process_does_nothing_later(tmp_path):
    with target(BUSY) as process:
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        assert "did not answer in 0.2 s" in attach(tmp_path, process, "--timeout", "0.2").stderr
        process.send_signal(signal.SIGCONT)
        assert process.communicate("\n", timeout=120)[0] == "done\n"
    assert not saved(tmp_path)


def test_a_request_that_waited_for_the_gil_does_nothing_later(tmp_path):
    source = """
        import ctypes, os, resource, time
        print("ready")
        ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)
        while len(os.listdir("/proc/self/task")) > 1: time.sleep(0.01)
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt, "memfd" in open("/proc/self/maps").read())
    """
    with target(source) as process:
        wait_until(lambda: Path(f"/proc/{process.pid}/syscall").read_text().startswith("0 "))
        assert "native code keeps" in attach(tmp_path, process, "--timeout", "0.5").stderr
        assert process.communicate("\n", timeout=120)[0] == "0 False\n"
    assert not saved(tmp_path)


def test_without_ptrace_it_takes_remote_exec_or_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(routes, "CAN_INJECT", False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    source = "import sys; kept, before = bytearray(2**23), {*sys.modules, 'select'}"
    with target(f"\n    {source}{BUSY}    print({{*sys.modules}} == before)", "-IS") as process:
        if not HAS_REMOTE_EXEC:
            with pytest.raises(errors.AttachError, match=r"3\.14 or later.*heapgraph run"):
                request.request_snapshot(process.pid, tmp_path, 120, False, False)
            return
        paths = [request.request_snapshot(process.pid, tmp_path, 120, False, False) for _ in "12"]
        assert process.communicate("\n", timeout=120)[0] == "done\nTrue\n"
    holder = heapgraph.load(paths[1]).holders("python")[0]
    assert holder.path.to_dict()["expression"] == "__main__.kept"
    assert sorted(map(str, tmp_path.iterdir())) == paths


@pytest.mark.skipif(not HAS_REMOTE_EXEC, reason="needs Python 3.14")
def test_a_process_that_has_opted_out_saves_nothing(tmp_path):
    with target(BUSY, "-X", "disable-remote-debug") as process:
        assert "remote debugging enabled" in attach(tmp_path, process).stderr
        assert process.communicate("\n", timeout=120)[0] == "done\n"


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
        assert process.communicate("\n", timeout=120)[0] == "[1, 1, 1] set()\n"
