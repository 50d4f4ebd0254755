"""The plugin, in a pytest of its own."""

import re
from pathlib import Path

from support import TESTS, run_python

import heapgraph

PYTEST = "import sys, pytest; sys.exit(pytest.main(['-p', '_heapgraph_pytest', *sys.argv[1:]]))"
ENV = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTHONPATH": str(Path(heapgraph.__file__).parents[1]),
}

SUITE = (TESTS / "programs" / "marked_suite.py").read_text()


def run_pytest(directory, suite, *arguments):
    (directory / "test_suite.py").write_text(suite)
    options = ["--strict-markers", "-rA", "-p", "no:cacheprovider", *arguments]
    return run_python(PYTEST, *options, cwd=directory, env=ENV, check=False).stdout


def test_markers_and_saved_snapshots(tmp_path):
    output = run_pytest(tmp_path, SUITE, "--heapgraph-snapshots=saved")
    outcomes = {n: o for o, n in re.findall(r"^(PASSED|FAILED) \S*::test_(\w+)", output, re.M)}
    assert outcomes == {
        **dict.fromkeys(["clean", "allowed", "clean_repeated"], "PASSED"),
        **dict.fromkeys(["leaky", "leaky_repeated", "own_failure", "leaky_method"], "FAILED"),
    }, output
    assert "1 storage made inside no_leaks() outlives it: 1.0 KiB on cpu." in output
    assert "_guard.pyx" not in output
    saved = tmp_path / "saved" / "test_suite.py_test_leaky_a_.._b.heapgraph"
    assert f"Snapshot saved to {saved}" in output and len(list(saved.parent.iterdir())) == 3
    assert "KEPT" in str(heapgraph.load(saved).holders())


def test_a_line_that_pytest_has_rewritten_is_shown_with_its_text(tmp_path):
    suite = """
import heapgraph, numpy
KEPT = []
def keep(array):
    KEPT.append(array)
    return array
def step(size=2**20):
    assert len(keep(numpy.ones(size))) == size
def test_step():
    print(heapgraph.diagnose(step))
"""
    assert "\n       assert len(keep(numpy.ones(size))) == size\n" in run_pytest(tmp_path, suite)


def test_unused_it_imports_nothing(tmp_path):
    suite = """
import sys
def test_modules():
    assert "_heapgraph_pytest" in sys.modules and not {"heapgraph", "numpy"} & set(sys.modules)
"""
    assert "1 passed" in run_pytest(tmp_path, suite)


def test_importing_heapgraph_loads_nothing_heavy():
    heavy = "{'torch', 'networkx', 'rich', 'IPython', 'pygraphviz'}"
    assert (
        run_python(f"import sys, heapgraph; print({heavy} & set(sys.modules))").stdout == "set()\n"
    )
