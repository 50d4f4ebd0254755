"""The diagnosis of forked workers that copy their parent's objects by reading them."""

import os
import signal
import subprocess
import sys

import pytest
from job_support import diagnosed, saved, write
from support import run_python

import heapgraph


@pytest.mark.parametrize("length", [463, 900], ids=["in pools", "in malloc's blocks"])
def test_sleeping_children_do_not_hide_what_a_worker_copies(program, tmp_path, length):
    read = int(program("copying_worker", length, env={}).stdout)
    files = saved(tmp_path)
    (problem,) = heapgraph.diagnose(files).problems
    assert problem.nbytes == pytest.approx(read * (1 - 1 / len(files)), rel=0.1)
    assert " of iterable[*] in nlargest " in problem.advice and "At this rate" not in str(problem)


@pytest.mark.parametrize("cause", ["parent frees", "worker fills free space"])
def test_other_pages_that_a_worker_has_to_itself_are_no_copies(tmp_path, cause):
    source = """
        import os, sys, heapgraph
        from heapgraph.system.copies import COPIED_PAGES

        def strings(count):
            return [str(number).rjust(463 if frees else 900) for number in range(count)]

        frees = sys.argv[1] == "parent frees"
        texts, kept = strings(180_000), []
        pin = bytes(2000)
        if not frees:
            del texts[:-5000]
        (asked, ask), (answered, answer) = os.pipe(), os.pipe()
        if worker := os.fork():
            os.close(ask)
            while os.read(asked, 1):
                del texts[len(texts) - 30_000 * frees :]
                os.write(answer, b".")
            sys.exit(os.waitpid(worker, 0)[1])
        COPIED_PAGES.begin()
        for at in range(6):
            os.write(ask, b"."), os.read(answered, 1)
            kept += [] if frees else strings(25_000)
            heapgraph.snapshot_in_background(f"{at}.heapgraph").result()
    """
    run_python(source, cause, cwd=tmp_path, env={})
    found = heapgraph.diagnose(tmp_path)
    holders = [problem.holder for problem in found.problems]
    assert "copied" not in str(found) and len(holders) == (cause != "parent frees")
    assert all(holders)


@pytest.mark.long
@pytest.mark.parametrize(("kind", "route"), [("list", "run"), ("list", "pid"), ("array", "run")])
def test_a_busy_worker_that_copies_its_dataset_is_a_leak_until_that_is_an_array(
    tmp_path, kind, route
):
    job = """
        import multiprocessing, os, sys, time, numpy

        def work(names):
            began = time.monotonic()
            for start in range(0, len(names), 100):
                sum(map(len, names[start : start + 100]))
                while time.monotonic() - began < 60 * start / len(names):
                    pass

        names = [str(number).rjust(463) for number in range(600_000)]
        names = numpy.array(names, "S463") if sys.argv[1] == "array" else names
        worker = multiprocessing.get_context("fork").Process(target=work, args=(names,))
        worker.start()
        print(worker.pid, flush=True)
        worker.join()
    """
    write(tmp_path / "job.py", job)
    if route == "run":
        found = diagnosed(tmp_path, "--for", 35, "job.py", kind)[1]
    else:
        words = [sys.executable, "job.py", kind]
        with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE) as process:
            worker = int(process.stdout.readline())
            try:
                found = diagnosed(tmp_path, "--pid", process.pid, "--for", 35)[1]
            finally:
                os.kill(worker, signal.SIGKILL)
    advice = [each["advice"].partition(" have copied ")[0] for each in found["problems"]]
    assert advice == ["Forked workers"] * (kind == "list") and found["processes"] == 2
    assert found["verdict"] == ("problems" if advice else "healthy")
