"""`heapgraph run`, on real processes."""

import json
import shlex

import pytest
from job_support import assert_as_under_python, command, reasons, saved, top_holder, write

import heapgraph

INSPECT = """
    import json, pickle, sys, threading
    class Point: pass
    print(json.dumps([
        sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name,
        type(__loader__).__name__, sorted(globals()), sys.stdin.read(), threading.active_count(),
        vars(sys.modules["__main__"]) is globals(), len(pickle.dumps(Point())),
    ]))
"""


@pytest.mark.parametrize("program", [["app/tool.py"], ["-m", "app.tool"], ["app"]])
def test_the_program_sees_what_it_sees_under_python(tmp_path, program):
    write(tmp_path / "app/tool.py", INSPECT)
    write(tmp_path / "app/__main__.py", INSPECT)
    result = assert_as_under_python(tmp_path, *program, "--", "-o", "x", "--help", "")
    assert json.loads(result.stdout)[0][1:] == ["--", "-o", "x", "--help", ""]
    assert reasons(tmp_path) == ["exit"]


def test_from_a_leaking_script_to_the_cause(tmp_path):
    write(tmp_path / "job.py", "import numpy\nhistory = [numpy.ones(2**17) for _ in range(4)]")
    command(tmp_path, "run", "job.py")
    summary = command(tmp_path, "summary", "heapgraph-snapshots").stdout
    assert "4.0 MiB  cpu  __main__.history[*]" in summary and "At exit" in summary
    answer = command(tmp_path, *shlex.split(summary.rpartition("Next: heapgraph ")[2])).stdout
    assert "by 1 holder" in answer and "Dropping these 4 entries frees 4.0 MiB on cpu." in answer
    assert "<- drop these; stored at job.py:2 in <module>" in answer


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("raise SystemExit(7)", ["exit"]),
        ("raise SystemExit('message')", ["exit"]),
        ("def f(): raise OSError(2, 'mine')\nf()", ["exception"]),
        ("raise KeyboardInterrupt", ["exception"]),
        ("raise MemoryError", ["oom"]),
        ("import sys; sys.excepthook = lambda *a: print('hook'); raise MemoryError", ["oom"]),
        ("import os\nif os.fork(): os.wait()", ["exit"]),
        ("def (", []),
    ],
)
def test_it_ends_as_under_python(tmp_path, source, expected):
    write(tmp_path / "job.py", "import warnings; warnings.simplefilter('ignore')\n" + source)
    assert_as_under_python(tmp_path, "job.py")
    assert reasons(tmp_path) == expected


def test_an_uncaught_exception_shows_the_failing_frames_variables(tmp_path):
    source = """
        import numpy as np, os
        def step():
            batch = np.ones(2**22, np.uint8)
            os.chdir("/")
            raise ValueError
        step()
    """
    write(tmp_path / "job.py", source)
    command(tmp_path, "run", "job.py", env={"RANK": "3"})
    (path,) = saved(tmp_path)
    snapshot = heapgraph.load(path)
    answer = snapshot.retainers(snapshot.storages()[0])
    assert path.name.startswith("rank3-") and snapshot.to_dict()["rank"] == 3
    assert "thread 'MainThread', in step (job.py:6)" in str(answer)
    assert len(answer.paths) == 1 and [reference.name for reference in answer.cut] == ["batch"]
    assert answer.freed_bytes["cpu"] == 2**22


def test_intervals_keep_the_first_and_the_newest_and_only_their_own(tmp_path):
    source = """
        import glob, numpy as np, signal, time
        history = [np.ones(2**22, np.uint8)]
        signal.raise_signal(signal.SIGUSR2)
        while not any(int(name.split("-")[-2]) >= 6 for name in glob.glob("*/*.heapgraph")):
            time.sleep(0.01)
    """
    write(tmp_path / "job.py", source)
    options = ["--interval", "50ms", "--keep", "2", "--signal", "usr2", "--redact"]
    assert command(tmp_path, "run", *options, "job.py").returncode == 0
    assert sorted(reasons(tmp_path)) == ["exit", "interval", "interval", "signal"]
    first, last = (int(p.stem.split("-")[-2]) for p in saved(tmp_path) if "interval" in p.name)
    assert first <= 2 and last >= 6
    for path in saved(tmp_path)[-2:]:
        assert top_holder(path) == "__main__.history[0]"
        assert heapgraph.load(path).to_dict()["redacted"]


def test_bad_input_stops_before_the_program_runs(tmp_path):
    write(tmp_path / "job.py", "print('ran')")
    result = command(tmp_path, "run", "-o", "job.py", "job.py")
    assert (result.returncode, result.stdout) == (2, "") and "it is a file" in result.stderr
    result = command(tmp_path, "run", "-m", "nowhere")
    assert result.stderr == "heapgraph: cannot run nowhere: No module named nowhere\n"
    assert result.returncode == 2 and not saved(tmp_path)
