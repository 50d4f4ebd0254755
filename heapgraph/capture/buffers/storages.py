"""Turns ranges of memory into storage nodes, each byte in exactly one."""

from enum import IntEnum

import numpy as np

from heapgraph._wording import counted
from heapgraph.capture.builder import GraphBuilder
from heapgraph.capture.findings import Findings, NewNode
from heapgraph.capture.tables import ArrayColumn, MemoryColumn
from heapgraph.graph.schema import Array, Kind, SearchOutcome, StorageColumn, Trait
from heapgraph.graph.sets import appended, distinct, is_among
from heapgraph.graph.tables import table

NODE_KINDS = [
    NewNode(0, "ArrayBuffer", "", 0),
    NewNode(0, "Storage", "", Trait.TENSOR_MEMORY),
    NewNode(0, "PrivatePool", "", Trait.TENSOR_MEMORY | Trait.POOL),
]
OF_TENSOR, OF_POOL = 1, 2  # positions in that list


class ExtentColumn(IntEnum):
    """The columns of a table of ranges on devices, which are the first of `StorageColumn`."""

    DEVICE = 0
    ADDRESS = 1
    NBYTES = 2


DEVICE, ADDRESS, NBYTES = ExtentColumn


def owning_arrays(builder: GraphBuilder) -> Array:
    """Return the walker's rows of the numpy arrays that own any data."""
    arrays = builder["arrays"]
    owns = (arrays[:, ArrayColumn.OWNS_DATA] != 0) & (arrays[:, ArrayColumn.NBYTES] > 0)
    rows: Array = arrays[owns]
    return rows


def _merge_ranges(ranges: Array, is_handle: Array) -> tuple[Array, Array]:
    """Merge the ranges that overlap. Also returns the merged row that each is now part of."""
    group = np.empty(len(ranges), np.int32)
    merged = [table([], ExtentColumn)]
    for device in distinct(ranges[:, DEVICE]):
        rows = np.flatnonzero(ranges[:, DEVICE] == device)
        rows = rows[np.argsort(ranges[rows, ADDRESS], kind="stable")]
        starts, lengths = ranges[rows, ADDRESS], ranges[rows, NBYTES]
        reach = np.maximum.accumulate(starts + np.where(is_handle[rows], 1, lengths))
        opens = appended(True, starts[1:] >= reach[:-1])
        group[rows] = sum(map(len, merged)) + np.cumsum(opens) - 1
        sizes = np.maximum.reduceat(starts + lengths, np.flatnonzero(opens)) - starts[opens]
        merged.append(np.column_stack([np.full(len(sizes), device), starts[opens], sizes]))
    return np.concatenate(merged), group


def add_storages(builder: GraphBuilder, findings: Findings) -> Array:
    """Make the storage nodes, and the edges to them. Returns the node of each range."""
    arrays, found = owning_arrays(builder), findings.rows("ranges")
    ranges = np.empty((len(found) + len(arrays), len(ExtentColumn)), np.int64)
    ranges[: len(found), DEVICE] = builder.devices_of(findings, found[:, MemoryColumn.DEVICE])
    ranges[: len(found), ADDRESS:] = found[:, MemoryColumn.ADDRESS : MemoryColumn.NBYTES + 1]
    if len(arrays):
        ranges[len(found) :, DEVICE] = builder.device("cpu")
        ranges[len(found) :, ADDRESS:] = arrays[:, [ArrayColumn.ADDRESS, ArrayColumn.NBYTES]]
    is_handle, is_borrowed = np.zeros((2, len(ranges)), bool)
    is_handle[: len(found)] = found[:, MemoryColumn.IS_HANDLE]
    is_borrowed[: len(found)] = found[:, MemoryColumn.IS_BORROWED]
    merged, group = _merge_ranges(ranges, is_handle)
    of_found, of_arrays = group[: len(found)], group[len(found) :]

    kinds = np.zeros(len(merged), np.int32)
    kinds[np.delete(of_found, findings.rows("plain").reshape(-1))] = OF_TENSOR
    kinds[of_found[findings.rows("pooled").reshape(-1)]] = OF_POOL
    first = builder.add_nodes(NODE_KINDS, kinds)
    builder.tables["storages"] = np.column_stack([merged, np.zeros(len(merged), np.int64)])
    builder.handles = distinct(group[is_handle])
    has_stack = np.flatnonzero(found[:, MemoryColumn.STACK])
    stacks = builder.texts_of(findings)[found[has_stack, MemoryColumn.STACK]]
    builder.tables["storages"][of_found[has_stack], StorageColumn.STACK] = stacks

    has_owner = np.zeros(len(merged), bool)
    has_owner[group[~is_borrowed]] = True
    absent, reasons = findings.rows("absent").T
    absent, examples = np.unique(of_found[absent], return_index=True)
    builder.tables["absent"] = np.column_stack([first + absent, reasons[examples]])
    has_owner[absent] = True  # there is nothing to promise
    external = builder["external"][first:]
    external[:] = ~has_owner
    external[of_found[found[:, MemoryColumn.IS_UNEXPLAINED] != 0]] = 1
    findings.notes += _notes_on_ownerless(merged, has_owner)

    name = builder.name(Kind.NATIVE, "storage")
    users, used = findings.rows("uses").T
    builder.add_edges(users, first + of_found[used], name)
    builder.add_edges(arrays[:, ArrayColumn.NODE], first + of_arrays, name)
    if findings.search in (SearchOutcome.DONE, SearchOutcome.COUNTED):
        is_searched = np.ones(len(merged), bool)
        is_ordinary = ~is_among(users, findings.rows("searched").reshape(-1))
        is_searched[of_arrays] = is_searched[of_found[used[is_ordinary]]] = False
        builder.flag_searched(first + np.flatnonzero(is_searched))
    nodes: Array = first + of_found
    return nodes


def _notes_on_ownerless(merged: Array, has_owner: Array) -> list[str]:
    if has_owner.all():
        return []
    count, nbytes = int((~has_owner).sum()), int(merged[~has_owner, NBYTES].sum())
    return [
        f"{nbytes:,} bytes in {counted(count, 'storage')} are borrowed from an owner "
        "that cannot be read. They show as held by native code, and no answer promises them."
    ]
