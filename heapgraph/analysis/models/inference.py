"""Infers which module each node of an autograd graph belongs to.

A node that uses a parameter is an *anchor*, and belongs to that parameter's module. Any other lies
between the nearest anchor before it and the nearest after it, and so in the innermost module that
has both: an attention's softmax is between its `q_proj` and its `o_proj`. `_between` refines that.
"""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.models.tree import ModuleTree
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph._reach import BORDER, OPEN
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, Trait, TypeColumn
from heapgraph.graph.search import Tree
from heapgraph.graph.sets import appended, combined, distinct, groups, positions_in


class Neighbours(NamedTuple):
    """All that decides the module of a node that is no anchor."""

    before: int  # the module of the nearest anchor among its inputs, or -1
    after: int  # the same, among the users of its result
    type_id: int
    ends_anchor: bool  # it only gives the result of the anchor before it its shape
    feeds_anchor: bool  # it is a cast of that anchor's input, or part of a normalisation
    is_sum: bool  # of two branches
    feeds_sum: bool  # it ends a branch, whose result is then added to another


def _of_types(graph: Graph, nodes: Array, names: tuple[str, ...]) -> Array:
    types = graph.type_of(nodes)
    present = distinct(types)
    texts = graph.types[present, TypeColumn.NAME].tolist()
    wanted = np.array([graph.string(text) in names for text in texts], bool)
    found: Array = wanted[positions_in(present, types)]
    return found


def _is_within(search: Tree, steps: int) -> Array:
    """Whether each node of a search is at most so many steps from its start."""
    above, parents = search.parents, appended(search.parents, -1)
    for _ in range(steps):
        above = parents[above]
    found: Array = above < 0
    return found


def modules_of_nodes(heap: Heap, tree: ModuleTree) -> Array:
    """For each node of the heap: its module if it is an autograd node and has one, or else -1."""
    graph, nodes = heap.graph, heap.graph.nodes_with(Trait.AUTOGRAD)
    modules = np.full(graph.node_count, -1, np.int32)
    is_open = np.zeros(graph.node_count, bool)
    is_open[nodes] = True
    anchors, on_weights = _anchor(heap, tree, nodes, modules)
    is_open[anchors] = is_open[on_weights] = False

    before, after = modules.copy(), modules.copy()
    onward, back = (heap.search(anchors, is_open, backward=way) for way in (True, False))
    before[onward.nodes] = modules[onward.nodes[onward.tops()]]
    after[back.nodes] = modules[back.nodes[back.tops()]]

    # A sum of two branches, as of a residual connection, has inputs that follow different anchors.
    edges = graph.edges_of(back.nodes[_of_types(graph, back.nodes, heap.rules.sum_nodes)])
    inputs, sums = graph.indices[edges], heap.sources[edges]
    is_sum = np.zeros(graph.node_count, bool)
    differs = graph.has_trait(inputs, Trait.AUTOGRAD) & (before[inputs] != before[sums])
    is_sum[sums[differs]] = True
    np.maximum.at(before, sums[differs], before[inputs[differs]])  # the later module
    last_sum = marked_ancestors(back.parents, is_sum[back.nodes] & (back.parents >= 0), False)
    feeds_sum, feeds_anchor = np.zeros((2, graph.node_count), bool)
    feeds_sum[back.nodes] = (last_sum >= 0) & ~is_sum[back.nodes]
    is_scaled = _of_types(graph, back.nodes[back.tops()], heap.rules.scaling_nodes)
    # There may be a view between a cast and its anchor.
    is_near = _is_within(back, 2)
    is_cast = _of_types(graph, back.nodes, heap.rules.cast_nodes) & is_near
    feeds_anchor[back.nodes] = (last_sum < 0) & (is_scaled | is_cast)

    ends_anchor = np.zeros(graph.node_count, bool)
    is_reshape = _of_types(graph, onward.nodes, heap.rules.reshaping_nodes)
    ends_anchor[onward.nodes] = is_reshape & _is_within(onward, 1)

    rest = nodes[is_open[nodes]]
    flags = (each[rest] for each in (ends_anchor, feeds_anchor, is_sum, feeds_sum))
    columns = before[rest], after[rest], graph.type_of(rest), *flags
    order, bounds = groups(combined(*columns))
    cases = np.column_stack(columns)[order[bounds[:-1]]].tolist()
    decided = [_between(graph, tree, Neighbours(*case)) for case in cases]
    modules[rest[order]] = np.repeat(np.array(decided, np.int32), np.diff(bounds))
    return modules


def _anchor(heap: Heap, tree: ModuleTree, nodes: Array, modules: Array) -> tuple[Array, Array]:
    """Fill in the modules of the anchors, and of the nodes that only reshape or cast a parameter.

    Returns those two kinds of node.
    """
    graph, edges = heap.graph, heap.graph.edges_of(nodes)
    sources, targets = heap.sources[edges], graph.indices[edges]
    first, last = np.full((2, graph.node_count), -1, np.int32)  # the owners of a tied parameter
    first[tree.tensors[::-1]], last[tree.tensors] = tree.owners[::-1], tree.owners

    # A node with one input that saves nothing has only changed the parameter's form.
    is_onward = graph.has_trait(targets, Trait.AUTOGRAD)
    inputs = np.bincount(positions_in(nodes, sources[is_onward]), minlength=len(nodes))
    saving = sources[graph.has_trait(targets, Trait.TENSOR)]
    gates = np.zeros(graph.node_count, np.uint8)
    gates[nodes] = np.where(inputs > 1, BORDER, OPEN)
    gates[saving] = BORDER
    is_leaf = (first[targets] >= 0) & _of_types(graph, sources, heap.rules.leaf_nodes)
    gates[sources[is_leaf]] = OPEN
    forms = heap.search(distinct(targets[is_leaf]), gates, backward=True)
    weights = forms.nodes[forms.tops()]
    modules[forms.nodes] = np.where(forms.parents >= 0, last[weights], -1)
    users, used = heap.sources[forms.border], weights[forms.border_parents]

    # A frozen parameter has no node, but is saved, often as a view.
    to_storages = graph.edges_of(distinct(tree.tensors))
    to_storages = to_storages[heap.memory.is_storage(graph.indices[to_storages])]
    storages = graph.indices[to_storages] - graph.first_storage
    weight_of = np.full(len(graph.storages), -1)
    weight_of[storages] = heap.sources[to_storages]
    weight_of[np.bincount(storages, minlength=len(weight_of)) > 1] = -1
    is_saved = graph.has_trait(targets, Trait.TENSOR) & (gates[sources] == BORDER)
    below = graph.edges_of(targets[is_saved])
    savers = np.repeat(sources[is_saved], np.diff(graph.indptr)[targets[is_saved]])
    is_storage = heap.memory.is_storage(graph.indices[below])
    frozen = weight_of[graph.indices[below[is_storage]] - graph.first_storage]
    users = appended(users, savers[is_storage][frozen >= 0])
    used = appended(used, frozen[frozen >= 0])

    owners = np.where(_of_types(graph, users, heap.rules.lookup_nodes), first[used], last[used])
    order, bounds = groups(users)
    users, owners = users[order], owners[order]
    anchors, starts = users[bounds[:-1]], bounds[:-1]
    if len(anchors):
        # Modules are in preorder, so the lowest and the highest have the ancestor that all have.
        ends = np.minimum.reduceat(owners, starts), np.maximum.reduceat(owners, starts)
        order, bounds = groups(combined(*ends))
        pairs = np.column_stack(ends)[order[bounds[:-1]]].tolist()
        common = map(partial(reduce, tree.common_ancestor), pairs)
        modules[anchors[order]] = np.repeat(np.fromiter(common, np.int32), np.diff(bounds))
    return anchors.astype(np.int32), forms.nodes[forms.parents >= 0]


def _between(graph: Graph, tree: ModuleTree, node: Neighbours) -> int:
    before, after = node.before, node.after
    if node.ends_anchor or (after >= 0 and node.feeds_anchor):
        return before if node.ends_anchor else after
    common = tree.common_ancestor(before, after)
    if common < 0:  # it is at one end of its model, or the forward pass has got no further
        nearest = before if before >= 0 else after
        if nearest < 0 or tree.parents[nearest] < 0:
            return nearest
        common = tree.parents[nearest]
    if before < 0 or before == common:
        return common

    inner = tree.lineage(before)[len(tree.lineage(common)) :]
    if (layer := _plain_layer(graph, tree, inner[0], node)) >= 0:
        return layer
    if node.feeds_sum and len(inner) > 1:
        return tree.parents[before]
    # What follows the last anchor of a numbered block is mostly still that block's.
    blocks = [module for module in inner[:-1] if tree.keys[module].isdecimal()]
    return blocks[-1] if blocks and (node.is_sum or blocks[0] == inner[0]) else common


def _plain_layer(graph: Graph, tree: ModuleTree, left: int, node: Neighbours) -> int:
    """The node's module, if that is a sibling of `left` without parts, such as a ReLU; or -1.

    It is known by its name, or by being the only one between two numbered layers.
    """
    layers, is_between = tree.children[tree.parents[left]], False
    if tree.keys[left].isdecimal():
        right = next((module for module in tree.lineage(node.after) if module in layers), None)
        layers = layers[layers.index(left) + 1 : None if right is None else layers.index(right)]
        is_between = right is not None
    layers = [layer for layer in layers if not tree.children[layer] and not tree.has_tensors[layer]]
    operator = graph.string(graph.types[node.type_id, TypeColumn.NAME]).lower()
    operator = operator.partition("backward")[0]
    names = {layer: graph.type_name(tree.nodes[layer]).lower() for layer in layers}
    named = [at for at, name in names.items() if name.startswith(operator) or name in operator]
    if len(named) == 1 or (named and is_between):
        return named[0]
    return layers[0] if len(layers) == 1 and is_between else -1
