"""Finds the models that no optimizer trains, and that keep activations or gradients all the same.

Freezing such a model frees its gradients, and what is saved by those autograd nodes that lead to
its parameters alone. The nodes through which gradients flow to anything else stay.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from heapgraph._wording import listed
from heapgraph.analysis.index.authorship import type_passes
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.tensors import edges_to_storages, gradient_edges, storages_of
from heapgraph.analysis.savings.saving import MIN_BYTES, Waste, freed_without
from heapgraph.analysis.savings.training import Training, storage_bytes
from heapgraph.analysis.source.hops import HopKind, hop_of
from heapgraph.analysis.source.stored_at import sites_that_stored
from heapgraph.graph.schema import Array, Trait, TypeColumn
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, distinct, is_among

MAX_MODELS = 8
MAX_REFERRERS = 20  # of a model, among which the variable that it was made for is looked for
MASTER_SHARE = 0.25  # of a model's bytes, from which an optimizer's own tensors may stand for it
NAMED = (HopKind.VARIABLE, HopKind.GLOBAL, HopKind.ATTRIBUTE, HopKind.PART, HopKind.ENTRY)


class UntrainedPart(NamedTuple):
    """A model's parameters that no optimizer trains, all in train mode or all in eval mode."""

    weights: Array
    module: int  # the innermost that has them all
    is_whole: bool  # it has no parameter that is trained
    is_eval: bool


class NeedlessGraph(NamedTuple):
    """The autograd nodes that only compute the gradients of some parameters."""

    nodes: Array
    is_separate: bool  # it has been joined to a loss, and no other gradient flows through it


def _leaf_edges(heap: Heap) -> Array:
    """Return the edges from the ends of autograd graphs to the tensors that get gradients."""
    graph, nodes = heap.graph, heap.graph.nodes_with(Trait.AUTOGRAD)
    leaves = nodes[type_passes(graph, nodes, TypeColumn.NAME, heap.rules.leaf_nodes.__contains__)]
    edges = graph.edges_of(leaves)
    found: Array = edges[graph.has_trait(graph.indices[edges], Trait.TENSOR)]
    return found


def _needless_graph(heap: Heap, weights: Array) -> NeedlessGraph:
    """Find the autograd nodes that would not exist if some parameters were frozen."""
    graph, edges = heap.graph, _leaf_edges(heap)
    is_own = is_among(graph.indices[edges], weights)
    own, others = distinct(heap.sources[edges[is_own]]), distinct(heap.sources[edges[~is_own]])
    is_open = np.zeros(graph.node_count, bool)
    is_open[graph.nodes_with(Trait.AUTOGRAD)] = True
    needed = heap.search(others, is_open, backward=True).nodes
    is_open[needed] = False
    nodes = heap.search(own, is_open, backward=True).nodes

    def feeds_needed(some: Array) -> bool:
        return bool(is_among(heap.sources[heap.links.edges_into(some)], needed).any())

    # A node that saves nothing has only changed a parameter's form, as a transpose does.
    saved = graph.edges_of(nodes)
    is_open[heap.sources[saved[graph.has_trait(graph.indices[saved], Trait.TENSOR)]]] = False
    forms = heap.search(own, is_open, backward=True).nodes
    return NeedlessGraph(nodes, feeds_needed(nodes) and not feeds_needed(forms))


def _untrained_parts(training: Training) -> list[UntrainedPart]:
    """List the parameters that get gradients which no optimizer uses, by model and by mode."""
    heap, tree, weights = training.heap, training.tree, training.weights
    edges = edges_to_storages(heap, weights)  # a flattened parameter is trained through another
    edges = edges[is_among(heap.graph.indices[edges], storages_of(heap, training.optimized))]
    is_trained = is_among(weights, appended(training.optimized, heap.sources[edges]))
    in_use = heap.sources[gradient_edges(heap, weights)], heap.graph.indices[_leaf_edges(heap)]
    is_wanted = is_among(weights, appended(*in_use)) & ~is_trained
    trained = distinct(training.owners[is_trained]).tolist()
    has_trained = {module for owner in trained for module in tree.lineage(owner)}
    by_model: dict[tuple[int, bool], list[int]] = defaultdict(list)
    for owner in distinct(training.owners[is_wanted]).tolist():
        by_model[tree.lineage(owner)[0], bool(training.is_eval[owner])].append(owner)
    parts = []
    for (_, is_eval), owners in by_model.items():
        module = int(tree.common_ancestors(ids(owners[0]), ids(owners[-1]))[0])
        module = next((each for each in tree.lineage(module) if each not in has_trained), module)
        own = weights[is_wanted & is_among(training.owners, owners)]
        parts.append(UntrainedPart(own, module, module not in has_trained, is_eval))
    return sorted(parts, key=lambda part: -storage_bytes(heap, part.weights))[:MAX_MODELS]


def _is_established(training: Training, part: UntrainedPart, *, has_gradients: bool) -> bool:
    """Tell whether nothing but an optimizer could be training a part, as hand-written code can."""
    heap = training.heap
    if not len(training.optimized):
        return part.is_eval and not training.may_use_gradients
    masters = training.optimized[~is_among(training.optimized, training.weights)]
    if storage_bytes(heap, masters) >= MASTER_SHARE * storage_bytes(heap, part.weights):
        return part.is_eval and not training.gradient_reads and training.program.has_code
    if part.is_eval and not training.is_eval[training.owners_of(training.optimized)].all():
        return True
    is_unread = training.program.has_code and not training.gradient_reads
    return is_unread and (part.is_eval or has_gradients)


def edges_naming(heap: Heap, model: int) -> list[int]:
    """Return the reference to a model whose line has most likely made it, if there is one."""
    edges = heap.links.edges_into(ids(model), MAX_REFERRERS)
    edges = edges[heap.is_rooted[heap.sources[edges]]].tolist()
    sites = {e: sites_that_stored(heap, e) for e in edges if hop_of(heap, e).kind in NAMED}

    def rank(edge: int) -> tuple[bool, bool]:
        first = sites[edge][0]
        return first.function.package in heap.libraries, not first.value.called

    return sorted((edge for edge in sites if sites[edge]), key=rank)[:1]


def _advice(training: Training, part: UntrainedPart, graph: NeedlessGraph, kept: list[str]) -> str:
    what = "it" if part.is_whole else "those parameters"
    if not len(training.optimized):
        cures = {
            "activations": "Call it under torch.no_grad().",
            "gradients": "Call zero_grad(set_to_none=True) on it once training has ended.",
        }
        return " ".join(cures[each] for each in kept)
    if not len(graph.nodes):  # its gradients may be left from a training of its own
        return (
            f"Clear the gradients with zero_grad(), and call requires_grad_(False) on {what} "
            "unless that is to be trained later."
        )
    if graph.is_separate and part.is_whole:
        return "Call it under torch.no_grad(), or call requires_grad_(False) on it."
    return f"Call requires_grad_(False) on {what} before training."


def _summary(training: Training, part: UntrainedPart, kept: list[str]) -> str:
    name, what = training.tree.name(training.heap, part.module), listed(kept)
    if not part.is_whole:
        count = len(part.weights)
        return f"no optimizer has {count:,} of the parameters of {name}, yet they keep {what}."
    if part.is_eval:
        return f"{name} is in eval mode and no optimizer has its parameters, yet it keeps {what}."
    return f"no optimizer has the parameters of {name}, yet it keeps {what}."


def untrained_models(training: Training) -> Iterator[Waste]:
    """Yield the activations and gradients of each model that nothing trains."""
    heap = training.heap
    for part in _untrained_parts(training):
        graph, gradients = _needless_graph(heap, part.weights), gradient_edges(heap, part.weights)
        freed = freed_without(heap, appended(gradients, heap.graph.edges_of(graph.nodes)))
        if heap.memory.nbytes(freed).sum() < MIN_BYTES:
            continue
        if _is_established(training, part, has_gradients=len(gradients) > 0):
            is_gradient = is_among(freed, storages_of(heap, heap.graph.indices[gradients]))
            masks = {"activations": ~is_gradient, "gradients": is_gradient}
            kept = [name for name, mask in masks.items() if mask.any()]
            texts = _summary(training, part, kept), _advice(training, part, graph, kept)
            yield Waste(freed, *texts, edges_naming(heap, training.tree.nodes[part.module]))
