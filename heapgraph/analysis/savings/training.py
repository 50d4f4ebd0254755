"""What a heap and its code show of training: modes, optimizers, and uses of gradients."""

from functools import cached_property

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.tensors import parameters, storages_of
from heapgraph.analysis.modules.tree import ModuleTree
from heapgraph.analysis.savings.program import ATTRIBUTE_READS, NameUse, ProgramCode
from heapgraph.analysis.source.hops import hop_of
from heapgraph.graph.places import called, follow, steps_from
from heapgraph.graph.schema import Action, Array, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct, is_among, positions_in

GROUP_NESTING = 3  # a list of dicts of lists


def parameters_of(heap: Heap, optimizers: Array) -> Array:
    """Return the tensors that some optimizers update."""
    graph, found = heap.graph, [ids()]
    nodes = follow(graph, optimizers, heap.rules.optimizer_parameters)
    for _ in range(GROUP_NESTING):
        nodes = graph.indices[graph.edges_of(nodes[graph.has_trait(nodes, Trait.CONTAINER)])]
        found.append(nodes[graph.has_trait(nodes, Trait.TENSOR)])
    return distinct(*found)


def storage_bytes(heap: Heap, tensors: Array) -> int:
    return int(heap.memory.nbytes(storages_of(heap, tensors)).sum())


class Training(Hidden):
    """The models and the optimizers that a program holds. A *module* is one of `ModuleTree`."""

    def __init__(self, program: ProgramCode) -> None:
        self.program, self.heap = program, program.heap
        heap, self.tree = self.heap, self.heap.derived(ModuleTree)
        optimizers = heap.graph.nodes_with(Trait.OPTIMIZER)
        self.optimizers: Array = optimizers[heap.is_rooted[optimizers]]
        self.optimized = parameters_of(heap, self.optimizers)
        tensors, first = np.unique(self.tree.tensors, return_index=True)
        is_wanted = is_among(tensors, parameters(heap)) & heap.is_rooted[tensors]
        self.weights: Array = tensors[is_wanted]  # the models' parameters, ascending
        self.owners: Array = self.tree.owners[first[is_wanted]]  # the module of each

    def owners_of(self, tensors: Array) -> Array:
        """Return the modules of those tensors that are a model's parameters."""
        at = positions_in(self.weights, tensors)
        found: Array = self.owners[at[at >= 0]]
        return found

    @cached_property
    def is_eval(self) -> Array:
        """For each module, whether it is in eval mode."""
        heap, graph, nodes = self.heap, self.heap.graph, ids(*self.tree.nodes)
        false = follow(graph, heap.modules_named("builtins"), ["False"])
        flags = called(graph, steps_from(graph, nodes), heap.rules.training_flags)
        flags = flags[is_among(graph.indices[flags], false)]
        return is_among(nodes, [hop_of(heap, edge).owner for edge in flags.tolist()])

    def _reads_values(self, use: NameUse) -> bool:
        """Tell whether a use of a gradient does more than ask whether it exists, or its size."""
        code = self.program.code(use.function)[use.at + 1 : use.at + 3]
        actions = [each.action for each in code]
        is_compared = actions[:1] == [Action.JUMP] or actions == [Action.CONSTANT, Action.OTHER]
        sizes = self.heap.rules.size_attributes
        is_measured = actions[:1] == [Action.LOAD_ATTRIBUTE] and code[0].name in sizes
        return not is_compared and not is_measured

    @cached_property
    def gradient_reads(self) -> list[NameUse]:
        """The uses of gradients outside torch's optimizers, as by an update written by hand."""
        uses = self.program.attribute_uses(self.heap.rules.gradient_attributes)
        return list(filter(self._reads_values, uses))

    @cached_property
    def backward_calls(self) -> list[NameUse]:
        return self.program.attribute_uses(self.heap.rules.backward_calls)

    @cached_property
    def may_use_gradients(self) -> bool:
        """Whether code that computes or reads gradients may still run."""
        uses = self.backward_calls + self.gradient_reads
        if not self.program.is_running:  # it has ended, or waits for a prompt
            return bool(uses) or not self.program.has_code
        return self.program.may_run(uses)

    @cached_property
    def may_resume(self) -> bool:
        """Whether code that goes on with a training, or saves its state, may still run."""
        names = self.heap.rules.resuming_calls
        uses = [use for name in names for use in self.program.uses(name, ATTRIBUTE_READS)]
        return self.may_use_gradients or self.program.may_run(uses)

    def is_in_training_loop(self, uses: list[NameUse], writes: list[NameUse]) -> bool:
        """Tell whether a loop that trains leads to one of `uses`, and to none of `writes`."""
        program = self.program
        training = program.with_callers(self.backward_calls).uses
        renewing = program.with_callers(writes).uses

        def has_any(loop: range, around: NameUse, others: list[NameUse]) -> bool:
            return any(each.function == around.function and each.at in loop for each in others)

        return any(
            has_any(loop, use, training) and not has_any(loop, use, renewing)
            for use in program.with_callers(uses).uses
            for loop in program.loops_around(use)
        )
