"""Charges each of malloc's blocks to the extension object that alone leads to it.

That gives an image or a tokenizer its real size, without a rule for its type. A block that a
library's variable or a second object leads to as well is charged to none.
"""

import numpy as np

from heapgraph.capture.findings import Findings
from heapgraph.capture.host._pages import gather
from heapgraph.capture.native._scan import PointerScan, sole_owners
from heapgraph.capture.native.origin import Origin
from heapgraph.capture.native.pointers import links_among, live_pointers
from heapgraph.capture.native.roots import RootColumn, Roots
from heapgraph.capture.native.rtti import WORD
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import is_among

OF_OBJECTS = (Origin.NODE, Origin.OWNING_NODE, Origin.TRAVERSED_NODE)
OF_LIBRARIES = (Origin.STATIC, Origin.THREAD_LOCAL)  # the words of stacks are too often old
LEAST_WEIGHT = 256  # bytes
LEAST_SAMPLED = 2**18  # bytes of a block that is read only if some samples of it have pointers
SAMPLES, SAMPLE_WORDS = 16, 16


def _sizes_to_scan(starts: Array, sizes: Array) -> Array:
    """0 for the large blocks that are data."""
    large = np.flatnonzero(sizes >= LEAST_SAMPLED)
    steps = sizes[large, None] // (SAMPLES * WORD) * WORD
    words = gather((starts[large, None] + steps * np.arange(SAMPLES)).reshape(-1), SAMPLE_WORDS)
    is_pointer = starts[np.minimum(np.searchsorted(starts, words), len(starts) - 1)] == words
    scanned = sizes.copy()
    scanned[large[~is_pointer.reshape(len(large), SAMPLES * SAMPLE_WORDS).any(axis=1)]] = 0
    return scanned


def add_weights(graph: Graph, findings: Findings, roots: Roots, blocks: Array) -> None:
    """`blocks` are those that are neither a Python object nor a storage."""
    origins = roots.rows[:, RootColumn.ORIGIN]
    rows, extent = roots.rows[is_among(origins, OF_OBJECTS)], [RootColumn.START, RootColumn.END]
    starts, sizes = map(np.ascontiguousarray, blocks.T)
    scan = PointerScan(starts, _sizes_to_scan(starts, sizes), sizes)
    scan.exclude(np.ascontiguousarray(roots.rows[is_among(origins, OF_LIBRARIES)][:, extent]))
    ranges = rows[:, extent]
    sources, targets, *_ = live_pointers(scan, starts, Roots(roots.libraries, rows)).T

    # The places are the blocks, and then the roots.
    sources = np.where(sources < 0, len(starts) - 1 - sources, sources)
    order, indptr, indices = links_among(len(starts) + len(rows), sources, targets)
    owners = sole_owners(indptr, indices, (order >= len(starts)).view(np.uint8))
    is_charged = (owners >= 0) & (order < len(starts))
    charged = order[owners[is_charged]] - len(starts), sizes[order[is_charged]]
    totals = np.bincount(*charged, len(rows)).astype(np.int64)

    nodes = rows[:, RootColumn.OWNER]
    is_object = (nodes < graph.object_count) & (totals >= LEAST_WEIGHT)
    nodes, totals = nodes[is_object], totals[is_object]
    # The walk knows the buffers of some types, such as array.array.
    own = graph.size_of(nodes)
    totals -= own * (own > 2 * (ranges[is_object, 1] - ranges[is_object, 0]) + LEAST_WEIGHT)
    findings.add_rows("weights", nodes[totals >= LEAST_WEIGHT], totals[totals >= LEAST_WEIGHT])
