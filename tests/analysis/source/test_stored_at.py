"""`stored_at`, against the lines that are known to store each reference."""

import json
import re
from pathlib import Path

import pytest
from support import run_program, run_python

PROGRAMS = Path(__file__).with_name("programs")
STORES = {
    match[1]: f"{file}:{number}"
    for file in ("stores.py", "app/__init__.py")
    for number, line in enumerate((PROGRAMS / file).read_text().splitlines(), 1)
    if (match := re.search(r"# stores (\d+)$", line))
}
pytestmark = pytest.mark.xdist_group("stored_at")


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    file = tmp_path_factory.mktemp("stores") / "file"
    live, loaded, _ = json.loads(run_program(PROGRAMS / "stores.py", file).stdout)
    assert live == loaded
    return live


@pytest.mark.parametrize("size", STORES)
def test_the_first_line_is_the_one_that_stored_it(size, lines):
    ((first, *others),) = lines[size]
    assert first.partition(" in ")[0] == STORES[size]
    assert len(others) <= 2


def test_a_line_names_its_function_and_other_classes_lines_are_left_out(lines):
    assert lines["1001"] == [[f"{STORES['1001']} in run"]]
    assert lines["1002"] == [[f"{STORES['1002']} in run"]]


def test_there_is_no_line_rather_than_a_guess(lines):
    assert lines["1080"] == [[]]


def test_a_module_whose_file_has_changed_gives_no_line(tmp_path):
    (tmp_path / "tables.py").write_text("import numpy\nT = numpy.zeros(9999)\ndef f(): pass\n")
    output = run_python(
        """
        import heapgraph, pathlib, tables
        file = pathlib.Path("tables.py")
        file.write_text("# a new line\\n" + file.read_text())
        print(heapgraph.snapshot().retainers(tables.T).cut[0].stored_at)
        """,
        cwd=tmp_path,
    )
    assert output.stdout == "()\n"


def test_a_notebooks_latest_cell_comes_first():
    pytest.importorskip("IPython")
    output = run_python("""
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config
        shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
        for cell in (
            "import heapgraph, numpy\\nbatch = numpy.ones(5)",
            "pass\\npass\\nbatch = numpy.ones(9999)",
            "print(heapgraph.snapshot().retainers(batch).cut[0].stored_at)",
        ):
            shell.run_cell(cell, store_history=True)
    """)
    assert output.stdout == "('In[2]:3 in <module>', 'In[1]:2 in <module>')\n"


def test_a_redacted_file_has_the_lines_but_not_their_keys(tmp_path):
    (tmp_path / "job.py").write_text(
        "import heapgraph, numpy\nkept = {}\nkept['a secret'] = numpy.ones(9999)\n"
        "heapgraph.snapshot(redact=True).save('file')\nloaded = heapgraph.load('file')\n"
        "print(loaded.retainers(loaded.storages()[0]).cut[0].to_dict()['stored_at'])"
    )
    assert run_program("job.py", cwd=tmp_path).stdout == "['job.py:3 in <module>']\n"
    assert b"a secret" not in (tmp_path / "file").read_bytes()
