"""Finds the text of a diagnosis's lines in source files, where those are there and unchanged."""

import ast
import os
import tokenize
from pathlib import Path

from heapgraph._wording import printable
from heapgraph.graph.arrays import Metadata
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import CodeLine, Problem
from heapgraph.system.family import lineage_of
from heapgraph.system.procfs import root_of

MAX_LINES = 3  # of one problem
MAX_FILE_BYTES = 2**21


def _names_on_line(tree: ast.AST, line: int) -> set[str]:
    """Return the variables and attributes that a line of source names."""
    nodes = (node for node in ast.walk(tree) if getattr(node, "end_lineno", 0) == line)
    return {
        node.id if isinstance(node, ast.Name) else node.attr
        for node in nodes
        if isinstance(node, ast.Name | ast.Attribute)
    }


def _text_in(path: Path, wanted: CodeLine, created: float) -> str | None:
    """Return a line's text, unless the file is newer than the snapshot or the line another now.

    A file may also have been changed between its import and the snapshot. Then the line seldom
    still has the names that its bytecode has.
    """
    try:
        status = path.stat()
        if not path.is_file() or status.st_mtime > created or status.st_size > MAX_FILE_BYTES:
            return None
        with tokenize.open(path) as stream:
            text = stream.read()
        names = _names_on_line(ast.parse(text), wanted.line)
    except (OSError, SyntaxError, ValueError, RecursionError):  # the line is given without its text
        return None
    # A private name is stored with its class's before it.
    is_same = all(name.endswith(tuple(names)) for name in wanted.names)
    lines = text.split("\n")[wanted.line - 1 : wanted.line]
    return printable(lines[0].strip(), 160) if lines and is_same else None


def add_source_text(problems: list[Problem], facts: Metadata) -> None:
    """Fill in the text of the first lines of a process's problems.

    While the process runs, its files are read as it sees them, which may be in a container.
    """
    is_running = facts.lineage and lineage_of(facts.pid, 1) == facts.lineage[:1]
    root = root_of(facts.pid) if is_running else ""
    folders = [*(root + each if os.path.isabs(each) else each for each in facts.folders), "."]
    for details in map(details_of, problems):
        for wanted in details.code[:MAX_LINES]:
            paths = [Path(folder, wanted.file) for folder in folders]
            is_file = wanted.file.endswith(".py") and not facts.redacted
            texts = (_text_in(path, wanted, facts.created) for path in paths if is_file)
            if text := next(filter(None, texts), None):
                details.source[wanted.place] = text
