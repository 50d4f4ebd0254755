"""`stored_at` and `called_from` through helpers and libraries, wherever the code is installed."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support import run_python

import heapgraph

PROGRAMS = Path(__file__).with_name("programs")
FILES = ("service.py", "toolkit.py")
pytestmark = pytest.mark.xdist_group("called_from")


def lines_that(verb):
    return {
        size: f"{file}:{number}"
        for file in FILES
        for number, line in enumerate((PROGRAMS / file).read_text().splitlines(), 1)
        if (match := re.search(rf"# {verb} ([\d ]+)$", line))
        for size in map(int, match[1].split())
    }


STORES, PASSES = lines_that("stores"), lines_that("passes")


@pytest.fixture(scope="module", params=["src", "site-packages"])
def snapshot(request, tmp_path_factory):
    """The service's saved snapshot. Its source is gone by the time that it is loaded."""
    root = tmp_path_factory.mktemp("service")
    for file, folder in zip(FILES, (request.param, "site-packages"), strict=True):
        (root / folder).mkdir(exist_ok=True)
        shutil.copy(PROGRAMS / file, root / folder)
    source = """
        import heapgraph, sys
        sys.path[:0] = "src", "site-packages"
        import service
        for name in sys.argv[1:]:
            getattr(service, name)()
        heapgraph.snapshot().save("file")
    """
    steps = re.findall(r"^def ((?:by|through)_\w+)", (PROGRAMS / FILES[0]).read_text(), re.M)
    run_python(source, *steps, cwd=root)
    for folder in {request.param, "site-packages"}:
        shutil.rmtree(root / folder)
    return heapgraph.load(root / "file")


def lines_on_the_path(snapshot, size):
    """Map the first line of each reference to the array of this size to that reference."""
    (storage,) = (each for each in snapshot.storages() if each.nbytes == size)
    references = snapshot.retainers(storage).paths[0].references
    return {each.stored_at[0].partition(" in ")[0]: each for each in references if each.stored_at}


@pytest.mark.parametrize("size", STORES)
def test_the_store_and_the_call_that_passed_the_value(size, snapshot):
    found = lines_on_the_path(snapshot, size)
    assert STORES[size] in found
    callers = [line.partition(" in ")[0] for line in found[STORES[size]].called_from]
    assert callers[:1] == ([PASSES[size]] if size in PASSES else [])
    assert not (set(callers) - {PASSES.get(size)}) & set(PASSES.values())


def test_a_line_that_removes_is_no_store(snapshot):
    assert len(lines_on_the_path(snapshot, 1005)[STORES[1005]].stored_at) == 1


def test_an_installed_line_has_its_version_and_the_answer_has_the_caller(snapshot):
    reference = lines_on_the_path(snapshot, 1010)[STORES[1010]]
    assert reference.stored_at == (f"{STORES[1010]} in _enqueue (toolkit 1.2.3)",)
    assert json.loads(json.dumps(reference.to_dict()))["called_from"] == [*reference.called_from]
    (storage,) = (each for each in snapshot.storages() if each.nbytes == 1002)
    assert f"called from {PASSES[1002]} in by_key" in str(snapshot.retainers(storage))


def test_no_string_of_the_code_is_saved_unless_it_is_a_key(tmp_path):
    (tmp_path / "job.py").write_text(
        "import heapgraph\ndef log_in(): return len('hunter' '2')\nlog_in()\n"
        "heapgraph.snapshot().save('file')"
    )
    run_python("import heapgraph, job", cwd=tmp_path)
    saved = (tmp_path / "file").read_bytes()
    assert b"log_in" in saved and b"hunter2" not in saved


def test_a_missing_line_is_explained():
    output = run_python("""
        import heapgraph, numpy, types
        box = types.SimpleNamespace()
        vars(box)["hidden".upper()] = numpy.ones(9999)
        snapshot = heapgraph.snapshot()
        print(*snapshot.retainers(snapshot.storages()[0]).notes)
    """)
    assert "No line is given" in output.stdout and "'HIDDEN'" in output.stdout


def test_a_context_variable_for_each_object_is_marked_where_it_is_made(tmp_path):
    (tmp_path / "job.py").write_text(
        "import contextvars, heapgraph, numpy\n"
        "def resolve():\n"
        "    contextvars.ContextVar('parent').set(numpy.ones(9999))\n"
        "context = contextvars.Context()\n"
        "for _ in range(5): context.run(resolve)\n"
        "snapshot = heapgraph.snapshot()\n"
        "print(snapshot.retainers(snapshot.holders()[0]))"
    )
    output = run_python("import heapgraph, job", cwd=tmp_path).stdout
    assert "drop these; stored at job.py:3 in resolve" in output and "reset(" in output


def test_a_librarys_call_of_a_namesake_is_no_call_of_the_programs_function():
    run_python("""
        import functools, typing, heapgraph, numpy
        typing.List[int]  # runs a call of typing's own `cached`
        @functools.cache
        def cached(number):
            return numpy.ones(1000)
        def fill():
            cached(1)
        fill()
        snapshot = heapgraph.snapshot()
        (path,) = snapshot.retainers(snapshot.at("__main__.cached > (cache)[*]")).paths
        assert [line.split()[-1] for line in path.marked.called_from] == ["fill"], path
    """)
