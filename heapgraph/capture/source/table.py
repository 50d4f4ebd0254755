"""Makes the table of store sites for the user's code that is alive."""

import pickle
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import PurePath
from types import CodeType
from typing import NamedTuple

import numpy as np

from heapgraph._failures import explain_with_place, must_raise
from heapgraph._guard import Hidden
from heapgraph._wording import counted
from heapgraph.capture.builder import GraphBuilder
from heapgraph.capture.findings import Findings, table
from heapgraph.capture.roots import is_users_file
from heapgraph.capture.source import finished
from heapgraph.capture.source.bytecode import may_have_run
from heapgraph.capture.source.interpreter import Interpreter
from heapgraph.capture.source.linking import Function, linked_sites
from heapgraph.capture.walked import InspectColumn, Walked
from heapgraph.graph.layout import TABLES as LAYOUTS
from heapgraph.graph.layout import Holds
from heapgraph.graph.schema import Array, StoreSiteColumn, Trait
from heapgraph.graph.sets import is_among
from heapgraph.libraries import TABLES

STORING_CALLS = frozenset(
    call for each in TABLES for keeper in each.keepers for call in keeper.filled_by
)
TYPED_IN = re.compile(r"<(string|stdin(-\d+)?|python-input-\d+)>")
GENERATED = ("__create_fn__", "<lambda>")  # by dataclasses and namedtuple, as "<string>" too
FILE_NAME = 5  # the position of co_filename among the edges of a code object
MOST_LINE_BYTES = 2**20  # of all functions' tables of lines: about 6,000 functions
MOST_BODY_LINES = 20_000  # of the files that are compiled again, as far as their functions tell
UNREADABLE = "The bytecode of {} could not be read ({}), so stored_at may miss lines."
TEXT_COLUMNS = LAYOUTS["store_sites"].columns_of(Holds.TEXT)


class Code(NamedTuple):
    """A code object, a cell or a module's body, and where it is from."""

    source: CodeType | finished.Cell | finished.Body
    file: str
    module: str


class Kept(Hidden):
    """What earlier snapshots have worked out. It refers to nothing of the user's."""

    def __init__(self) -> None:
        self.functions: dict[int, bytes] = {}  # each pickled, so that a walk meets one object
        # A key, the rows, and their texts. A forked child gives up the pages of an array.
        self.table = (0, b"", "")


KEPT = Kept()


def users_code(walked: Walked, modules: Mapping[str, str]) -> list[Code]:
    """`modules` has the name of each of the user's modules, by its file."""
    rows = np.flatnonzero(walked.rows[:, InspectColumn.TRAITS] & Trait.CODE)
    graph, notebook = walked.graph, finished.cells()
    # A file's functions share the string that is its name, so only one of them is asked.
    nodes = walked.rows[rows, InspectColumn.NODE]
    edges = graph.indptr[nodes] + FILE_NAME
    is_whole = edges < graph.indptr[nodes + 1]  # a walk that gave up on a part has no edges there
    rows, names = rows[is_whole], graph.indices[edges[is_whole]]
    distinct, firsts = np.unique(names, return_index=True)
    paths = [walked.objects[row].co_filename for row in rows[firsts].tolist()]
    is_typed_in = not any(name == "__main__" and path[:1] != "<" for path, name in modules.items())
    wanted = [type(p) is str and _is_wanted(p, is_typed_in) and p not in notebook for p in paths]
    found = [Code(cell, cell.title, "") for cell in notebook.values()]
    for row in rows[is_among(names, distinct[wanted])].tolist():
        code = walked.objects[row]
        if code.co_filename[0] != "<" or not code.co_qualname.startswith(GENERATED):
            module = modules.get(code.co_filename, "")
            found.append(Code(code, code.co_filename, module))
    found = _within_limit(found)
    return found + _bodies(found, modules)


def _bodies(alive: list[Code], modules: Mapping[str, str]) -> list[Code]:
    """The bodies of the modules that have finished running, those nearest the top first."""
    functions: dict[str, set[tuple[str, int]]] = defaultdict(set)
    for source, file, _ in alive:
        if isinstance(source, CodeType):
            functions[file].add((source.co_name, source.co_firstlineno))
    found, room = [], MOST_BODY_LINES
    for path, module in sorted(modules.items(), key=lambda item: (item[1].count("."), item[1])):
        room -= max((line for _, line in functions[path]), default=0) + 50
        is_running = any(name == "<module>" for name, _ in functions[path])
        if room >= 0 and path.endswith(".py") and is_users_file(path) and not is_running:
            found.append(Code(finished.Body(path, frozenset(functions[path])), path, module))
    return found


def _is_wanted(path: str, is_typed_in: bool) -> bool:
    if path.startswith("<"):
        return is_typed_in and bool(TYPED_IN.fullmatch(path))
    return path.endswith(".py") and is_users_file(path)


def _within_limit(found: list[Code]) -> list[Code]:
    """Leave out the largest packages, such as a checkout of a library, if all would take long."""
    sizes = Counter[str]()
    for source, _, module in found:
        if isinstance(source, CodeType):
            sizes[module.partition(".")[0]] += len(source.co_linetable)
    while len(sizes) > 1 and sizes.total() > MOST_LINE_BYTES:
        ((package, _),) = sizes.most_common(1)
        del sizes[package]
        found = [code for code in found if code.module.partition(".")[0] != package]
    return found


def _key(code: Code) -> int:
    """Tells one piece of code from another that has come to have its address."""
    source = code.source
    if isinstance(source, finished.Body):
        return hash((code.file, code.module, max(source.functions, default=None)))
    if isinstance(source, finished.Cell):
        return hash((code.file, id(source.lines), len(source.lines)))
    names = (source.co_names, source.co_qualname, source.co_firstlineno, source.co_linetable)
    return hash((id(source), code.file, code.module, names))


def _short_path(path: str, module: str) -> str:
    """A file's path from the folder that its package is in."""
    parts = PurePath(path).parts
    return "/".join(parts[-(module.count(".") + 1 + (parts[-1] == "__init__.py")) :])


def _read(key: int, code: Code) -> list[Function]:
    codes = [code.source] if isinstance(code.source, CodeType) else finished.code_of(code.source)
    file = _short_path(code.file, code.module)
    return [
        Function(file, code.module, each.co_qualname, Interpreter(each, STORING_CALLS).sites(), key)
        for each in codes
    ]


def _tabulate(functions: list[Function]) -> tuple[Array, str]:
    """The rows, and their texts with a NUL between each two. The last column has the code's key."""
    texts, rows = {"": 0}, []
    functions.sort(key=lambda function: (function.file, function.qualified_name))
    for (place, how, value, line, loop_line, _), function, scope in linked_sites(functions):
        words = (place.last_name, place.text, place.keys, value, function.file, function.name)
        words += (scope.module, scope.qualified_name)  # type: ignore[assignment]
        numbers = [texts.setdefault(word.replace("\0", ""), len(texts)) for word in words]
        rows.append((*numbers, place.base, how, line, loop_line, function.key))
    return table(list(dict.fromkeys(rows)), len(StoreSiteColumn)), "\0".join(texts)


def add_store_sites(builder: GraphBuilder, findings: Findings, codes: list[Code]) -> None:
    """Add the table. Code that cannot be read is counted in a note."""
    by_key = {_key(code): code for code in codes}
    key, raw, texts = KEPT.table
    rows = np.frombuffer(raw, np.int64).reshape(-1, len(StoreSiteColumn))
    if key != (new_key := hash(frozenset(by_key))):
        known, functions, failures = KEPT.functions, {}, []
        for number, code in by_key.items():
            try:
                functions[number] = known.get(number) or pickle.dumps(_read(number, code))
            except (LookupError, ValueError) as error:  # bytecode that no compiler has made
                if must_raise(error):
                    raise
                failures.append(explain_with_place(error))
        rows, texts = _tabulate([f for data in functions.values() for f in pickle.loads(data)])
        KEPT.functions = functions
        if failures:
            findings.notes.append(
                UNREADABLE.format(counted(len(failures), "function"), failures[0])
            )
        else:
            KEPT.table = new_key, rows.tobytes(), texts
    numbers = np.array(list(map(builder.text, texts.split("\0"))), np.int64)
    builder.store_sites = rows.copy()
    builder.store_sites[:, TEXT_COLUMNS] = numbers[rows[:, TEXT_COLUMNS]]
    builder.store_sites[:, StoreSiteColumn.HAS_RUN] = ~is_among(rows[:, -1], _never_run(by_key))


def _never_run(by_key: Mapping[int, Code]) -> list[int]:
    """The keys of the functions that have not been called."""
    sources = ((key, code.source) for key, code in by_key.items())
    return [key for key, each in sources if isinstance(each, CodeType) and not may_have_run(each)]
