"""Chooses the code to store: all that has run, and what may matter of the user's other code."""

import re
from collections import Counter
from collections.abc import Mapping
from types import CodeType
from typing import NamedTuple

from heapgraph.capture._walker import code_by_file
from heapgraph.capture.code import finished
from heapgraph.capture.python.roots import OWN_FOLDER, is_installed_file, is_users_file
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.schema import Trait

TYPED_IN = re.compile(r"<(string|stdin(-\d+)?|python-input-\d+)>")
GENERATED = ("__create_fn__", "<lambda>")  # by dataclasses and namedtuple, as "<string>" too
MAX_UNCALLED = 2_000  # functions that seem never to have run
MAX_BODY_LINES = 5_000  # of the files that are compiled again, as far as their functions tell
MAX_LINES_WITH_INSTALLED = 1_500  # lower, since most processes have that many that do not matter
LINES_AFTER_FUNCTIONS = 50  # a guess at a file's length beyond the start of its last function
MAX_PROGRAM_MODULES = 60  # an installed package with more is taken for a library


class SourceFile(NamedTuple):
    """The code of one file, or of one cell of a notebook."""

    path: str
    module: str  # nothing if no module has this file
    called: list[CodeType]
    uncalled: list[CodeType]  # or called only as what torch.compile has made of it
    lost: finished.NotebookCell | finished.ModuleBody | None = None  # to be compiled again


def select_code(walked: WalkedHeap, modules: Mapping[str, str]) -> list[SourceFile]:
    """Sort the walk's code objects by file. `modules` has the name of each module by its file."""
    cells = finished.cells()
    is_typed_in = not any(name == "__main__" and path[:1] != "<" for path, name in modules.items())
    files = {path: SourceFile(cell.title, "", [], [], cell) for path, cell in cells.items()}
    for path, (called, uncalled) in code_by_file(walked.objects_with(Trait.CODE)).items():
        if is_typed_in and TYPED_IN.fullmatch(path):
            called, uncalled = _without_generated(called), _without_generated(uncalled)
        elif path in cells or not _is_source_file(path, modules):
            continue
        files[path] = SourceFile(path, modules.get(path, ""), called, uncalled)
    _add_module_bodies(files, modules)
    _limit_uncalled(list(files.values()))
    return list(files.values())


def _without_generated(codes: list[CodeType]) -> list[CodeType]:
    return [code for code in codes if not code.co_qualname.startswith(GENERATED)]


def _is_source_file(path: str, modules: Mapping[str, str]) -> bool:
    """Return whether a path is a module's or a script of the user's, and not heapgraph's own."""
    is_known = path in modules or is_users_file(path)
    return is_known and path.endswith(".py") and not path.startswith(OWN_FOLDER)


def _bodies_by_priority(modules: Mapping[str, str]) -> list[tuple[str, bool]]:
    """List the files whose top-level code may be wanted, and whether each is installed.

    The user's come first, outermost first. Of the installed ones, a program's own are likeliest to
    be in a small package, and to have finished their import last, after all that they depend on.
    """
    users = sorted(
        (name.count("."), name, path) for path, name in modules.items() if is_users_file(path)
    )
    packages = [name.partition(".")[0] for name in modules.values()]
    sizes = Counter(packages)
    installed = [
        (path, True)
        for path, package in zip(modules, packages, strict=True)
        if sizes[package] <= MAX_PROGRAM_MODULES and is_installed_file(path)
    ]
    return [(path, False) for _, _, path in users] + installed[::-1]


def _add_module_bodies(files: dict[str, SourceFile], modules: Mapping[str, str]) -> None:
    """Note which modules to compile again, as many as is quick."""
    spent = 0
    for path, is_installed in _bodies_by_priority(modules):
        limit = MAX_LINES_WITH_INSTALLED if is_installed else MAX_BODY_LINES
        if spent + LINES_AFTER_FUNCTIONS > limit or not _is_source_file(path, modules):
            continue
        file = files.get(path) or SourceFile(path, modules[path], [], [])
        codes = file.called + file.uncalled
        lines = max((code.co_firstlineno for code in codes), default=0) + LINES_AFTER_FUNCTIONS
        if spent + lines <= limit and all(code.co_name != "<module>" for code in codes):
            alive = frozenset((code.co_name, code.co_firstlineno) for code in codes)
            files[path], spent = file._replace(lost=finished.ModuleBody(path, alive)), spent + lines


def _limit_uncalled(files: list[SourceFile]) -> None:
    """Leave out the uncalled functions of the largest packages, such as a library's checkout."""
    counts = Counter[str]()
    for file in files:
        counts[file.module.partition(".")[0]] += len(file.uncalled)
    while counts.total() > MAX_UNCALLED:
        del counts[counts.most_common(1)[0][0]]
    for file in files:
        if file.module.partition(".")[0] not in counts:
            file.uncalled.clear()
