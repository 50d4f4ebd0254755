"""Recognises the entries of a function's cache: whether it is bounded, and what its key has."""

import re
from typing import NamedTuple

from heapgraph.analysis.index import naming
from heapgraph.analysis.index.authorship import class_names
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.steps import are_entries, step_ending_in
from heapgraph.graph.places import follow
from heapgraph.graph.schema import DICT_KEY, KEYED, Array, Kind, Trait, kinds
from heapgraph.graph.search import ids
from heapgraph.libraries.table import CacheEntry, CacheType

MAX_REFERRERS = 8  # of a dict, among which its cache is looked for
MAX_WRAPPERS = 4  # around one function
MAX_KEY_DEPTH = 2  # a key may be the arguments, or a pair of those and the keywords
POSITIONS = kinds(Kind.ITEM, Kind.INDEX)


class FunctionCache(NamedTuple):
    """A dict in which a function's results are kept."""

    owner: int  # an object of a known type of cache, or -1 for a plain dict of a decorator's
    rule: CacheType | None  # of that type
    function: str  # the qualified name of the function, if that is known


def _wrapped_name(heap: Heap, wrapper: int) -> str:
    """Return the qualified name of the function inside a decorator's wrapper, or "" if none is."""
    name = ""
    for _ in range(MAX_WRAPPERS):
        if not len(inner := follow(heap.graph, ids(wrapper), ["__wrapped__"])):
            break
        wrapper = int(inner[0])
        name = heap.graph.label(wrapper) if heap.graph.has_trait(wrapper, Trait.FUNCTION) else name
    return name


def _referrers(heap: Heap, node: int) -> list[tuple[int, int]]:
    """List the first few references to a node, each as its owner and its last edge."""
    edges = heap.links.edges_into(ids(node), MAX_REFERRERS).tolist()
    return [(int(heap.sources[step_ending_in(heap, edge)[0]]), edge) for edge in edges]


def _kept_for(heap: Heap, node: int) -> str:
    """Name the function whose wrapper has a node as an attribute or in its closure, if any."""
    for owner, edge in _referrers(heap, node):
        is_cell = heap.graph.kind(edge) == Kind.CLOSURE  # which several functions may share
        owners = [n for n, _ in _referrers(heap, int(heap.sources[edge]))] if is_cell else [owner]
        for wrapper in owners:
            is_namespace = heap.graph.has_trait(
                wrapper, Trait.MODULE | Trait.CLASS | Trait.CONTAINER
            )
            if not is_namespace and (name := _wrapped_name(heap, wrapper)):
                return name
    return ""


def _find_cache(heap: Heap, container: int) -> FunctionCache | None:
    """Find the cache whose entries a dict has, if there is one."""
    for owner, edge in _referrers(heap, container):
        for rule in heap.rules.caches:
            is_named = re.fullmatch(rule.attribute, naming.edge_text(heap, edge))
            if is_named and rule.owner in class_names(heap, owner):
                function = _wrapped_name(heap, owner) or _kept_for(heap, owner)
                return FunctionCache(owner, rule, function)
    function = _kept_for(heap, container)
    return FunctionCache(-1, None, function) if function else None


def _is_bounded(heap: Heap, cache: FunctionCache, key: int, value: int) -> bool | None:
    """Tell whether a cache has a limit, from its settings or one entry; None if that is unseen."""
    graph = heap.graph
    if cache.rule is None:
        return False if key >= 0 and graph.type_name(key) in heap.rules.cache_keys else None
    if cache.rule.bounded_entry:
        return graph.type_name(value) == cache.rule.bounded_entry
    limits = follow(graph, ids(cache.owner), [cache.rule.limit])
    return graph.type_name(limits[0]) == "int" if len(limits) else None


def _items(heap: Heap, sequence: int) -> Array:
    edges = heap.graph.edges_of(ids(sequence))
    items: Array = heap.graph.indices[edges[heap.graph.is_kind(edges, POSITIONS)]]
    return items


def _arguments(heap: Heap, key: int, method_class: str) -> tuple[str, bool]:
    """Return the type of the `self` that a key starts with, or "", and whether it has any more."""
    graph, has_more = heap.graph, False
    for _ in range(MAX_KEY_DEPTH + 1):
        if not graph.has_trait(key, Trait.CLASS) and method_class in class_names(heap, key):
            return naming.type_name(heap, key), has_more
        if not len(items := _items(heap, key)):
            return "", has_more or bool(graph.length_of(key))
        has_more = has_more or bool(graph.length_of(items[1:]).any())
        key = int(items[0])
    return "", True


def cache_entry(heap: Heap, edge: int) -> CacheEntry | None:
    """Describe the entry of a function's cache that an edge is the key or the value of, if any."""
    graph, container = heap.graph, int(heap.sources[edge])
    is_key = graph.names[edge] == DICT_KEY
    if not are_entries(heap, edge) or not (is_key or graph.is_kind(edge, KEYED)):
        return None
    cache = heap.remembered(("cache", container), lambda: _find_cache(heap, container))
    if cache is None:
        return None
    value_edge = edge + 1 if is_key else edge
    key = int(graph.indices[value_edge - 1]) if graph.names[value_edge - 1] == DICT_KEY else -1
    is_bounded = _is_bounded(heap, cache, key, int(graph.indices[value_edge]))
    if key < 0:
        return CacheEntry(is_bounded, "", has_arguments=True)
    return CacheEntry(is_bounded, *_arguments(heap, key, cache.function.rpartition(".")[0]))
