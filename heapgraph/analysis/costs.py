"""How unlikely each reference is to be the mistake. The cut is the set with the least total cost.

References that accumulate or outlive their use are cheap; an object's own parts are dear. Only the
order of the numbers matters, and roughly how many of one outweigh another.
"""

import math
import re
from collections.abc import Iterator

import numpy as np

from heapgraph.analysis import naming
from heapgraph.analysis.heap import Heap
from heapgraph.analysis.remedies import LAST_ERROR, LAST_OUTPUT, OUTPUT_CACHE
from heapgraph.analysis.shapes import MOST_RECORD_KEYS
from heapgraph.graph.schema import DROPPABLE, ENTRIES, KIND_MASK, Array, Kind, Root, Trait, kinds
from heapgraph.graph.search import ids

KNOWN_LEAK = 10
HOOK = 50
STORED_EXCEPTION = 80
TELLING_NAME = 85
ENTRY = 100  # less a little for each doubling of the container
GRADIENT = 200
ATTRIBUTE = 250
RECORD_FIELD = 260
CLOSURE_VARIABLE = 280
VARIABLE = 300
GENERATOR_VARIABLE = 310
SELF = 600
LIBRARY_DETAIL = 1_500
OWN_PART = 10_000
DEFINITION = 100_000
IMPOSSIBLE = math.inf

ACCUMULATES = re.compile(
    r"cache|history|queue|pending|scheduled|callback|handler|listener|registry|buffer|memo", re.I
)
OUTLIVES = re.compile(r"(^|_)(last|prev|previous|old|cached|saved|stashed|debug|parent|owner)(_|$)")
WEIGHTS = re.compile(r"(.*\.)?(weights?|bias)")
ARRAYS = Trait.TENSOR | Trait.ARRAY
MOST_NESTING = 4
MOST_PRICED = 2000  # references of one loop

Shape = tuple[int, ...]


class Costs:
    def __init__(self, heap: Heap) -> None:
        self._heap, self._graph = heap, heap.graph
        self._in_ipython = "IPython" in heap.graph.facts.libraries
        self._known: dict[tuple[int, ...], float] = {}

    def priced(self, edges: Array) -> Iterator[tuple[float, Shape]]:
        """Each edge's cost, and a shape that is equal for those that one edit would drop."""
        graph, sources = self._graph, self._heap.sources[edges]
        is_entry = graph.is_kind(edges, ENTRIES) & ~self._heap.is_plumbing(sources)
        # A string key can decide the cost, but not in a dict so large that it is plainly data.
        is_telling = graph.is_kind(edges, kinds(Kind.KEY)) & (graph.length_of(sources) < 1000)
        columns = [
            np.where(is_entry, sources, graph.descriptor[sources]),
            np.where(is_entry, -1, graph.names[edges].astype(np.int64)),
            np.where(is_telling, edges, -1),
            graph.type_of(graph.indices[edges]),
            graph.names[edges] & KIND_MASK,
        ]
        for edge, key in zip(
            edges.tolist(), map(tuple, np.column_stack(columns).tolist()), strict=True
        ):
            if key not in self._known:
                can_drop = graph.is_kind(edge, DROPPABLE)
                self._known[key] = self._judge(edge) if can_drop else IMPOSSIBLE
            yield self._known[key], key[:2]

    def cheapest_in_loop(self, loop: Array) -> int | None:
        """Between equals the last, which is the one that points back.

        A finished frame's variable cannot be assigned, but it is what the code should delete.
        """
        edges = loop[::-1][:MOST_PRICED]
        costs = np.array([cost for cost, _ in self.priced(edges)], float)
        costs[self._graph.is_kind(edges, kinds(Kind.DEAD_VARIABLE))] = VARIABLE
        return int(edges[costs.argmin()]) if costs.min() < IMPOSSIBLE else None

    def _judge(self, edge: int) -> float:
        heap, graph = self._heap, self._graph
        step = heap.step_ending_in(edge)
        owner, target = int(heap.sources[step[0]]), int(graph.indices[edge])
        kind, name = graph.kind(edge), naming.edge_text(heap, edge)
        if kind == Kind.NATIVE_ATTRIBUTE:
            return GRADIENT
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
        heap, graph = self._heap, self._graph
        if heap.hubs[node] or not graph.has_trait(node, Trait.FUNCTION):
            return False
        edges = graph.edges_of(ids(node))
        for edge in edges[graph.is_kind(edges, kinds(Kind.NAMESPACE))].tolist():
            way_in = heap.via[graph.indices[edge]]
            if naming.edge_text(heap, edge) == "__globals__" and way_in >= 0:
                return bool(heap.root[heap.sources[way_in]] == Root.LIBRARY_MODULE)
        return False

    def _is_inside_library_object(self, node: int) -> bool:
        """Whether the way to it is a library's private attribute, as to an iterator's dataset."""
        heap = self._heap
        if heap.via[node] < 0 or self._graph.has_trait(node, Trait.MODEL):
            return False
        step = heap.step_ending_in(int(heap.via[node]))
        holder, name = int(heap.sources[step[0]]), naming.step_name(heap, step)
        is_private = name.startswith("._") and not name.startswith(".__")
        return is_private and not heap.hubs[holder] and not heap.is_users(holder)

    def _variable(self, owner: int, name: str, target: int) -> float:
        graph, root = self._graph, self._heap.root[owner]
        # A cell's content is the variable; ".0" is the compiler's, in a generator expression.
        if graph.has_trait(target, Trait.PLUMBING) or name.startswith("."):
            return DEFINITION
        if root == Root.LIBRARY_FRAME or self._is_library_closure(owner):
            return LIBRARY_DETAIL
        if name == "self":
            return SELF
        if graph.has_trait(owner, Trait.FUNCTION):
            return CLOSURE_VARIABLE
        return VARIABLE if root == Root.USER_FRAME else GENERATOR_VARIABLE

    def _attribute(self, owner: int, name: str, target: int) -> float:
        heap, graph = self._heap, self._graph
        if self._in_ipython and LAST_OUTPUT.fullmatch(name):
            return KNOWN_LEAK
        if heap.root[owner] == Root.LIBRARY_MODULE and LAST_ERROR.fullmatch(name):
            return KNOWN_LEAK
        if heap.hubs[target] and graph.has_trait(owner, Trait.MODULE | Trait.CLASS):
            return DEFINITION
        errors = Trait.EXCEPTION | Trait.TRACEBACK
        if graph.has_trait(target, errors) and not graph.has_trait(owner, errors):
            is_detail = name.startswith("_") and not heap.is_users(owner)
            return ATTRIBUTE if is_detail else STORED_EXCEPTION
        if graph.has_trait(owner, Trait.MODULE):
            return LIBRARY_DETAIL if heap.root[owner] == Root.LIBRARY_MODULE else VARIABLE
        if graph.has_trait(owner, Trait.FRAME) or graph.type_name(owner) in (
            "generator",
            "coroutine",
        ):
            return TELLING_NAME  # a stale copy in locals()
        is_part = graph.has_trait(target, Trait.PARAMETER) or WEIGHTS.fullmatch(name)
        if is_part or graph.has_trait(owner, Trait.OPTIMIZER):
            return OWN_PART
        public = not name.startswith("_")
        if (
            heap.is_users(owner)
            or graph.has_trait(owner, Trait.RECORD)
            or (public and graph.has_trait(owner, Trait.MODEL | Trait.TENSOR | Trait.FUNCTION))
        ):
            if OUTLIVES.search(name) and graph.length_of(target) < 0:
                return TELLING_NAME
            return SELF if self._is_inside_library_object(owner) else ATTRIBUTE
        return LIBRARY_DETAIL

    def _holder_of(self, container: int) -> tuple[int, str]:
        """The nearest object above nested containers, and the name under which it holds them."""
        heap, name = self._heap, ""
        for _ in range(MOST_NESTING):
            if heap.via[container] < 0:
                break
            step = heap.step_ending_in(int(heap.via[container]))
            container, name = int(heap.sources[step[0]]), naming.edge_text(heap, step[-1]) or name
            if not self._graph.has_trait(container, Trait.CONTAINER):
                break
        return container, name

    def _entry(self, edge: int, container: int, key: str, target: int) -> float:
        heap, graph = self._heap, self._graph
        owner, name = self._holder_of(container)
        if self._in_ipython and (
            LAST_OUTPUT.fullmatch(key)
            or (OUTPUT_CACHE.fullmatch(name) and graph.kind(edge) == Kind.KEY_LITERAL)
        ):
            return KNOWN_LEAK
        if "hook" in name and graph.kind(edge) == Kind.KEY_LITERAL:
            return HOOK
        if graph.has_trait(owner, Trait.OPTIMIZER):
            return OWN_PART
        way_in = int(heap.via[container])
        if way_in >= 0 and graph.names[way_in] == Kind.INTERNAL:
            return LIBRARY_DETAIL  # an iterator's or an extension's own, which Python cannot name
        if WEIGHTS.fullmatch(key):
            return SELF  # a state dict goes as a whole
        accumulates = ACCUMULATES.search(name)
        if not accumulates and self._is_library_closure(owner):
            return LIBRARY_DETAIL
        if not accumulates and not graph.has_trait(owner, Trait.MODULE | Trait.FRAME):
            package = heap.package(owner)
            if (
                package != "builtins"
                and package == heap.package(target)
                and not heap.is_users(owner)
            ):
                return LIBRARY_DETAIL  # a library's object, made of others of its own
        is_plain = heap.package(container) in ("builtins", "collections", "numpy", "_queue")
        if not is_plain and graph.kind(edge) == Kind.KEY and not heap.is_users(container):
            return LIBRARY_DETAIL  # a field of a library's result
        length = max(int(graph.length_of(container)), 1)
        if key.isidentifier() and length <= MOST_RECORD_KEYS and not accumulates:
            return ENTRY + 40 if graph.has_trait(target, ARRAYS) else RECORD_FIELD
        return ENTRY - min(length.bit_length(), 10)
