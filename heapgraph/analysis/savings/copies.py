"""Finds a second copy of a model's weights that the program has finished with.

A copy is known by its shapes. Many are there on purpose, such as an average or the best so far. So
one counts only if no code that is still to run reads it, and it was either loaded or never read.
"""

from collections import Counter
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from heapgraph._wording import listed
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.analysis.index.steps import are_entries
from heapgraph.analysis.index.tensors import storages_of
from heapgraph.analysis.savings.program import NameUse, ProgramCode
from heapgraph.analysis.savings.saving import MIN_BYTES, Waste, freed_without
from heapgraph.analysis.savings.training import Training, storage_bytes
from heapgraph.analysis.savings.variables import (
    Variable,
    is_still_used,
    mentions_of,
    package_with,
    reads_of,
    variables_with,
    writes_of,
)
from heapgraph.analysis.source.hops import HopKind
from heapgraph.analysis.source.stored_at import sites_that_stored
from heapgraph.graph.schema import Action, Array, Kind, Trait, kinds
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, group_sums, groups, is_among
from heapgraph.libraries.table import Role

MAX_CANDIDATES = 20  # of the containers, and of the models
MAX_TENSORS = 20_000  # in one copy
MIN_MATCHED = 0.8  # of a container's elements, that must be in shapes which the model has
MIN_COVERED = 0.25  # of the model's elements
STATEMENT_ENDS = (Action.NO_RESULT, Action.STORE_LOCAL, Action.STORE_NAME, Action.STORE_GLOBAL)

Shapes = Counter[tuple[int, ...]]


class Weights(NamedTuple):
    """A model or a container, with its tensors."""

    node: int
    tensors: Array
    shapes: Shapes


def _weights(heap: Heap, node: int, tensors: Array) -> Weights:
    _, firsts, counts = np.unique(
        heap.graph.descriptor[tensors], return_index=True, return_counts=True
    )
    shapes = Shapes()
    for tensor, count in zip(tensors[firsts].tolist(), counts.tolist(), strict=True):
        shapes[heap.graph.tensor_type(tensor).shape or ()] += count
    return Weights(node, tensors, shapes)


def _elements(shapes: Shapes) -> int:
    return sum(prod(shape) * count for shape, count in shapes.items())


def _models(training: Training) -> list[Weights]:
    """List the largest top-level models, with their parameters and buffers."""
    heap, tree = training.heap, training.tree
    tops = np.flatnonzero(np.array(tree.parents, np.int64) < 0)
    bounds = appended(np.searchsorted(tree.owners, tops), len(tree.owners))
    largest = np.argsort(-np.diff(bounds), kind="stable")[:MAX_CANDIDATES].tolist()
    models = ((tree.nodes[tops[at]], tree.tensors[bounds[at] : bounds[at + 1]]) for at in largest)
    return [_weights(heap, *each) for each in models if heap.is_rooted[each[0]] and len(each[1])]


def _containers(training: Training, attribution: Attribution) -> list[Weights]:
    """List the containers whose entries have the most memory that is no model's or optimizer's."""
    heap, graph = training.heap, training.heap.graph
    storages = attribution.storages[attribution.roles != Role.OPTIMIZER_STATE]
    storages = storages[~is_among(storages, storages_of(heap, training.tree.tensors))]
    edges = heap.links.edges_into(storages)
    edges = edges[graph.has_trait(heap.sources[edges], ARRAYS)]
    sizes = np.zeros(graph.node_count, np.int64)
    sizes[heap.sources[edges]] = heap.memory.nbytes(graph.indices[edges])
    entries = heap.links.edges_into(np.flatnonzero(sizes).astype(np.int32))
    is_entry = are_entries(heap, entries) | graph.is_kind(entries, kinds(Kind.ITEM))
    entries = entries[is_entry & heap.is_rooted[heap.sources[entries]]]
    order, bounds = groups(heap.sources[entries])
    entries, counts = entries[order], np.diff(bounds)
    totals = group_sums(sizes[graph.indices[entries]], bounds)
    totals[(counts < 2) | (counts > MAX_TENSORS)] = 0
    largest = np.argsort(-totals, kind="stable")[:MAX_CANDIDATES]
    held = (entries[bounds[at] : bounds[at + 1]] for at in largest if totals[at] >= MIN_BYTES)
    return [_weights(heap, int(heap.sources[each[0]]), graph.indices[each]) for each in held]


def _original(copy: Weights, models: list[Weights]) -> Weights | None:
    """Find the model that has nearly all the shapes of a copy, and the fewest others."""
    least = MIN_MATCHED * _elements(copy.shapes)
    others = (model for model in models if model.node != copy.node)
    alike = [model for model in others if _elements(model.shapes & copy.shapes) >= least > 0]
    alike = [e for e in alike if _elements(copy.shapes) >= MIN_COVERED * _elements(e.shapes)]
    return min(alike, key=lambda model: _elements(model.shapes), default=None)


def _is_restored(program: ProgramCode, use: NameUse) -> bool:
    """Tell whether a use is among the arguments of a call that copies weights into a model."""
    for each in reversed(program.code(use.function)[: use.at]):
        if each.action == Action.LOAD_ATTRIBUTE and each.name in program.heap.rules.restoring_calls:
            return True
        if each.action in STATEMENT_ENDS:
            break
    return False


def _comes_from_file(program: ProgramCode, variable: Variable) -> bool:
    """Tell whether a variable has the result of a call that loads, or of a function with one."""
    loading = program.heap.rules.loading_calls
    called = {site.value.called for site in sites_that_stored(program.heap, variable.edge)[:1]}
    for name in called - {""}:
        for function in program.functions_called(name):
            lines = {each.line for each in program.code(function)}
            called = called | program.calls_on(function, lines)
    return not called.isdisjoint(loading)


def _is_replaced(program: ProgramCode, variable: Variable) -> bool:
    """Tell whether a variable may be given a new copy again and again, as the best so far is."""
    writes = writes_of(program, variable)
    if variable.hop.kind is HopKind.VARIABLE:
        inner = [use for use in writes if use.function not in program.lines]
        return any(map(program.loops_around, writes)) or program.may_recur(inner)
    later = [use for use in writes if use.function.name != "__init__"]
    return not writes or program.may_recur(later)


def _fate(training: Training, copy: Weights, variables: list[Variable]) -> str | None:
    """Say what the program has done with a copy, or give None if it may have a use for it."""
    heap, program = training.heap, training.program
    reads = {each: reads_of(program, each) for each in variables}
    for variable, uses in reads.items():
        is_updated = training.is_in_training_loop(uses, writes_of(program, variable))
        if is_updated or is_still_used(program, variable, uses):
            return None
    restored = [_is_restored(program, use) for uses in reads.values() for use in uses]
    is_model = heap.graph.has_trait(copy.node, Trait.MODEL)
    if not is_model and any(_comes_from_file(program, each) for each in variables):
        return "was loaded, and is not read again"
    if any(_is_replaced(program, each) for each in variables):
        return None
    if any(restored) and (all(restored) or not is_model):
        return "was loaded, and is not read again"
    is_users = all(package_with(heap, each) not in heap.libraries for each in variables)
    return "no code reads" if is_users and not (restored or is_model) else None


def _spare_copy(training: Training, copy: Weights, models: list[Weights]) -> Waste | None:
    heap, program, model = training.heap, training.program, _original(copy, models)
    if model is None or not (variables := variables_with(heap, copy.node)):
        return None
    if not (fate := _fate(training, copy, variables)):
        return None
    # A dict whose other entries are still to be read has to stay.
    stays = {
        v: bool(v.key) and is_still_used(program, v, mentions_of(program, v)) for v in variables
    }
    freed = freed_without(heap, ids(*(v.entry if stays[v] else v.edge for v in variables)))
    if is_among(storages_of(heap, model.tensors), freed).any():
        return None
    names = list(dict.fromkeys(each.spelled(heap, with_key=stays[each]) for each in variables))
    original = training.tree.name(heap, int(training.tree.modules_of(ids(model.node))[0]))
    if sum(each.shapes == model.shapes for each in models if each.node != copy.node) > 1:
        original = f"a model like {original}"
    summary = f"{names[0]} has a second copy of the weights of {original}, which {fate}."
    advice = f"Drop {listed(names)} once the model has its weights."
    return Waste(freed, summary, advice, [each.edge for each in variables])


def spare_copies(training: Training, attribution: Attribution) -> Iterator[Waste]:
    """Yield each copy of a model's weights that the program no longer needs."""
    if not training.program.has_code or not (models := _models(training)):
        return
    untrained = (each for each in models if not is_among(each.tensors, training.optimized).any())
    large = [each for each in untrained if storage_bytes(training.heap, each.tensors) >= MIN_BYTES]
    for copy in _containers(training, attribution) + large:
        if waste := _spare_copy(training, copy, models):
            yield waste
