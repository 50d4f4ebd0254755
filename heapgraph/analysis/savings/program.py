"""Finds where a program's code uses a name, and whether that code can still run.

Calls are matched to functions by name. Where that leaves a doubt, the code counts as still to run.
"""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from heapgraph._guard import Hidden
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.savings.flow import instructions_ahead, loops_around
from heapgraph.analysis.source.hops import users_positions
from heapgraph.analysis.source.interpreter import Instruction
from heapgraph.analysis.source.places import StoredFunction
from heapgraph.analysis.source.sites import StoreSiteIndex, is_standard
from heapgraph.graph.labels import Position
from heapgraph.graph.places import labelled
from heapgraph.graph.schema import Action, Array, FunctionColumn, Storing, Trait
from heapgraph.graph.sets import distinct, is_among
from heapgraph.libraries.table import matches

MODULE = "<module>"
COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
VARIABLE_READS = (Action.LOAD_LOCAL, Action.LOAD_GLOBAL)
ATTRIBUTE_READS = (Action.LOAD_ATTRIBUTE,)
CALLS = (Action.CALL, Action.CALL_UNPACKED)
MAX_FUNCTIONS = 300  # among the callers of some code, beyond which anything may run it


class NameUse(NamedTuple):
    """One instruction of a function."""

    function: StoredFunction
    at: int


class Callers(NamedTuple):
    """Some uses, with all the calls that lead to them."""

    uses: list[NameUse]
    is_open: bool  # code that does not name it may call one of their functions


class ProgramCode(Hidden):
    """The stored code of a snapshot, and the lines at which its frames and generators stand."""

    def __init__(self, heap: Heap) -> None:
        self.heap, self._index = heap, heap.derived(StoreSiteIndex).code
        self._code: dict[int, list[Instruction]] = {}
        self.has_code = len(heap.graph.functions) > 0  # and all the top levels that are running
        self.lines: dict[StoredFunction, set[int]] = {}
        users = set(users_positions(heap))
        for _, name, file, line in heap.graph.positions.tolist():
            position = Position(heap.graph.string(name), heap.graph.string(file), line)
            found = self._functions_at(position, is_users=position in users)
            if not found and position in users and position.function == MODULE:
                self.has_code = False
            for function in found:
                self.lines.setdefault(function, set()).add(line)
        self.is_running = self.has_code and bool(users)

    def _functions_at(self, position: Position, *, is_users: bool) -> list[StoredFunction]:
        """Find the code that a frame runs. A cell's has another file name, and is the latest."""
        named = self.functions_named(position.function)
        found = [each for each in named if each.file.rpartition("/")[2] == position.file]
        cells = [each for each in named if matches(self.heap.rules.cell_files, each.file)]
        return cells[-1:] if is_users and not found else found

    def functions_named(self, qualified_name: str) -> list[StoredFunction]:
        named = self._index.named(qualified_name.rpartition(".")[2])
        return [each for each in named if each.qualified_name == qualified_name]

    def functions_called(self, name: str) -> list[StoredFunction]:
        """List the functions of a name that have run, other than torch's and Python's own."""
        return [
            each for each in self._index.named(name) if each.has_run and self._may_be_programs(each)
        ]

    def _may_be_programs(self, function: StoredFunction) -> bool:
        is_operator = function.package in self.heap.rules.operator_packages
        return not is_operator and not is_standard(self.heap, function)

    def code(self, function: StoredFunction) -> list[Instruction]:
        if function.row not in self._code:
            self._code[function.row] = self._index.instructions_of(function)
        return self._code[function.row]

    def is_users(self, function: StoredFunction) -> bool:
        return function.package not in self.heap.libraries

    def users_functions(self) -> list[StoredFunction]:
        """List the functions of the user's that have run."""
        graph, libraries = self.heap.graph, self.heap.libraries
        modules, texts = graph.functions.T[[FunctionColumn.MODULE, FunctionColumn.NAME]]
        own = [
            each
            for each in distinct(modules)
            if graph.string(each).partition(".")[0] not in libraries
        ]
        names = {graph.string(text).rpartition(".")[2] for text in texts[is_among(modules, own)]}
        named = (each for name in sorted(names) for each in self._index.named(name))
        return [each for each in named if each.has_run and self.is_users(each)]

    def _uses_in(
        self, functions: Iterable[StoredFunction], name: str, actions: Collection[int]
    ) -> list[NameUse]:
        return [
            NameUse(function, at)
            for function in functions
            for at, each in enumerate(self.code(function))
            if each.name == name and each.action in actions
        ]

    def uses(self, name: str, actions: Collection[int], package: str = "") -> list[NameUse]:
        """Find the instructions of some kinds with a name, in the user's code and one package's."""
        functions = self._index.mentioning(name)
        wanted = (each for each in functions if self.is_users(each) or each.package == package)
        return self._uses_in(wanted, name, actions)

    def attribute_uses(self, names: Iterable[str]) -> list[NameUse]:
        """Find the reads of some attributes by the user's code, or by a library's that has run."""

        def is_wanted(function: StoredFunction) -> bool:
            return self.is_users(function) or (function.has_run and self._may_be_programs(function))

        return [
            use
            for name in names
            for use in self._uses_in(
                filter(is_wanted, self._index.mentioning(name)), name, ATTRIBUTE_READS
            )
        ]

    def calls_on(self, function: StoredFunction, lines: Collection[int]) -> set[str]:
        """Return the names of what a function calls on some of its lines."""
        sites = (each for each in self._index.sites_of(function) if each.how is Storing.CALL)
        return {site.value.called for site in sites if site.line in lines}

    def _is_body(self, function: StoredFunction) -> bool:
        """Tell whether some code is the top level of a module or a class, which nothing calls."""
        names = (each.action == Action.STORE_NAME for each in self.code(function))
        return function.name == MODULE or any(names)

    def _definitions(self, function: StoredFunction) -> list[NameUse]:
        """Find the place of a comprehension in the function around it."""
        scope = function.qualified_name.rpartition(".")[0].removesuffix(".<locals>")
        outer = self._index.named(scope.rpartition(".")[2] or MODULE)
        return [
            NameUse(each, at)
            for each in outer
            if each.file == function.file
            for at, instruction in enumerate(self.code(each))
            if instruction.line == function.line and instruction.action == Action.ITERATE
        ]

    def calls_of(self, function: StoredFunction) -> Callers:
        """Find the direct calls of a function."""
        if self._is_body(function):
            return Callers([], is_open=False)
        if function.name in COMPREHENSIONS:
            return Callers(self._definitions(function), is_open=False)
        scope, _, name = function.qualified_name.rpartition(".")
        is_method = bool(scope) and not scope.endswith("<locals>")
        if name == "__init__":
            name, is_method = scope.rpartition(".")[2], False
        uses = self.uses(name, ATTRIBUTE_READS, function.package)
        if not is_method:
            uses = [use for use in uses if use.function.file != function.file]
            uses += self.uses(name, VARIABLE_READS, function.package)
        # What closes over a function loads it without calling it.
        calls = [u for u in uses if name in self.calls_on(u.function, [self.line_of(u)])]
        passed = [use for use in uses if use not in calls and not self._is_captured(use)]
        is_entry_point = function in self.lines and not is_method
        is_unused = not (uses or is_method or function.has_run or self._is_registered(function))
        is_open = (bool(passed) or not calls) and not is_unused and function.name != "__init__"
        return Callers(calls, is_open and not is_entry_point)

    @cached_property
    def _function_nodes(self) -> Array:
        return self.heap.graph.nodes_with(Trait.FUNCTION)

    def _is_registered(self, function: StoredFunction) -> bool:
        """Tell whether more than a module refers to a function, as a decorator's table may."""
        heap = self.heap
        nodes = labelled(heap.graph, self._function_nodes, function.qualified_name)
        return not heap.hubs[heap.sources[heap.links.edges_into(nodes)]].all()

    def _is_captured(self, use: NameUse) -> bool:
        """Tell whether a variable is only loaded into the closure of a function being defined."""
        rest = (e for e in self.code(use.function)[use.at :] if e.action != Action.LOAD_LOCAL)
        actions = [each.action for each, _ in zip(rest, range(3), strict=False)]
        return actions == [Action.BUILD, Action.CONSTANT, Action.OTHER]

    def with_callers(self, uses: list[NameUse]) -> Callers:
        """Add to some uses the calls of their functions, and the calls of those in turn."""
        found, seen, is_open = list(uses), set[StoredFunction](), False
        for use in found:  # grows as callers are met
            if len(seen) > MAX_FUNCTIONS:
                return Callers(found, is_open=True)
            if use.function not in seen:
                seen.add(use.function)
                callers = self.calls_of(use.function)
                found += callers.uses
                is_open |= callers.is_open
        return Callers(found, is_open)

    def line_of(self, use: NameUse) -> int:
        return self.code(use.function)[use.at].line

    def loops_around(self, use: NameUse) -> list[range]:
        return loops_around(self.code(use.function), use.at)

    def is_ahead(self, use: NameUse, variable: str = "") -> bool:
        """Tell whether a running function may reach one of its uses, with `variable` unchanged."""
        code = self.code(use.function)
        starts = (self._resuming(code, line) for line in self.lines.get(use.function, ()))
        return any(use.at in instructions_ahead(code, each, variable) for each in starts)

    def _resuming(self, code: list[Instruction], line: int) -> list[int]:
        """List the instructions from which code that stands at a line may go on.

        If the line names a function that is running, it has got as far as the next call.
        """
        own = [at for at, each in enumerate(code) if each.line == line]
        running = {each.name for each in self.lines}
        loads = (at for at in own if code[at].action in VARIABLE_READS + ATTRIBUTE_READS)
        name_at = next((at for at in loads if code[at].name in running), len(code))
        calls = [at for at in own if at > name_at and code[at].action in CALLS]
        return calls[:1] or own

    def may_run(self, uses: list[NameUse]) -> bool:
        """Tell whether any of some uses may still be reached."""
        callers = self.with_callers(uses)
        return callers.is_open or any(map(self.is_ahead, callers.uses))

    def may_recur(self, uses: list[NameUse]) -> bool:
        """Tell whether any of some uses is in a loop, or in a function that a loop may call."""
        callers = self.with_callers(uses)
        return callers.is_open or any(map(self.loops_around, callers.uses))
