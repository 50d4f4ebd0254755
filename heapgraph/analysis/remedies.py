"""Holders that are known for leaking, each with one line on what to do."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from heapgraph.analysis import naming
from heapgraph.analysis.heap import Heap
from heapgraph.graph.schema import Array, Flag, Root, Trait

LAST_ERROR = re.compile(r"last_(exc|value|traceback)")
LAST_OUTPUT = re.compile(r"_{1,3}|_\d+")
OUTPUT_CACHE = re.compile(r"_oh|Out|output_hist")
MOST_EDGES = 200  # from each end of a path


@dataclass(frozen=True)
class Route:
    """What the rules look at."""

    heap: Heap
    nodes: Array
    names: list[str]
    past_mark: list[str]  # the names from the marked reference on

    def has_trait(self, traits: int) -> bool:
        return bool(self.heap.graph.has_trait(self.nodes, traits).any())

    def has_type(self, *names: str) -> bool:
        return any(self.heap.graph.type_name(node) in names for node in self.nodes.tolist())

    def has_name(self, pattern: str | re.Pattern[str]) -> bool:
        return any(re.fullmatch(pattern, name) for name in self.names)

    def is_last_error(self) -> bool:
        return self.heap.graph.label(self.nodes[0]) == "sys" and self.has_name(LAST_ERROR)

    def is_output_cache(self) -> bool:
        in_ipython = "IPython" in self.heap.graph.facts.libraries
        return in_ipython and (self.has_name(LAST_OUTPUT) or self.has_name(OUTPUT_CACHE))

    def is_frozen_cycle(self) -> bool:
        root = self.nodes[0]
        return bool(self.heap.is_unrooted[root] and self.heap.graph.flags[root] & Flag.FROZEN)

    def is_users_default(self) -> bool:
        in_library = self.heap.root[self.nodes[0]] == Root.LIBRARY_MODULE
        return self.has_name("__(kw)?defaults__") and not in_library

    def keeps_graph(self) -> bool:
        return any(name.lstrip(".") == "grad_fn" for name in self.past_mark)

    def is_slice(self) -> bool:
        heap, graph = self.heap, self.heap.graph
        if len(self.nodes) < 2 or not heap.is_storage(self.nodes[-1]):
            return False
        at = len(self.names) - 1
        while at > 0 and self.names[at - 1] in (".base", "._base"):
            at -= 1
        named, inner = int(self.nodes[at]), int(self.nodes[-2])
        if graph.has_trait(named, Trait.PARAMETER):  # flattened, or mapped from a file, on purpose
            return False
        row = heap.tensor_row(named)
        if row is None:
            return graph.label(named) != graph.label(inner)
        return bool(0 < row[2] < heap.storage_rows(self.nodes[-1])[2] // 2)


RULES: list[tuple[Callable[[Route], bool], str]] = [
    (
        Route.is_frozen_cycle,
        "gc.freeze() hides this cycle from the collector. Break it, or call gc.unfreeze().",
    ),
    (
        Route.is_last_error,
        "Python keeps the last error, and its frames. Call heapgraph.clear_tracebacks().",
    ),
    (
        lambda route: route.has_name(r"(Interactive|Syntax)TB"),
        "IPython keeps the last traceback, and its frames. Call heapgraph.clear_tracebacks().",
    ),
    (
        Route.is_output_cache,
        "IPython keeps what a cell displayed. Run %reset -f out, or end the line with ';'.",
    ),
    (
        lambda route: route.has_trait(Trait.TRACEBACK),
        "A stored exception keeps its frames. Store str(error), or clear its __traceback__.",
    ),
    (
        lambda route: route.has_type("_lru_cache_wrapper"),
        "lru_cache keeps results and arguments, even self. Call cache_clear() on the function.",
    ),
    (
        lambda route: route.has_name(r"\.?_\w+_hooks|(tensor |pre-)?hooks"),
        "A hook keeps what it refers to. Call remove() on the handle that registering it returned.",
    ),
    (
        lambda route: route.has_trait(Trait.AUTOGRAD) and ".grad" in route.past_mark[:1],
        "backward(create_graph=True) ties a parameter to its grad. Use torch.autograd.grad().",
    ),
    (
        lambda route: (
            route.has_trait(Trait.AUTOGRAD) and bool(route.heap.is_unrooted[route.nodes[0]])
        ),
        "The graph holds its own output. Keep a detached tensor in the context or the pack hook.",
    ),
    (
        Route.keeps_graph,
        "A stored result keeps its autograd graph. Store loss.detach() or loss.item().",
    ),
    (
        Route.is_slice,
        "A slice keeps the whole of its base. Store a copy: .clone(), or .copy() for numpy.",
    ),
    (
        lambda route: ".grad" in route.past_mark[:1],
        "Gradients stay until they are cleared. Call zero_grad(set_to_none=True).",
    ),
    (
        lambda route: route.has_name("atexit .*"),
        "atexit keeps its callbacks until the process ends. Call atexit.unregister().",
    ),
    (
        lambda route: route.has_name(r"SIG\w+ handler"),
        "A signal handler stays until it is replaced. Restore the old one with signal.signal().",
    ),
    (
        Route.is_users_default,
        "A default argument is made once and shared by all calls. Default to None instead.",
    ),
    (
        lambda route: route.has_name(r"locals\(\)"),
        "locals() made a copy of the variables, which outlives del. Call locals() again.",
    ),
]


def remedy(heap: Heap, root: int, edges: Array, mark: int | None) -> str | None:
    if len(edges) > 2 * MOST_EDGES:
        edges = np.concatenate([edges[:MOST_EDGES], edges[-MOST_EDGES:]])
    ordered = edges.tolist()
    names = [naming.edge_text(heap, edge) for edge in ordered]
    start = ordered.index(mark) if mark in ordered else 0
    route = Route(heap, np.append(root, heap.graph.indices[edges]), names, names[start:])
    return next((advice for applies, advice in RULES if applies(route)), None)
