"""Splits a peak's memory by role, and finds who holds the idle part of it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from heapgraph.analysis.holders.attribution import COLLECTION_ROLES, Attribution
from heapgraph.analysis.holders.listing import holder_of
from heapgraph.analysis.index.heap import USERS_ROOTS, Heap
from heapgraph.analysis.index.tensors import storages_of
from heapgraph.analysis.modules.by_module import shares_on
from heapgraph.analysis.modules.makers import StorageMakers
from heapgraph.analysis.modules.shares import ROLES, StorageShares
from heapgraph.analysis.retainers.explain import retainers
from heapgraph.analysis.savings.listing import untrained_savings
from heapgraph.analysis.source.hops import HopKind, hop_of, users_positions
from heapgraph.analysis.source.stored_at import sites_that_stored
from heapgraph.graph.schema import ALL_KINDS, DROPPABLE, Array, OriginColumn, Phase, Root, Trait
from heapgraph.graph.sets import distinct, is_among
from heapgraph.libraries.table import Role
from heapgraph.results.base import details_of
from heapgraph.results.holder import Holder
from heapgraph.results.modules import OTHER
from heapgraph.results.nodes import Syntax
from heapgraph.results.path import RetainingPath, Step
from heapgraph.results.peak import UntrainedModel
from heapgraph.results.verdict import Verdict

IN_FLIGHT = "gradients on their way through backward"
MAX_HOLDERS = 30  # each costs a search for its cut


class MarkedReference(NamedTuple):
    """The references to drop, in the terms of the code."""

    expressions: list[str]
    stored_at: tuple[str, ...]  # this and the rest are of the first
    function: str  # the bare name of the one that has it or stores it, or nothing
    variable: str  # its name, if it is one
    line: int  # at which that function stands at the peak; 0 if it is not running


class IdleHolder(NamedTuple):
    """A holder of memory that is idle at the peak, and the references to drop to free it."""

    holder: Holder
    storages: Array
    verdict: Verdict
    mark: MarkedReference


def tensor_storages(heap: Heap, device: str) -> Array:
    """Return a device's storages, without numpy's own, which no operator of the step would show."""
    storages = heap.memory.storages(device)
    found: Array = storages[heap.graph.has_trait(storages, Trait.TENSOR_MEMORY)]
    return found


def tensor_shares(attribution: Attribution, device: str) -> StorageShares:
    """Split the bytes of a device's tensor storages by role and by module."""
    rows = shares_on(attribution, device)
    has_trait = attribution.heap.graph.has_trait
    is_pool = has_trait(rows.storages, Trait.POOL)
    return rows.where(has_trait(rows.storages, Trait.TENSOR_MEMORY) & ~is_pool)


def composition(heap: Heap, rows: StorageShares) -> dict[str, StorageShares]:
    """Group rows by role, with the temporaries of the backward pass as a group of their own."""
    in_backward = heap.derived(StorageMakers).recorded_as(heap, OriginColumn.PHASE, Phase.BACKWARD)
    is_plain = rows.roles == Role.PLAIN
    is_in_flight = is_plain & in_backward[rows.storages - heap.graph.first_storage]
    parts = {role.title: rows.where(rows.roles == role) for role in ROLES}
    return parts | {
        OTHER: rows.where(is_plain & ~is_in_flight),
        IN_FLIGHT: rows.where(is_in_flight),
    }


def untrained_at_peak(attribution: Attribution, device: str) -> list[UntrainedModel]:
    """List the models that keep activations or gradients while an optimizer trains only others."""
    found = untrained_savings(attribution, device)
    return [UntrainedModel(each.nbytes, each.summary, each.advice) for each in found]


def unwatched_storages(heap: Heap, never_used: Array) -> Array:
    """Find the storages that can be read without being an operator's arguments.

    They are those that numpy shares, and the parts of a sparse tensor or a wrapper.
    """
    graph, tensors = heap.graph, heap.memory.tensor_nodes
    edges = graph.edges_of(tensors)
    plain = heap.sources[edges[heap.memory.is_storage(graph.indices[edges])]]
    inner = storages_of(heap, tensors[~is_among(tensors, plain)])
    arrays = graph.nodes_with(Trait.ARRAY)
    return distinct(inner[is_among(inner, never_used)], storages_of(heap, arrays))


def storages_beside(attribution: Attribution, storages: Array) -> Array:
    """Find the storages that are in the same collection or model as any of `storages`."""
    in_collection = is_among(attribution.roles, COLLECTION_ROLES)
    wholes = np.where(in_collection, attribution.fingerprints.view(np.int64), attribution.heads)
    wanted = wholes[is_among(attribution.storages, storages)]
    return attribution.storages[is_among(wholes, wanted)]


def pinned_nodes(heap: Heap, needed: Array) -> Array:
    """Find the nodes that libraries' frames, native code and the needed tensors hold fast.

    All that is under an autograd node of theirs counts too, since that is the graph's business.
    """
    graph, frames = heap.graph, heap.roots_of(Root.LIBRARY_FRAME)
    users = heap.sources[heap.links.edges_into(needed)]
    seeds = [graph.indices[graph.edges_of(frames)], heap.roots_of(Root.NATIVE), users]
    passable = ~heap.hubs
    passable[graph.nodes_with(Trait.MODEL | Trait.OPTIMIZER)] = False
    starts = distinct(*seeds)
    fixed = heap.search(starts[passable[starts]], passable, along=ALL_KINDS - DROPPABLE).nodes
    passable[graph.nodes_with(Trait.PARAMETER)] = False
    below = heap.search(fixed[graph.has_trait(fixed, Trait.AUTOGRAD)], passable).nodes
    return distinct(fixed, below)


def _largest_holders(attribution: Attribution, storages: Array) -> Iterator[Array]:
    """Yield the members of each of the largest holders of some storages, largest first."""
    members = np.flatnonzero(is_among(attribution.storages, storages))
    members, bounds, sizes = attribution.grouped(members)
    for at in np.argsort(-sizes, kind="stable")[:MAX_HOLDERS]:
        yield members[bounds[at] : bounds[at + 1]]


def droppable_holders(attribution: Attribution, storages: Array) -> Iterator[IdleHolder]:
    """Yield those holders of some storages whose references the user can drop to free them."""
    heap = attribution.heap
    for members in _largest_holders(attribution, storages):
        answer = retainers(heap, attribution.storages[members])
        paths = [each.path for each in details_of(answer).holders]
        is_users = all(heap.root[path.root.id] in USERS_ROOTS or path.remedy for path in paths)
        is_droppable = is_users or answer.verdict == Verdict.GARBAGE
        if is_droppable and details_of(answer).outcome.frees_target:
            holder, held = holder_of(attribution, members), attribution.storages[members]
            yield IdleHolder(holder, held, answer.verdict, _mark(heap, paths))


def _mark(heap: Heap, paths: list[RetainingPath]) -> MarkedReference:
    """Describe the references marked on some paths: their spelling, function and variable."""
    if not (marked := [path.marked for path in paths if path.marked]):
        return MarkedReference([], (), "", "", 0)
    edge, stored_at = details_of(marked[0]).edge, marked[0].stored_at
    hop, function = hop_of(heap, edge), ""
    if hop.kind is HopKind.VARIABLE:
        function = heap.graph.position(hop.owner).function.rpartition(".")[2]
    elif stored_at:
        function = sites_that_stored(heap, edge)[0].function.name
    frames = users_positions(heap)
    line = next((at.line for at in frames if at.function.rpartition(".")[2] == function), 0)
    variable = hop.name if hop.kind in (HopKind.VARIABLE, HopKind.GLOBAL) else ""
    expressions = [_spelled(path) for path in paths if path.marked]
    return MarkedReference(list(dict.fromkeys(expressions)), stored_at, function, variable, line)


def _spelled(path: RetainingPath) -> str:
    """Spell a path's marked reference from the last variable before it on: `state['batch']`."""
    text = ""
    for step in details_of(path).outline(details_of(path).step_count):
        if not isinstance(step, Step):
            text = ""
            continue
        text = step.name if step.syntax is Syntax.NONE else text + step.name
        if step.is_marked:
            break
    return text.lstrip(".")


def holder_of_saved(attribution: Attribution, storages: Array) -> Holder | None:
    """Build one holder for all of `storages` that only autograd graphs keep, or give None."""
    is_saved = is_among(attribution.storages, storages) & (attribution.roles == Role.ACTIVATIONS)
    if not len(members := np.flatnonzero(is_saved)):
        return None
    largest = next(_largest_holders(attribution, attribution.storages[members]))
    return holder_of(attribution, members, attribution.path(attribution.heads[largest]))
