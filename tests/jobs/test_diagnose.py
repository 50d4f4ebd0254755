"""`heapgraph diagnose` on a program that it starts, and on a running process."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
from job_support import command, diagnosed, python, reasons, saved, started, wait_until, write
from support import run_python

import heapgraph
from heapgraph.cli.main import main
from heapgraph.cli.parser import parse
from heapgraph.jobs.workers import NAME
from heapgraph.system.family import descendants_of, is_snapshot_child
from heapgraph.system.remote import is_alive

JOB = Path(__file__).with_name("programs") / "paced_job.py"
LINES = JOB.read_text().splitlines()
LEAK = f"paced_job.py:{next(n for n, text in enumerate(LINES, 1) if 'the leak' in text)} in work"
SECONDS = 4.5
DIAGNOSE = ("-m", "heapgraph", "diagnose")


def processes_with_four_files(directory):
    counts = Counter(NAME.fullmatch(path.stem)["pid"] for path in saved(directory))
    return sum(count >= 4 for count in counts.values())


@contextmanager
def watching(directory, *arguments):
    """The command in a group of its own, and the pid of its program, which has printed that."""
    words = [sys.executable, *DIAGNOSE, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stdin": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, cwd=directory, process_group=0, **pipes) as process:
        try:
            yield process, int(process.stdout.readline().split()[1])
        finally:
            process.kill()


def test_a_healthy_job_is_judged_without_the_files_of_an_earlier_run(tmp_path):
    write(tmp_path / "earlier.py", "bytes(2**50)")
    command(tmp_path, "run", "earlier.py")
    (earlier,) = saved(tmp_path)
    done = command(tmp_path, "diagnose", JOB, "none", SECONDS)
    *output, verdict = done.stdout.splitlines()
    assert (done.returncode, done.stderr, output[1:]) == (0, "", ["done False"])
    assert verdict.startswith(f"heapgraph: healthy, no leak, from {len(saved(tmp_path)) - 1} snap")
    assert earlier.exists() and set(reasons(tmp_path)) == {"oom", "interval"}
    assert not [name for name in os.listdir(earlier.parent) if name.startswith(".")]


def test_a_leak_is_found_although_the_job_is_killed(tmp_path):
    words = [sys.executable, *DIAGNOSE, JOB, "main", str(SECONDS), "kill"]
    one_core = {min(os.sched_getaffinity(0))}
    done = subprocess.run(
        words,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
    )
    assert done.returncode == 1 and LEAK in done.stdout
    assert "The program was killed by SIGKILL." in done.stdout
    words = shlex.split(done.stdout.partition("The whole path: heapgraph ")[2].splitlines()[0])
    assert LEAK in command(tmp_path, *words).stdout


@pytest.mark.parametrize("victim", ["worker", "stranger"])
def test_a_job_that_goes_on_without_a_worker_that_the_kernel_killed_is_not_healthy(
    victim, tmp_path
):
    """The kernel's count of its kills is imitated, by the length of a file."""
    (tmp_path / "kills").touch()
    job = """
        import pathlib, subprocess, sys, time
        worker = subprocess.Popen(["sleep", "60"]) if sys.argv[1] == "worker" else None
        time.sleep(2)
        pathlib.Path("kills").write_text("1")
        if worker:
            worker.kill(), worker.wait()
        time.sleep(2.5)
    """
    write(tmp_path / "job.py", job)
    source = """
        import os, sys
        from heapgraph.cli.main import main
        from heapgraph.jobs.supervise import program
        program.kill_count = lambda: os.path.getsize("kills")
        main(["diagnose", "--json", "job.py", sys.argv[1]])
    """
    found = json.loads(run_python(source, victim, cwd=tmp_path, env={}).stdout)
    is_noted = any("for lack of memory" in note for note in found["notes"])
    assert is_noted == (victim == "worker") and not (is_noted and found["verdict"] == "healthy")


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.long)])
def test_for_stops_a_job_whose_worker_leaks_and_an_idle_one_costs_nothing(tmp_path, method):
    status, found, errors = diagnosed(tmp_path, "--for", SECONDS + 4, JOB, method, 600)
    (problem,) = found["problems"]
    assert (status, problem["lines"][0], found["notes"]) == (1, LEAK, [])
    names = {heapgraph.load(path).graph.facts.name for path in saved(tmp_path)}
    assert names == {"paced_job.py", "leaky"}
    assert not is_alive(problem["pid"]) and not is_alive(int(errors.split()[1]))


@pytest.mark.long
@pytest.mark.parametrize("how", ["quick", "slow"])
def test_the_way_that_a_job_ends_does_not_hide_its_leak(tmp_path, how):
    status, found, _ = diagnosed(tmp_path, JOB, "main", SECONDS, how)
    assert (status, found["problems"][0]["lines"][0], found["program_status"]) == (1, LEAK, 0)


def test_a_failure_is_said_and_is_never_healthy(tmp_path):
    status, found, errors = diagnosed(tmp_path, JOB, "none", 0, "raise")
    assert (status, found["verdict"], found["program_status"]) == (3, "undecided", 1)
    assert found["notes"][0] == "The program failed, with exit status 1."
    assert errors.endswith("ValueError: a bug\n")


@pytest.mark.parametrize(("how", "size"), [("memory", "1024.0 TiB"), ("bare-memory", "memory")])
def test_the_diagnosis_comes_last_after_a_memory_error(tmp_path, how, size):
    words = [sys.executable, *DIAGNOSE, JOB, "none", "0", how]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(words, cwd=tmp_path, **pipes)
    before, _, after = done.stdout.partition("heapgraph: 1 out-of-memory error")
    assert done.returncode == 1 and "Traceback" in before
    assert f"A request for {size} on cpu failed" in after


@pytest.mark.parametrize(("entries", "lines"), [(20, ["job.py:4 in <module>"]), (2, [])])
def test_a_memory_error_gives_the_line_that_fills_a_long_collection(tmp_path, entries, lines):
    source = f"import numpy\nkept = []\nfor _ in range({entries}):\n"
    write(tmp_path / "job.py", f"{source}    kept.append(numpy.ones(2**19))\nbytes(2**50)")
    (problem,) = diagnosed(tmp_path, "job.py")[1]["problems"]
    assert (problem["kind"], problem["lines"]) == ("out of memory", lines)


@pytest.mark.long
def test_ctrl_c_gives_the_verdict_so_far(tmp_path):
    with watching(tmp_path, JOB, "none", 600) as (process, pid):
        time.sleep(SECONDS)
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.read().startswith("heapgraph: healthy")
        assert process.wait() == 0 and not is_alive(pid)


def test_the_program_has_stdin_the_group_and_each_signal_once(tmp_path):
    source = """
        import os, signal, sys
        signal.signal(signal.SIGUSR2, lambda *_: os.write(1, b"signal\\n"))
        print("ready", os.getpid(), flush=True)
        for line in sys.stdin:
            print(line.strip(), os.getpgrp(), sys.argv[1:], flush=True)
    """
    write(tmp_path / "job.py", source)
    with watching(tmp_path, "job.py", "--json", "--", "-o") as (process, _):
        for send in (os.kill, os.killpg):
            send(process.pid, signal.SIGUSR2)
            assert process.stdout.readline() == "signal\n"
            time.sleep(0.5)
            print("typed", file=process.stdin, flush=True)
            assert process.stdout.readline() == f"typed {process.pid} ['--json', '--', '-o']\n"
        process.terminate()
        assert process.stdout.read().startswith("heapgraph: ")


def test_nothing_is_left_running_if_the_command_is_killed(tmp_path):
    with watching(tmp_path, JOB, "fork", 600) as (process, pid):
        wait_until(lambda: sum(not is_snapshot_child(s) for s in descendants_of(pid).values()) == 2)
        family = descendants_of(process.pid)
        process.kill()
        wait_until(lambda: not any(map(is_alive, family)))


def test_progress_on_a_terminal_is_in_its_title(tmp_path):
    write(
        tmp_path / "job.py",
        "import time\nprint('a', end='', flush=True)\ntime.sleep(1)\nprint('b')",
    )
    ours, theirs = pty.openpty()
    words = [sys.executable, *DIAGNOSE, "job.py"]
    variables = os.environ | {"TERM": "xterm"}
    options = {"cwd": tmp_path, "env": variables, "preexec_fn": lambda: os.login_tty(theirs)}
    with subprocess.Popen(words, **options) as process, open(ours, "rb", 0) as terminal:
        os.close(theirs)
        shown = b""
        while b"undecided" not in shown:
            shown += terminal.read(4096)
        assert process.wait() == 3
    first, second, *_ = shown.split(b"\r\n")
    assert first.startswith(b"heapgraph: watching job.py")
    assert b"\x1b]2;Watching job.py: " in second and second.endswith(b"b")


@pytest.mark.parametrize("where", ["main", pytest.param("spawn", marks=pytest.mark.long)])
def test_a_running_process_is_judged_and_left_running(tmp_path, where):
    source = f"import runpy; print('ready'); runpy.run_path({str(JOB)!r}, run_name='__main__')"
    with started("-c", source, where, 600) as process:
        try:
            words = [sys.executable, *DIAGNOSE, "--json", "--pid", str(process.pid)]
            with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE) as watcher:
                try:
                    wait_until(
                        lambda: processes_with_four_files(tmp_path) == (1 if where == "main" else 2)
                    )
                finally:
                    watcher.send_signal(signal.SIGINT)
                (problem,) = json.load(watcher.stdout)["problems"]
            assert (watcher.returncode, problem["lines"][0]) == (1, LEAK)
            assert is_alive(process.pid) and is_alive(problem["pid"])
        finally:
            for pid in descendants_of(process.pid):
                os.kill(pid, signal.SIGKILL)


def test_a_process_that_is_not_python_is_refused(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        done = command(tmp_path, "diagnose", "--pid", process.pid, "--for", 600)
    assert done.returncode == 2 and "which is not Python" in done.stderr


def test_several_files_are_judged_together_and_can_be_redacted(tmp_path, capsys):
    source = """
        import heapgraph, numpy as np
        kept = {"a secret@example.com": []}
        for number in range(5):
            kept["a secret@example.com"] += [np.ones(2**18) for _ in range(4)]
            heapgraph.snapshot().save(f"{number}.heapgraph")
    """
    write(tmp_path / "job.py", source)
    python(tmp_path, "job.py")
    first, *others = map(str, sorted(tmp_path.glob("*.heapgraph")))
    assert main(["diagnose", first, "--json", *others]) == 1
    assert "secret" in json.loads(capsys.readouterr().out)["problems"][0]["holder"]
    for subjects in ([first, *others], [str(tmp_path)]):
        assert main(["diagnose", *subjects, "--redact", "--json"]) == 1
        assert "secret" not in capsys.readouterr().out
        assert main(["diagnose", *subjects, "--device", "cuda"]) == 2
        assert "nothing on device 'cuda'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "give a program"),
        ("missing.py", "cannot run missing.py"),
        ("-m missing", "No module named missing"),
        ("missing.heapgraph", "missing.heapgraph"),
        ("--pid 1 job.py", "either --pid"),
        ("--pid 999999999", "there is no process"),
        ("--for soon job.py", "not a length of time"),
        ("--for 5 .", "not with saved snapshots"),
        (". .", "one directory"),
        ("--device gpu job.py", "--device must be a name"),
        ("-o out.heapgraph job.py", "takes a directory"),
        ("--interval 5 job.py", "unrecognized"),
    ],
)
def test_bad_usage_runs_nothing(tmp_path, monkeypatch, capsys, words, message):
    write(tmp_path / "job.py", "open('ran', 'w')")
    monkeypatch.chdir(tmp_path)
    assert main(["diagnose", *words.split()]) == 2
    assert message in capsys.readouterr().err and os.listdir() == ["job.py"]


def test_all_that_follows_a_module_is_its_own_even_if_a_directory_has_its_name(tmp_path):
    options = parse(["diagnose", "--for", "5m", "-m", str(tmp_path), "--json", "-m", "x"])
    assert (options.seconds, options.json, options.arguments) == (300, False, ["--json", "-m", "x"])


def test_sleeping_children_keep_no_lock_and_none_is_left_at_exec(tmp_path):
    source = """
        import fcntl, mmap, os, sys, time
        with open("data", "w+b") as stream:
            stream.truncate(4096)
            fcntl.flock(stream, fcntl.LOCK_EX)
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY):
                while time.process_time() < 1: pass
        fcntl.flock(open("data"), fcntl.LOCK_EX)
        while time.process_time() < 2: pass
        show = "import os; print(repr(open(f'/proc/self/task/{os.getpid()}/children').read()))"
        os.execv(sys.executable, [sys.executable, "-I", "-c", show])
    """
    write(tmp_path / "job.py", source)
    one_core = {min(os.sched_getaffinity(0))}
    done = subprocess.run(
        [sys.executable, *DIAGNOSE, "job.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
    )
    assert done.stdout.splitlines()[0] == "''" and saved(tmp_path)


def test_ctrl_c_reaches_a_program_in_its_own_group(tmp_path):
    source = """
        import os, pathlib, time
        os.setpgrp()
        try:
            print("ready", os.getpid(), flush=True)
            time.sleep(600)
        except KeyboardInterrupt:
            time.sleep(1)
            pathlib.Path("checkpoint").touch()
    """
    write(tmp_path / "job.py", source)
    with watching(tmp_path, "job.py") as (process, _):
        os.killpg(process.pid, signal.SIGINT)
        process.wait(60)
    assert (tmp_path / "checkpoint").exists()


def test_a_failure_of_the_command_lets_the_program_finish(tmp_path):
    program = [sys.executable, "-c", "import time; time.sleep(0.5); open('done', 'w')"]
    source = f"""
        import os
        from heapgraph.system.relay import relayed_child
        with relayed_child({program!r}, dict(os.environ), None):
            raise BrokenPipeError
    """
    write(tmp_path / "command.py", source)
    done = subprocess.run([sys.executable, "command.py"], cwd=tmp_path, capture_output=True)
    assert b"BrokenPipeError" in done.stderr and (tmp_path / "done").exists()
