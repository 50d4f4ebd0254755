"""Places autograd nodes among the layers of a Sequential, whose order of calls is known."""

from itertools import takewhile
from typing import NamedTuple

from heapgraph.analysis.index.authorship import top_package
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.modules.tree import ModuleTree
from heapgraph.graph.places import follow
from heapgraph.graph.schema import TypeColumn
from heapgraph.graph.search import ids
from heapgraph.graph.sets import is_among


class SequenceContext(NamedTuple):
    """All that decides the layer of an autograd node that uses no parameter."""

    before: int  # the module of the nearest anchor among its inputs
    after: int  # the same among the users of its result, or -1
    around: int  # the module in which it is known to be, or -1
    type_id: int
    is_next: bool  # its input is the result of that anchor, or a view of it


def module_in_sequence(heap: Heap, tree: ModuleTree, node: SequenceContext) -> int:
    """Return the layer without parameters, such as a ReLU, that made a node; or else its `around`.

    The layer is known by its name, and only beside stock layers, which apply no such function.
    """
    sequence = tree.parents[node.before] if node.before >= 0 else -1
    if (
        sequence < 0
        or heap.graph.type_name(tree.nodes[sequence]) not in heap.rules.sequence_modules
    ):
        return node.around

    def is_stock(layer: int) -> bool:
        return not tree.children[layer] and _package(heap, tree, layer) == _package(
            heap, tree, sequence
        )

    if not is_stock(node.before):
        return node.around
    layers = tree.children[sequence]
    layers = layers[layers.index(node.before) + 1 :]
    plain = list(takewhile(lambda at: not tree.children[at] and not tree.has_tensors[at], layers))
    is_enclosed = node.after in layers[len(plain) :][:1] and is_stock(node.after)
    if is_enclosed and not plain:  # so the parent may be calling these layers itself
        return min(node.around, tree.caller(heap, tree.parents[sequence]))
    if not is_enclosed or not all(map(is_stock, plain)):
        plain = plain[:1] if node.is_next else []
    operator = _operator(heap, node.type_id)
    named = [
        at for at in plain if operator.startswith(heap.graph.type_name(tree.nodes[at]).lower())
    ]
    if len(named) != 1:
        return node.around
    if _works_in_place(heap, tree.nodes[named[0]]):
        return node.before if node.is_next else node.around
    return named[0]


def _package(heap: Heap, tree: ModuleTree, module: int) -> str:
    """Return the package that defines a module's class."""
    graph = heap.graph
    kind = graph.type_of(ids(tree.nodes[module]))[0]
    return top_package(graph.string(graph.types[kind, TypeColumn.MODULE]))


def _operator(heap: Heap, type_id: int) -> str:
    """Return the operator of a type of autograd node, in lower case."""
    operator = heap.graph.string(heap.graph.types[type_id, TypeColumn.NAME]).lower()
    for ending in heap.rules.operator_endings:
        operator = operator.partition(ending)[0]
    return operator


def _works_in_place(heap: Heap, node: int) -> bool:
    """Tell whether a layer overwrites its input, and so makes no storage."""
    true = heap.remembered(
        "True", lambda: follow(heap.graph, heap.modules_named("builtins"), ["True"])
    )
    flags = (follow(heap.graph, ids(node), [name]) for name in heap.rules.in_place_flags)
    return any(is_among(flag, true).any() for flag in flags)
