"""Looks up the functions in a graph, and interprets only those that a question needs."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.source.interpreter import Instruction, Interpreter
from heapgraph.analysis.source.places import Place, StoredFunction, StoreSite
from heapgraph.graph.places import is_text
from heapgraph.graph.schema import Action, Array, FunctionColumn, InstructionColumn, Storing
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, distinct

MAX_INSTRUCTIONS = 50_000  # of one function; a longer one is generated, and takes seconds
ADDED_BY_PYTEST = "@py"  # starts variables in an assert that it has rewritten, with more names
NAMING = {each for each in Action if each.name.startswith(("LOAD_", "STORE_", "DELETE"))}


class CodeIndex(Hidden):
    """The code that a graph has stored, by the names in it."""

    def __init__(self, heap: Heap) -> None:
        self._graph, self._detaching_calls = heap.graph, heap.rules.detaching_calls
        self._bounds = appended(
            heap.graph.functions[:, FunctionColumn.START], len(heap.graph.instructions)
        )
        self._names = np.ascontiguousarray(heap.graph.instructions[:, InstructionColumn.NAME])
        self._strings: dict[int, str] = {}
        self._mentions: dict[str, list[StoredFunction]] = {}
        self._sites: dict[int, list[StoreSite]] = {}
        self._returned: dict[int, list[Place]] = {}

    def _string(self, text: int) -> str:
        if text not in self._strings:
            self._strings[text] = self._graph.string(text)
        return self._strings[text]

    def _function(self, row: int) -> StoredFunction:
        file, module, name, line, has_run, _ = self._graph.functions[row].tolist()
        file, module, name = map(self._string, (file, module, name))
        return StoredFunction(row, file, module, name, bool(has_run), line)

    @cached_property
    def _texts(self) -> np.ndarray:
        return distinct(self._names)

    @cached_property
    def _rows_by_name(self) -> dict[str, list[int]]:
        """The rows of the functions by their own names, and of methods by their class's too."""
        found = defaultdict(list)
        for row, text in enumerate(self._graph.functions[:, FunctionColumn.NAME].tolist()):
            scope, _, name = self._string(text).rpartition(".")
            found[name].append(row)
            found[f"{scope}."].append(row)
        return found

    def named(self, name: str) -> list[StoredFunction]:
        """Return the functions and methods that are defined under this name."""
        return list(map(self._function, self._rows_by_name.get(name, ())))

    def methods_of(self, qualified_class: str) -> list[StoredFunction]:
        return self.named(f"{qualified_class}.")

    def mentioning(self, name: str) -> list[StoredFunction]:
        """Return the functions whose code has a variable, an attribute or a key of this name."""
        if name not in self._mentions:
            texts = self._texts[is_text(self._graph, self._texts, name)]
            rows = distinct(ids(), *(np.flatnonzero(self._names == text) for text in texts))
            owners = distinct(np.searchsorted(self._bounds, rows, side="right") - 1)
            owners = owners[(owners >= 0) & (owners < len(self._graph.functions))]
            self._mentions[name] = list(map(self._function, owners.tolist()))
        return self._mentions[name]

    def _rows_of(self, function: StoredFunction) -> Array:
        """Return a function's rows of the instructions' table; none if they are too many."""
        start, end = self._bounds[function.row : function.row + 2].tolist()
        return self._graph.instructions[start : end if end - start <= MAX_INSTRUCTIONS else start]

    def instructions_of(self, function: StoredFunction) -> list[Instruction]:
        return [
            Instruction(action, argument, effect, line, self._string(name))
            for action, argument, effect, line, name in self._rows_of(function).tolist()
        ]

    def names_on_line(self, site: StoreSite) -> frozenset[str]:
        """Return the variables and attributes that a site's function names on the site's line."""
        code = self.instructions_of(site.function) if site.function.row >= 0 else []
        named = [each for each in code if each.line == site.line and each.action in NAMING]
        if any(each.name.startswith(ADDED_BY_PYTEST) for each in named):
            named = [each for each in named if each.action == Action.LOAD_LOCAL]
        return frozenset(each.name for each in named if each.name.isidentifier())

    def parameters_of(self, function: StoredFunction) -> list[str]:
        rows = self._rows_of(function)
        is_parameter = rows[:, InstructionColumn.ACTION] == int(Action.PARAMETER)
        return list(map(self._string, rows[is_parameter, InstructionColumn.NAME].tolist()))

    def sites_of(self, function: StoredFunction) -> list[StoreSite]:
        """Return all the stores and calls of a function."""
        if function.row not in self._sites:
            code = self.instructions_of(function)
            interpreter = Interpreter(function, code, self._detaching_calls)
            self._sites[function.row] = interpreter.sites()
            self._returned[function.row] = interpreter.returned
        return self._sites[function.row]

    def returned_by(self, function: StoredFunction) -> list[Place]:
        """Return the places whose values a function may return."""
        self.sites_of(function)
        return list(dict.fromkeys(self._returned[function.row]))

    def calls(self, name: str) -> list[StoreSite]:
        """Return every call of a function or a method of this name."""
        sites = (site for function in self.mentioning(name) for site in self.sites_of(function))
        return [site for site in sites if site.how is Storing.CALL and site.value.called == name]
