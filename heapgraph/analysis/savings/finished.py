"""Finds the optimizer state and the gradients that a training has left behind."""

from collections.abc import Iterator

from heapgraph._wording import listed
from heapgraph.analysis.index.tensors import gradient_edges, storages_of
from heapgraph.analysis.savings.saving import Waste, freed_without
from heapgraph.analysis.savings.training import Training, parameters_of
from heapgraph.analysis.savings.variables import Variable, is_still_used, reads_of, variables_with
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, is_among

MAX_OPTIMIZERS = 8  # a program with more has one for each parameter, or a leak


def _is_still_used(training: Training, variables: list[Variable]) -> bool:
    """Tell whether the program may yet use an optimizer, given all its variables."""
    program = training.program
    uses = (is_still_used(program, each, reads_of(program, each)) for each in variables)
    return not variables or any(uses)


def _left_behind(training: Training, optimizer: int, others: list[int]) -> Waste | None:
    """Describe what an optimizer's training has left, or give None if that may not be over."""
    heap, tree = training.heap, training.tree
    weights = parameters_of(heap, ids(optimizer))
    if not len(owners := training.owners_of(weights)):
        return None
    sharing = [each for each in others if is_among(weights, parameters_of(heap, ids(each))).any()]
    is_eval = training.is_eval[owners].all()
    if not (is_eval or sharing) or not (variables := variables_with(heap, optimizer)):
        return None
    is_replaced = any(_is_still_used(training, variables_with(heap, each)) for each in sharing)
    if _is_still_used(training, variables) and (not is_eval or training.may_resume):
        return None
    if not is_eval and not is_replaced:
        return None

    is_needed = is_replaced or training.program.may_run(training.gradient_reads)
    gradients = ids() if is_needed else gradient_edges(heap, weights)
    edges = ids(*(each.entry if each.key else each.edge for each in variables))
    freed = freed_without(heap, appended(edges, gradients))
    freed = freed[~is_among(freed, storages_of(heap, weights))]
    is_gradient = is_among(freed, storages_of(heap, heap.graph.indices[gradients]))
    names = listed(list(dict.fromkeys(each.spelled(heap, with_key=True) for each in variables)))
    cures = {}
    if not is_gradient.all():
        cures["optimizer state"] = f"drop {names}"
    if is_gradient.any():
        cures["gradients"] = "call the model's zero_grad(set_to_none=True)"
    model = int(tree.common_ancestors(ids(int(owners.min())), ids(int(owners.max())))[0])
    name = tree.name(heap, model if model >= 0 else tree.lineage(int(owners[0]))[0])
    state = "has another optimizer" if is_replaced else "is in eval mode"
    summary = (
        f"{name} {state}, and no code that is still to run trains it with "
        f"{variables[0].spelled(heap, with_key=True)}, which has left its {listed(list(cures))}."
    )
    advice = f"Once that training has ended, {', and '.join(cures.values())}."
    return Waste(freed, summary, advice, edges.tolist())


def finished_trainings(training: Training) -> Iterator[Waste]:
    """Yield what is left of each training that is over, in a program that goes on."""
    optimizers = training.optimizers.tolist()
    if not training.program.is_running or len(optimizers) > MAX_OPTIMIZERS:
        return
    for optimizer in optimizers:
        others = [each for each in optimizers if each != optimizer]
        if waste := _left_behind(training, optimizer, others):
            yield waste
