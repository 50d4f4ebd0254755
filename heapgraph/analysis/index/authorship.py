"""Looks up an object's classes, and whose code it is.

`is_users` goes by where the code is installed, so it may only choose what to show first. A mark or
a remedy asks `is_known_library`, whose answer is the same from a checkout and from site-packages.
"""

from collections.abc import Callable

import numpy as np

from heapgraph.analysis.index.heap import FRAMES, MODULES, Heap
from heapgraph.graph.arrays import Graph
from heapgraph.graph.places import called
from heapgraph.graph.schema import ALL_KINDS, Array, Kind, Root, Trait, TypeColumn, kinds
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct, is_among

MAX_FIELDS = 64  # an object with more references is a container, whose class comes first or last
MAX_WRAPPERS = 4


def top_package(module: str) -> str:
    return module.partition(".")[0] or "builtins"


def package_of(heap: Heap, node: int) -> str:
    """Return the top-level package that defines a node's type."""
    return top_package(heap.graph.type_module(node))


def is_users(heap: Heap, node: int) -> bool:
    """Tell whether the user's code defines a node's type, or the class that the node is."""
    if heap.graph.has_trait(node, Trait.CLASS):
        root, _ = heap.path_to(node)
        return heap.root[root] not in (Root.LIBRARY_MODULE, Root.INTERPRETER)
    return package_of(heap, node) not in heap.libraries


def library_modules(heap: Heap) -> dict[int, str]:
    """Map the node of each module that is not the user's to its name."""
    nodes = np.flatnonzero(heap.root == Root.LIBRARY_MODULE).tolist()
    return {node: heap.graph.label(node) for node in nodes}


def field_of(heap: Heap, node: int, *names: str, among: int = kinds(Kind.FIELD)) -> int | None:
    """Return the node that an object's field with one of these names refers to, or None."""
    edges = range(*heap.graph.indptr[node : node + 2].tolist())
    near = ids(*edges[:MAX_FIELDS], *edges[MAX_FIELDS:][-MAX_FIELDS:])
    found = called(heap.graph, near, names, among)
    return int(heap.graph.indices[found[0]]) if len(found) else None


def class_names(heap: Heap, node: int) -> list[str]:
    """List the qualified names in the MRO of an object's class, or of the class that it is."""
    graph = heap.graph
    is_instance = node < graph.object_count and not graph.has_trait(node, Trait.CLASS)
    key = ("classes of type", int(graph.type_of(node))) if is_instance else ("classes", node)
    return heap.remembered(key, lambda: _class_names(heap, node))


def _class_names(heap: Heap, node: int) -> list[str]:
    graph = heap.graph
    kind = node if graph.has_trait(node, Trait.CLASS) else field_of(heap, node, "__class__")
    order = None if kind is None else field_of(heap, kind, "__mro__")
    if order is None:
        return [graph.type_name(node)]
    return [graph.label(base) for base in graph.indices[graph.edges_of(ids(order))].tolist()]


def type_passes(graph: Graph, nodes: Array, by: TypeColumn, test: Callable[[str], bool]) -> Array:
    """Tell for each node whether its type's name, or its type's module, passes a test."""
    types, texts = graph.type_of(nodes), graph.types[:, by]
    return is_among(types, [at for at in distinct(types) if test(graph.string(texts[at]))])


def unwrapped(heap: Heap, node: int) -> int:
    """Return the function inside a method, a partial or a like wrapper, or else the node itself."""
    for _ in range(MAX_WRAPPERS):
        if heap.graph.has_trait(node, Trait.FUNCTION):
            break
        if (inner := field_of(heap, node, *heap.rules.wrapper_attributes, among=ALL_KINDS)) is None:
            break
        node = inner
    return node


def _module_of_code(heap: Heap, node: int) -> str | None:
    """Name the module whose globals a function, a frame or a generator has; None if unknown."""
    if not heap.graph.has_trait(node, Trait.FUNCTION):
        if (function := field_of(heap, node, "function", among=kinds(Kind.INTERNAL))) is None:
            return None
        node = function
    namespace = field_of(heap, node, "__globals__", among=kinds(Kind.NAMESPACE))
    edge = -1 if namespace is None else heap.via[namespace]
    is_modules = edge >= 0 and heap.root[heap.sources[edge]] in MODULES
    return heap.graph.label(heap.sources[edge]) if is_modules else ""


def defining_module(heap: Heap, node: int) -> str:
    """Name the module that a node is, or that defines it or else its type; "" if none does."""
    graph = heap.graph
    if graph.has_trait(node, Trait.MODULE):
        return graph.label(node)
    if graph.has_trait(node, Trait.CLASS):
        root, _ = heap.path_to(node)
        if heap.root[root] in MODULES:
            return graph.label(root)
        return "builtins" if heap.root[root] == Root.INTERPRETER else ""
    if graph.has_trait(node, Trait.FUNCTION) or has_variables(heap, node):
        module = _module_of_code(heap, node)
        if module is not None or heap.root[node] != Root.LIBRARY_FRAME:
            return module or ""
    return graph.type_module(node) or "builtins"


def has_variables(heap: Heap, node: int) -> bool:
    """Tell whether a node is a frame, or a generator or a coroutine, which has one inside."""
    is_suspended = heap.graph.type_name(node) in heap.rules.suspended_types
    return bool(is_suspended or heap.graph.has_trait(node, Trait.FRAME))


def is_known_library(heap: Heap, node: int) -> bool:
    """Tell whether a node belongs to the standard library, or to a library that has a table.

    Any other code counts as the program's own, wherever it is installed.
    """
    module = defining_module(heap, node)
    return bool(module) and top_package(module) in heap.known_packages


def is_library_frame(heap: Heap, node: int) -> bool:
    """Tell whether a node is the frame of a running function of a known library."""
    return heap.root[node] in FRAMES and is_known_library(heap, node)


def library_of_callable(heap: Heap, node: int) -> str:
    """Name the module of a known library that defines a callable, or "" if none does."""
    node = unwrapped(heap, node)
    module = defining_module(heap, node)
    return module if module != "builtins" and is_known_library(heap, node) else ""
