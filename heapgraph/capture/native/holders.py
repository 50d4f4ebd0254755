"""Makes nodes and edges of the C++ objects and variables that hold a search's targets."""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from heapgraph.capture.findings import Findings, NewNode, table
from heapgraph.capture.native.block_types import BlockTypes
from heapgraph.capture.native.libraries import constants, demangler
from heapgraph.capture.native.origin import Origin
from heapgraph.capture.native.ownership import Evidence, Hop, Ownership, RootGraph, Trust
from heapgraph.capture.native.pointers import Pointers
from heapgraph.capture.native.roots import RootColumn, Roots
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import CPP_REFERENCE, Array, Kind, Trait
from heapgraph.libraries import TABLES
from heapgraph.libraries.table import matches, merged

RULES = merged(TABLES)
OWNERS = (*(holder.name for holder in RULES.native_holders), *RULES.owning_types)
FINAL_OWNERS = tuple(holder.name for holder in RULES.native_holders if holder.advice)
WITH_CONTAINERS = tuple(each.name for each in RULES.native_holders if each.only_in_containers)
ROOT_TYPES = {
    Origin.STATIC: "static variable",
    Origin.THREAD_LOCAL: "thread-local variable",
    Origin.STACK: "stack",
}
TRUST_IN_NODES = {Origin.TRAVERSED_NODE: Trust.DOUBTFUL, Origin.NURSE: Trust.OWNS}
SHARED_OBJECT = re.compile(r"std::_Sp_counted_\w+<(?:const )?([^<,*]+?)(?: const)?(?:[<,*].*)")
MOST_GUESSED_STEPS = 6
TABLE_DEPTH = 4  # blocks from a variable to an entry of its table: a record, buckets, two links
LARGEST_RECORD = 2048  # bytes; a larger variable is an array, whose unused slots keep old pointers


class _Root(NamedTuple):
    origin: Origin
    key: int  # a node, or a variable's address
    name: str = ""
    trust: Trust = Trust.UNKNOWN


def plain_name(name: str) -> str:
    """A C++ name without template arguments, parameters, lambdas and anonymous namespaces."""
    name = name.replace("(anonymous namespace)::", "").partition("::{lambda")[0]
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)|\[[^]]*\]", "", name)) != name:
        name = shorter
    return name.removesuffix(" const")


class Holders:
    """The owners that lead to the targets of some pointers, which have these `counts`."""

    def __init__(
        self,
        graph: Graph,
        findings: Findings,
        roots: Roots,
        found: Pointers,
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
        origins, trust = table([(root.origin, root.trust) for root in self._roots], 2).T
        is_known = self._types.where(lambda mangled: matches(OWNERS, self._name(mangled)))
        numbered = RootGraph(numbers, origins, trust)
        self._ownership = Ownership(found, counts, numbered, self._types, is_known)
        self._has_weak_users = set(np.flatnonzero(has_weak_users).tolist())

    def _number_roots(
        self, roots: Roots, found: Pointers, targets: int
    ) -> tuple[Array, list[_Root]]:
        """The root of each pointer that is in one, or -1; and the roots."""
        numbers, numbered = np.full(len(found.sources), -1), dict[_Root, int]()
        inside = np.flatnonzero(found.sources < 0)
        rows, addresses = -1 - found.sources[inside], found.addresses[inside]
        is_variable = roots.rows[rows, RootColumn.ORIGIN] <= Origin.THREAD_LOCAL
        variables = iter(roots.variables(rows[is_variable], addresses[is_variable]))
        described = np.column_stack([roots.rows[rows][:, RootColumn.ORIGIN :], inside, addresses])
        for number, owner, at, address in described.tolist():
            origin = Origin(number)
            root = _Root(origin, owner, "", TRUST_IN_NODES.get(origin, Trust.UNKNOWN))
            if origin is Origin.STACK:
                root = _Root(origin, owner, "of a running C++ function", Trust.DOUBTFUL)
            elif origin <= Origin.THREAD_LOCAL:
                start, symbol = next(variables)
                library = self._libraries[owner].name
                name = self._name(symbol) or f"in {library}"
                place = int(found.targets[at])
                is_old = matches(WITH_CONTAINERS, name) and (
                    place < targets or self._types.name(place)
                )
                if is_old or matches(RULES.unowning_variables, name):
                    continue
                is_doubtful = address - start >= LARGEST_RECORD or matches(
                    RULES.own_libraries, library
                )
                trust = Trust.DOUBTFUL if is_doubtful else Trust.UNKNOWN
                root = _Root(origin, start, name, Trust.OWNS if matches(OWNERS, name) else trust)
            numbers[at] = numbered.setdefault(root, len(numbered))
        return numbers, list(numbered)

    def _name(self, mangled: str) -> str:
        """What a type or a variable is called. A shared_ptr's block is called by its object."""
        if mangled not in self._names:
            # A variable of C may be spelled like a mangled type, as `i` is.
            name = self._demangled(mangled) if len(mangled) > 2 else mangled
            shared = SHARED_OBJECT.fullmatch(name)
            self._names[mangled] = plain_name(shared[1] if shared else name)
        return self._names[mangled]

    def _type_name(self, place: int) -> str:
        return self._name(self._types.name(place))

    def _node(self, place: int) -> int:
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
        """Add the holders of the first places, which have these nodes. Says which are explained."""
        findings, ownership, first = self._findings, self._ownership, self._findings.node_count
        self._nodes |= enumerate(targets)
        waiting, is_explained = list(range(len(targets))), []
        met, edges, guesses = set(waiting), dict[tuple[int, int], None](), []
        for place in waiting:  # grows as owners are met
            is_final = matches(FINAL_OWNERS, self._type_name(place))
            hops = (
                None if is_final else ownership.confirmed_hops(place, place in self._has_weak_users)
            )
            if hops and place < len(targets) and any(map(self._is_stray, hops)):
                hops = None
            is_explained.append(hops is not None)
            if hops is None:
                findings.unexplained += [self._node(place)] * (place >= len(targets))
                guesses += [] if is_final else self._guess(place)
            for owner, between, _ in hops or ():
                above = self._type_name(owner)
                named = [block for block in between if self._type_name(block) not in ("", above)]
                edges |= dict.fromkeys(pairwise(map(self._node, (owner, *named, place))))
                if owner < ownership.first_root and owner not in met:
                    met.add(owner)
                    waiting.append(owner)
        name = findings.text(CPP_REFERENCE)
        findings.add_rows("edges", *table(list(edges), 2).T, Kind.NATIVE, name)
        findings.add_rows("possible", *table(guesses, 3).T)
        findings.add_rows("searched", np.arange(first, findings.node_count))
        return is_explained[: len(targets)]

    def _is_stray(self, hop: Hop) -> bool:
        """Whether a hop's pointer is in a library whose true holders are all known, and not in one.

        Such a library has so many objects that some old word in one will fit any target. A known
        holder vouches for its own fields and containers, but not for those of its objects.
        """
        if typed := list(filter(None, map(self._type_name, hop.between))):
            return matches(RULES.own_namespaces, typed[-1]) and not matches(OWNERS, typed[-1])
        number = hop.owner - self._ownership.first_root
        name = self._type_name(hop.owner)
        if number >= 0 and (root := self._roots[number]).origin not in ROOT_TYPES:
            is_walked = root.key < self._graph.object_count
            name = self._graph.type_module(root.key) if is_walked else ""
        return hop.evidence is Evidence.ANY and matches(RULES.own_namespaces, name)

    def _guess(self, place: int) -> list[tuple[int, int, int]]:
        """A row for the likeliest holder, with the types on the way to the place as its text."""
        if not (path := self._ownership.best_guess(place)):
            return []
        names = list(dict.fromkeys(filter(None, map(self._type_name, path[1:]))))
        text = self._findings.text(" > ".join(names[-MOST_GUESSED_STEPS:]))
        return [(self._node(path[0]), self._node(place), text)]

    def variables_holding(self, place: int) -> str:
        """The names of the variables whose tables point to a place, whether or not they own it."""
        numbers = self._ownership.roots_near(place, TABLE_DEPTH) - self._ownership.first_root
        return " ".join(self._roots[number].name for number in numbers.tolist())
