"""Compiles again the code that is gone once it has run: a notebook's cells, and modules' bodies."""

import ast
import inspect
import marshal
from pathlib import Path
from types import CodeType
from typing import NamedTuple

from heapgraph._guard import Hidden
from heapgraph.system.cpython import warning_filters
from heapgraph.system.introspect import member, namespace_of

COMPILED_AS = "<finished code, for heapgraph>"
QUIET = ("ignore", None, Warning, COMPILED_AS, 0)


class NotebookCell(NamedTuple):
    """The source of a notebook's cell."""

    title: str  # as its prompt has it
    lines: list[str]


class ModuleBody(NamedTuple):
    """The statements of a module that are outside its functions."""

    path: str
    functions: frozenset[tuple[str, int]]  # the name and first line of those that are alive


def cells() -> dict[str, NotebookCell]:
    """Return the cells that IPython has run, by the file name that each was compiled under."""
    shell = member("IPython.core.interactiveshell", "InteractiveShell", "_instance")
    numbers = namespace_of(namespace_of(shell).get("compile")).get("_filename_map")
    sources = member("linecache", "cache")
    if type(numbers) is not dict or type(sources) is not dict:
        return {}
    entries = [(name, number, sources.get(name, ())) for name, number in list(numbers.items())]
    return {
        name: NotebookCell(f"In[{n}]", entry[2]) for name, n, entry in entries if len(entry) > 2
    }


def _compiled(text: str | bytes) -> list[CodeType]:
    """Compile source text, and return its code object and all nested ones; none if it is invalid.

    Warnings are suppressed, since they were shown when it ran.
    """
    filters = warning_filters()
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


def _lost_code(source: NotebookCell | ModuleBody) -> list[CodeType]:
    """Compile a cell or a module's body again, and return the code objects that were lost.

    Returns none if the module's file is gone, or has changed so that its functions have moved.
    """
    if isinstance(source, NotebookCell):
        return _compiled("".join(source.lines))
    try:
        codes = _compiled(Path(source.path).read_bytes())
    except OSError:
        return []
    is_same = source.functions <= {(code.co_name, code.co_firstlineno) for code in codes}
    return [code for code in codes if is_same and not code.co_flags & inspect.CO_OPTIMIZED]


class CompiledCache(Hidden):
    """What the last snapshot has compiled again. It refers to nothing of the user's."""

    def __init__(self) -> None:
        # Marshalled, so that a walk meets one object for each.
        self.by_source: dict[int, bytes] = {}


CACHE = CompiledCache()


def _cache_key(source: NotebookCell | ModuleBody) -> int:
    if isinstance(source, ModuleBody):
        return hash((source.path, max(source.functions, default=None)))
    return hash((source.title, id(source.lines), len(source.lines)))


def code_of(sources: list[NotebookCell | ModuleBody | None]) -> list[list[CodeType]]:
    """Return the lost code objects of each source, compiling only those that are new."""
    known, CACHE.by_source = CACHE.by_source, {}
    found: list[list[CodeType]] = []
    for source in sources:
        if source is None:
            found.append([])
            continue
        key = _cache_key(source)
        CACHE.by_source[key] = known.get(key) or marshal.dumps(_lost_code(source))
        found.append(marshal.loads(CACHE.by_source[key]))
    return found
