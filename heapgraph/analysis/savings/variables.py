"""Finds the variables and attributes through which a program has an object, and their uses."""

from typing import NamedTuple

from heapgraph._wording import printable
from heapgraph.analysis.index.authorship import package_of, top_package
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.plumbing import enters_plumbing
from heapgraph.analysis.savings.program import ATTRIBUTE_READS, NameUse, ProgramCode
from heapgraph.analysis.source.hops import Hop, HopKind, hop_of
from heapgraph.analysis.source.stored_at import sites_that_stored
from heapgraph.graph.schema import Action, Kind, Trait
from heapgraph.graph.search import ids

MAX_OBJECTS = 50  # between an object and its variables
WRITES = {
    HopKind.VARIABLE: (Action.STORE_LOCAL,),
    HopKind.GLOBAL: (Action.STORE_GLOBAL, Action.STORE_NAME),
    HopKind.ATTRIBUTE: (Action.STORE_ATTRIBUTE,),
}


class Variable(NamedTuple):
    """A local, a global or an attribute that has an object, or a container with that in it."""

    edge: int
    hop: Hop
    key: str = ""  # of the container's entry that leads to the object, if that is a string
    entry: int = -1  # the edge of that entry

    def spelled(self, heap: Heap, *, with_key: bool = False) -> str:
        """Spell it by its name, after its owner's class if it is an attribute."""
        owner = heap.graph.type_name(self.hop.owner).rpartition(".")[2]
        is_attribute = self.hop.kind is HopKind.ATTRIBUTE
        name = f"{owner}.{self.hop.name}" if is_attribute else self.hop.name
        return printable(f"{name}[{self.key!r}]" if with_key and self.key else name)


def variables_with(heap: Heap, node: int) -> list[Variable]:
    """List all the variables that lead to an object, parameters last; none if more holds it.

    It looks through containers, read-only fields, and torch's own objects, such as a scheduler.
    """
    graph, found, waiting = heap.graph, list[Variable](), [(node, "", -1)]
    inner_packages = (*heap.rules.operator_packages, "builtins")
    for inner, key, entry in waiting:  # grows as containers are met
        edges = heap.links.edges_into(ids(inner), MAX_OBJECTS + 1)
        if heap.root[inner] or max(len(waiting), len(edges)) > MAX_OBJECTS:
            return []
        edges = edges[heap.is_rooted[heap.sources[edges]] & ~enters_plumbing(graph, edges)]
        for edge in edges.tolist():
            hop = hop_of(heap, edge)
            is_attribute, package = hop.kind is HopKind.ATTRIBUTE, package_of(heap, hop.owner)
            if hop.kind is HopKind.ENTRY:
                above = hop.owner, hop.name, edge
            elif is_attribute and (package in inner_packages or graph.kind(edge) == Kind.FIELD):
                above = hop.owner, "", -1
            elif hop.kind in WRITES and package not in heap.rules.training_packages:
                found.append(Variable(edge, hop, key, entry))
                continue
            else:
                return []
            if above not in waiting:
                waiting.append(above)
    return sorted(found, key=lambda each: _is_parameter(heap, each))


def _is_parameter(heap: Heap, variable: Variable) -> bool:
    """Tell whether a variable has its value from a caller, rather than from a line of its own."""
    return all(each.line == each.function.line for each in sites_that_stored(heap, variable.edge))


def package_with(heap: Heap, variable: Variable) -> str:
    """Name the package of the module or the class that has a variable; nothing for a local."""
    owner = variable.hop.owner
    if heap.graph.has_trait(owner, Trait.MODULE):
        return top_package(heap.graph.label(owner))
    return package_of(heap, owner) if variable.hop.kind is HopKind.ATTRIBUTE else ""


def _outermost(qualified_name: str) -> str:
    return qualified_name.partition(".<locals>")[0]


def _local_uses(program: ProgramCode, hop: Hop, actions: tuple[Action, ...]) -> list[NameUse]:
    """Find the uses of a local variable, in its function and in those that may share it."""
    scope = _outermost(program.heap.graph.position(hop.owner).function)
    packages = {each.package for each in program.functions_named(scope)}
    uses = (use for package in packages for use in program.uses(hop.name, actions, package))
    return [use for use in uses if _outermost(use.function.qualified_name) == scope]


def writes_of(program: ProgramCode, variable: Variable) -> list[NameUse]:
    """Find the instructions that assign to a variable."""
    hop = variable.hop
    if hop.kind is HopKind.VARIABLE:
        return _local_uses(program, hop, WRITES[hop.kind])
    return program.uses(hop.name, WRITES[hop.kind], package_with(program.heap, variable))


def mentions_of(program: ProgramCode, variable: Variable) -> list[NameUse]:
    """Find the instructions that load a variable."""
    hop, package = variable.hop, package_with(program.heap, variable)
    if hop.kind is HopKind.VARIABLE:
        return _local_uses(program, hop, (Action.LOAD_LOCAL,))
    if hop.kind is HopKind.ATTRIBUTE:  # a string may be for getattr()
        return program.uses(hop.name, (*ATTRIBUTE_READS, Action.CONSTANT), package)
    module = program.heap.graph.label(hop.owner)
    from_outside = program.uses(hop.name, ATTRIBUTE_READS, package)
    from_outside = [use for use in from_outside if use.function.module not in (module, "")]
    return program.uses(hop.name, (Action.LOAD_GLOBAL,), package) + from_outside


def _takes_other_entry(program: ProgramCode, use: NameUse, key: str) -> bool:
    """Tell whether a use of a dict only takes the entry under a string other than `key`."""
    code = program.code(use.function)[use.at + 1 : use.at + 5]
    code = [each for each in code if each.action != Action.NULL]
    if len(code) < 2 or not key:
        return False
    first, second = code[:2]
    if first.action == Action.LOAD_ATTRIBUTE and first.name == "get":
        constant = second
    elif second.action in (Action.LOAD_ITEM, Action.DELETE_ITEM):
        constant = first
    else:
        return False
    return constant.action == Action.CONSTANT and bool(constant.argument) and constant.name != key


def _empties(program: ProgramCode, use: NameUse) -> bool:
    code = program.code(use.function)[use.at + 1 : use.at + 2]
    return any(each.action == Action.LOAD_ATTRIBUTE and each.name == "clear" for each in code)


def reads_of(program: ProgramCode, variable: Variable) -> list[NameUse]:
    """Find the uses of a variable that may lead to the object that it was found for."""
    uses = (use for use in mentions_of(program, variable) if not _empties(program, use))
    return [use for use in uses if not _takes_other_entry(program, use, variable.key)]


def is_still_used(program: ProgramCode, variable: Variable, uses: list[NameUse]) -> bool:
    """Tell whether any of a variable's uses may yet be reached while it has its present value."""
    if variable.hop.kind is not HopKind.VARIABLE:
        return program.may_run(uses)
    own = [use for use in uses if "<locals>" not in use.function.qualified_name]
    inner = [use for use in uses if use not in own]
    return any(program.is_ahead(use, variable.hop.name) for use in own) or program.may_run(inner)
