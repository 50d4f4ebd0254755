"""Makes storages of the text in numpy's `StringDType` arrays, which is outside their buffers."""

import numpy as np

from heapgraph.capture.findings import Findings, MemoryRange
from heapgraph.capture.tables import ArrayColumn
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.schema import Array, TypeColumn
from heapgraph.graph.sets import is_among
from heapgraph.system.structs import numpy as layout
from heapgraph.system.structs.numpy import STRING_DTYPE


def string_arrays(walked: WalkedHeap) -> tuple[Array, Array]:
    """Find the `StringDType` arrays. Returns their rows in `walked.arrays`, and their dtypes."""
    graph, nodes = walked.graph, walked.arrays[:, ArrayColumn.NODE]
    dtypes = graph.nodes_of_types(graph.types[:, TypeColumn.ADDRESS] == id(STRING_DTYPE))
    edges = graph.edges_of(nodes if STRING_DTYPE and len(dtypes) else nodes[:0])
    edges = edges[is_among(graph.indices[edges], dtypes)]
    return np.searchsorted(graph.indptr[nodes], edges, "right") - 1, graph.indices[edges]


def add_string_storages(walked: WalkedHeap, findings: Findings) -> None:
    """Add ranges of memory for the text of each `StringDType` array that owns its data."""
    positions, dtypes = string_arrays(walked)
    if not len(positions):
        return
    allocators = layout.string_allocator_fields(walked.graph.addresses(dtypes).view(np.int64))
    rows, arenas = walked.arrays[positions].tolist(), layout.string_arenas(allocators)
    for row, allocator, (arena, size) in zip(rows, allocators.tolist(), arenas, strict=True):
        node, data, nbytes, _ = row
        if arena:
            findings.memories.append(MemoryRange("cpu", arena, size, [node], is_plain=True))
        if on_heap := layout.string_bytes_on_heap(data, nbytes):
            blocks = MemoryRange("cpu", allocator, on_heap, [node], is_handle=True, is_plain=True)
            findings.memories.append(blocks)
