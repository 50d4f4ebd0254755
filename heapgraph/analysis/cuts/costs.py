"""How unlikely each reference is to be the mistake. The cut is the set with the least total cost.

References that accumulate or outlive their use are cheap; an object's own parts are dear. Only the
order of the numbers matters, and roughly how many of one outweigh another.
"""

import math
import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from heapgraph.analysis.index import naming
from heapgraph.analysis.index.authorship import is_users, package_of
from heapgraph.analysis.index.classes import class_names, library_of_callable
from heapgraph.analysis.index.fingerprints import MOST_RECORD_KEYS
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.keepers import MOST_NESTING, holder_of, keeper_of
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.analysis.index.plumbing import is_plumbing
from heapgraph.analysis.index.steps import step_ending_in
from heapgraph.graph.schema import DROPPABLE, ENTRIES, KIND_MASK, Array, Kind, Root, Trait, kinds
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, is_among
from heapgraph.libraries.table import matches

KNOWN_LEAK = 10
HOOK = 50
KEPT_BY_LIBRARY = 60  # which has a call that lets go
STORED_EXCEPTION = 80
STALE_NAME = 85
ENTRY = 100  # less a little for each doubling of the container
TENSOR_FIELD = 140
GRADIENT = 200
ATTRIBUTE = 250
RECORD_FIELD = 260
CLOSURE_VARIABLE = 280
VARIABLE = 300
GENERATOR_VARIABLE = 310
SELF = 600
IN_USE = 1_400  # by a library's running call, which no answer marks
LIBRARY_DETAIL = 1_500
LASTING = 5_000
OWN_PART = 10_000
DEFINITION = 100_000
IMPOSSIBLE = math.inf

ACCUMULATES = re.compile(
    r"cache|history|queue|pending|scheduled|callback|handler|listener|registry|buffer|memo", re.I
)
OUTLIVES = re.compile(r"(^|_)(last|prev|previous|old|cached|saved|stashed|debug|parent|owner)(_|$)")
MOST_KEYS = 1000
MOST_PRICED = 2000  # references of one loop

Edit = tuple[int, int]  # a container; or a kind of object, and one of its names


class Costs:
    """Prices the references of one heap. The names that libraries use come from their tables."""

    def __init__(self, heap: Heap, in_use: Array | None = None) -> None:
        """`in_use` has the objects that the user is known to go on with."""
        self._heap, self._graph = heap, heap.graph
        self._in_use = ids() if in_use is None else in_use
        self._rules = heap.rules
        self._known: dict[tuple[int, ...], float] = {}

    def sparing(self, objects: Array) -> "Costs":
        """The same costs, but with these objects in use too."""
        return Costs(self._heap, appended(self._in_use, objects))

    def whole_objects(self, cut: Array) -> Array:
        """The user's own objects that a cut drops by an ordinary variable or attribute."""
        graph, targets = self._graph, self._graph.indices[cut].tolist()
        return ids(
            *(
                node
                for node, (cost, _) in zip(targets, self.priced(cut), strict=True)
                if cost >= ATTRIBUTE
                and (graph.has_trait(node, Trait.RECORD) or is_users(self._heap, node))
            )
        )

    def priced(self, edges: Array) -> Iterator[tuple[float, Edit]]:
        """Each edge's cost, and the edit to the code that would drop it and others like it."""
        graph, sources = self._graph, self._heap.sources[edges]
        is_entry = graph.is_kind(edges, ENTRIES) & ~is_plumbing(graph, sources)
        # A string key can decide the cost, but not in a dict so large that it is plainly data.
        key_counts = graph.is_kind(edges, kinds(Kind.KEY)) & (graph.length_of(sources) < MOST_KEYS)
        columns = [
            np.where(is_entry, sources, graph.descriptor[sources]),
            np.where(is_entry, -1, graph.names[edges].astype(np.int64)),
            np.where(key_counts, edges, -1),
            graph.type_of(graph.indices[edges]),
            graph.names[edges] & KIND_MASK,
            is_among(graph.indices[edges], self._in_use),
        ]
        # Edges that agree in all the columns cost the same, so only one of them is judged.
        for edge, row in zip(edges.tolist(), np.column_stack(columns).tolist(), strict=True):
            alike = owner, name, *_ = tuple(row)
            if alike not in self._known:
                cost = self._heap.remembered("cost", edge, partial(self._judge, edge))
                self._known[alike] = max(cost, LASTING) if row[-1] else cost
            yield self._known[alike], (owner, name)

    def cheapest_in_loop(self, loop: Array) -> int | None:
        """The edge of a loop to drop, if any can be; of equals the last, which points back.

        A finished frame's variable cannot be assigned, but it is what the code should delete.
        """
        edges = loop[::-1][:MOST_PRICED]
        costs = np.array([cost for cost, _ in self.priced(edges)], float)
        costs[self._graph.is_kind(edges, kinds(Kind.DEAD_VARIABLE))] = VARIABLE
        return int(edges[costs.argmin()]) if costs.min() < IMPOSSIBLE else None

    def _judge(self, edge: int) -> float:
        heap, graph = self._heap, self._graph
        if not graph.is_kind(edge, DROPPABLE):
            return IMPOSSIBLE
        step = step_ending_in(heap, edge)
        owner, target = int(heap.sources[step[0]]), int(graph.indices[edge])
        kind, name = graph.kind(edge), naming.edge_text(heap, edge)
        if kind == Kind.NATIVE_ATTRIBUTE:
            return LIBRARY_DETAIL if self._is_held_by_graph_alone(owner) else GRADIENT
        if (kept := keeper_of(heap, edge)) and kept.keeper.advice:
            return KEPT_BY_LIBRARY
        if self._rules.lasting_types and {*class_names(heap, target)} & {
            *self._rules.lasting_types
        }:
            return LASTING
        if kind in (Kind.VARIABLE, Kind.CLOSURE):
            return self._variable(owner, name, target)
        if len(step) > 1 and graph.kind(step[-2]) == Kind.PARTS:
            return ATTRIBUTE if self._has_history(target) else OWN_PART
        if kind == Kind.ATTRIBUTE or (kind == Kind.KEY and len(step) > 1):
            return self._attribute(owner, name, target)
        if len(step) > 1:  # a context variable's value, which contexts share
            return LIBRARY_DETAIL
        return self._entry(edge, owner, name, target)

    def _has_history(self, node: int) -> bool:
        graph = self._graph
        referents = graph.indices[graph.indptr[node] : graph.indptr[node + 1]]
        return bool(graph.has_trait(referents, Trait.AUTOGRAD).any())

    def _is_library_closure(self, node: int) -> bool:
        """Whether it is a closure that a library has handed out, and that no module names."""
        is_closure = not self._heap.hubs[node] and self._graph.has_trait(node, Trait.FUNCTION)
        return bool(is_closure and library_of_callable(self._heap, node))

    def _is_inside_library_object(self, node: int) -> bool:
        """Whether it is held by a library's private attribute, as an iterator's dataset is."""
        heap = self._heap
        if heap.via[node] < 0 or self._graph.has_trait(node, Trait.MODEL):
            return False
        step = step_ending_in(heap, int(heap.via[node]))
        holder, name = int(heap.sources[step[0]]), naming.step_name(heap, step)
        is_private = name.startswith("._") and not name.startswith(".__")
        return is_private and not heap.hubs[holder] and not is_users(heap, holder)

    def _variable(self, owner: int, name: str, target: int) -> float:
        graph, root = self._graph, self._heap.root[owner]
        # A cell's content is the variable; ".0" is the compiler's, in a generator expression.
        if graph.has_trait(target, Trait.PLUMBING) or name.startswith("."):
            return DEFINITION
        if root == Root.LIBRARY_FRAME:
            return IN_USE
        if self._is_library_closure(owner):
            return LIBRARY_DETAIL
        if name == "self":
            return SELF
        if graph.has_trait(owner, Trait.FUNCTION):
            return CLOSURE_VARIABLE
        return VARIABLE if root == Root.USER_FRAME else GENERATOR_VARIABLE

    def _attribute(self, owner: int, name: str, target: int) -> float:
        heap, graph, rules = self._heap, self._graph, self._rules
        if matches(rules.leaking_names, name):
            return KNOWN_LEAK
        if heap.root[owner] == Root.LIBRARY_MODULE and matches(rules.leaking_globals, name):
            return KNOWN_LEAK
        if heap.hubs[target] and graph.has_trait(owner, Trait.MODULE | Trait.CLASS):
            return DEFINITION
        errors = Trait.EXCEPTION | Trait.TRACEBACK
        if graph.has_trait(target, errors) and not graph.has_trait(owner, errors):
            is_detail = name.startswith("_") and not is_users(heap, owner)
            return ATTRIBUTE if is_detail else STORED_EXCEPTION
        if graph.has_trait(owner, Trait.MODULE):
            return LIBRARY_DETAIL if heap.root[owner] == Root.LIBRARY_MODULE else VARIABLE
        if graph.has_trait(owner, Trait.FRAME) or graph.type_name(owner) in rules.suspended_types:
            return STALE_NAME  # a stale copy in locals()
        is_part = graph.has_trait(target, Trait.PARAMETER) or matches(rules.weight_names, name)
        if is_part or graph.has_trait(owner, Trait.OPTIMIZER):
            return OWN_PART
        public = not name.startswith("_")
        if (
            is_users(heap, owner)
            or graph.has_trait(owner, Trait.RECORD)
            or (public and graph.has_trait(owner, Trait.MODEL | Trait.TENSOR | Trait.FUNCTION))
        ):
            if OUTLIVES.search(name) and graph.length_of(target) < 0:
                return STALE_NAME
            return SELF if self._is_inside_library_object(owner) else ATTRIBUTE
        return LIBRARY_DETAIL

    def _is_bookkeeping(self, owner: int) -> bool:
        """Whether its containers are a library's alone."""
        module = f"{self._graph.type_module(owner)}."
        return any(module.startswith(f"{each}.") for each in self._rules.bookkeeping_modules)

    def _is_nameless(self, container: int) -> bool:
        """Whether it is, or is in, an iterator's or extension's own, which Python cannot name."""
        heap, graph = self._heap, self._graph
        for _ in range(MOST_NESTING):
            if (edge := heap.via[container]) < 0 or is_plumbing(graph, heap.sources[edge]):
                break
            is_of_cpp = graph.has_trait(heap.sources[edge], Trait.NATIVE_HOLDER)
            if is_of_cpp or graph.names[edge] == Kind.INTERNAL:
                return True
            if not graph.has_trait(container := heap.sources[edge], Trait.CONTAINER):
                break
        return False

    def _is_held_by_graph_alone(self, tensor: int) -> bool:
        referrers = self._heap.sources[self._heap.links.edges_into(ids(tensor), MOST_KEYS)]
        is_inner = self._graph.has_trait(referrers, Trait.AUTOGRAD | Trait.NATIVE_HOLDER | ARRAYS)
        return bool(len(referrers) and is_inner.all() and not self._heap.root[tensor])

    def _is_kept_on_model(self, owner: int, name: str, target: int) -> bool:
        """Whether it is a plain tensor in a public container of a layer or of a tensor."""
        graph = self._graph
        is_plain = graph.has_trait(target, ARRAYS) and not graph.has_trait(target, Trait.PARAMETER)
        is_public = not name.startswith("_") and graph.has_trait(owner, Trait.MODEL | Trait.TENSOR)
        return bool(is_plain and is_public)

    def _entry(self, edge: int, container: int, key: str, target: int) -> float:
        heap, graph, rules = self._heap, self._graph, self._rules
        owner, name = holder_of(heap, container)
        is_numbered = graph.kind(edge) == Kind.KEY_LITERAL
        if matches(rules.leaking_names, key):
            return KNOWN_LEAK
        if is_numbered and matches(rules.leaking_containers, name):
            return KNOWN_LEAK
        if is_numbered and matches(rules.hook_containers, name):
            is_inner = graph.has_trait(owner, Trait.AUTOGRAD) and self._is_library_closure(target)
            is_inner |= matches(rules.own_namespaces, library_of_callable(heap, target))
            return LIBRARY_DETAIL if is_inner else HOOK  # the user has no handle on a library's
        if matches(rules.private_containers, name) or self._is_bookkeeping(owner):
            return LIBRARY_DETAIL
        if graph.has_trait(owner, Trait.OPTIMIZER):
            return OWN_PART
        if self._is_nameless(container):
            return LIBRARY_DETAIL
        if matches(rules.weight_names, key):
            return SELF  # a state dict goes as a whole
        accumulates = ACCUMULATES.search(name)
        if not accumulates and self._is_library_closure(owner):
            return LIBRARY_DETAIL
        is_open = accumulates or self._is_kept_on_model(owner, name, target)
        if not is_open and not graph.has_trait(owner, Trait.MODULE | Trait.FRAME):
            package = package_of(heap, owner)
            if (
                package != "builtins"
                and package == package_of(heap, target)
                and not is_users(heap, owner)
            ):
                return LIBRARY_DETAIL  # a library's object, made of others of its own
        is_plain = package_of(heap, container) in rules.plain_packages
        if not is_plain and graph.kind(edge) == Kind.KEY and not is_users(heap, container):
            return LIBRARY_DETAIL  # a field of a library's result
        length = max(int(graph.length_of(container)), 1)
        if key.isidentifier() and length <= MOST_RECORD_KEYS and not accumulates:
            return TENSOR_FIELD if graph.has_trait(target, ARRAYS) else RECORD_FIELD
        return ENTRY - min(length.bit_length(), 10)
