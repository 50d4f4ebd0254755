"""Imports point one way."""

import ast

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
LIVE = {"capture", "adapters"}
MAY_IMPORT = {
    "results": set(),
    "analysis": {"results"},
    "render": {"results"},
    "export": ANSWERS,
    "capture": set(),
    "adapters": {"capture"},
    "_background": LIVE,
    "_snapshot": LIVE | ANSWERS | {"export"},
    "checks": ANSWERS | {"capture", "_snapshot"},
    "notebook": ANSWERS | {"_snapshot"},
    "watch": LIVE | ANSWERS | {"_snapshot"},
    "timelines": ANSWERS | {"_snapshot"},
    "jobs": LIVE | {"_snapshot", "_background", "timelines"},
    "peaks": LIVE | ANSWERS | {"_snapshot", "jobs"},
    "distributed": LIVE | ANSWERS | {"_snapshot", "jobs"},
    "cli": ANSWERS | {"capture", "_snapshot", "timelines", "jobs"},
    "__main__": {"cli"},
}
# The folders of analysis/. Each may import only those before it.
ANALYSIS = [
    "index",
    "source",
    "paths",
    "models",
    "cuts",
    "retainers",
    "cycles",
    "holders",
    "host",
    "diff",
    "modules",
    "fragmentation",
    "peak",
    "overview",
]
ANALYSIS += ["leaks", "timeline", "report"]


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
