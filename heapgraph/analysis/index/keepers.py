"""Finds the object that a container belongs to, and what the libraries' tables know of that."""

import re
from typing import NamedTuple

from heapgraph.analysis.index import naming
from heapgraph.analysis.index.authorship import class_names, is_known_library
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.steps import step_ending_in
from heapgraph.graph.places import follow
from heapgraph.graph.schema import ENTRIES, Kind, Trait, kinds
from heapgraph.graph.search import ids
from heapgraph.graph.sets import is_among
from heapgraph.libraries.table import Keeper, matches

HAS_HOOKS = Trait.MODEL | Trait.OPTIMIZER | Trait.TENSOR | Trait.AUTOGRAD
MAX_NESTING = 4
MAX_REFERRERS = 8  # of a container, among which its keeper is looked for


class KeeperMatch(NamedTuple):
    """A library's `Keeper` rule, and the object in the heap that it applies to."""

    keeper: Keeper
    owner: int  # the object that has the attribute


def container_owner(heap: Heap, container: int) -> tuple[int, str]:
    """Find the nearest object above nested containers, and the name under which it holds them."""
    name = ""
    for _ in range(MAX_NESTING):
        if heap.via[container] < 0:
            break
        step = step_ending_in(heap, int(heap.via[container]))
        container, name = int(heap.sources[step[0]]), naming.edge_text(heap, step[-1]) or name
        is_wrapper = name in heap.rules.inner_containers and not heap.hubs[container]
        is_wrapper = is_wrapper and is_known_library(heap, container)
        if not is_wrapper and not heap.graph.has_trait(container, Trait.CONTAINER):
            break
    return container, name


def _is_excepted(heap: Heap, keeper: Keeper, owner: int) -> bool:
    """Tell whether a keeper rule's `unless` or `is_pending` exempts this owner."""
    if keeper.is_pending:
        referrers = heap.links.edges_into(ids(owner), MAX_REFERRERS)
        if heap.graph.is_kind(referrers, kinds(Kind.VARIABLE)).any():
            return True
    if not keeper.unless:
        return False
    attribute, module, *names = keeper.unless
    values = follow(heap.graph, heap.modules_named(module), names)
    return bool(is_among(follow(heap.graph, ids(owner), [attribute]), values).any())


def _matching_keeper(
    heap: Heap, owner: int, name: str, container: int | None
) -> KeeperMatch | None:
    """Find the `Keeper` rule that matches an owner's attribute `name`, if there is one."""
    graph = heap.graph
    keepers = [each for each in heap.rules.keepers if re.fullmatch(each.attribute, name)]
    keepers = [each for each in keepers if each.is_container == (container is not None)]
    owners = {"", *class_names(heap, owner)} if keepers else set()
    for each in (each for each in keepers if each.owner in owners):
        is_full = container is None or graph.length_of(container) >= each.min_entries
        is_listed = not each.listed_in or len(follow(graph, ids(owner), [each.listed_in, name]))
        if is_full and is_listed and not _is_excepted(heap, each, owner):
            return KeeperMatch(each, owner)
    return None


def is_hook(heap: Heap, edge: int) -> bool:
    """Tell whether an edge is an entry in a library's dict of hooks, under its handle's number."""
    graph = heap.graph
    if graph.kind(edge) != Kind.KEY_LITERAL:
        return False
    owner, name = container_owner(heap, int(heap.sources[edge]))
    has_hooks = graph.has_trait(owner, HAS_HOOKS) or is_known_library(heap, owner)
    return bool(has_hooks) and matches(heap.rules.hook_containers, name)


def keeper_of(heap: Heap, edge: int) -> KeeperMatch | None:
    """Find the library's container or attribute that keeps an edge on the user's behalf, if any."""
    graph, step = heap.graph, step_ending_in(heap, edge)
    source, container = int(heap.sources[step[0]]), int(heap.sources[edge])
    is_part = len(step) > 1 and graph.kind(step[-2]) == Kind.PARTS
    if not is_part and (len(step) > 1 or not graph.is_kind(edge, ENTRIES)):
        found = _matching_keeper(heap, source, naming.edge_text(heap, edge), None)
        kept_type = graph.type_name(graph.indices[edge])
        return found if found and found.keeper.target in ("", kept_type) else None
    for above in heap.links.edges_into(ids(source), MAX_REFERRERS).tolist():
        owner = int(heap.sources[step_ending_in(heap, above)[0]])
        if found := _matching_keeper(heap, owner, naming.edge_text(heap, above), container):
            return found
    return None if is_part else _matching_keeper(heap, *container_owner(heap, source), container)
