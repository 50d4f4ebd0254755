"""Tells whether memory belongs to a forward or a backward pass that is running."""

from heapgraph.analysis.index.authorship import is_library_frame
from heapgraph.analysis.index.heap import FRAMES, Heap
from heapgraph.analysis.source.places import StoreSite
from heapgraph.graph.schema import Array, FrameColumn, Root, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import positions_in

ARGUMENTS = Trait.CONTAINER | Trait.TENSOR  # of a call, which only the C stack refers to


def step_frames(heap: Heap) -> Array:
    """Return the libraries' frames that are running a forward or a backward pass."""
    return heap.derived(_find_step_frames)


def _find_step_frames(heap: Heap) -> Array:
    frames, names = heap.roots_of(*FRAMES).tolist(), heap.rules.step_functions
    return ids(*(frame for frame in frames if heap.graph.position(frame).function in names))


def is_part_of_step(heap: Heap, root: int) -> bool:
    """Tell whether a root is a library's frame, or is in a running forward or backward pass."""
    return is_library_frame(heap, root) or is_inside_pass(heap, root)


def is_inside_pass(heap: Heap, root: int) -> bool:
    """Tell whether a root is a frame of a forward or a backward pass, or an argument in one."""
    kind = heap.root[root]
    if kind == Root.NATIVE:
        return bool(heap.graph.has_trait(root, ARGUMENTS) and len(step_frames(heap)))
    if kind not in FRAMES:
        return False
    steps = step_frames(heap)
    frames, threads = heap.graph.frames.T[[FrameColumn.NODE, FrameColumn.THREAD]]
    in_thread = threads[positions_in(frames, steps)] == threads[positions_in(frames, ids(root))]
    return bool((in_thread & (steps >= root)).any())  # a caller comes after what it has called


def is_in_running_function(heap: Heap, site: StoreSite) -> bool:
    """Tell whether the function, or the script, that contains a line of code is still running."""
    file = site.function.file.rpartition("/")[2]
    return any(
        each.function == site.scope.qualified_name and each.file == file
        for each in map(heap.graph.position, heap.roots_of(*FRAMES).tolist())
    )
