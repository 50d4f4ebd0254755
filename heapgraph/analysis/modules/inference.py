"""Infers in which module each node of an autograd graph was made, or that this cannot be told.

A node that uses a parameter is an *anchor*, and belongs to that parameter's module. Any other was
made after the anchors that it depends on, and before those that depend on it. So it was made while
a module ran that has one of each: an attention's softmax is between its `q_proj` and its `o_proj`.
A node with anchors on one side only may be of any code, such as the loss, and gets no module.

This assumes that a parameter is used inside its own module, and that a module's parts are called
from inside it. A block's last sum counts under its model, and an activation function under its MLP.
"""

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.modules.anchors import Anchors, find_anchors, is_of_types
from heapgraph.analysis.modules.sequences import SequenceContext, module_in_sequence
from heapgraph.analysis.modules.tree import ModuleTree
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph._structure import strong_components
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.search import Tree
from heapgraph.graph.sets import appended, combined, distinct, groups, positions_in

MAX_NORMALISING_STEPS = 3  # from a normalisation's weight back to its root: a cast and a product


def modules_of_nodes(heap: Heap, tree: ModuleTree) -> Array:
    """Infer the module of every autograd node. Returns an array over all nodes; -1 is none."""
    graph, nodes = heap.graph, heap.graph.nodes_with(Trait.AUTOGRAD)
    modules = np.full(graph.node_count, -1, np.int32)
    anchors, forms = find_anchors(heap, tree, nodes)
    if not len(anchors.nodes):
        return modules
    is_open = np.zeros(graph.node_count, bool)
    is_open[nodes] = True
    is_open[anchors.nodes] = is_open[forms.nodes] = False

    # The nearest anchor on each side of a node, as a position in `anchors`.
    before, after = np.full((2, graph.node_count), -1, np.int32)
    onward, back = (heap.search(anchors.nodes, is_open, backward=way) for way in (True, False))
    for nearest, search in ((before, onward), (after, back)):
        nearest[search.nodes] = positions_in(anchors.nodes, search.nodes[search.tops()])

    # Each edge gives a module around both its ends. Of nested modules, the innermost is the last.
    edges = graph.edges_of(back.nodes)
    edges = edges[before[graph.indices[edges]] >= 0]
    users, inputs = heap.sources[edges], graph.indices[edges]
    around = _modules_around(heap, tree, anchors, users, before[inputs], after[users])
    np.maximum.at(modules, users, around)
    np.maximum.at(modules, inputs, around)

    _place_in_sequences(heap, tree, anchors, onward, after, modules)
    for parts, owners in (
        _reshaped_results(heap, onward),
        _normalisations(heap, tree, anchors, back),
    ):
        modules[parts] = anchors.modules[positions_in(anchors.nodes, owners)]
    modules[forms.nodes], modules[anchors.nodes] = forms.modules, anchors.modules
    return modules


def _modules_around(
    heap: Heap, tree: ModuleTree, anchors: Anchors, users: Array, before: Array, after: Array
) -> Array:
    """Return, for each edge from one of `users`, the module that ran between its two anchors.

    If the anchors recur, their module may have been left between them, and then called again.
    """
    uses = combined(anchors.weights, anchors.modules)
    kinds = np.searchsorted(distinct(uses), uses).astype(np.int32)
    count, is_step = int(kinds.max()) + 1, anchors.nodes[after] == users
    sources, targets = kinds[after[is_step]], kinds[before[is_step]]
    order = np.argsort(sources, kind="stable")
    indptr = appended(0, np.cumsum(np.bincount(sources, minlength=count))).astype(np.int32)
    loops = strong_components(indptr, targets[order])[kinds]

    lowest, highest = np.full(count, len(tree.nodes)), np.full(count, -1)
    np.minimum.at(lowest, loops, anchors.modules)
    np.maximum.at(highest, loops, anchors.modules)
    outside = appended(tree.parents, -1)[tree.common_ancestors(lowest[loops], highest[loops])]
    common = tree.common_ancestors(anchors.modules[before], anchors.modules[after])
    return tree.callers(heap, np.where(loops[before] == loops[after], outside[before], common))


def _depths(search: Tree, limit: int) -> Array:
    """Count the edges from the start of a search to each of its nodes, up to one past `limit`."""
    above, parents, depths = (
        search.parents,
        appended(search.parents, -1),
        np.zeros_like(search.parents),
    )
    for _ in range(limit + 1):
        depths[above >= 0] += 1
        above = parents[above]
    return depths


def _reshaped_results(heap: Heap, onward: Tree) -> tuple[Array, Array]:
    """Find the nodes that only give an anchor's result its shape, and those anchors."""
    is_reshape = is_of_types(heap.graph, onward.nodes, heap.rules.reshaping_nodes)
    at = np.flatnonzero(is_reshape & (_depths(onward, 1) == 1))
    return onward.nodes[at], onward.nodes[onward.parents[at]]


def _normalisations(
    heap: Heap, tree: ModuleTree, anchors: Anchors, back: Tree
) -> tuple[Array, Array]:
    """Find the last nodes of normalisations that are spelled out, and the anchors that end them."""
    graph, rules, tops = heap.graph, heap.rules, back.nodes[back.tops()]
    is_leaf = appended([not children for children in tree.children], False)
    is_end = is_of_types(graph, tops, rules.scaling_nodes)
    is_end &= is_leaf[anchors.modules[positions_in(anchors.nodes, tops)]]
    is_near = _depths(back, MAX_NORMALISING_STEPS) <= MAX_NORMALISING_STEPS
    at = np.flatnonzero(is_end & is_near & is_of_types(graph, back.nodes, rules.normalising_nodes))
    found = [at]
    while len(at := back.parents[at[back.parents[at] >= 0]]):
        found.append(at)
    at = np.concatenate(found)
    return back.nodes[at], tops[at]


def _place_in_sequences(
    heap: Heap, tree: ModuleTree, anchors: Anchors, onward: Tree, after: Array, modules: Array
) -> None:
    """Refine `modules` for the nodes that follow an anchor of a layer in a Sequential."""
    graph, at = heap.graph, np.flatnonzero(onward.parents >= 0)
    is_computed = ~is_of_types(graph, onward.nodes, heap.rules.form_nodes) & (onward.parents >= 0)
    is_next = marked_ancestors(onward.parents, is_computed, False)[onward.parents[at]] < 0
    nodes, of_anchors = onward.nodes[at], appended(anchors.modules, -1)
    before = of_anchors[positions_in(anchors.nodes, onward.nodes[onward.tops()[at]])]
    columns = before, of_anchors[after[nodes]], modules[nodes], graph.type_of(nodes), is_next
    order, bounds = groups(combined(*columns))
    cases = np.column_stack(columns)[order[bounds[:-1]]].tolist()
    decided = [module_in_sequence(heap, tree, SequenceContext(*case)) for case in cases]
    modules[nodes[order]] = np.repeat(np.array(decided, np.int32), np.diff(bounds))
