"""A program in a fork does what it does in a new interpreter, so that its test can still fail."""

import os
import subprocess

import forking
import pytest
from support import needs_torch, run_program, run_python

pytestmark = pytest.mark.skipif(not forking.IS_POSSIBLE, reason="every interpreter is new here")

SURROUNDINGS = """
import os, sys, heapgraph
print(sys.argv, sys.orig_argv, sys.path, os.getcwd(), __name__, globals().get("__file__"))
print(sys.modules["__main__"].__dict__ is globals(), sorted(os.listdir("/proc/self/fd")))
"""
ENDINGS = {
    "assertion": "assert not 'true'",
    "status": "raise SystemExit(3)",
    "interrupt": "raise KeyboardInterrupt",
    "signal": "import os; os.kill(os.getpid(), 9)",
    "atexit": "import atexit; atexit.register(print, 'last')",
    "thread": "import threading; threading.Timer(0.1, print, ['late']).start()",
    "finalizer": "import os\nclass A:\n def __del__(self, f=os.write): f(2, b'gone')\na = A()",
    "much output": "import sys; sys.stderr.write('e' * 200_000); print('o' * 200_000)",
}
PARENT = "import os, heapgraph; print(os.getppid())"


def is_a_fork(source=PARENT, **options):
    return int(run_python(source, **options).stdout) != os.getpid()


def both_ways(run, *arguments, **options):
    results = [run(*arguments, env=env, check=False, **options) for env in (None, {})]
    return [(result.returncode, result.stdout, result.stderr) for result in results]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_ends_in_the_same_way(ending, tmp_path):
    (tmp_path / "job.py").write_text(SURROUNDINGS + ENDINGS[ending])
    forked, new = both_ways(run_program, "job.py", "an argument", cwd=tmp_path)
    assert forked == new


def test_a_script_has_the_same_surroundings(tmp_path):
    forked, new = both_ways(run_python, SURROUNDINGS, 1, cwd=tmp_path)
    assert forked == new and forked[0] == 0


@pytest.mark.parametrize("imports", ["heapgraph", pytest.param("torch", marks=needs_torch)])
def test_nothing_else_is_imported_or_calibrated(imports, tmp_path):
    source = f"""
        import sys, heapgraph, {imports}
        print(sorted(sys.modules.keys() - {{"fork_server"}}))
        print(heapgraph.adapters.torch.direct.calibration.CACHE.calibration)
    """
    forked, new = both_ways(run_python, source, cwd=tmp_path)
    assert forked == new and forked[1].endswith("]\nNone\n")


@needs_torch
def test_a_snapshot_searches_native_memory_no_sooner():
    source = "import torch, heapgraph; print(heapgraph.snapshot().graph.facts.search)"
    assert both_ways(run_python, source) == [(0, "needless\n", "")] * 2


def test_a_program_that_hangs_is_ended():
    with pytest.raises(subprocess.TimeoutExpired):
        run_python("import time, heapgraph; time.sleep(600)", timeout=0.2)
    assert is_a_fork()


def test_a_variable_or_a_statement_before_the_import_gets_a_new_interpreter():
    assert not is_a_fork(env={"NAME": "value"})
    assert not is_a_fork(f"early = 1; {PARENT}")


def test_a_fork_has_the_variables_that_a_test_has_set(monkeypatch):
    assert is_a_fork()
    monkeypatch.setenv("NAME", "value")
    assert run_python("import os, heapgraph; print(os.environ['NAME'])").stdout == "value\n"


@pytest.mark.fresh
def test_the_marker_gets_a_new_interpreter():
    assert not is_a_fork()
