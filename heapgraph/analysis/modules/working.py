"""Tells which storages are the working memory of the code that is running, or that has failed."""

import numpy as np

from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.index.heap import FRAMES, Heap
from heapgraph.analysis.paths.running import is_inside_pass, step_frames
from heapgraph.graph.places import called
from heapgraph.graph.schema import ALL_KINDS, Array, Root
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, is_among


def _working_frames(heap: Heap) -> Array:
    """Find the frames of the passes that are running, or else the user's innermost frame.

    The frames that an error has left are objects, in no order. Each refers to its caller.
    """
    graph, frames, steps = heap.graph, heap.roots_of(*FRAMES), step_frames(heap)
    unwound, running = frames[frames < graph.object_count], frames[frames >= graph.object_count]
    is_unwound = np.zeros(graph.node_count, bool)
    is_unwound[unwound] = True
    if len(steps):
        inside = ids(*(frame for frame in running.tolist() if is_inside_pass(heap, frame)))
        failed = heap.search(steps[is_unwound[steps]], is_unwound, backward=True).nodes
        return appended(inside, unwound if len(inside) else failed)
    users = heap.roots_of(Root.USER_FRAME)
    if not len(failed := users[is_unwound[users]]):
        return users[:1]
    above = graph.indices[called(graph, graph.edges_of(failed), ["f_back"], ALL_KINDS)]
    innermost: Array = failed[~is_among(failed, heap.search(above, is_unwound).nodes)]
    return innermost


def are_working(attribution: Attribution, storages: Array) -> Array:
    """Tell for each storage whether a running pass has it, or else the innermost function."""
    heap = attribution.heap
    tree, at = heap.path_tree(storages, attribution.via)
    roots = tree.nodes[tree.tops()[at]]
    found = is_among(roots, _working_frames(heap))
    if len(step_frames(heap)):  # an operator's arguments, and the gradients on their way
        found |= heap.root[roots] == Root.NATIVE
    return found
