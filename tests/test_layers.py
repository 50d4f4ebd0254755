"""Imports point one way, and only `system` knows the operating system and the interpreter."""

import ast
import re
from collections import Counter

import networkx as nx
import pytest
from support import TESTS

ROOT = TESTS.parent
PACKAGE = ROOT / "heapgraph"

# Any part may import these, and each of them only those before it.
BASE = [
    "_version",
    "_guard",
    "_resident",
    "_failures",
    "_wording",
    "graph",
    "libraries",
    "_devices",
]
ANSWERS = {"results", "analysis", "render"}
LIVE = {"system", "capture", "adapters"}
MAY_IMPORT = {
    "results": set(),
    "analysis": {"results"},
    "render": {"results"},
    "export": ANSWERS,
    "system": set(),
    "capture": {"system"},
    "adapters": {"system", "capture"},
    "_background": LIVE,
    "_source_text": {"system", "results"},
    "_snapshot": LIVE | ANSWERS | {"export", "_source_text"},
    "checks": ANSWERS | {"system", "capture", "_snapshot"},
    "notebook": ANSWERS | {"_snapshot", "diagnoses"},
    "watch": LIVE | ANSWERS | {"_snapshot"},
    "timelines": ANSWERS | {"_snapshot"},
    "diagnoses": ANSWERS | {"system", "_source_text", "_snapshot", "checks", "timelines"},
    "jobs": LIVE | {"_snapshot", "_background", "timelines"},
    "peaks": LIVE | ANSWERS | {"_snapshot", "jobs"},
    "distributed": LIVE | ANSWERS | {"_snapshot", "jobs"},
    "cli": ANSWERS | {"system", "capture", "_snapshot", "timelines", "diagnoses", "jobs"},
    "__main__": {"cli"},
}
# The folders of analysis/. Each may import only those before it.
ANALYSIS = [
    "index",
    "source",
    "paths",
    "holders",
    "modules",
    "cuts",
    "retainers",
    "cycles",
    "host",
    "gpu",
    "diff",
    "fragmentation",
    "savings",
    "peak",
    "overview",
]
ANALYSIS += ["leaks", "timeline", "diagnosis", "report"]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def parts_of(folder):
    """The modules and the packages in a folder."""
    modules = [*folder.glob("*.py"), *folder.glob("*.pyx")]
    packages = [path.parent for path in folder.glob("*/__init__.py")]
    return {path.stem for path in modules + packages} - {"__init__"}


def siblings_imported(folder, part):
    prefix = ".".join(folder.relative_to(ROOT).parts) + "."
    paths = [*(folder / part).rglob("*.py"), *folder.glob(f"{part}.py")]
    names = {name for path in paths for name in imports_of(path) if name.startswith(prefix)}
    return {name.removeprefix(prefix).partition(".")[0] for name in names} - {part}


def test_every_part_has_a_rule():
    assert parts_of(PACKAGE) == {*BASE, *MAY_IMPORT}
    assert parts_of(PACKAGE / "analysis") == set(ANALYSIS)


@pytest.mark.parametrize("part", [*BASE, *MAY_IMPORT])
def test_imports_point_one_way(part):
    allowed = BASE[: BASE.index(part)] if part in BASE else [*BASE, *MAY_IMPORT[part]]
    assert siblings_imported(PACKAGE, part) <= set(allowed)


@pytest.mark.parametrize("part", ANALYSIS)
def test_imports_within_analysis_point_one_way(part):
    assert siblings_imported(PACKAGE / "analysis", part) <= set(ANALYSIS[: ANALYSIS.index(part)])


def test_the_system_layer_knows_no_library_table():
    assert siblings_imported(PACKAGE, "system") <= {"_guard", "_failures", "graph"}


def test_the_folders_of_capture_form_no_circle():
    folder = PACKAGE / "capture"
    parts = {part for part in parts_of(folder) if (folder / part).is_dir()}
    edges = [(part, used) for part in parts for used in siblings_imported(folder, part) & parts]
    assert edges and nx.is_directed_acyclic_graph(nx.DiGraph(edges))


def test_c_files_call_one_way():
    """A header belongs to the C file of its name, and must declare only that file's functions."""
    sources = {path.stem: "" for path in ROOT.glob("csrc/*/*")}
    for path in ROOT.glob("csrc/*/*"):
        sources[path.stem] += path.read_text()
    definition = re.compile(r"^\w[^;(\n]*\b(hg_\w+)\([^;{]*\)\s*\{", re.MULTILINE)
    homes = {name: stem for stem, text in sources.items() for name in definition.findall(text)}
    calls = {
        (stem, homes[name])
        for stem, text in sources.items()
        for name in re.findall(r"\b(hg_\w+)\(", text)
        if homes[name] != stem
    }
    assert ("walk", "record") in calls
    assert list(nx.simple_cycles(nx.DiGraph(list(calls)))) == []
    of_system = {path.stem for path in ROOT.glob("csrc/system/*")}
    assert {callee for caller, callee in calls if caller in of_system} <= of_system


def lines_matching(pattern, paths):
    return [
        f"{path.relative_to(ROOT)}:{number}: {line.strip()}"
        for path in paths
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if re.search(pattern, line)
    ]


@pytest.mark.parametrize(
    "pattern",
    [
        pytest.param(r"/proc\b|/sys/fs", id="procfs"),
        pytest.param(r"version_info|hexversion|Python 3\.\d|\b0x030", id="a version of Python"),
        pytest.param(r"^import (dis|opcode)\b|\.opcode\b", id="bytecode"),
        pytest.param(r"__basicsize__|\d \* WORD|WORD \* \d|HEADER [-+] \d", id="a struct offset"),
        pytest.param(r"__getattribute__\(|vars\(type\)", id="a read past hooks"),
    ],
)
def test_only_the_system_layer_mentions(pattern):
    inside = set(PACKAGE.glob("system/**/*.py"))
    assert lines_matching(pattern, inside)
    assert lines_matching(pattern, sorted(set(PACKAGE.rglob("*.py")) - inside)) == []


def test_no_table_is_read_by_the_number_of_a_column():
    assert lines_matching(r"\w\[(:|[a-z_]+), -?\d+\]", sorted(PACKAGE.rglob("*.py"))) == []


def test_no_two_classes_have_the_same_name():
    names = Counter(
        node.name.lstrip("_")
        for path in [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")]
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef)
    )
    assert "Snapshot" in names and [name for name, count in names.items() if count > 1] == []


def test_no_imports_form_a_circle():
    modules = {
        ".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in PACKAGE.rglob("*.py")
    }
    edges = [
        (name, used)
        for name, path in modules.items()
        for full in imports_of(path)
        for used in (full, full.rpartition(".")[0])
        if used in modules
    ]
    assert len(edges) > len(modules)
    assert list(nx.simple_cycles(nx.DiGraph(edges))) == []
