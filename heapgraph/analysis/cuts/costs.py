"""Prices each reference by how unlikely it is to be the mistake. The cut has the least total cost.

A price follows from the heap's structure and the libraries' tables. It never depends on where code
is installed, or on the names that a program has chosen.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from heapgraph.analysis.cuts import prices
from heapgraph.analysis.cuts.breaking import reference_to_break
from heapgraph.analysis.index import naming
from heapgraph.analysis.index.authorship import (
    class_names,
    defining_module,
    has_variables,
    is_known_library,
    library_of_callable,
    package_of,
    top_package,
)
from heapgraph.analysis.index.caches import cache_entry
from heapgraph.analysis.index.fingerprints import MAX_RECORD_KEYS
from heapgraph.analysis.index.heap import FRAMES, Heap
from heapgraph.analysis.index.keepers import MAX_NESTING, container_owner, is_hook, keeper_of
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.analysis.index.plumbing import is_plumbing
from heapgraph.analysis.index.steps import are_entries, principal_edge, step_ending_in
from heapgraph.analysis.index.temporaries import copied_references
from heapgraph.analysis.index.tensors import has_autograd_graph
from heapgraph.analysis.paths.ownership import points_to_owner
from heapgraph.graph.schema import DROPPABLE, KEYED, KIND_MASK, Array, Kind, Trait, kinds
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, distinct, is_among
from heapgraph.libraries.table import matches
from heapgraph.results.nodes import Syntax

MAX_DEPTH = 8  # of the objects above an attribute, among which another package's is looked for
MIN_LIKE_KEYS = 3
MAX_KEYS = 1000
MAX_PRICED = 2000  # references of one loop

Edit = tuple[int, int]  # a container; or a kind of object, and one of its names


class DropCosts:
    """Prices the references of one heap. The names that libraries use come from their tables."""

    def __init__(self, heap: Heap, in_use: Array | None = None) -> None:
        """Set up the costs. `in_use` has the objects that the user is known to go on with."""
        self._heap, self._graph = heap, heap.graph
        self._in_use = ids() if in_use is None else in_use
        self._rules = heap.rules
        self._known: dict[tuple[int, ...], float] = {}

    def sparing(self, objects: Array) -> "DropCosts":
        """Return a copy of these costs in which dropping any of `objects` is expensive too."""
        return DropCosts(self._heap, appended(self._in_use, objects))

    def whole_objects(self, cut: Array) -> Array:
        """Return the program's objects that a cut drops whole, by a variable or an attribute."""
        graph = self._graph
        priced = zip(graph.indices[cut].tolist(), self.priced(cut), strict=True)
        ordinary = (n for n, (cost, _) in priced if cost >= prices.ATTRIBUTE)
        return ids(
            *(
                n
                for n in ordinary
                if graph.has_trait(n, Trait.RECORD) or not self._has_library_type(n)
            )
        )

    def priced(self, edges: Array) -> Iterator[tuple[float, Edit]]:
        """Yield each edge's cost, and a key for the code edit that drops it and others like it."""
        graph, sources = self._graph, self._heap.sources[edges]
        is_entry = are_entries(self._heap, edges)
        # A string key can decide the cost, but not in a dict so large that it is plainly data.
        key_counts = graph.is_kind(edges, kinds(Kind.KEY)) & (graph.length_of(sources) < MAX_KEYS)
        columns = [
            np.where(is_entry, sources, graph.descriptor[sources]),
            np.where(is_entry, -1, graph.names[edges].astype(np.int64)),
            np.where(key_counts, edges, -1),
            graph.type_of(graph.indices[edges]),
            graph.names[edges] & KIND_MASK,
            is_among(edges, copied_references(self._heap)),
            is_among(graph.indices[edges], self._in_use),
        ]
        # Edges that agree in all the columns cost the same, so only one of them is judged.
        for edge, row in zip(edges.tolist(), np.column_stack(columns).tolist(), strict=True):
            alike = owner, name, *_, is_copy, is_in_use = tuple(row)
            if is_copy:
                self._known[alike] = prices.COPY
            elif alike not in self._known:
                cost = self._heap.remembered(("cost", edge), partial(self._edge_cost, edge))
                self._known[alike] = max(cost, prices.LASTING) if is_in_use else cost
            yield self._known[alike], (owner, name)

    def cheapest_in_loop(self, loop: Array) -> int | None:
        """Pick the edge at which to break a loop, or None if none can be dropped.

        A finished frame's variable cannot be assigned, but it is what the code should delete.
        """
        heap, graph, edges = self._heap, self._graph, loop[-MAX_PRICED:]
        costs = np.array([cost for cost, _ in self.priced(edges)], float)
        for at in np.flatnonzero(graph.is_kind(edges, kinds(Kind.DEAD_VARIABLE))).tolist():
            is_librarys = is_known_library(heap, int(heap.sources[edges[at]]))
            costs[at] = prices.LIBRARY_FIELD if is_librarys else prices.VARIABLE
        return reference_to_break(heap, edges, costs)

    def _edge_cost(self, edge: int) -> float:
        """Compute the cost of dropping one edge, from the kind of reference that it is."""
        heap, graph = self._heap, self._graph
        if not graph.is_kind(edge, DROPPABLE | kinds(Kind.INTERNAL)):
            return prices.IMPOSSIBLE
        step = step_ending_in(heap, edge)
        owner, target = int(heap.sources[step[0]]), int(graph.indices[edge])
        kind, name = graph.kind(edge), naming.edge_text(heap, edge)
        if kind == Kind.NATIVE_ATTRIBUTE:
            return prices.LIBRARY_FIELD if self._is_held_by_graph_alone(owner) else prices.GRADIENT
        if (kept := keeper_of(heap, edge)) and kept.keeper.is_pending:
            return prices.PENDING
        if kept and kept.keeper.advice:
            return prices.KEPT_BY_LIBRARY
        if kind == Kind.INTERNAL:
            return prices.IMPOSSIBLE
        if any(name in class_names(heap, target) for name in self._rules.lasting_types):
            return prices.LASTING
        if kind in (Kind.VARIABLE, Kind.CLOSURE):
            return self._variable_cost(owner, name, target)
        if len(step) > 1 and graph.kind(step[-2]) == Kind.PARTS:
            return prices.ATTRIBUTE if has_autograd_graph(heap, target) else prices.OWN_PART
        if kind == Kind.ATTRIBUTE or (kind == Kind.KEY and len(step) > 1):
            return self._attribute_cost(step, owner, name, target)
        if len(step) > 1:  # a context variable's value, which contexts share
            return prices.ENTRY if self._has_many_like_keys(edge) else prices.LIBRARY_FIELD
        return self._entry_cost(edge, owner, name, target)

    def _has_many_like_keys(self, edge: int) -> bool:
        """Tell whether many keys have an entry's label, as when each object has a ContextVar."""
        graph, label = self._graph, int(self._graph.names[edge])

        def count() -> int:
            return len(distinct(graph.indices[np.flatnonzero(graph.names == label) - 1]))

        is_labelled = graph.kind(edge) == Kind.KEY_LITERAL
        return is_labelled and self._heap.remembered(("keys", label), count) >= MIN_LIKE_KEYS

    def _is_library_closure(self, node: int) -> bool:
        """Tell whether a node is a closure that a known library has made, and no module names."""
        is_closure = not self._heap.hubs[node] and self._graph.has_trait(node, Trait.FUNCTION)
        return bool(is_closure and library_of_callable(self._heap, node))

    def _has_library_type(self, node: int) -> bool:
        """Tell whether a known library defines a node's type, or the class that the node is."""
        if self._graph.has_trait(node, Trait.CLASS):
            return is_known_library(self._heap, node)
        return package_of(self._heap, node) in self._heap.known_packages

    def _holder_of(self, node: int) -> tuple[int, bool]:
        """Return what holds a node on its path, or -1, and whether by a private attribute."""
        heap = self._heap
        if heap.via[node] < 0:
            return -1, False
        step = step_ending_in(heap, int(heap.via[node]))
        name = naming.edge_text(heap, principal_edge(self._graph, step))
        is_attribute = naming.step_name(heap, step).syntax is Syntax.ATTRIBUTE
        return int(heap.sources[step[0]]), is_attribute and _is_private(name)

    def _is_inside_library_object(self, node: int) -> bool:
        """Tell whether a known library's private attribute holds a node, such as a dataset."""
        holder, is_private = self._holder_of(node)
        if not is_private or self._graph.has_trait(node, Trait.MODEL):
            return False
        return not self._heap.hubs[holder] and self._has_library_type(holder)

    def _is_encapsulated(self, owner: int, name: str) -> bool:
        """Tell whether an attribute is in the private part of an object of another package's."""
        heap, is_private = self._heap, _is_private(name)
        package = top_package(defining_module(heap, owner))
        for _ in range(MAX_DEPTH):
            owner, by_private = self._holder_of(owner)
            if owner < 0:
                break
            is_carrier = self._graph.has_trait(owner, Trait.CONTAINER) or is_known_library(
                heap, owner
            )
            if not is_carrier and top_package(defining_module(heap, owner)) != package:
                return is_private
            is_private = is_private or by_private
        return False

    def _variable_cost(self, owner: int, name: str, target: int) -> float:
        """Price dropping a local or closure variable of a frame, generator or function."""
        heap, graph = self._heap, self._graph
        is_running = heap.root[owner] in FRAMES
        # A cell's content is the variable; ".0" is the compiler's, in a generator expression.
        if graph.has_trait(target, Trait.PLUMBING) or name.startswith("."):
            return prices.DEFINITION
        if is_running and is_known_library(heap, owner):
            return prices.IN_USE
        if self._is_library_closure(owner):
            return prices.LIBRARY_FIELD
        if name == "self":
            return prices.SELF
        if graph.has_trait(owner, Trait.FUNCTION):
            return prices.CLOSURE_VARIABLE
        return prices.VARIABLE if is_running else prices.GENERATOR_VARIABLE

    def _attribute_cost(self, step: list[int], owner: int, name: str, target: int) -> float:
        """Price dropping the attribute or global `name`, by which `owner` holds `target`."""
        heap, graph, rules = self._heap, self._graph, self._rules
        is_module = graph.has_trait(owner, Trait.MODULE)
        is_librarys = is_known_library(heap, owner) if is_module else self._has_library_type(owner)
        if (
            matches(rules.leaking_names, name)
            or (graph.type_name(owner), name) in rules.cache_links
        ):
            return prices.KNOWN_LEAK
        if is_module and is_librarys and matches(rules.leaking_globals, name):
            return prices.KNOWN_LEAK
        if heap.hubs[target] and graph.has_trait(owner, Trait.MODULE | Trait.CLASS):
            return prices.DEFINITION
        errors = Trait.EXCEPTION | Trait.TRACEBACK
        if graph.has_trait(target, errors) and not graph.has_trait(owner, errors):
            is_detail = name.startswith("_") and is_librarys
            return prices.ATTRIBUTE if is_detail else prices.STORED_EXCEPTION
        if is_module:
            return prices.LIBRARY_FIELD if is_librarys else prices.VARIABLE
        if has_variables(heap, owner):
            return prices.LEFT_OVER  # a stale copy in locals()
        has_weights = is_librarys or graph.has_trait(owner, Trait.MODEL)
        is_part = has_weights and matches(rules.weight_names, name)
        if (
            is_part
            or graph.has_trait(target, Trait.PARAMETER)
            or graph.has_trait(owner, Trait.OPTIMIZER)
        ):
            return prices.OWN_PART
        is_open = graph.has_trait(
            owner, Trait.MODEL | Trait.TENSOR | Trait.FUNCTION | Trait.AUTOGRAD
        )
        is_public = is_open and not name.startswith("_")
        if is_librarys and not is_public and not graph.has_trait(owner, Trait.RECORD):
            return prices.LIBRARY_FIELD
        return self._own_attribute_cost(step, owner, name, target)

    def _own_attribute_cost(self, step: list[int], owner: int, name: str, target: int) -> float:
        """Price dropping an attribute that the program's own code can assign."""
        heap, graph = self._heap, self._graph
        if graph.has_trait(owner, Trait.AUTOGRAD):  # its backward pass needs it
            return prices.SELF
        if graph.has_trait(target, Trait.TENSOR) and has_autograd_graph(heap, target):
            return prices.LEFT_OVER
        if points_to_owner(heap, step):
            return prices.BACK_REFERENCE
        if self._is_inside_library_object(owner):
            return prices.SELF
        return prices.ENCAPSULATED if self._is_encapsulated(owner, name) else prices.ATTRIBUTE

    def _is_bookkeeping(self, owner: int) -> bool:
        """Tell whether an object is internal to a library, whose containers only that edits."""
        module = f"{self._graph.type_module(owner)}."
        return any(module.startswith(f"{each}.") for each in self._rules.bookkeeping_modules)

    def _is_nameless(self, container: int) -> bool:
        """Tell whether Python code cannot name a container, as native code holds it internally."""
        heap, graph = self._heap, self._graph
        for _ in range(MAX_NESTING):
            if (edge := heap.via[container]) < 0 or is_plumbing(graph, heap.sources[edge]):
                break
            is_of_cpp = graph.has_trait(heap.sources[edge], Trait.NATIVE_HOLDER)
            if is_of_cpp or graph.names[edge] == Kind.INTERNAL:
                return True
            if not graph.has_trait(container := heap.sources[edge], Trait.CONTAINER):
                break
        return False

    def _is_held_by_graph_alone(self, tensor: int) -> bool:
        """Tell whether only autograd nodes, other tensors and C++ objects refer to a tensor."""
        referrers = self._heap.sources[self._heap.links.edges_into(ids(tensor), MAX_KEYS)]
        is_inner = self._graph.has_trait(referrers, Trait.AUTOGRAD | Trait.NATIVE_HOLDER | ARRAYS)
        return bool(len(referrers) and is_inner.all() and not self._heap.root[tensor])

    def _is_kept_on_model(self, owner: int, name: str, target: int) -> bool:
        """Tell whether `target` is a plain tensor in a public container of a layer or a tensor."""
        graph = self._graph
        is_plain = graph.has_trait(target, ARRAYS) and not graph.has_trait(target, Trait.PARAMETER)
        is_public = not name.startswith("_") and graph.has_trait(owner, Trait.MODEL | Trait.TENSOR)
        return bool(is_plain and is_public)

    def _is_library_part(self, container: int, owner: int, name: str, target: int) -> bool:
        """Tell whether a container is one of the parts that a known library's object is made of.

        A long one has accumulated, and so has one that the library fills on the user's behalf.
        """
        heap, graph = self._heap, self._graph
        is_long = graph.length_of(container) > MAX_RECORD_KEYS
        if is_long or matches(self._rules.filled_containers, name):
            return False
        if self._is_library_closure(owner):
            return True
        if graph.has_trait(owner, Trait.FRAME) and heap.root[owner] not in FRAMES:
            return is_known_library(heap, owner)
        if self._is_kept_on_model(owner, name, target):
            return False
        package = package_of(heap, owner)
        is_same = package != "builtins" and package == package_of(heap, target)
        return is_same and package in heap.known_packages

    def _has_like_values(self, container: int) -> bool:
        """Tell whether a small dict has several values, all of one type, as a collection does."""
        graph, edges = self._graph, self._graph.edges_of(ids(container))
        values = graph.indices[edges[graph.is_kind(edges, KEYED)]]
        return len(values) > 1 and len(distinct(graph.type_of(values))) == 1

    def _entry_cost(self, edge: int, container: int, key: str, target: int) -> float:
        """Price dropping one entry of a list, dict or set."""
        heap, graph, rules = self._heap, self._graph, self._rules
        owner, name = container_owner(heap, container)
        length = max(int(graph.length_of(container)), 1)
        price = prices.ENTRY - min(length.bit_length(), 10)
        if matches(rules.leaking_names, key):
            return prices.KNOWN_LEAK
        if graph.kind(edge) == Kind.KEY_LITERAL and matches(rules.leaking_containers, name):
            return prices.KNOWN_LEAK
        if is_hook(heap, edge):
            is_inner = graph.has_trait(owner, Trait.AUTOGRAD) and self._is_library_closure(target)
            is_inner |= matches(rules.own_namespaces, library_of_callable(heap, target))
            # The user has no handle on a library's.
            return prices.LIBRARY_DETAIL if is_inner else prices.HOOK
        if matches(rules.private_containers, name) or self._is_bookkeeping(owner):
            return prices.LIBRARY_FIELD
        if cached := cache_entry(heap, edge):
            return prices.CACHED_SELF if cached.instance else price
        if graph.has_trait(owner, Trait.OPTIMIZER):
            return prices.OWN_PART
        if self._is_nameless(container):
            return prices.LIBRARY_FIELD
        if graph.has_trait(target, ARRAYS) and matches(rules.weight_names, key):
            return prices.SELF  # a state dict goes as a whole
        if self._is_library_part(container, owner, name, target):
            return prices.LIBRARY_DETAIL
        is_plain = package_of(heap, container) in rules.plain_packages
        if not is_plain and graph.kind(edge) == Kind.KEY and self._has_library_type(container):
            return prices.LIBRARY_FIELD  # of a library's result
        if key.isidentifier() and length <= MAX_RECORD_KEYS:
            is_like = graph.has_trait(target, ARRAYS) or self._has_like_values(container)
            return prices.LIKE_FIELD if is_like else prices.RECORD_FIELD
        return price


def _is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__")
