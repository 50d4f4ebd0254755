"""Splits a peak's memory by role, and finds who holds the idle part of it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from heapgraph.analysis.holders.attribution import COLLECTION_ROLES, Attribution
from heapgraph.analysis.holders.query import holder_of
from heapgraph.analysis.index.heap import USERS_ROOTS, Heap
from heapgraph.analysis.index.tensors import storages_of
from heapgraph.analysis.models.makers import Makers
from heapgraph.analysis.modules.query import ROLES, shares_on
from heapgraph.analysis.modules.shares import Shares
from heapgraph.analysis.retainers.query import retainers
from heapgraph.analysis.source.hops import Way, hop_of, position_of, users_positions
from heapgraph.graph.schema import ALL_KINDS, DROPPABLE, Array, OriginColumn, Phase, Root, Trait
from heapgraph.graph.sets import distinct, group_sums, groups, is_among
from heapgraph.libraries.table import Role
from heapgraph.results.base import details_of
from heapgraph.results.holder import Holder
from heapgraph.results.modules import OTHER
from heapgraph.results.path import RetainingPath, Step
from heapgraph.results.verdict import Verdict

IN_FLIGHT = "gradients on their way through backward"
MOST_HOLDERS = 30  # each costs a search for its cut


class Mark(NamedTuple):
    """The references to drop, in the terms of the code."""

    expressions: list[str]
    stored_at: tuple[str, ...]  # this and the rest are of the first
    function: str  # the bare name of the one that has it or stores it, or nothing
    variable: str  # its name, if it is one
    line: int  # at which that function stands at the peak; 0 if it is not running


class IdleHolder(NamedTuple):
    holder: Holder
    storages: Array
    verdict: Verdict
    mark: Mark


def tensor_storages(heap: Heap, device: str) -> Array:
    """A device's storages, without numpy's own, which no operator of the step would show."""
    storages = heap.memory.storages(device)
    found: Array = storages[heap.graph.has_trait(storages, Trait.TENSOR_MEMORY)]
    return found


def tensor_shares(attribution: Attribution, device: str) -> Shares:
    """The shares of the `tensor_storages`."""
    rows = shares_on(attribution, device)
    return rows.where(attribution.heap.graph.has_trait(rows.storages, Trait.TENSOR_MEMORY))


def composition(heap: Heap, rows: Shares) -> dict[str, Shares]:
    """The rows of each role."""
    in_backward = heap.derived(Makers).have(heap, OriginColumn.PHASE, Phase.BACKWARD)
    is_plain = rows.roles == Role.PLAIN
    is_in_flight = is_plain & in_backward[rows.storages - heap.graph.first_storage]
    parts = {role.title: rows.where(rows.roles == role) for role in ROLES}
    return parts | {
        OTHER: rows.where(is_plain & ~is_in_flight),
        IN_FLIGHT: rows.where(is_in_flight),
    }


def unwatched(heap: Heap, never_used: Array) -> Array:
    """The storages that can be read without an operator's having them as arguments.

    They are those that numpy shares, and the parts of a sparse tensor or a wrapper.
    """
    graph, tensors = heap.graph, heap.memory.tensor_nodes
    edges = graph.edges_of(tensors)
    plain = heap.sources[edges[heap.memory.is_storage(graph.indices[edges])]]
    inner = storages_of(heap, tensors[~is_among(tensors, plain)])
    arrays = graph.nodes_with(Trait.ARRAY)
    return distinct(inner[is_among(inner, never_used)], storages_of(heap, arrays))


def beside(attribution: Attribution, storages: Array) -> Array:
    """The storages that are in one collection, or one model, with any of these."""
    in_collection = is_among(attribution.roles, COLLECTION_ROLES)
    wholes = np.where(in_collection, attribution.fingerprints.view(np.int64), attribution.heads)
    wanted = wholes[is_among(attribution.storages, storages)]
    found: Array = attribution.storages[is_among(wholes, wanted)]
    return found


def pinned(heap: Heap, needed: Array) -> Array:
    """What a library's running functions, native code and the needed storages' tensors hold fast.

    All that is under an autograd node of theirs counts too, since that is the graph's business.
    """
    graph, frames = heap.graph, heap.roots_of(Root.LIBRARY_FRAME)
    users = heap.sources[heap.links.edges_into(needed)]
    seeds = [graph.indices[graph.edges_of(frames)], heap.roots_of(Root.NATIVE), users]
    gates = ~heap.hubs
    gates[graph.nodes_with(Trait.MODEL | Trait.OPTIMIZER)] = False
    starts = distinct(*seeds)
    fixed = heap.search(starts[gates[starts]], gates, along=ALL_KINDS - DROPPABLE).nodes
    gates[graph.nodes_with(Trait.PARAMETER)] = False
    below = heap.search(fixed[graph.has_trait(fixed, Trait.AUTOGRAD)], gates).nodes
    return distinct(fixed, below)


def _grouped(attribution: Attribution, storages: Array) -> Iterator[Array]:
    """The members of each holder of some storages, the largest holder first."""
    members = np.flatnonzero(is_among(attribution.storages, storages))
    order, bounds = groups(attribution.fingerprints[members])
    members = members[order]
    sizes = group_sums(attribution.heap.memory.nbytes(attribution.storages[members]), bounds)
    for at in np.argsort(-sizes, kind="stable")[:MOST_HOLDERS]:
        yield members[bounds[at] : bounds[at + 1]]


def droppable_holders(attribution: Attribution, storages: Array) -> Iterator[IdleHolder]:
    """The holders of these storages that the user can make let go."""
    heap = attribution.heap
    for members in _grouped(attribution, storages):
        answer = retainers(heap, attribution.storages[members])
        paths = [each.path for each in details_of(answer).holders]
        is_users = all(heap.root[path.root.id] in USERS_ROOTS or path.remedy for path in paths)
        if details_of(answer).outcome.frees_target and (
            is_users or answer.verdict == Verdict.GARBAGE
        ):
            holder, held = holder_of(attribution, members), attribution.storages[members]
            yield IdleHolder(holder, held, answer.verdict, _mark(heap, paths))


def _mark(heap: Heap, paths: list[RetainingPath]) -> Mark:
    if not (marked := [path.marked for path in paths if path.marked]):
        return Mark([], (), "", "", 0)
    hop, stored_at = hop_of(heap, details_of(marked[0]).edge), marked[0].stored_at
    function = "".join(line.rpartition(" in ")[2] for line in stored_at[:1])
    if hop.way is Way.VARIABLE:
        function = position_of(heap, hop.owner).function.rpartition(".")[2]
    frames = users_positions(heap)
    line = next((at.line for at in frames if at.function.rpartition(".")[2] == function), 0)
    variable = hop.name if hop.way in (Way.VARIABLE, Way.GLOBAL) else ""
    expressions = [_spelled(path) for path in paths if path.marked]
    return Mark(list(dict.fromkeys(expressions)), stored_at, function, variable, line)


def _spelled(path: RetainingPath) -> str:
    """A path's marked reference, from the last variable before it on: `state['batch']`."""
    text = ""
    for step in details_of(path).outline(details_of(path).step_count):
        name = step.name if isinstance(step, Step) else ""
        text = text + name if name[:1] in (".", "[") else name
        if isinstance(step, Step) and step.is_marked:
            break
    return text.lstrip(".")


def only_saved(attribution: Attribution, storages: Array) -> Holder | None:
    """One holder for all of these storages that only autograd graphs have, if there are any."""
    is_saved = is_among(attribution.storages, storages) & (attribution.roles == Role.ACTIVATIONS)
    if not len(members := np.flatnonzero(is_saved)):
        return None
    largest = next(_grouped(attribution, attribution.storages[members]))
    return holder_of(attribution, members, attribution.path(attribution.heads[largest]))
