"""Under `heapgraph run`, a program finds what it finds under `python`, and ends as it does."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from job_support import assert_as_under_python, command, python, reasons, saved, top_holder, write
from support import needs_torch

import heapgraph

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
PROGRAMS = Path(__file__).with_name("programs")
# Under `run` it waits for a file of --interval, so that it sees what a snapshot leaves behind.
AFTER_A_SNAPSHOT = """
    import os, time
    while os.path.isdir("heapgraph-snapshots") and not any(
        name.endswith(".heapgraph") for name in os.listdir("heapgraph-snapshots")
    ):
        time.sleep(0.01)
    time.sleep(0.3)
"""


def test_the_interpreter_and_the_process_are_as_under_python(tmp_path):
    source = """
    import sys
    print(sorted(sys.modules), sys.path, sorted(sys.path_importer_cache), sys.flags, sys.orig_argv)
    print([type(finder) for finder in sys.meta_path])
    print(sys._getframe().f_back, sys.getprofile(), sys.gettrace(), sorted(os.environ.items()))
    import _signal, _thread, gc, resource, signal, threading
    print([signal.getsignal(number) for number in signal.valid_signals()], _signal.signal)
    print(signal.set_wakeup_fd(-1), signal.pthread_sigmask(signal.SIG_BLOCK, []))
    print(sys.excepthook, sys.excepthook is sys.__excepthook__, threading.excepthook)
    print(len(threading.enumerate()), _thread._count(), len(sys._current_frames()), gc.callbacks)
    print(os.listdir("/proc/self/fd"), resource.getrlimit(resource.RLIMIT_AS))
    """
    write(tmp_path / "job.py", AFTER_A_SNAPSHOT + source)
    assert_as_under_python(tmp_path, "job.py", options=["--interval", "0.1", "--keep", "1"])


@pytest.mark.parametrize("flags", [["-I"], ["-E", "-O"], ["-X", "dev", "-W", "error"]])
def test_pythons_own_options_reach_the_program(tmp_path, flags):
    source = "import os, sys; print(sys.flags.optimize, sys.warnoptions, sys.path, os.environ)"
    write(tmp_path / "job.py", source.replace("os.environ", "sorted(os.environ.items())"))
    env = {"PYTHONPATH": "elsewhere", "PYTHONOPTIMIZE": "2", "LANG": "C"}
    plain, ours = (
        subprocess.run(
            [sys.executable, *flags, *run, "job.py"],
            cwd=tmp_path,
            env=os.environ | env,
            stdout=subprocess.PIPE,
            check=True,
        )
        for run in ([], ["-m", "heapgraph", "run"])
    )
    assert ours.stdout == plain.stdout and reasons(tmp_path) == ["exit"]


def test_the_resident_modules_import_no_module_that_a_program_could_have_too():
    source = f"""
        import os, sys
        sys.modules["heapgraph"] = type(sys)("heapgraph")
        sys.modules["heapgraph"].__path__ = {heapgraph.__path__}
        before = {{*sys.modules, *sys.builtin_module_names}}
        import heapgraph.jobs.run.started
        print(*(name for name in sys.modules.keys() - before if "heapgraph" not in name))
    """
    imported = python(os.curdir, "-S", "-c", textwrap.dedent(source)).stdout.split()
    assert {name for name in imported if "cython" not in name} == {"__future__", "resource"} - {
        *sys.builtin_module_names
    }


def test_the_programs_own_modules_win_and_never_run_in_a_snapshot(tmp_path):
    names = ["platform", "random", "logging", "signal", "token", "json", "typing", "threading"]
    for name in names:
        write(tmp_path / f"project/{name}.py", f"MINE = open('{name}.txt', 'a').write('ran')")
    write(tmp_path / "project/pickle.py", "open('pickle.txt', 'w')")
    source = f"print([__import__(name).MINE for name in {names}])\nkept = [bytes(2**22)]"
    write(tmp_path / "project/job.py", source)
    assert_as_under_python(tmp_path, "project/job.py")
    assert {path.stem: path.read_text() for path in tmp_path.glob("*.txt")} == dict.fromkeys(
        names, "ranran"
    )
    snapshot = heapgraph.load(*saved(tmp_path))
    assert "stored at job.py:2" in str(snapshot.retainers(snapshot.holders("python")[0]))


def test_the_program_decides_how_numpy_starts(tmp_path):
    source = """
        import os
        os.environ["NPY_DISABLE_CPU_FEATURES"] = "nonsense"
        import warnings; warnings.simplefilter("error")
        try:
            import numpy
        except Exception as error:
            print("nonsense" in str(error))
        os._exit(0)
    """
    write(tmp_path / "job.py", source)
    assert assert_as_under_python(tmp_path, "job.py").stdout == "True\n"


def test_a_snapshot_has_none_of_what_its_child_has_imported(tmp_path):
    source = """
        import os, signal, time
        kept = [b"1" * 2**16 for _ in range(160)]
        print(open("/proc/self/status").read().split("RssAnon:")[1].split()[0])
        signal.raise_signal(signal.SIGUSR1)
    """
    write(tmp_path / "job.py", source)
    anonymous = 1024 * int(command(tmp_path, "run", "job.py").stdout)
    first, last = map(heapgraph.load, saved(tmp_path))
    assert not first.find("numpy.ufunc") and not last.diff(first).to_dict()["grown"]
    parts = first.host.parts
    assert abs(first.host.resident - parts["mapped files and libraries"] - anonymous) < 2**21
    assert parts["Python objects"] > 10 * 2**20 > 2**20 > parts.get("heapgraph's own", 0)


def test_the_scripts_lines_are_known_though_its_file_has_changed(tmp_path):
    write(tmp_path / "job.py", "kept = []\nkept.append(bytes(2**22))\nopen(__file__, 'w').close()")
    command(tmp_path, "run", "job.py")
    snapshot = heapgraph.load(*saved(tmp_path))
    assert "stored at job.py:2" in str(snapshot.retainers(snapshot.holders("python")[0]))


def test_a_program_that_imports_heapgraph_shares_its_signal_with_run(tmp_path):
    source = """
        import signal, numpy, heapgraph
        kept = numpy.ones(2**20)
        undo = heapgraph.snapshot_on_signal("heapgraph-snapshots")
        assert signal.getsignal(signal.SIGUSR1) is signal.SIG_DFL
        signal.raise_signal(signal.SIGUSR1), undo(), signal.raise_signal(signal.SIGUSR1)
        print(heapgraph.snapshot().holders()[0].path.to_dict()["expression"])
    """
    write(tmp_path / "job.py", source)
    assert command(tmp_path, "run", "job.py").stdout == "__main__.kept\n"
    assert reasons(tmp_path) == ["signal"] * 3 + ["exit"]
    assert {top_holder(path) for path in saved(tmp_path)} == {"__main__.kept"}


def test_the_programs_handlers_run_and_raise_as_they_would(tmp_path):
    source = """
        import _thread, signal, threading
        def handler(number, frame):
            print(number, frame.f_code.co_name)
            raise TimeoutError
        _thread.interrupt_main(signal.SIGTERM)  # which does nothing without a handler
        thread = threading.Thread(target=signal.signal, args=(signal.SIGUSR1, handler))
        thread.start(), thread.join()
        print(signal.signal(signal.SIGUSR1, handler), signal.getsignal(signal.SIGUSR1) is handler)
        unflushed = open("unflushed.txt", "a")
        unflushed.write("written")
        signal.raise_signal(signal.SIGUSR1)
    """
    write(tmp_path / "job.py", source)
    assert_as_under_python(tmp_path, "job.py")
    assert reasons(tmp_path) == ["signal", "exception"]
    assert (tmp_path / "unflushed.txt").read_text() == "written" * 2


def test_a_signal_is_answered_at_the_limit_of_recursion(tmp_path):
    source = """
        import glob, os, signal, sys, time
        def descend(depth):
            return descend(depth - 1) if depth else os.kill(os.getpid(), signal.SIGUSR1)
        for count, spare in enumerate(range(3, 30, 5), 1):
            descend(sys.getrecursionlimit() - spare)
            while len(glob.glob("*/*.heapgraph")) < count: time.sleep(0.01)
    """
    write(tmp_path / "job.py", source)
    result = command(tmp_path, "run", "job.py")
    assert result.returncode == 0 and reasons(tmp_path) == ["signal"] * 6 + ["exit"], result.stderr


def test_a_handler_is_shown_as_the_holder_that_it_is(tmp_path):
    source = """
        import numpy, signal
        signal.signal(signal.SIGTERM, lambda *_, kept=numpy.ones(2**20): None)
    """
    write(tmp_path / "job.py", source)
    command(tmp_path, "run", "job.py")
    snapshot = heapgraph.load(*saved(tmp_path))
    assert "SIGTERM handler" in str(snapshot.retainers(snapshot.storages()[0]))


def test_a_stuck_program_with_its_own_wakeup_descriptor_is_saved(tmp_path):
    source = """
        import ctypes, glob, os, signal, threading, time
        reader, writer = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(writer)
        def signal_and_wait():
            time.sleep(0.2), os.kill(os.getpid(), signal.SIGUSR1)
            while not glob.glob("*/*.heapgraph"): time.sleep(0.01)
            os._exit(0)
        threading.Thread(target=signal_and_wait).start()
        list(map(ctypes.CDLL(None).pthread_mutex_lock, [bytes(64)] * 2))
    """
    write(tmp_path / "job.py", source)
    assert command(tmp_path, "run", "job.py").returncode == 0 and reasons(tmp_path) == ["signal"]


def test_a_fork_finds_no_other_thread_to_warn_of(tmp_path):
    source = """
        import os, subprocess
        count = lambda: print(len(os.listdir("/proc/self/task")), flush=True)
        subprocess.run(["true"], preexec_fn=count)
        os.register_at_fork(before=count, after_in_parent=count)
        os.wait() if os.fork() else os._exit(0)
    """
    write(tmp_path / "job.py", source)
    result = assert_as_under_python(tmp_path, "job.py", options=["--children", "--interval", "1h"])
    assert result.stdout == "1\n" * 3


def test_files_that_take_the_place_of_closed_descriptors_stay_untouched(tmp_path):
    source = """
        import glob, os, signal, time
        os.closerange(0, 1024)
        shards = [open(f"{number}.shard", "wb") for number in range(950)]
        signal.signal(signal.SIGALRM, lambda *_: None), signal.raise_signal(signal.SIGALRM)
        while len(glob.glob("*/*.heapgraph")) < 2: time.sleep(0.01)
    """
    write(tmp_path / "job.py", source)
    assert command(tmp_path, "run", "--interval", "0.1", "job.py").returncode == 0
    assert {path.stat().st_size for path in tmp_path.glob("*.shard")} == {0}
    assert "heapgraph: saved" in (tmp_path / "heapgraph-snapshots/job.log").read_text()


@pytest.mark.parametrize("how", ["setrlimit(", "prlimit(0, "])
def test_all_of_a_limit_on_address_space_is_the_programs(tmp_path, how):
    source = f"""
        import resource
        resource.{how}resource.RLIMIT_AS, (2**30, 2**30))
        print(resource.getrlimit(resource.RLIMIT_AS), len(bytes(960 * 2**20)))
        try:
            bytes(2**30)
        except MemoryError:
            print("refused")
    """
    write(tmp_path / "job.py", source)
    assert assert_as_under_python(tmp_path, "job.py").stdout.endswith("refused\n")


def test_a_gevent_program_is_saved_and_ends(tmp_path):
    pytest.importorskip("gevent")
    source = """
        from gevent import monkey; monkey.patch_all()
        import gevent, glob, os, signal, time
        def serve(kept):
            while len(glob.glob("*/*-interval.heapgraph")) < 2: time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGUSR1)
            while not glob.glob("*/*-signal.heapgraph"): time.sleep(0.01)
        gevent.spawn(serve, bytes(2**23)).get()
    """
    write(tmp_path / "job.py", source)
    result = command(tmp_path, "run", "--interval", "0.1", "job.py")
    assert result.returncode == 0 and set(reasons(tmp_path)) == {"interval", "signal", "exit"}
    assert all(line.startswith("heapgraph: saved") for line in result.stderr.splitlines())


@needs_torch
@pytest.mark.slow
@pytest.mark.long
def test_lightning_saves_its_checkpoint_at_slurms_preemption(tmp_path):
    pytest.importorskip("lightning")
    write(tmp_path / "bin/scontrol", "#!/bin/sh\nexit 0\n")
    (tmp_path / "bin/scontrol").chmod(0o755)
    names = {"NTASKS": "1", "JOB_NAME": "job", "JOB_ID": "1", "PROCID": "0", "LOCALID": "0"}
    env = {f"SLURM_{name}": value for name, value in (names | {"NODEID": "0"}).items()}
    env["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    result = command(tmp_path, "run", PROGRAMS / "lightning_job.py", "preempted", env=env)
    assert list(tmp_path.glob("hpc_ckpt_*.ckpt")), result.stderr
    assert reasons(tmp_path)[0] == "signal"


@pytest.mark.parametrize(
    "first_lines",
    ["#!{python}", "#!{python} -Es", "#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''"],
    ids=["plain", "flags", "wrapper"],
)
def test_a_console_script_is_found_on_the_path(tmp_path, first_lines):
    source = "import os, sys\nprint(sys.argv, 'HEAPGRAPH_JOB' in os.environ)\nsys.exit(3)"
    write(tmp_path / "bin/serve", f"{first_lines.format(python=sys.executable)}\n{source}")
    (tmp_path / "bin/serve").chmod(0o755)
    (tmp_path / "serve").mkdir()  # a project's folder often has the name of its command
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    result = command(tmp_path, "run", "serve", "--port", "0", env=env)
    assert result.stdout == f"{[f'{tmp_path}/bin/serve', '--port', '0']} False\n"
    assert (result.returncode, reasons(tmp_path)) == (3, ["exit"])


def test_a_command_that_is_no_python_program_is_refused(tmp_path):
    result = command(tmp_path, "run", "true")
    assert result.returncode == 2 and "is not a Python program" in result.stderr
    assert "No such file" in command(tmp_path, "run", "no-such-command").stderr


def test_a_failed_save_leaves_no_thread_and_no_exception(tmp_path):
    source = """
        import logging, os, signal, threading, time
        class Broken(logging.Handler):
            def emit(self, record):
                heard.append(record), 1 / 0
        heard = []
        logging.getLogger("heapgraph.jobs").addHandler(Broken())
        os.rename("out", "moved"), open("out", "w").close()
        while len(heard) < 2: time.sleep(0.01)
        assert threading.enumerate() == [threading.main_thread()]
    """
    write(tmp_path / "job.py", source)
    result = command(tmp_path, "run", "-o", "out", "--interval", "0.1", "job.py")
    assert result.returncode == 0 and "Traceback" not in result.stderr
    assert "File exists (and this could not be logged: ZeroDivisionError" in result.stderr


def test_a_worker_that_can_write_no_log_goes_on(tmp_path):
    worker = f"""
        import os, signal
        os.rename("out", "moved"), open("out", "w").close()
        signal.raise_signal({signal.SIGUSR1})
    """
    write(tmp_path / "worker.py", worker)
    job = "import subprocess, sys; sys.exit(subprocess.call([sys.executable, 'worker.py']))"
    write(tmp_path / "job.py", job)
    result = command(tmp_path, "run", "--children", "-o", "out", "job.py")
    assert result.returncode == 0 and "could not be logged: Not a directory" in result.stderr


def test_all_that_a_job_saves_is_private(tmp_path):
    source = """
        import glob, os, time, heapgraph
        os.umask(0)
        heapgraph.distributed.snapshot_all("heapgraph-snapshots")
        while not glob.glob("*/*.gz"): time.sleep(0.01)
    """
    write(tmp_path / "job.py", source)
    command(tmp_path, "run", "--interval", "0.1", "--keep", "1", "job.py")
    modes = [path.stat().st_mode & 0o777 for path in tmp_path.glob("heapgraph-snapshots/*")]
    assert modes == [0o600] * 4
