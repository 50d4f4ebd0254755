"""Splits resident memory into parts, by joining the resident pages to the graph."""

from collections import Counter

import numpy as np

from heapgraph.capture.builder import GraphBuilder
from heapgraph.capture.findings import Findings, RangeColumn, table
from heapgraph.capture.host.backings import add_residency
from heapgraph.capture.host.children import Family
from heapgraph.capture.host.kernel import resident_total
from heapgraph.capture.host.pools import LARGEST_SMALL
from heapgraph.capture.host.ranges import Ranges
from heapgraph.capture.host.residence import COUNTERS, Residence
from heapgraph.capture.walked import ArrayColumn, Walked
from heapgraph.graph._labels import select, total_weight
from heapgraph.graph.arrays import Graph
from heapgraph.graph.parts import Part, move, usual_malloc_bytes
from heapgraph.graph.schema import (
    Array,
    ChildColumn,
    DescriptorColumn,
    StorageColumn,
    Trait,
    TypeColumn,
)
from heapgraph.graph.sets import is_among, positions_in

ARRAY_OVERHEAD, CPP_OVERHEAD = 48, 160  # bytes of malloc's: a shape and a header; lists of edges
LEAST_CHECKED = 2**20  # bytes of an object, for its untouched pages to be looked for


def _object_bytes(graph: Graph, residence: Residence | None) -> int:
    """The resident bytes of the objects that are in no pool, and of the C++ parts of tensors."""
    kinds, sizes = (
        graph.descriptors[:, at] for at in (DescriptorColumn.TYPE, DescriptorColumn.SIZE)
    )
    has_cpp = (graph.types[:, TypeColumn.TRAITS] & (Trait.TENSOR | Trait.AUTOGRAD) != 0)[kinds]
    has_pools = residence is not None and residence.pools_used
    weights = sizes * (has_cpp | (sizes > (LARGEST_SMALL if has_pools else 0)))
    total = ARRAY_OVERHEAD * len(graph.nodes_with(Trait.ARRAY))
    is_checked = weights >= LEAST_CHECKED
    is_checked[is_checked] = graph.types[kinds[is_checked], TypeColumn.ADDRESS] == id(bytes)
    if residence is not None and is_checked.any():  # bytes(n) touches nothing
        nodes, weights[is_checked] = select(graph.descriptor, is_checked), 0
        starts = graph.addresses(nodes).view(np.int64)
        total += int(residence.anonymous.bytes_within(starts, starts + graph.size_of(nodes)).sum())
    return total + total_weight(graph.descriptor, weights)


def _found_bytes(findings: Findings) -> int:
    """Of the C++ objects that the readers have found, with room for what their sizes leave out."""
    sizes = np.array([kind.size for kind in findings.kinds], np.int64)
    nbytes = sizes[np.asarray(findings.nodes)].sum() + findings.rows("sizes")[:, 1].sum()
    return int(nbytes + CPP_OVERHEAD * (len(findings.nodes) + len(findings.rows("ranges"))))


def has_unexplained_malloc(walked: Walked, findings: Findings) -> bool:
    """Whether so much of malloc is no object's and no storage's that a search should weigh it."""
    if (residence := walked.residence) is None:
        return False
    left = residence.in_blocks.nbytes - residence.in_small_chunks - residence.own_bytes
    left -= usual_malloc_bytes(residence.counters["RssFile"])
    if left > 0:
        left -= _object_bytes(walked.graph, residence) + _found_bytes(findings)
    if left > 0:
        found = findings.rows("ranges")[:, [RangeColumn.ADDRESS, RangeColumn.NBYTES]]
        arrays = walked.arrays[:, [ArrayColumn.ADDRESS, ArrayColumn.NBYTES]]
        starts, sizes = np.concatenate([found, arrays]).T
        left -= residence.in_blocks.shared_with(Ranges.of(starts, starts + sizes))
    return left > 0


def _parts(graph: Graph, residence: Residence, starts: Array, ends: Array) -> Counter[str]:
    """`starts` and `ends` are those of the storages in host memory."""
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
    for part, nbytes in (
        (Part.TENSORS, stored),
        (Part.PYTHON_FREE, pools.nbytes - residence.pools_used),
        (Part.OBJECTS, residence.pools_used - (pools.nbytes - without_storages(pools))),
        (Part.STACKS, without_storages(stacks - pools)),
        (Part.MALLOC_FREE, residence.malloc_free),
        (Part.OTHER_MALLOC, in_blocks),
    ):
        move(parts, nbytes, part, Part.OTHER_MAPPINGS)
    unclaimed = Part.OTHER_MALLOC if residence.malloc else Part.OTHER_MAPPINGS
    move(parts, residence.own_bytes, Part.OWN, unclaimed)
    move(parts, _object_bytes(graph, residence), Part.OBJECTS, unclaimed)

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
    """Objects and storages are taken to be resident. Nothing is known of the rest."""
    parts = Counter[str]({Part.UNKNOWN: resident_total()})
    move(parts, _object_bytes(graph, None), Part.OBJECTS, Part.UNKNOWN)
    move(parts, int(sizes.sum()), Part.TENSORS, Part.UNKNOWN)
    return parts


def _add_family(builder: GraphBuilder, family: Family) -> None:
    """A copied page is put down to the first object in the same 64 KiB."""
    rows = [(pid, builder.text(name), *sizes) for pid, name, *sizes in family.children]
    builder.children = table(rows, len(ChildColumn))
    highs, firsts = builder["address_runs"].T
    runs = positions_in(highs, family.pages >> 16)
    builder.copies = np.column_stack([firsts[runs], family.copied])[runs >= 0]


def add_ledger(builder: GraphBuilder, residence: Residence | None) -> None:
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
    builder.host_memory = table([(builder.text(part), n) for part, n in parts.items() if n], 2)
