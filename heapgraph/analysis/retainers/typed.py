"""Answers for a path that the user has typed: about its row if it has one, else its objects."""

from heapgraph._wording import PYTHON
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.printed import object_row_at, storage_rows_at
from heapgraph.analysis.index.subtrees import charged_to
from heapgraph.analysis.index.tensors import HAS_MEMORY
from heapgraph.analysis.retainers.explain import retainers
from heapgraph.analysis.retainers.rows import object_retainers, row_retainers
from heapgraph.analysis.retainers.targets import MAX_COMMON_BYTES
from heapgraph.graph.schema import Array
from heapgraph.results.holder import graph_count, total_bytes
from heapgraph.results.retention import Retention

MIN_OBJECT_BYTES = 2**20  # for a row of Python objects to be meant, rather than the tensors there
MAX_SHELL_SHARE = 0.01  # of all that is below a path


def path_retainers(
    attribution: Attribution, typed: str, nodes: Array, device: str | None
) -> Retention:
    """Explain what keeps the memory at a typed path alive. `nodes` are those that it leads to.

    A row of storages and a row of Python objects can have one path. `device` then says which is
    meant; without it, that is the first, unless the second is large and larger.
    """
    heap, wants_objects = attribution.heap, device == PYTHON
    rows = [] if wants_objects else storage_rows_at(attribution, typed, nodes, device)
    is_tensor = heap.graph.has_trait(nodes, HAS_MEMORY) | heap.memory.is_storage(nodes)
    is_lone_tensor = len(nodes) == 1 and bool(is_tensor[0])
    below = heap.memory.bytes_of(charged_to(heap, nodes), python=True)
    in_objects = below.pop(PYTHON, 0)
    in_storages = sum(map(total_bytes, rows)) or sum(below.values())
    are_objects_large = device is None and in_objects >= max(MIN_OBJECT_BYTES, in_storages)
    wants_objects |= are_objects_large

    if wants_objects or not (rows or is_lone_tensor):
        row = object_row_at(attribution, typed, nodes)
        in_row = 0 if row is None else total_bytes(row)
        # A diff prints the path of an object whose contents are other rows here, and means those.
        is_shell = in_row < min(MAX_COMMON_BYTES, MAX_SHELL_SHARE * in_objects)
        is_meant = wants_objects or len(nodes) > 1 or in_row >= in_storages
        if row is not None and is_meant and not is_shell:
            return row_retainers(heap, [row])
    if rows and not (is_lone_tensor and rows[0].count == 1 and not graph_count(rows[0])):
        return row_retainers(heap, rows)
    if wants_objects or (in_objects >= in_storages and not is_tensor.any()):
        return object_retainers(heap, nodes)
    return retainers(heap, nodes)
