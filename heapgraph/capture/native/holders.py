"""Makes nodes and edges of the C++ objects and variables that hold a search's targets."""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from heapgraph.capture.findings import Findings, NewNode
from heapgraph.capture.native.ownership import Evidence, Hold, Ownership, RootGraph, Trust
from heapgraph.capture.native.pointers import PointerGraph
from heapgraph.capture.native.root_kind import RootKind
from heapgraph.capture.native.roots import RootColumn, SearchRoots
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import CPP_REFERENCE, Array, Kind, Trait
from heapgraph.libraries.registry import ALL_RULES
from heapgraph.libraries.table import matches
from heapgraph.system.cxx.block_types import BlockTypes
from heapgraph.system.elf.loaded import constants, demangler

OWNERS = (*(holder.name for holder in ALL_RULES.native_holders), *ALL_RULES.owning_types)
FINAL_OWNERS = tuple(holder.name for holder in ALL_RULES.native_holders if holder.advice)
WITH_CONTAINERS = tuple(each.name for each in ALL_RULES.native_holders if each.only_in_containers)
ROOT_TYPES = {
    RootKind.STATIC: "static variable",
    RootKind.THREAD_LOCAL: "thread-local variable",
    RootKind.STACK: "stack",
}
TRUST_IN_NODES = {RootKind.TRAVERSED_NODE: Trust.DOUBTFUL, RootKind.NURSE: Trust.OWNS}
SHARED_OBJECT = re.compile(r"std::_Sp_counted_\w+<(?:const )?([^<,*]+?)(?: const)?(?:[<,*].*)")
MAX_GUESSED_STEPS = 6
MAX_RECORD_BYTES = (
    2048  # bytes; a larger variable is an array, whose unused slots keep stale pointers
)


class _NamedRoot(NamedTuple):
    origin: RootKind
    key: int  # a node, or a variable's address
    name: str = ""
    trust: Trust = Trust.UNKNOWN


def plain_name(name: str) -> str:
    """Strip a C++ name of template arguments, parameters, lambdas and anonymous namespaces."""
    name = name.replace("(anonymous namespace)::", "").partition("::{lambda")[0]
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)|\[[^]]*\]", "", name)) != name:
        name = shorter
    return name.removesuffix(" const")


class HolderTracer:
    """Traces the C++ owners of a search's targets. `counts` has each target's unexplained users."""

    def __init__(
        self,
        graph: Graph,
        findings: Findings,
        roots: SearchRoots,
        found: PointerGraph,
        counts: Array,
        has_weak_users: Array,
    ) -> None:
        self._findings, self._libraries = findings, roots.libraries
        self._graph = graph
        self._nodes: dict[int, int] = {}  # by place
        self._demangled = demangler(roots.libraries)
        self._names = {"": ""}  # by mangled name
        self._types = BlockTypes(found.starts, len(counts), constants(roots.libraries))
        numbers, self._roots = self._number_roots(roots, found, len(counts))
        origins = np.array([root.origin for root in self._roots], np.int64)
        trust = np.array([root.trust for root in self._roots], np.int64)
        is_known = self._types.where(lambda mangled: matches(OWNERS, self._name(mangled)))
        numbered = RootGraph(numbers, origins, trust)
        self._ownership = Ownership(found, counts, numbered, self._types, is_known)
        self._has_weak_users = set(np.flatnonzero(has_weak_users).tolist())

    def _number_roots(
        self, roots: SearchRoots, found: PointerGraph, targets: int
    ) -> tuple[Array, list[_NamedRoot]]:
        """List the distinct roots that have a pointer. Also returns each pointer's root, or -1."""
        numbers, numbered = np.full(len(found.sources), -1), dict[_NamedRoot, int]()
        inside = np.flatnonzero(found.sources < 0)
        rows, addresses = -1 - found.sources[inside], found.addresses[inside]
        is_variable = roots.rows[rows, RootColumn.KIND] <= RootKind.THREAD_LOCAL
        variables = iter(roots.variables(rows[is_variable], addresses[is_variable]))
        described = np.column_stack([roots.rows[rows][:, RootColumn.KIND :], inside, addresses])
        for number, owner, at, address in described.tolist():
            origin = RootKind(number)
            root = _NamedRoot(origin, owner, "", TRUST_IN_NODES.get(origin, Trust.UNKNOWN))
            if origin is RootKind.STACK:
                root = _NamedRoot(origin, owner, "of a running C++ function", Trust.DOUBTFUL)
            elif origin <= RootKind.THREAD_LOCAL:
                start, symbol = next(variables)
                library = self._libraries[owner].name
                name = self._name(symbol) or f"in {library}"
                place = int(found.targets[at])
                is_stale = matches(WITH_CONTAINERS, name) and (
                    place < targets or self._types.name(place)
                )
                if is_stale or matches(ALL_RULES.unowning_variables, name):
                    continue
                is_doubtful = address - start >= MAX_RECORD_BYTES or matches(
                    ALL_RULES.own_libraries, library
                )
                trust = Trust.DOUBTFUL if is_doubtful else Trust.UNKNOWN
                root = _NamedRoot(
                    origin, start, name, Trust.OWNS if matches(OWNERS, name) else trust
                )
            numbers[at] = numbered.setdefault(root, len(numbered))
        return numbers, list(numbered)

    def _name(self, mangled: str) -> str:
        """Demangle the name of a type or a variable. A shared_ptr's block gets its object's."""
        if mangled not in self._names:
            # A variable of C may be spelled like a mangled type, as `i` is.
            name = self._demangled(mangled) if len(mangled) > 2 else mangled
            shared = SHARED_OBJECT.fullmatch(name)
            self._names[mangled] = plain_name(shared[1] if shared else name)
        return self._names[mangled]

    def _type_name(self, place: int) -> str:
        return self._name(self._types.name(place))

    def _node(self, place: int) -> int:
        """Return the graph's node for a place or a root, after adding one if it has none."""
        findings, number = self._findings, place - self._ownership.first_root
        root = self._roots[number] if number >= 0 else None
        if root is not None and root.origin not in ROOT_TYPES:
            return root.key
        if place not in self._nodes:
            kind = self._type_name(place) if root is None else ROOT_TYPES[root.origin]
            node = self._nodes[place] = findings.add_node(NewNode(0, kind, "", Trait.NATIVE_HOLDER))
            if root is not None:
                findings.add_rows("labels", node, findings.text(root.name))
                findings.unexplained.append(node)
        return self._nodes[place]

    def add(self, targets: list[int]) -> list[bool]:
        """Add nodes and edges for the targets' holders, and return which targets are explained.

        `targets` has the node of each.
        """
        findings, ownership, first = self._findings, self._ownership, self._findings.node_count
        self._nodes |= enumerate(targets)
        waiting, is_explained = list(range(len(targets))), []
        met, edges, guesses = set(waiting), dict[tuple[int, int], None](), []
        for place in waiting:  # grows as owners are met
            is_final = matches(FINAL_OWNERS, self._type_name(place))
            holds = (
                None
                if is_final
                else ownership.confirmed_holds(place, place in self._has_weak_users)
            )
            if holds and place < len(targets) and any(map(self._is_stray, holds)):
                holds = None
            is_explained.append(holds is not None)
            if holds is None:
                node = self._node(place)
                if place >= len(targets):
                    findings.unexplained.append(node)
                guesses += [] if is_final else self._guess(place)
            for owner, between, _ in holds or ():
                above = self._type_name(owner)
                named = [block for block in between if self._type_name(block) not in ("", above)]
                edges |= dict.fromkeys(pairwise(map(self._node, (owner, *named, place))))
                if owner < ownership.first_root and owner not in met:
                    met.add(owner)
                    waiting.append(owner)
        name = findings.text(CPP_REFERENCE)
        findings.add_table("edges", [(*edge, Kind.NATIVE, name) for edge in edges])
        findings.add_table("possible", guesses)
        findings.add_rows("searched", np.arange(first, findings.node_count))
        return is_explained[: len(targets)]

    def _is_stray(self, hold: Hold) -> bool:
        """Return whether a pointer is in an unlisted object of a library whose holders are listed.

        Such a library has so many objects that a stale pointer in one will fit any target. A known
        holder vouches for its own fields and containers, but not for those of its objects.
        """
        if typed := list(filter(None, map(self._type_name, hold.between))):
            return matches(ALL_RULES.own_namespaces, typed[-1]) and not matches(OWNERS, typed[-1])
        number = hold.owner - self._ownership.first_root
        name = self._type_name(hold.owner)
        if number >= 0 and (root := self._roots[number]).origin not in ROOT_TYPES:
            is_walked = root.key < self._graph.object_count
            name = self._graph.type_module(root.key) if is_walked else ""
        return hold.evidence is Evidence.ANY and matches(ALL_RULES.own_namespaces, name)

    def _guess(self, place: int) -> list[tuple[int, int, int]]:
        """Return the row of "possible" for a place's likeliest holder, in a list, or no row."""
        if not (path := self._ownership.best_guess(place)):
            return []
        names = list(dict.fromkeys(filter(None, map(self._type_name, path[1:]))))
        text = self._findings.text("\n".join(names[-MAX_GUESSED_STEPS:]))
        return [(self._node(path[0]), self._node(place), text)]
