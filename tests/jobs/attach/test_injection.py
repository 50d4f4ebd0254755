"""A process in which threads are started, at any moment, goes on as it would have."""

import ctypes
import os
import random
import signal
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
from job_support import started, wait_until

from heapgraph.jobs.attach.errors import AttachError
from heapgraph.jobs.attach.request import CAN_INJECT
from heapgraph.jobs.attach.target import Target, status_of

if not CAN_INJECT:
    pytest.skip("needs x86-64 Linux", allow_module_level=True)

from heapgraph.jobs.attach.elf import Library
from heapgraph.jobs.attach.injection import start_thread

PROGRAMS = Path(__file__).with_name("programs")


def count_in(pid, seconds=60):
    """The script leaves a mark in sys.argv."""
    try:
        start_thread(pid, lambda _: "__import__('sys').argv.append('')", time.monotonic() + seconds)
    except AttachError as error:
        if "the permission that a debugger needs" in str(error):
            pytest.skip("this system does not let one process attach to another")
        raise


def test_symbols_are_where_the_dynamic_linker_has_them():
    with closing(Target(os.getpid())) as target:
        for name in ("Py_IsInitialized", "PyRun_SimpleString", "pthread_detach"):
            address = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
            library = Library.of_code(target, target.mapping_at(address))
            assert library.symbol(name) == address and library.symbol(f"{name}x") is None


def test_no_wait_is_cut_short_and_scripts_run_during_each():
    with started(PROGRAMS / "waits.py") as process:
        os.set_blocking(process.stdout.fileno(), False)
        while process.poll() is None and not (line := process.stdout.readline()):
            count_in(process.pid)
            time.sleep(0.02)
        os.set_blocking(process.stdout.fileno(), True)
        count_in(process.pid)
        assert line + process.communicate("line", timeout=60)[0] == "reading\nb'line'\n"


def test_a_transfer_is_not_cut_short():
    source = "import os; print('ready'); os.write(1, b'%d' % os.write(1, bytes(10**6)))"
    with started("-c", source) as process:
        wait_until(lambda: Path(f"/proc/{process.pid}/syscall").read_text().startswith("1 "))
        with pytest.raises(TimeoutError, match="inside a system call"):
            count_in(process.pid, 0.1)
        assert process.stdout.read().endswith("\0" + "1000000")


def test_results_and_signals_are_unchanged_wherever_it_is_stopped():
    with started(PROGRAMS / "churn.py") as process:
        for _ in range(200):
            count_in(process.pid)
        assert process.communicate("200\n", timeout=60)[0] == "200\n"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_attacher_may_be_killed_at_any_moment():
    choose = random.Random(0)
    with started(PROGRAMS / "churn.py") as process:
        count_in(process.pid)
        for _ in range(40):
            if not (attacher := os.fork()):
                try:
                    while True:
                        count_in(process.pid)
                finally:
                    os._exit(1)
            deadline = time.monotonic() + 0.2
            while status_of(process.pid)["TracerPid"] == "0" and time.monotonic() < deadline:
                pass
            time.sleep(choose.random() * 0.002)
            os.kill(attacher, signal.SIGKILL)
            os.waitpid(attacher, 0)
        assert int(process.communicate("1\n", timeout=60)[0]) >= 1


@pytest.mark.parametrize("round", range(5))
def test_a_process_that_ends_meanwhile_ends_as_it_would_have(round):
    source = f"import sys, time; print('ready'); time.sleep({0.01 * round}); sys.exit(7)"
    with started("-c", source) as process, suppress(ProcessLookupError, AttachError, TimeoutError):
        try:
            while True:
                count_in(process.pid, 1)
        finally:
            assert (process.communicate(timeout=60)[0], process.returncode) == ("", 7)


def test_writes_that_are_under_way_come_back_whole():
    source = """if True:
        import os, select, subprocess, sys
        reader = subprocess.Popen(["cksum"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        data, count = os.urandom(2**22), 0
        print("ready")
        while not select.select([0], [], [], 0)[0]:
            assert os.write(reader.stdin.fileno(), data) == len(data)
            count += 1
        whole = subprocess.Popen(["cksum"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        for _ in range(count): whole.stdin.write(data)
        print(reader.communicate() == whole.communicate())
    """
    with started("-c", source) as process:
        for _ in range(5):
            with suppress(TimeoutError):
                count_in(process.pid, 0.1)
        assert process.communicate("\n", timeout=60)[0] == "True\n"
