"""An attach that cannot succeed ends with the cause, and the target goes on in silence."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest
from job_support import command, started

import heapgraph
from heapgraph.jobs.attach import folder, reply, request
from heapgraph.jobs.attach.errors import AttachError
from heapgraph.system.procfs import read_status

pytestmark = pytest.mark.skipif(not request.CAN_INJECT, reason="needs x86-64 Linux")
needs_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs root")

USER = 54321
IMPORTED = "import heapgraph.jobs.attach.answer as remote"
BECOME_USER = f"os.setgroups([]), os.setgid({USER}), os.setuid({USER})"
PRELUDE = """
import ctypes, logging, os, resource, signal, sys, threading, time
held = []
def use_up_descriptors(*_):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    try:
        while True: held.append(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        pass
def on_import(module, action):
    class Hook:
        def find_spec(self, name, *_):
            if name == module and threading.get_ident() != threading.main_thread().ident:
                action()
    sys.meta_path.insert(0, Hook())
def before_saving(action):
    sleep = time.sleep
    time.sleep = lambda seconds: (action(), sleep(seconds))
def end_thread():
    ctypes.CDLL(None).syscall(60, 0)
def fail():
    raise OSError(5, "Input/output error")
"""
WAIT = """
print("ready")
sys.stdin.readline()
while held: os.close(held.pop())
assert threading.enumerate() == [threading.main_thread()], threading.enumerate()
"""
USE_NUMPY = """
import warnings; warnings.simplefilter("error")
import numpy, numpy.ma, heapgraph
assert numpy.linalg.inv(numpy.eye(2)).sum() == numpy.median([2]) and numpy.exceptions.AxisError
assert heapgraph.graph.file.SUFFIX and heapgraph.snapshot().holders("python")
"""


@contextmanager
def target(*setup, afterwards="", flags=(), env=None):
    """Yield a waiting process, and check at the end that it has printed nothing."""
    source = "\n".join([PRELUDE, *map(textwrap.dedent, setup), WAIT, afterwards, "print('done')"])
    with started(*flags, "-c", source + "\nos._exit(0)", env=env) as process:
        yield process
        assert process.communicate("\n", timeout=120)[0] == "done\n"


@pytest.fixture
def place(tmp_path, monkeypatch):
    """Return a directory whose `tmp` is the only temporary directory, and must end up empty."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(folder, "TEMPORARY_DIRECTORIES", ())
    yield tmp_path
    assert not os.listdir(tmp_path / "tmp")


def attach(process, output, timeout=600):
    try:
        return request.request_snapshot(process.pid, output, timeout, False, False)
    except AttachError as error:
        if "the permission that a debugger needs" in str(error):
            pytest.skip("this system does not let one process attach to another")
        raise


def error_of(process, output, timeout=600):
    with pytest.raises(AttachError) as caught:
        attach(process, output, timeout)
    return str(caught.value)


@pytest.mark.parametrize("setup", ["", IMPORTED], ids=["plain", "imported"])
def test_a_target_without_descriptors_is_told_apart(setup, place, monkeypatch):
    with target(setup, "use_up_descriptors()", afterwards=USE_NUMPY) as process:
        message = error_of(process, place)
        assert "has used 64 of its 64 file descriptors" in message and "--nofile=128:128" in message
        monkeypatch.setattr(request, "MIN_FREE_DESCRIPTORS", 0)  # as if they ran out just after
        assert error_of(process, place).endswith(": Too many open files")


@pytest.mark.parametrize(
    "setup",
    [
        "on_import('numpy.linalg', use_up_descriptors)",
        f"{IMPORTED}; before_saving(use_up_descriptors)",
    ],
    ids=["importing", "saving"],
)
def test_descriptors_may_run_out_meanwhile(setup, place):
    with target(setup, afterwards=USE_NUMPY) as process:
        message = error_of(process, place)
    assert "Too many open files" in message and "install" not in message


@pytest.mark.parametrize(
    "module",
    ["datetime", "numpy._core.numeric", "numpy.lib._utils_impl", "heapgraph.jobs.triggers.oom"],
)
def test_failed_imports_break_no_later_one(module, place):
    with target(f"on_import({module!r}, fail)", afterwards=USE_NUMPY) as process:
        for _ in range(2):
            assert error_of(process, place).endswith(
                "it could not import heapgraph (OSError: [Errno 5] Input/output error)"
            )


def test_a_missing_dependency_is_not_taken_for_a_missing_heapgraph(place):
    with target("sys.modules['numpy'] = None") as process:
        message = error_of(process, place)
    assert "numpy" in message and "install" not in message


@pytest.mark.parametrize(
    ("setup", "stage"),
    [
        ("on_import('heapgraph', end_thread)", "importing"),
        (f"{IMPORTED}; before_saving(end_thread)", "saving"),
        (f"{IMPORTED}; remote.answer = lambda folder: None", "saving"),
    ],
    ids=["importing", "saving", "silent"],
)
def test_a_thread_that_ends_is_noticed(setup, stage, place):
    with target(setup) as process:
        assert error_of(process, place).endswith(f"ended without an answer, while {stage}")


@pytest.mark.parametrize(
    ("setup", "stage"),
    [
        ("on_import('heapgraph', threading.Event().wait)", "importing"),
        (f"{IMPORTED}; before_saving(threading.Event().wait)", "saving"),
    ],
    ids=["importing", "saving"],
)
def test_a_thread_that_hangs_is_given_up(setup, stage, place, monkeypatch):
    monkeypatch.setitem(reply.STAGE_SECONDS, stage, -600)
    with target(setup) as process:
        assert f"it is still {stage} after" in error_of(process, place)


def test_a_target_that_is_suspended_meanwhile_is_given_up(place):
    with target(IMPORTED, "before_saving(lambda: os.kill(os.getpid(), signal.SIGSTOP))") as process:
        assert "suspended meanwhile" in error_of(process, place, timeout=2)
        process.send_signal(signal.SIGCONT)


def test_any_exception_goes_to_the_command(place):
    with target(IMPORTED, "before_saving(lambda: exec('raise KeyboardInterrupt'))") as process:
        assert ": KeyboardInterrupt, at heapgraph/jobs/attach/answer.py:" in error_of(
            process, place
        )


def test_an_audit_hook_that_refuses_the_script_prints_nothing(place):
    hook = """
        def refuse(event, arguments):
            if event == "compile" and arguments[0].startswith(b'""' + b'"What the target runs'):
                fail()
        sys.addaudithook(refuse)
    """
    with target(hook) as process:
        assert "a security rule" in error_of(process, place)


def test_hooks_that_log_leave_no_dummy_thread(place):
    log = "threading.current_thread"
    with target(f"on_import('heapgraph', {log}), before_saving({log})") as process:
        assert heapgraph.load(attach(process, place)).to_dict()["pid"] == process.pid


def limit_address_space(process, spare):
    import resource

    used = int(read_status(process.pid)["VmSize"].split()[0]) * 1024
    resource.prlimit(process.pid, resource.RLIMIT_AS, (used + spare, resource.RLIM_INFINITY))


@pytest.mark.parametrize(
    ("spare", "cause"),
    [(2**16, "no room for a new thread"), (2**26, "address space that importing numpy would take")],
)
def test_a_target_without_address_space_survives(spare, cause, place):
    with target(env={"OPENBLAS_NUM_THREADS": "1"}) as process:
        limit_address_space(process, spare)
        assert cause in error_of(process, place)


def test_a_target_that_has_room_for_one_thread_saves(place):
    with target(IMPORTED, "threading.stack_size(2**50)") as process:
        assert heapgraph.load(attach(process, place)).to_dict()["pid"] == process.pid


def test_numpy_is_not_imported_without_room_for_its_threads(place):
    setup = "threading.stack_size(2**50); os.sched_getaffinity = lambda _: {0, 1}"
    check = "assert 'numpy' not in sys.modules"
    with target(setup, afterwards=check, env={"OPENBLAS_NUM_THREADS": "2"}) as process:
        assert "no room for the threads" in error_of(process, place)


def test_a_target_that_can_write_nothing_still_replies(place):
    with target(IMPORTED, "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))") as process:
        assert "cannot reply in the temporary directory (File too large)" in error_of(
            process, place
        )


@pytest.mark.parametrize(
    ("options", "cause"), [("ro", "Read-only file system"), ("size=4k", "No space left on device")]
)
@needs_root
def test_an_unusable_temporary_directory_is_named_or_passed_over(options, cause, place):
    """The command runs in a mount namespace of its own, so the mount ends with it."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-m", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    (place / "other").mkdir()
    asker = f"""if True:
        import pathlib, subprocess, sys
        from heapgraph.jobs.attach import errors, folder, request
        subprocess.run(["mount", "-t", "tmpfs", "-o", "{options}", "none", "tmp"], check=True)
        for folder.TEMPORARY_DIRECTORIES in (), ("other",):
            try:
                print(request.request_snapshot(int(sys.argv[1]), pathlib.Path.cwd(), 600, 0, 0))
            except errors.AttachError as error:
                print(error)
    """
    with target() as process:
        arguments = ["unshare", "-m", sys.executable, "-c", asker, str(process.pid)]
        error, path = subprocess.check_output(arguments, cwd=place, text=True).splitlines()
    assert f"{place}/tmp: {cause}" in error and "Set TMPDIR" in error
    assert heapgraph.load(path).to_dict()["pid"] == process.pid


def test_a_long_name_in_another_script_works(place):
    output = place / ("堆" * 81 + ".heapgraph")
    with target() as process:
        assert attach(process, output) == str(output)
        assert "exists already" in error_of(process, output)
    assert heapgraph.load(output).to_dict()["pid"] == process.pid


def test_a_request_of_the_first_release_is_answered(tmp_path):
    (tmp_path / "claimed").write_text(
        f'{{"output": "{tmp_path}/a.heapgraph", "redact": false, "compress": false}}'
    )
    wait = f"while not os.path.exists('{tmp_path}/answer'): time.sleep(0.01)"
    with target(IMPORTED, f"remote.answer('{tmp_path}')", wait):
        assert (tmp_path / "answer").read_text() == f'{{"path": "{tmp_path}/a.heapgraph"}}'


@pytest.fixture
def home(monkeypatch):
    """Return a directory of USER's, with `tmp` in it, and beside it `secret`, which is root's."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # pytest's are for their owner alone
        base = Path(name)
        base.chmod(0o755)
        (base / "secret").mkdir(0o700)
        (base / "secret" / "file").write_text('{"error": "the secret"}')
        for path in (base / "home", base / "home" / "tmp"):
            path.mkdir()
            os.chown(path, USER, USER)
        monkeypatch.setenv("TMPDIR", str(base / "home" / "tmp"))
        monkeypatch.setattr(folder, "TEMPORARY_DIRECTORIES", ())
        changed_at = (base / "secret").stat().st_ctime_ns
        yield base / "home"
        assert (base / "secret").stat().st_ctime_ns == changed_at
        assert [(path.name, path.stat().st_uid) for path in (base / "secret").iterdir()] == [
            ("file", 0)
        ]


@needs_root
def test_root_gets_a_snapshot_of_another_users_process(home):
    with target(IMPORTED, BECOME_USER) as process:
        for output in ("new/directory", "other/a.heapgraph"):
            result = command(home, "attach", process.pid, "--timeout", "2m", "-o", output)
            assert result.stdout.startswith(f"{home}/{output}"), result.stderr
            assert os.stat(result.stdout.strip()).st_uid == USER
    assert not os.listdir(home / "tmp")


@needs_root
@pytest.mark.parametrize("output", ["link/new", "link/new/a.heapgraph"])
def test_root_makes_no_directory_behind_a_link(output, home):
    (home / "link").symlink_to("../secret")
    with target(IMPORTED, BECOME_USER) as process:
        result = command(home, "attach", process.pid, "--timeout", "2m", "-o", output)
    assert result.stderr.endswith(f"{home}/link/new: Permission denied\n")


@needs_root
def test_root_makes_no_request_behind_a_link_or_out_of_reach(home, monkeypatch):
    (home / "link").symlink_to("../secret")
    (home.parent / "closed").mkdir(0o700)
    (home.parent / "trusted").symlink_to(home / "tmp")
    with target(IMPORTED, BECOME_USER) as process:
        monkeypatch.setenv("TMPDIR", str(home / "link"))
        assert f"link is a link that user {USER} could have made" in error_of(process, home)
        monkeypatch.setenv("TMPDIR", str(home.parent / "closed"))
        assert f"user {USER} may not enter {home.parent}/closed" in error_of(process, home)
        monkeypatch.setenv("TMPDIR", str(home.parent / "trusted"))
        assert heapgraph.load(attach(process, home)).to_dict()["pid"] == process.pid


BAD_ANSWERS = {
    "link": ("os.symlink(secret + '/file', 'partial')", "invalid: Too many levels of symbolic"),
    "fifo": ("os.mkfifo('partial')", "invalid: it is not a regular file"),
    "directory": ("os.mkdir('partial')", "invalid: it is not a regular file"),
    "huge": ("write(''); os.truncate('partial', 2**33)", "invalid: it is too large"),
    "nested": ("write('[' * 60000)", "is invalid"),
    "list": ("write('[]')", "does not name the file that was asked for"),
    "elsewhere": ("write(json.dumps({'path': '/a.heapgraph'}))", "does not name the file"),
    "escape in path": ("write(json.dumps({'path': home + '/\\x1b.heapgraph'}))", "does not name"),
    "escape in error": ("write(json.dumps({'error': '\\x1b[2J\\n'}))", r"snapshot: \x1b[2J\n"),
    "swapped folder": (
        "os.rename(folder, home + '/moved'); os.symlink(secret, folder); write('[]')",
        "does not name the file",
    ),
}


@needs_root
@pytest.mark.parametrize("case", BAD_ANSWERS)
def test_root_trusts_nothing_in_the_folder(case, home):
    action, expected = BAD_ANSWERS[case]
    setup = f"""
        import json, pathlib
        home, secret = "{home}", "{home.parent}/secret"
        write = pathlib.Path("partial").write_text
        def answer(folder):
            os.chdir(folder)
            os.symlink(secret, "link")
            {action}
            os.rename("partial", "answer")
            threading.Event().wait()
        remote.answer = answer
    """
    with target(IMPORTED, setup, BECOME_USER) as process:
        message = error_of(process, home)
    assert expected in message and "the secret" not in message and message.isprintable()


@needs_root
def test_an_installation_that_the_target_may_not_read_is_not_called_missing(home):
    setup = f"""
        import __future__, contextvars, datetime, math, mmap
        sys.path[:] = ["{home.parent}/secret"]
    """
    with target(setup, BECOME_USER, flags=["-IS"]) as process:
        assert f"may not read {home.parent}/secret" in error_of(process, home)
