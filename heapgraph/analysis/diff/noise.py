"""Finds what a diff leaves out: the noise of looking and importing, and bounded containers."""

import sys
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from heapgraph.analysis.index.authorship import library_modules, top_package, type_passes
from heapgraph.analysis.index.dropping import drop
from heapgraph.analysis.index.heap import USERS_ROOTS, Heap, Tier
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph.places import called, follow
from heapgraph.graph.schema import (
    ENTRIES,
    WITH_TEXT,
    Array,
    Flag,
    Kind,
    Trait,
    TypeColumn,
    kinds,
)
from heapgraph.graph.search import Tree, ids
from heapgraph.graph.sets import is_among

MADE_ON_DEMAND = Trait.TENSOR | Trait.AUTOGRAD  # these get a Python object when one is asked for
MIN_CACHED_BYTES = 2**18  # more than a function's cache has in entries that keep nothing large


class Purpose(NamedTuple):
    """The circumstances of a diff that decide what it ignores."""

    in_shell: bool
    for_check: bool


def is_noise(heap: Heap, other: Heap, purpose: Purpose, tree: Tree, new: Array) -> Array:
    """Tell for each position of a path tree whether a diff should ignore it. Tensors always count.

    `new` has the tree's nodes that `other` lacks. A shell, such as a notebook's kernel, is busy
    while it runs the user's code. In one, libraries' objects count only where that code holds them.
    """
    graph, rules, nodes = heap.graph, heap.rules, tree.nodes
    modules, known = library_modules(heap), set(library_modules(other).values())
    tops = nodes[tree.tops()]
    from_user = is_among(heap.root[tops], USERS_ROOTS)
    tiers = heap.tier[tree.nodes]
    is_unnamed = tiers > Tier.NAMED  # no module or frame holds it

    def from_packages(packages: Collection[str]) -> Array:
        return type_passes(graph, nodes, TypeColumn.MODULE, lambda it: top_package(it) in packages)

    # Some objects are noise with all that they hold, and others only themselves.
    own = rules.own_packages
    ignored = [n for n, name in modules.items() if name not in known or top_package(name) in own]
    with_contents = is_among(tree.nodes, ignored) | _is_called(heap, tree, rules.registries)
    with_contents |= _is_called(heap, tree, rules.library_registries) & ~from_user

    is_cached = type_passes(graph, nodes, TypeColumn.NAME, rules.cached_types.__contains__)
    is_own = ~from_packages({"", *sys.stdlib_module_names, *heap.libraries})
    is_cached &= (
        marked_ancestors(tree.parents, is_own, True) < 0
    )  # the program's objects have no cache
    is_left = type_passes(graph, nodes, TypeColumn.MODULE, rules.import_garbage.__contains__)
    alone = is_unnamed & (is_cached | from_packages(rules.own_packages))
    alone |= is_left & (tiers == Tier.UNROOTED)

    imported = set(modules.values()) - known
    caching = [n for n, name in modules.items() if top_package(name) in rules.caching_modules]
    alone |= _is_cache_warm_up(heap, tree, caching, is_among(nodes, new), imported, purpose)

    if known != set(modules.values()):
        # An import also leaves things in the standard library's registries, and in C.
        standard = sys.stdlib_module_names
        registrars = [node for node, name in modules.items() if top_package(name) in standard]
        alone |= (is_among(tops, registrars) | is_unnamed) & from_packages(standard)
        with_contents |= _is_called(heap, tree, rules.import_registries)
    if purpose.in_shell:
        with_contents |= from_packages(rules.shell_packages)
        alone |= ~from_user & from_packages(heap.libraries)

    alone |= _are_own_methods(heap, nodes)
    noise: Array = alone | (marked_ancestors(tree.parents, with_contents, True) >= 0)
    noise &= ~heap.graph.has_trait(tree.nodes, MADE_ON_DEMAND)
    # An entry of the interpreter's counts as what is in it does, such as a callback for atexit.
    entries = tree.parents[~noise & is_among(nodes, new) & (tree.parents >= 0)]
    noise[entries[is_cached[entries] & (tiers[entries] == Tier.INTERPRETER)]] = False
    return noise


def _are_own_methods(heap: Heap, nodes: Array) -> Array:
    """Tell for each node whether it is bound to one of heapgraph's objects, as its hooks are."""
    graph = heap.graph
    methods = nodes[type_passes(graph, nodes, TypeColumn.NAME, "method".__eq__)]
    edges = graph.edges_of(methods)
    is_own = graph.flags[graph.indices[edges]] & Flag.HIDDEN != 0
    return is_among(nodes, heap.sources[edges[is_own]])


def _is_cache_warm_up(
    heap: Heap, tree: Tree, caching: list[int], is_new: Array, imported: set[str], purpose: Purpose
) -> Array:
    """Tell for each position of a path tree whether it is mere filling of a caching module.

    A function's cache, such as typing's, also keeps the arguments that the program gave it. It is
    no noise if those are the program's own objects, or large. Such a cache is bounded, so a check
    counts only what grows inside an object that the cache had already.
    """
    graph, rules, nodes = heap.graph, heap.rules, tree.nodes
    is_below = marked_ancestors(tree.parents, is_among(nodes, caching), True) >= 0
    is_cache = type_passes(graph, nodes, TypeColumn.NAME, rules.caching_wrappers.__contains__)
    caches = marked_ancestors(tree.parents, is_cache & is_below, False)
    if not (inside := caches >= 0).any():
        return is_below

    def is_programs(module: str) -> bool:
        package = top_package(module)
        is_ours = package in rules.own_packages
        return package not in sys.stdlib_module_names and module not in imported and not is_ours

    is_kept = type_passes(graph, nodes, TypeColumn.MODULE, is_programs)
    is_kept = inside & (is_kept | graph.has_trait(nodes, Trait.CLASS | Trait.FUNCTION))
    if purpose.for_check:
        return is_below & (marked_ancestors(tree.parents, is_kept & ~is_new, True) < 0)
    # An old object that is a leaf of the tree is in it because its own size has changed.
    is_growth = inside & (is_new | ~is_among(np.arange(len(nodes)), tree.parents))
    nbytes = np.bincount(caches[is_growth], graph.size_of(nodes[is_growth]), len(nodes))
    matters = nbytes >= MIN_CACHED_BYTES
    matters[caches[is_kept]] = True
    noise: Array = is_below & ~(inside & matters[caches])
    return noise


def _is_called(heap: Heap, tree: Tree, names: Collection[str]) -> Array:
    """Tell for each position of a path tree whether its edge has one of these names."""
    edges = tree.via[tree.parents >= 0]
    return is_among(tree.via, called(heap.graph, edges, names, WITH_TEXT, dotted=False))


def bounded_entries(heap: Heap) -> Array:
    """Find the edges to the contents of libraries' bounded caches and test runners' records."""
    graph, rules, containers = heap.graph, heap.rules, [ids()]
    for module, *names in rules.bounded_places:
        containers.append(follow(graph, heap.modules_named(module), names))
    for type_name, attribute in rules.recording_attributes:
        recorders = graph.nodes_of_types(graph.types_named(type_name))
        containers.append(follow(graph, recorders, [attribute]))
    edges = graph.edges_of(np.concatenate(containers))
    entries: Array = edges[graph.is_kind(edges, ENTRIES | kinds(Kind.NATIVE))]
    return entries


def held_only_by_bounded(heap: Heap) -> Array:
    """Find the nodes that only bounded caches and test runners' records keep alive."""
    entries = bounded_entries(heap)
    return drop(heap, entries).lost if len(entries) else ids()
