"""An attach that cannot succeed ends with the cause, and the target goes on in silence."""

import marshal
import os
import resource
import shutil
import signal
import sys
import tempfile
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest
from job_support import (
    command,
    needs_injection,
    needs_root,
    stand_in_for_python,
    started,
    wait_until,
)

import heapgraph
from heapgraph.jobs import memory_budget
from heapgraph.jobs.attach import bootstrap, errors, exchange, request, supplies
from heapgraph.jobs.attach.errors import AttachError
from heapgraph.system import fork, runtime
from heapgraph.system.family import descendants_of
from heapgraph.system.procfs import read_status, threads_of

pytestmark = needs_injection

USER = 54321
BECOME_USER = f"os.setgroups([]), os.setgid({USER}), os.setuid({USER})"
WRITER = "heapgraph.jobs.attach.writer"
# A user that the target becomes may be unable to read the standard library.
WITH_LIBRARY = f"import {WRITER}, heapgraph.jobs.attach.child"


@contextmanager
def target(*setup):
    """Yield a waiting process, and check at the end that it has printed nothing."""
    lines = ["import os, resource, sys", *map(textwrap.dedent, setup), "print('ready')"]
    lines += ["sys.stdin.readline()", "print('done')", "os._exit(0)"]
    with started("-c", "\n".join(lines), env={"OPENBLAS_NUM_THREADS": "1"}) as process:
        yield process
        wait_until(lambda: threads_of(process.pid) == {str(process.pid)})
        assert not descendants_of(process.pid)
        assert process.communicate("\n", timeout=120)[0] == "done\n"


def attach(process, output, timeout=600):
    return request.request_snapshot(process.pid, output, timeout, False, False)


def error_of(process, output, timeout=600):
    before = set(output.parent.rglob("*.tmp"))
    with pytest.raises(AttachError) as caught:
        attach(process, output, timeout)
    assert set(output.parent.rglob("*.tmp")) == before
    return str(caught.value)


@pytest.fixture
def before_writing(monkeypatch):
    """Have the child run a statement before it captures. It may use `command` and `attempt`."""

    def arrange(statement):
        def describe(name):
            if name != WRITER:
                return supplies.describe_module(name)
            origin, folders, _ = marshal.loads(supplies.describe_module(name))
            source = Path(origin).read_text() + textwrap.dedent(f"""
                import os, time
                def write(command, attempt, order, write=write):
                    {statement}
                    return write(command, attempt, order)
            """)
            return marshal.dumps((origin, folders, compile(source, origin, "exec")))

        monkeypatch.setitem(exchange.SUPPLIES, bootstrap.MODULE, describe)

    return arrange


def test_a_target_without_descriptors_is_told_apart(tmp_path, monkeypatch):
    setup = """
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        try:
            while True: os.open(os.devnull, os.O_RDONLY)
        except OSError:
            pass
    """
    with target(setup) as process:
        message = error_of(process, tmp_path)
        assert "has used 64 of its 64 file descriptors" in message and "--nofile=128:128" in message
        monkeypatch.setattr(
            request, "check_descriptors", lambda _: None
        )  # as if they ran out later
        assert error_of(process, tmp_path) == message


def test_the_dynamic_linkers_reason_is_given(tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "MIN_FREE_DESCRIPTORS", 0)
    with target("resource.setrlimit(resource.RLIMIT_NOFILE, (4, 4))") as process:
        message = error_of(process, tmp_path)
    assert "could not load heapgraph's library" in message and "Too many open files" in message


def test_a_target_without_room_for_a_thread_survives(tmp_path):
    with target() as process:
        used = int(read_status(process.pid)["VmSize"].split()[0]) * 1024
        resource.prlimit(process.pid, resource.RLIMIT_AS, (used + 2**16, resource.RLIM_INFINITY))
        assert "no room for a new thread" in error_of(process, tmp_path)
        resource.prlimit(process.pid, resource.RLIMIT_AS, (used + 2**24, resource.RLIM_INFINITY))
        assert heapgraph.load(attach(process, tmp_path)).to_dict()["pid"] == process.pid


@needs_root
def test_a_target_that_may_not_fork_is_told_apart(tmp_path):
    setup = (
        "os.setuid(54000 + os.getpid() % 300); resource.setrlimit(resource.RLIMIT_NPROC, (2, 2))"
    )
    with target(setup) as process:
        assert "could not fork (Resource temporarily" in error_of(process, tmp_path)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("os.abort()", "was killed by signal 6"), ("time.sleep(60)", "stopped making progress")],
)
def test_a_child_that_fails_is_forked_again(fault, reason, before_writing, tmp_path, monkeypatch):
    with target() as process:
        before_writing(f"attempt.failures.all or (command.ask(b'W', b'stale' * 9999), {fault})")
        assert reason in " ".join(heapgraph.load(attach(process, tmp_path)).graph.facts.notes)
        before_writing(fault)
        monkeypatch.setattr(fork, "STALL_SECONDS", (1, 1))
        assert error_of(process, tmp_path).endswith(reason)


def test_a_bug_is_reported_once_with_its_line(before_writing, tmp_path, monkeypatch):
    before_writing(f"open('{tmp_path}/tries', 'a').write('.'); [][0]")
    with target() as process:
        message = error_of(process, tmp_path)
        assert (
            "(IndexError: list index out of range, at heapgraph/jobs/attach/writer.py:" in message
        )
        assert (tmp_path / "tries").read_text() == "."
        monkeypatch.setenv("HEAPGRAPH_DEBUG", "1")
        with pytest.raises(fork.ChildError) as caught:
            attach(process, tmp_path)
    assert "in serve" in caught.value.__notes__[0]


def test_a_failure_before_heapgraph_is_loaded_is_reported(tmp_path, monkeypatch):
    monkeypatch.setitem(exchange.SUPPLIES, bootstrap.MODULE, lambda _: marshal.dumps(None))
    with target() as process:
        assert "could not be loaded (ModuleNotFoundError(" in error_of(process, tmp_path)


def test_an_import_of_numpy_that_is_under_way_is_waited_for(tmp_path):
    setup = """
        import threading, time
        def wait_for_a_child(event, arguments):
            if event == "import" and arguments[0] == "numpy.linalg":
                has_begun.set()
                while resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt == faults: time.sleep(0.01)
        has_begun, faults = threading.Event(), resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
        sys.addaudithook(wait_for_a_child)
        threading.Thread(target=__import__, args=["numpy"]).start()
        has_begun.wait()
    """
    with target(setup) as process:
        notes = heapgraph.load(attach(process, tmp_path)).graph.facts.notes
    assert "because it was importing numpy" in notes[-1]


@pytest.mark.parametrize("end", ["os._exit(0)", "os.execvp('cat', ['cat'])"])
def test_a_target_that_ends_meanwhile_takes_the_child_with_it(end, before_writing, tmp_path):
    before_writing(
        f"open('{tmp_path}/{{}}'.format(os.getpid()), 'w'); [command.ask(b'+') for _ in range(10**8)]"
    )
    source = f"""if True:
        import os, time
        print("ready")
        while not any(map(str.isdigit, os.listdir("{tmp_path}"))): time.sleep(0.01)
        {end}
    """
    with started("-c", source) as process:
        assert "before it saved a snapshot" in error_of(process, tmp_path)
        (child,) = os.listdir(tmp_path)
        wait_until(lambda: "VmRSS" not in read_status(child), 30)


def test_a_command_that_is_interrupted_leaves_nothing(before_writing, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setitem(exchange.SUPPLIES, bootstrap.LIBRARY, interrupt)
    before_writing("command.ask(b'L')")
    with target() as process, pytest.raises(KeyboardInterrupt):
        attach(process, tmp_path)
    assert not os.listdir(tmp_path)


def test_a_job_that_is_suspended_meanwhile_is_given_up(before_writing, tmp_path):
    before_writing("os.kill(os.getppid(), 19); os.kill(os.getpid(), 19)")
    with target() as process:
        assert "suspended meanwhile" in error_of(process, tmp_path, timeout=3)
        process.send_signal(signal.SIGCONT)


def test_a_snapshot_is_given_up_when_memory_runs_out(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_budget, "room_left", lambda *_: 2**20)
    with target() as process:
        assert "given up with 1.0 MiB left" in error_of(process, tmp_path)


def test_an_older_glibc_is_refused_before_anything_is_loaded(tmp_path, monkeypatch):
    ours = int(os.confstr("CS_GNU_LIBC_VERSION").split(".")[1])
    assert 0 < runtime._glibc_needed() <= ours
    monkeypatch.setattr(runtime, "_glibc_needed", lambda: ours + 1)
    with target() as process:
        assert f"and this heapgraph was built for 2.{ours + 1}" in error_of(process, tmp_path)


@pytest.mark.skipif(not shutil.which("musl-gcc"), reason="needs musl-gcc")
def test_musl_is_refused_before_anything_is_loaded(tmp_path):
    with stand_in_for_python(tmp_path / "python", "musl-gcc", sys.hexversion) as process:
        before = Path(f"/proc/{process.pid}/maps").read_text()
        assert "its C library is another, such as musl" in error_of(process, tmp_path)
        assert Path(f"/proc/{process.pid}/maps").read_text() == before


def test_a_long_name_in_another_script_works(tmp_path):
    output = tmp_path / ("堆" * 81 + ".heapgraph")
    with target() as process:
        assert attach(process, output) == str(output)
        assert "exists already" in error_of(process, output)
    assert heapgraph.load(output).to_dict()["pid"] == process.pid


@pytest.fixture
def home():
    """Return a directory of USER's, and beside it `secret`, which is root's and stays as it is."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # pytest's are for their owner alone
        base = Path(name)
        base.chmod(0o755)
        (base / "secret").mkdir(0o700)
        (base / "home").mkdir()
        os.chown(base / "home", USER, USER)
        yield base / "home"
        assert not os.listdir(base / "secret")


@needs_root
@pytest.mark.parametrize("caller", [0, 1234])
def test_the_file_of_another_users_process_is_the_callers(caller, home):
    sudo = {"SUDO_UID": str(caller), "SUDO_GID": str(caller)}
    with target(WITH_LIBRARY, BECOME_USER) as process:
        result = command(home, "attach", process.pid, "--timeout", "2m", "-o", "a/b", env=sudo)
    assert result.stdout.startswith(f"{home}/a/b/"), result.stderr
    file = Path(result.stdout.strip())
    assert {each.stat().st_uid for each in (file, *file.parents[:2])} == {caller}
    assert file.stat().st_mode & 0o777 == 0o600


@needs_root
@pytest.mark.parametrize("output", ["link/new", "link/a.heapgraph"])
def test_root_writes_nothing_behind_a_link_of_the_targets_user(output, home):
    (home / "link").symlink_to("../secret")
    with target(BECOME_USER) as process:
        assert f"link is a link that user {USER} could have made" in error_of(
            process, home / output
        )


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("command.ask(b'D', b'../../a')", "its answer is invalid"),
        ("command.ask(b'?')", "its answer is invalid"),
        (r"command.tell(b'R', '\x1b[2J\n')", r"snapshot: \x1b[2J\n"),
        ("[command.ask(b'W', bytes(2**19)) for _ in range(9999)]", "far larger than its memory"),
    ],
)
def test_no_answer_is_trusted(statement, expected, before_writing, tmp_path, monkeypatch):
    monkeypatch.setattr(exchange, "MIN_FILE_LIMIT", 0)
    before_writing(statement)
    with target() as process:
        message = error_of(process, tmp_path)
    assert expected in message and message.isprintable()


@pytest.mark.parametrize(
    "name", ["os", "pytest", "heapgraph.../README", "numpy./etc", "", "passwd"]
)
def test_the_child_gets_no_file_that_is_not_of_a_few_packages(name):
    assert marshal.loads(supplies.describe_module(name)) is None
    assert supplies.extension(name) == supplies.library(name) == b""
