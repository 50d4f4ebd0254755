"""Splits resident memory into parts, by joining the resident pages to the graph.

The parts are measured while other threads run. Small free chunks, and large objects other than
`bytes`, are assumed to be resident. Under jemalloc and tcmalloc, malloc's parts come from those
allocators' own statistics, which count pages that were never touched.
"""

from collections import Counter

import numpy as np

from heapgraph.capture.builder import GraphBuilder
from heapgraph.capture.findings import Findings
from heapgraph.capture.resident.backings import add_residency
from heapgraph.capture.resident.children import Descendants
from heapgraph.capture.resident.residence import COUNTERS, ResidentPages
from heapgraph.capture.tables import ArrayColumn, MemoryColumn
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph._labels import select, total_weight
from heapgraph.graph.arrays import Graph
from heapgraph.graph.parts import Part, move, usual_malloc_bytes
from heapgraph.graph.schema import (
    AmountColumn,
    Array,
    ChildColumn,
    DescriptorColumn,
    HostMemoryColumn,
    StorageColumn,
    Trait,
    TypeColumn,
)
from heapgraph.graph.sets import is_among, positions_in
from heapgraph.graph.tables import table
from heapgraph.system.procfs import resident_total
from heapgraph.system.pymalloc import MAX_POOLED_BYTES
from heapgraph.system.ranges import Ranges

ARRAY_OVERHEAD, CPP_OVERHEAD = 48, 160  # bytes of malloc's: a shape and a header; lists of edges
MIN_CHECKED = 2**20  # bytes of an object, for its untouched pages to be looked for


def _object_bytes(graph: Graph, residence: ResidentPages | None) -> int:
    """Sum the resident bytes of the objects that are in no pool, and of tensors' C++ parts."""
    kinds, sizes = (
        graph.descriptors[:, at] for at in (DescriptorColumn.TYPE, DescriptorColumn.SIZE)
    )
    has_cpp = (graph.types[:, TypeColumn.TRAITS] & (Trait.TENSOR | Trait.AUTOGRAD) != 0)[kinds]
    has_pools = residence is not None and residence.pools_used
    pooled = MAX_POOLED_BYTES if has_pools else 0
    weights = np.where(has_cpp | (sizes > pooled), sizes, 0)
    total = ARRAY_OVERHEAD * len(graph.nodes_with(Trait.ARRAY))
    # An object's size includes its weight, which is in malloc even if the object is in a pool.
    weighed, native = graph.weights.T
    own = graph.size_of(weighed) - native
    is_pooled = (own <= pooled) & ~has_cpp[graph.descriptor[weighed]]
    total += int((native - weights[graph.descriptor[weighed]])[is_pooled].sum())
    is_checked = weights >= MIN_CHECKED
    is_checked[is_checked] = graph.types[kinds[is_checked], TypeColumn.ADDRESS] == id(bytes)
    if residence is not None and is_checked.any():  # bytes(n) touches nothing
        nodes, weights[is_checked] = select(graph.descriptor, is_checked), 0
        starts = graph.addresses(nodes).view(np.int64)
        total += int(residence.anonymous.bytes_within(starts, starts + graph.size_of(nodes)).sum())
    return total + total_weight(graph.descriptor, weights)


def _found_bytes(findings: Findings) -> int:
    """Estimate the malloc bytes of the C++ objects that the readers have found."""
    sizes = np.array([kind.size for kind in findings.kinds], np.int64)
    nbytes = (
        sizes[np.asarray(findings.nodes)].sum()
        + findings.rows("sizes")[:, AmountColumn.NBYTES].sum()
    )
    return int(nbytes + CPP_OVERHEAD * (len(findings.nodes) + len(findings.rows("ranges"))))


def malloc_excess(walked: WalkedHeap, findings: Findings) -> int | None:
    """Return by how much malloc's bytes that are in no object or storage exceed the usual amount.

    That is mostly negative. It is None unless glibc's malloc was read.
    """
    if (residence := walked.residence) is None or not residence.in_blocks.nbytes:
        return None
    left = residence.in_blocks.nbytes - residence.in_small_chunks - residence.own_bytes
    left -= usual_malloc_bytes(residence.counters["RssFile"], residence.figures)
    left -= _object_bytes(walked.graph, residence) + _found_bytes(findings)
    found = findings.rows("ranges")[:, [MemoryColumn.ADDRESS, MemoryColumn.NBYTES]]
    arrays = walked.arrays[:, [ArrayColumn.ADDRESS, ArrayColumn.NBYTES]]
    starts, sizes = np.concatenate([found, arrays]).T
    return left - residence.in_blocks.shared_with(Ranges.of(starts, starts + sizes))


def _parts(graph: Graph, residence: ResidentPages, starts: Array, ends: Array) -> Counter[str]:
    """Split the resident bytes into parts. `starts` and `ends` bound the CPU's storages."""
    anonymous, counters = residence.anonymous, residence.counters

    def without_storages(ranges: Ranges) -> int:
        return ranges.nbytes - int(ranges.bytes_within(starts, ends).sum())

    parts = Counter[str]({Part.OTHER_MAPPINGS: anonymous.nbytes})
    pools, stacks = residence.pools, residence.stacks - residence.in_blocks
    stored = anonymous.nbytes - without_storages(anonymous)
    in_blocks = without_storages(residence.in_blocks) - residence.in_small_chunks
    if residence.malloc_allocated:
        allocated = residence.mappings.anonymous.bytes_within(starts, ends).sum()
        in_blocks = residence.malloc_allocated - int(allocated)
    # A malloc's statistics must not claim pages that are known to be another's.
    outside = without_storages(residence.outside_malloc - pools - stacks)
    parts[Part.OTHER_MAPPINGS] -= outside
    for part, nbytes in (
        (Part.TENSORS, stored),
        (Part.PYTHON_FREE, pools.nbytes - residence.pools_used),
        (Part.OBJECTS, residence.pools_used - (pools.nbytes - without_storages(pools))),
        (Part.STACKS, without_storages(stacks - pools)),
        (Part.MALLOC_FREE, residence.malloc_free),
        (Part.OTHER_MALLOC, in_blocks),
    ):
        move(parts, nbytes, part, Part.OTHER_MAPPINGS)
    parts[Part.OTHER_MAPPINGS] += outside
    unclaimed = [Part.OTHER_MALLOC if residence.malloc else Part.OTHER_MAPPINGS]
    unclaimed += [Part.MALLOC_FREE] if residence.malloc_allocated else []
    move(parts, residence.own_bytes, Part.OWN, *unclaimed)
    move(parts, _object_bytes(graph, residence), Part.OBJECTS, *unclaimed)

    # The kernel's count also has the written pages of private files. It lacks the pages that were
    # read but never written, such as those of np.zeros(), which all stand for one page of zeros.
    surplus = counters["RssAnon"] - anonymous.nbytes
    move(parts, -surplus, Part.FILES, Part.TENSORS, Part.OTHER_MAPPINGS, *Part)
    parts[Part.FILES], parts[Part.SHARED] = (
        counters["RssFile"] + max(surplus, 0),
        counters["RssShmem"],
    )
    assert parts.total() == sum(map(counters.__getitem__, COUNTERS))
    return parts


def _parts_of_total(graph: Graph, sizes: Array) -> Counter[str]:
    """Split the resident bytes where only their total is known, taking all data to be resident."""
    parts = Counter[str]({Part.UNKNOWN: resident_total()})
    move(parts, _object_bytes(graph, None), Part.OBJECTS, Part.UNKNOWN)
    move(parts, int(sizes.sum()), Part.TENSORS, Part.UNKNOWN)
    return parts


def _add_family(builder: GraphBuilder, family: Descendants) -> None:
    """Fill in the tables `children` and `copies`.

    A copied page is charged to the first object in the same 64 KiB.
    """
    rows = [(pid, builder.text(name), *sizes) for pid, name, *sizes in family.children]
    builder.tables["children"] = table(rows, ChildColumn)
    highs, firsts = builder["address_runs"].T
    runs = positions_in(highs, family.pages >> 16)
    builder.tables["copies"] = np.column_stack([firsts[runs], family.copied])[runs >= 0]


def add_ledger(builder: GraphBuilder, residence: ResidentPages | None) -> None:
    """Fill in the tables of host memory. The storages must have been added."""
    graph, on_cpu = builder.view(), builder.devices.get("cpu", -1)
    rows = np.flatnonzero(graph.storages[:, StorageColumn.DEVICE] == on_cpu)
    is_handle = is_among(rows, builder.handles)
    rows, unplaced = rows[~is_handle], graph.storages[rows[is_handle], StorageColumn.NBYTES].sum()
    starts, sizes = graph.storages[rows].T[[StorageColumn.ADDRESS, StorageColumn.NBYTES]]
    if residence is None:
        parts = _parts_of_total(graph, sizes)
    else:
        parts = _parts(graph, residence, starts, starts + sizes)
        add_residency(builder, residence, graph.first_storage + rows, starts, starts + sizes)
        _add_family(builder, residence.family)
    move(parts, int(unplaced), Part.TENSORS, Part.OTHER_MALLOC, Part.UNKNOWN)
    builder.tables["host_memory"] = table(
        [(builder.text(part), n) for part, n in parts.items() if n], HostMemoryColumn
    )
