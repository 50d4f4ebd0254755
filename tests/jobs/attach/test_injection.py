"""A process in which threads are started, at any moment, goes on as it would have."""

import ctypes
import itertools
import os
import random
import signal
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from job_support import needs_injection, started, wait_until

from heapgraph.jobs.attach.routes import CAN_INJECT
from heapgraph.system.procfs import read_maps, read_status, threads_of
from heapgraph.system.remote import RemoteMemory, RunningProgram

if not CAN_INJECT:
    pytest.skip("needs x86-64 Linux", allow_module_level=True)

from heapgraph.jobs.attach.inject import start_loader
from heapgraph.system import injection
from heapgraph.system.elf.remote import RemoteLibrary

PROGRAMS = Path(__file__).with_name("programs")
LIBRARY = bytearray()
SCRIPT_BYTES = 4096
pytestmark = needs_injection


@pytest.fixture(scope="module", autouse=True)
def _library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "run_script.so"
    subprocess.run(["cc", "-shared", "-fPIC", PROGRAMS / "run_script.c", "-o", path], check=True)
    LIBRARY[:] = path.read_bytes()


def run_in(pid, script, seconds=60):
    file, _ = start_loader(RunningProgram(pid), time.monotonic() + seconds)
    with closing(file):
        file.fill(LIBRARY, SCRIPT_BYTES)
        os.pwrite(
            file.descriptor, script.encode(), os.fstat(file.descriptor).st_size - SCRIPT_BYTES
        )
        file.release()


def count_in(pid, mark=0, seconds=60):
    """Have the process append a mark to sys.argv."""
    run_in(pid, f"__import__('sys').argv.append('{mark}')", seconds)


def marks_of(process):
    output = process.communicate("\n", timeout=60)[0]
    assert process.returncode == 0, output
    return sorted(map(int, output.split()))


def wait_for_write(process):
    wait_until(lambda: Path(f"/proc/{process.pid}/syscall").read_text().startswith("1 "))


def test_symbols_are_where_the_dynamic_linker_has_them():
    with closing(RemoteMemory(os.getpid())) as target:
        for name in ("Py_IsInitialized", "PyRun_SimpleString", "pthread_detach"):
            address = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
            library = RemoteLibrary.of_code(target, target.mapping_at(address))
            assert library.symbol(name) == address and library.symbol(f"{name}x") is None


@pytest.mark.parametrize("content", [None, b"no library"])
def test_a_thread_that_gets_no_library_leaves_nothing(content, monkeypatch):
    monkeypatch.setattr(injection, "WAIT_MILLISECONDS", 1000)
    with started("-c", "print('ready'); input()") as process:
        pid, descriptors = process.pid, os.listdir(f"/proc/{process.pid}/fd")
        file, _ = start_loader(RunningProgram(pid), time.monotonic() + 60)
        with closing(file):
            if content:
                file.fill(content, 0)
                file.release()
            wait_until(lambda: threads_of(pid) == {str(pid)})
            assert file.loading_error() == ("invalid ELF header" if content else "")
        assert os.listdir(f"/proc/{pid}/fd") == descriptors and b"memfd" not in read_maps(pid)
        assert marks_of(process) == []


def test_no_wait_is_cut_short_and_scripts_run_during_each():
    with started(PROGRAMS / "waits.py") as process:
        os.set_blocking(process.stdout.fileno(), False)
        while process.poll() is None and not (line := process.stdout.readline()):
            count_in(process.pid)
            time.sleep(0.02)
        os.set_blocking(process.stdout.fileno(), True)
        assert line + ("" if line.endswith("\n") else process.stdout.readline()) == "reading\n"
        run_in(process.pid, "print('ran')")
        assert process.stdout.readline() == "ran\n"
        assert process.communicate("line", timeout=60)[0] == "b'line'\n"


WRITER = "import os; print('ready'); os.write(1, b'%d' % os.write(1, b'0123456789' * 10**5))"
WRITTEN = "0123456789" * 10**5 + "1000000"


def test_a_blocked_transfer_is_left_alone():
    with started("-c", WRITER) as process:
        wait_for_write(process)
        with pytest.raises(TimeoutError, match="inside a system call"):
            count_in(process.pid, seconds=0.1)
        assert process.stdout.read() == WRITTEN


def test_a_transfer_that_a_stop_cuts_short_is_finished(monkeypatch):
    """The write stands for one that begins between the look at the process and the stop."""
    with started("-c", "import sys; print('ready'); sys.stdin.readline(); " + WRITER) as process:
        count_in(process.pid)
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "ready\n"
        wait_for_write(process)
        monkeypatch.setattr(injection, "_may_be_stopped", lambda _: True)
        obstacle = injection.try_to_start_thread(process.pid, "", time.monotonic() + 60, False)
        assert "inside a system call" in obstacle
        assert process.stdout.read() == WRITTEN


def test_results_and_signals_are_unchanged_wherever_it_is_stopped():
    with started(PROGRAMS / "churn.py") as process:
        for mark in range(200):
            count_in(process.pid, mark)
        assert marks_of(process) == list(range(200))


def kill_an_attacher(pid, first_mark, delay):
    """Kill a process that sends marks, `delay` after a stop; return those it knew to be sent."""
    reader, writer = os.pipe()
    if not (attacher := os.fork()):
        try:
            for mark in itertools.count(first_mark):
                count_in(pid, mark)
                os.write(writer, b".")
        finally:
            os._exit(1)
    os.close(writer)
    with open(reader, "rb") as progress:
        try:
            assert progress.read(1), "the attacher has failed"
            deadline = time.monotonic() + 60
            while read_status(pid)["TracerPid"] != str(attacher):
                assert time.monotonic() < deadline
            time.sleep(delay)
        finally:
            os.kill(attacher, signal.SIGKILL)
            status = os.waitpid(attacher, 0)[1]
        assert os.waitstatus_to_exitcode(status) == -signal.SIGKILL
        return range(first_mark, first_mark + 1 + len(progress.read()))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_attacher_may_be_killed_at_any_moment(monkeypatch):
    """Each script that was sent runs once, and one that was being sent runs at most once."""
    monkeypatch.setattr(injection, "WAIT_MILLISECONDS", 2000)
    choose, sent, interrupted = random.Random(0), [0], {0}
    with started(PROGRAMS / "churn.py") as process:
        count_in(process.pid)
        for _ in range(40):
            marks = kill_an_attacher(process.pid, max(interrupted) + 1, choose.random() * 0.002)
            sent += marks
            interrupted.add(marks.stop)
        found = marks_of(process)
    assert found == sorted({*sent, *interrupted.intersection(found)})


@pytest.mark.parametrize("scripts", range(1, 6))
def test_a_process_that_ends_meanwhile_ends_as_it_would_have(scripts):
    source = f"""if True:
        import sys, time
        print("ready")
        while len(sys.argv) <= {scripts}: time.sleep(0.001)
        sys.exit(7)
    """
    with started("-c", source) as process:
        deadline = time.monotonic() + 60
        with pytest.raises(ProcessLookupError):
            while time.monotonic() < deadline:
                count_in(process.pid)
        assert (process.communicate(timeout=60)[0], process.returncode) == ("", 7)


def test_writes_that_are_under_way_come_back_whole():
    source = """if True:
        import os, select, subprocess, sys, time
        reader = subprocess.Popen(["cksum"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        data, count = os.urandom(2**22), 0
        print("ready")
        while not select.select([0], [], [], 0.001)[0]:
            assert os.write(reader.stdin.fileno(), data) == len(data)
            count += 1
        whole = subprocess.Popen(["cksum"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        for _ in range(count): whole.stdin.write(data)
        assert count and reader.communicate() == whole.communicate()
        while len(os.listdir("/proc/self/task")) > 1: time.sleep(0.001)
        print(*sys.argv[1:])
    """
    with started("-c", source) as process:
        for mark in range(20):
            count_in(process.pid, mark)
        assert marks_of(process) == list(range(20))


def test_a_library_is_loaded_and_unloaded_with_the_gil_so_that_no_fork_can_land_there():
    with started("-c", "print('ready'); input()") as process:
        run_in(process.pid, "print('ran')")
        assert process.stdout.readline() == "ran\n"
        wait_until(lambda: threads_of(process.pid) == {str(process.pid)})
        assert process.communicate("\n", timeout=60)[0] == ""  # run_script.c would complain
