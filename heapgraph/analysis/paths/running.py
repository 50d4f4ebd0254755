"""Tells what a forward or a backward pass that is running has in its hands."""

from heapgraph.analysis.index.heap import FRAMES, Heap
from heapgraph.analysis.source.hops import position_of, users_positions
from heapgraph.analysis.source.sites import Site
from heapgraph.graph.schema import Array, FrameColumn, Root, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import positions_in

ARGUMENTS = Trait.CONTAINER | Trait.TENSOR  # of a call, which only the C stack refers to


def step_frames(heap: Heap) -> Array:
    """The libraries' frames that are running a forward or a backward pass."""
    return heap.derived(_find_step_frames)


def _find_step_frames(heap: Heap) -> Array:
    frames, names = heap.roots_of(Root.LIBRARY_FRAME).tolist(), heap.rules.step_functions
    return ids(*(frame for frame in frames if position_of(heap, frame).function in names))


def is_part_of_step(heap: Heap, root: int) -> bool:
    """Whether a root is a library's frame, or `is_inside_pass`."""
    return heap.root[root] == Root.LIBRARY_FRAME or is_inside_pass(heap, root)


def is_inside_pass(heap: Heap, root: int) -> bool:
    """Whether a root is a frame of a forward or a backward pass, or an argument in one."""
    kind = heap.root[root]
    if kind == Root.NATIVE:
        return bool(heap.graph.has_trait(root, ARGUMENTS) and len(step_frames(heap)))
    if kind not in FRAMES:
        return False
    steps = step_frames(heap)
    frames, threads = heap.graph.frames.T[[FrameColumn.NODE, FrameColumn.THREAD]]
    in_thread = threads[positions_in(frames, steps)] == threads[positions_in(frames, ids(root))]
    return bool((in_thread & (steps >= root)).any())  # a caller comes after what it has called


def is_in_running_function(heap: Heap, site: Site) -> bool:
    """Whether the function, or the script, that has a site has not returned."""
    file = site.file.rpartition("/")[2]
    return any(each.function == site.scope and each.file == file for each in users_positions(heap))
