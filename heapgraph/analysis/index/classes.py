"""An object's classes, and whose code a function is."""

from heapgraph.analysis.index.authorship import is_users, package_of
from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.places import called
from heapgraph.graph.schema import ALL_KINDS, Kind, Root, Trait, kinds
from heapgraph.graph.search import ids

MOST_FIELDS = 64  # an object with more references is a container, whose class comes first or last
MOST_WRAPPERS = 4
WRAPPED = ("__func__", "func", "hook")  # of a method, a partial, and a library's own wrapper


def field_of(heap: Heap, node: int, *names: str, among: int = kinds(Kind.FIELD)) -> int | None:
    """What one of a node's own edges with such a name leads to."""
    edges = range(*heap.graph.indptr[node : node + 2].tolist())
    near = ids(*edges[:MOST_FIELDS], *edges[MOST_FIELDS:][-MOST_FIELDS:])
    found = called(heap.graph, near, names, among)
    return int(heap.graph.indices[found[0]]) if len(found) else None


def class_names(heap: Heap, node: int) -> list[str]:
    """The qualified names of an object's class and its bases; or of a class and its own."""
    return heap.remembered("classes", node, lambda: _class_names(heap, node))


def _class_names(heap: Heap, node: int) -> list[str]:
    graph = heap.graph
    kind = node if graph.has_trait(node, Trait.CLASS) else field_of(heap, node, "__class__")
    order = None if kind is None else field_of(heap, kind, "__mro__")
    if order is None:
        return [graph.type_name(node)]
    return [graph.label(base) for base in graph.indices[graph.edges_of(ids(order))].tolist()]


def unwrapped(heap: Heap, node: int) -> int:
    """The function that a method, a partial or a like wrapper calls; else the node itself."""
    for _ in range(MOST_WRAPPERS):
        is_function = heap.graph.has_trait(node, Trait.FUNCTION)
        if is_function or (inner := field_of(heap, node, *WRAPPED, among=ALL_KINDS)) is None:
            break
        node = inner
    return node


def library_of_callable(heap: Heap, node: int) -> str:
    """The module that defines a function or a callable object, if that is a library's."""
    graph, node = heap.graph, unwrapped(heap, node)
    if not graph.has_trait(node, Trait.FUNCTION):
        is_own = is_users(heap, node) or package_of(heap, node) == "builtins"
        return "" if is_own else graph.type_module(node)
    namespace = field_of(heap, node, "__globals__", among=kinds(Kind.NAMESPACE))
    edge = -1 if namespace is None else heap.via[namespace]
    is_library = edge >= 0 and heap.root[heap.sources[edge]] == Root.LIBRARY_MODULE
    return graph.label(heap.sources[edge]) if is_library else ""
