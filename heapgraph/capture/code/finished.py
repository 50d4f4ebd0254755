"""Compiles again the code that is gone once it has run: a notebook's cells, and modules' bodies."""

import ast
import inspect
import sys
import warnings
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

COMPILED_AS = "<finished code, for heapgraph>"
QUIET = ("ignore", None, Warning, COMPILED_AS, 0)


class Cell(NamedTuple):
    title: str  # as its prompt has it
    lines: list[str]


class Body(NamedTuple):
    """The statements of a module that are outside its functions."""

    path: str
    functions: frozenset[tuple[str, int]]  # the name and first line of those that are alive


def _field(owner: object, name: str) -> Any:
    """An entry of an object's own namespace, read past any hook that its class has."""
    try:
        return object.__getattribute__(owner, "__dict__").get(name)
    except AttributeError:
        return None


def cells() -> dict[str, Cell]:
    """By the name of the file that each was compiled as."""
    shell_type = _field(sys.modules.get("IPython.core.interactiveshell"), "InteractiveShell")
    shell = vars(type)["__dict__"].__get__(shell_type).get("_instance") if shell_type else None
    numbers = _field(_field(shell, "compile"), "_filename_map")
    sources = _field(sys.modules.get("linecache"), "cache")
    if type(numbers) is not dict or type(sources) is not dict:
        return {}
    entries = [(name, number, sources.get(name, ())) for name, number in list(numbers.items())]
    return {name: Cell(f"In[{n}]", entry[2]) for name, n, entry in entries if len(entry) > 2}


def _compiled(text: str | bytes) -> list[CodeType]:
    """The code, and all that is nested in it. Nothing if it has a mistake.

    Its warnings were shown when it ran.
    """
    filters = vars(warnings)["filters"]
    filters.insert(0, QUIET)
    try:
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        codes: list[CodeType] = [compile(text, COMPILED_AS, "exec", flags, dont_inherit=True)]
    except (SyntaxError, ValueError, RecursionError):
        return []
    finally:
        filters[:] = [entry for entry in filters if entry is not QUIET]
    for each in codes:  # grows as nested functions are met
        codes += [inner for inner in each.co_consts if type(inner) is CodeType]
    return codes


def code_of(source: Cell | Body) -> list[CodeType]:
    """Nothing for a module whose file is gone, or has changed so that its functions have moved."""
    if isinstance(source, Cell):
        return _compiled("".join(source.lines))
    try:
        codes = _compiled(Path(source.path).read_bytes())
    except OSError:
        return []
    is_same = source.functions <= {(code.co_name, code.co_firstlineno) for code in codes}
    return [code for code in codes if is_same and not code.co_flags & inspect.CO_OPTIMIZED]
