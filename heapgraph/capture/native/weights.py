"""Charges each of malloc's blocks to the extension object that alone leads to it.

That gives an image or a tokenizer its real size, without a rule for its type. A block that a
library's variable or a second object leads to as well is charged to none, unless that second object
is a part of the first, or borrows from it (see `dependents.py`).

Any value that looks like a pointer is followed, so a stale one can make an object lose a block, or
gain one that has leaked.
"""

import numpy as np

from heapgraph.capture.findings import Findings
from heapgraph.capture.native._pointer_scan import PointerScan, sole_owners
from heapgraph.capture.native.dependents import dependents_among
from heapgraph.capture.native.pointers import links_among, live_pointers
from heapgraph.capture.native.root_kind import RootKind
from heapgraph.capture.native.roots import RootColumn, SearchRoots
from heapgraph.capture.resident.baseline import NewMemory
from heapgraph.graph._reach import Links
from heapgraph.graph.arrays import Graph
from heapgraph.graph.parts import MIN_WEIGHT
from heapgraph.graph.schema import Array
from heapgraph.graph.search import SearchTree
from heapgraph.graph.sets import appended, distinct, is_among
from heapgraph.system._memory import gather
from heapgraph.system.memory import WORD

OF_OBJECTS = (RootKind.NODE, RootKind.OWNING_NODE, RootKind.TRAVERSED_NODE)
OF_LIBRARIES = (RootKind.STATIC, RootKind.THREAD_LOCAL)  # the words of stacks are too often stale
MIN_BUFFER = 2**12  # bytes of a block that is more likely a buffer than a struct
MIN_SAMPLED = 2**18  # bytes of a block that may be left unread if no sample of it has a pointer
MAX_READ_ANYWAY = 2**27  # bytes of such blocks, smallest first, since samples miss a sparse table
SAMPLES, SAMPLE_WORDS = 16, 16


def _sizes_to_scan(starts: Array, sizes: Array) -> Array:
    """Return how many bytes of each block to scan, which is 0 for a large one that is all data."""
    large = np.flatnonzero(sizes >= MIN_SAMPLED)
    steps = sizes[large, None] // (SAMPLES * WORD) * WORD
    words = gather((starts[large, None] + steps * np.arange(SAMPLES)).reshape(-1), SAMPLE_WORDS)
    is_pointer = starts[np.minimum(np.searchsorted(starts, words), len(starts) - 1)] == words
    scanned = sizes.copy()
    plain = large[~is_pointer.reshape(len(large), SAMPLES * SAMPLE_WORDS).any(axis=1)]
    plain = plain[np.argsort(sizes[plain], kind="stable")]
    scanned[plain[np.cumsum(sizes[plain]) > MAX_READ_ANYWAY]] = 0
    return scanned


def _sole_roots(sources: Array, targets: Array, is_root: Array) -> Array:
    """Return for each place the only root that leads to it, or a negative number."""
    order, indptr, indices = links_among(len(is_root), sources, targets)
    owners = sole_owners(indptr, indices, is_root[order].view(np.uint8))
    found = np.empty(len(order), np.int64)
    found[order] = np.where(owners >= 0, order[np.maximum(owners, 0)], -1)
    return found


def _nearest_roots(sources: Array, targets: Array, is_root: Array) -> Array:
    """Return for each place the root that leads to it in the fewest steps, or -1."""
    order, indptr, indices = links_among(len(is_root), sources, targets)
    links = Links(indptr, indices, np.zeros(len(indices), np.uint32))
    seeds = np.flatnonzero(is_root[order]).astype(np.int32)
    tree = SearchTree(*links.search(seeds, np.ones(len(order), np.uint8), False))
    found = np.full(len(order), -1)
    found[order[tree.nodes]] = order[tree.nodes[tree.tops()]]
    return found


def _owners(
    graph: Graph, nodes: Array, sizes: Array, is_new: Array, sources: Array, targets: Array
) -> tuple[Array, Array]:
    """Return for each block its owner, and for each new one without an owner its nearest object.

    Both are positions in `nodes`, or negative. The pointers are between places, which are the
    blocks and then the nodes. A way through an old buffer counts only if there is no other, since
    its unused part is where stale pointers last.
    """
    block_count = len(is_new)
    is_root = np.arange(block_count + len(nodes)) >= block_count
    owners = _sole_roots(sources, targets, is_root)
    sharers = distinct(sources[is_root[sources] & (owners[targets] < 0)])
    sharers = sharers[nodes[sharers - block_count] < graph.object_count]
    dependents, principals = dependents_among(graph, nodes[sharers - block_count])
    if len(dependents):  # what these lead to, their principals now lead to instead
        is_root[sharers[dependents]] = False
        sources = appended(sources, sharers[principals])
        order = np.argsort(sources, kind="stable")
        sources, targets = sources[order], appended(targets, sharers[dependents])[order]
        owners = np.where(owners < 0, _sole_roots(sources, targets, is_root), owners)
    nearest = np.full(block_count, -1)
    is_buffer = appended((sizes >= MIN_BUFFER) & ~is_new, np.zeros(len(nodes), bool))
    for taken in (~is_buffer[sources], np.s_[:]):
        if (is_asked := is_new & (owners[:block_count] < 0) & (nearest < 0)).any():
            found = _nearest_roots(sources[taken], targets[taken], is_root)
            nearest[is_asked] = found[:block_count][is_asked]
    return owners[:block_count] - block_count, nearest - block_count


def add_weights(
    graph: Graph, findings: Findings, roots: SearchRoots, blocks: Array, new: NewMemory
) -> None:
    """Add to the findings the malloc bytes that each extension object alone leads to.

    `blocks` has the malloc blocks that are neither a Python object nor a storage. What is new of
    them is added as gains too. One stale pointer makes a whole structure seem shared, so new blocks
    that several objects lead to are a possible gain of the nearest.
    """
    origins = roots.rows[:, RootColumn.KIND]
    rows, extent = roots.rows[is_among(origins, OF_OBJECTS)], [RootColumn.START, RootColumn.END]
    starts, sizes = map(np.ascontiguousarray, blocks.T)
    scan = PointerScan(starts, _sizes_to_scan(starts, sizes), sizes)
    scan.exclude(np.ascontiguousarray(roots.rows[is_among(origins, OF_LIBRARIES)][:, extent]))
    sources, targets, *_ = live_pointers(scan, starts, SearchRoots(roots.libraries, rows)).T

    nodes = rows[:, RootColumn.OWNER]
    sources = np.where(sources < 0, len(starts) - 1 - sources, sources)
    since_last, since_unweighed = (each.bytes_within(starts, starts + sizes) for each in new)
    owners, nearest = _owners(graph, nodes, sizes, since_last > 0, sources, targets)
    is_object = nodes < graph.object_count
    totals, gains, possible = (
        np.bincount(at[at >= 0], nbytes[at >= 0], len(rows)).astype(np.int64)[is_object]
        for at, nbytes in ((owners, sizes), (owners, since_unweighed), (nearest, since_last))
    )

    # The walk knows the buffers of some types, such as array.array.
    nodes = nodes[is_object]
    own = graph.size_of(nodes)
    field_bytes = (rows[:, RootColumn.END] - rows[:, RootColumn.START])[is_object]
    totals -= np.where(own > 2 * field_bytes + MIN_WEIGHT, own, 0)
    tables = {"weights": totals, "gains": np.minimum(gains, totals), "possible_gains": possible}
    for name, nbytes in tables.items():
        findings.add_rows(name, nodes[nbytes >= MIN_WEIGHT], nbytes[nbytes >= MIN_WEIGHT])
