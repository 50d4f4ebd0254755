"""Fills in a graph's tables of functions and of their instructions."""

import os
from collections.abc import Iterable
from pathlib import PurePath

import numpy as np

from heapgraph._failures import explain
from heapgraph._wording import counted
from heapgraph.capture.builder import GraphBuilder
from heapgraph.capture.code import finished
from heapgraph.capture.code.selection import SourceFile
from heapgraph.capture.findings import Findings
from heapgraph.capture.python.roots import is_installed_file
from heapgraph.graph._labels import find_texts
from heapgraph.graph.schema import Action, Array, FunctionColumn, InstructionColumn
from heapgraph.graph.sets import appended
from heapgraph.graph.tables import table
from heapgraph.system._process import list_folder
from heapgraph.system.bytecode import Translation, translate
from heapgraph.system.introspect import member

UNREADABLE = "The bytecode of {} could not be read ({}), so stored_at may miss lines."
MAX_VERSION_LENGTH = 40
MAX_FOLDERS = 100


def _split_at_import_root(file: SourceFile) -> tuple[str, str]:
    """Split a file's path into the folder that contains its package, and the rest."""
    parts = file.path.split(os.sep)
    depth = file.module.count(".") + (2 if parts[-1] == "__init__.py" else 1)
    return os.sep.join(parts[:-depth]), "/".join(parts[-depth:])


def _text_ids(builder: GraphBuilder, translation: Translation) -> Array:
    """Return the graph's text id for each name of a translation.

    A string constant could be a secret. So it gets an id only if the graph has that text anyway, as
    it has a dict's keys. Otherwise no key can match it, and it need not be known.
    """
    rows, names = translation.instructions, translation.names
    is_constant = rows[:, InstructionColumn.ACTION] == Action.CONSTANT
    is_name = np.zeros(len(names), bool)
    is_name[rows[~is_constant, InstructionColumn.NAME]] = True
    encoded = [name.encode("utf-8", "surrogatepass") for name in names]
    ends = appended(0, np.cumsum(np.fromiter(map(len, encoded), np.int64, len(names))))
    wanted = np.frombuffer(b"".join(encoded), np.uint8)
    ids = find_texts(builder["text"], builder["text_ends"], wanted, ends)
    added = np.flatnonzero(is_name & (ids == 0))
    ids[added] = [builder.text(names[at]) for at in added.tolist()]
    return ids


def add_code(builder: GraphBuilder, findings: Findings, files: list[SourceFile]) -> None:
    """Fill in the tables `functions` and `instructions`. Invalid code is counted in a note."""
    codes, rows = [], []
    for file, recompiled in zip(
        files, finished.code_of([each.lost for each in files]), strict=True
    ):
        path, module = builder.text(_split_at_import_root(file)[1]), builder.text(file.module)
        for has_run, group in ((True, file.called + recompiled), (False, file.uncalled)):
            codes += group
            rows += [
                (path, module, builder.text(code.co_qualname), code.co_firstlineno, has_run, 0)
                for code in group
            ]
    folders = dict.fromkeys(_split_at_import_root(file)[0] for file in files)
    findings.folders = list(filter(None, folders))[:MAX_FOLDERS]
    findings.packages = _package_versions(files)
    translation = translate(codes)
    if failures := translation.failures:
        count = counted(len(failures), "function")
        findings.notes.append(UNREADABLE.format(count, explain(failures[0])))
    functions, instructions = table(rows, FunctionColumn), translation.instructions
    functions[:, FunctionColumn.START] = translation.starts
    names = instructions[:, InstructionColumn.NAME]
    instructions[:, InstructionColumn.NAME] = _text_ids(builder, translation)[names]
    builder.tables |= {"functions": functions, "instructions": instructions}


def _package_versions(files: Iterable[SourceFile]) -> dict[str, str]:
    """Return the version of each installed package that has one of these files, if it says.

    That is its `__version__`, or else what the name of its `.dist-info` folder has.
    """
    versions, distributions = dict[str, str](), dict[str, dict[str, str]]()
    for package, file in {each.module.partition(".")[0]: each for each in files}.items():
        if not package or not is_installed_file(file.path):
            continue
        if type(version := member(package, "__version__")) is not str:
            root, _ = _split_at_import_root(file)
            if root not in distributions:
                folders = (
                    PurePath(name) for name in list_folder(root) if name.endswith(".dist-info")
                )
                distributions[root] = dict(
                    each.stem.lower().partition("-")[::2] for each in folders
                )
            version = distributions[root].get(package.lower())
        if version:
            versions[package] = version[:MAX_VERSION_LENGTH]
    return versions
