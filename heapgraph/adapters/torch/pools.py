"""Gives the free memory of each private pool to the objects that keep that pool.

Only its own graphs and MemPool can use a private pool. Once those are gone, `empty_cache()` returns
each segment that has no block in use. So a pool becomes one storage for its empty segments, which
only its owners hold, and one for each other segment, which the tensors in it hold as well.

A pool that only C++ keeps looks like one that has been dropped. It counts as torch's cache, and as
releasable, with a note.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from heapgraph._wording import format_size
from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.compiled import compiled_functions
from heapgraph.adapters.torch.segments import (
    DEFAULT_POOL,
    IN_USE,
    Pool,
    Segment,
    block_rows,
    pool_id_of,
    ranges_inside,
)
from heapgraph.adapters.torch.workspaces import graphs_free_workspaces
from heapgraph.capture.findings import Findings, NewNode
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.schema import AbsentReason, Array, BlockFlag, Kind, Trait
from heapgraph.graph.sets import appended, group_sums, groups, is_among, positions_in
from heapgraph.system._process import instances_of
from heapgraph.system.structs.cuda import Workspace

CUDA_GRAPH = "_C._CUDAGraph"
POOL_GETTERS = {CUDA_GRAPH: "pool", "_C._XPUGraph": "pool", "_C._MemPool": "id"}
POOL_ADDRESSES = 1 << 62  # the storages of pools are named by addresses that no memory has
SEGMENT_IN_USE = NewNode(0, "PoolSegment", "", Trait.POOL | Trait.PLUMBING)
SHARED_POOL = NewNode(0, "SharedPool", "", Trait.POOL | Trait.PLUMBING)
MIN_ABANDONED_BYTES = 2**24
ABANDONED = (
    "{} of torch's cache is in private pools that no CUDAGraph or MemPool in Python keeps. If C++ "
    "code keeps them, empty_cache() does not return it."
)


class PoolOwners(NamedTuple):
    """The graphs and MemPools that keep each private pool, and the pools that have none left."""

    nodes: dict[Pool, list[int]]
    of_graphs: set[Pool]
    abandoned: set[Pool]


def find_owners(api: Api, walked: WalkedHeap, segments: list[Segment]) -> PoolOwners:
    pools = {pool_id_of(segment) for segment in segments} - {DEFAULT_POOL}
    nodes, of_graphs, is_capturing = defaultdict[Pool, list[int]](list), set[Pool](), False
    for path, getter in POOL_GETTERS.items() if pools else ():
        for owner in instances_of(kind) if (kind := api.find(path)) else ():
            try:
                pool = tuple(api.call(f"{path}.{getter}")(owner))
            except RuntimeError:  # a graph tells its pool only between its capture and its reset
                is_capturing = True
            else:
                nodes[pool].append(walked.node_of(owner))
                of_graphs |= {pool} if path == CUDA_GRAPH else set()
    return PoolOwners(dict(nodes), of_graphs, set() if is_capturing else pools - nodes.keys())


def abandoned_notes(segments: list[Segment], abandoned: set[Pool]) -> list[str]:
    """Note the pools that count as dropped, since one that only C++ keeps looks the same."""
    blocks = (block for s in segments if pool_id_of(s) in abandoned for block in s["blocks"])
    nbytes = sum(block["size"] for block in blocks if block["state"] != IN_USE)
    return [ABANDONED.format(format_size(nbytes))] if nbytes >= MIN_ABANDONED_BYTES else []


def _without_workspaces(segments: list[Segment], workspaces: list[Workspace]) -> list[Segment]:
    """Return a graph's segments as they are once it has freed its stream's workspaces."""
    addresses = {block.get("address") for segment in segments for block in segment["blocks"]}
    inside = {each.address: each.stream for each in workspaces if each.address in addresses}
    if len(set(inside.values())) != 1:  # of several streams, the graph's own is not known
        return segments

    def freed(block: dict[str, Any]) -> dict[str, Any]:
        return block | {"state": "inactive"} if block.get("address") in inside else block

    return [segment | {"blocks": list(map(freed, segment["blocks"]))} for segment in segments]


def _add_storages(
    findings: Findings, device: str, addresses: Array, sizes: Array, place: str
) -> Array:
    """Add storages for some of a pool's free memory, and return their rows of "ranges"."""
    rows, text = len(findings.rows("ranges")) + np.arange(len(sizes)), findings.text(device)
    stack = findings.text(place)
    findings.add_rows("ranges", text, POOL_ADDRESSES | addresses, sizes, 0, stack, True, 0, 0)
    findings.add_rows("pooled", rows)
    return rows


def _add_pool(
    findings: Findings, device: str, pool: Pool, segments: list[Segment], owners: Array, place: str
) -> None:
    """Add the storages of one private pool, and the references to them. `place` made it."""
    blocks = np.array([row for each in segments for row in block_rows(each, {pool})])
    bases, starts, sizes, flags, returned, _ = blocks.T
    is_free, (order, bounds) = flags & BlockFlag.FREE != 0, groups(bases)
    ranges, in_block = ranges_inside(findings, device, starts, sizes)
    # torch.compile makes tensors over blocks that the allocator takes for free. They keep nothing.
    findings.add_rows("absent", ranges[is_free[in_block]], AbsentReason.IN_POOL)
    ranges, in_block = ranges[~is_free[in_block]], in_block[~is_free[in_block]]

    # A segment stays for good if a block of it is in use by nothing that is known.
    is_unknown = ~is_free & ~is_among(np.arange(len(blocks)), in_block)
    stranded = group_sums((np.where(is_free, sizes, 0) - returned)[order], bounds)
    is_shared = (stranded > 0) & (group_sums(is_unknown[order], bounds) == 0)
    shared = bases[order[bounds[:-1]]][is_shared]
    rows = _add_storages(findings, device, shared + 1, stranded[is_shared], place)
    betweens = findings.add_nodes(np.full(len(rows), findings.kind(SEGMENT_IN_USE)))
    users, used = findings.rows("uses").T
    at = positions_in(ranges, used)
    segment_of = positions_in(shared, bases[in_block[at[at >= 0]]])
    tenants, name = users[at >= 0][segment_of >= 0], findings.text("(its segment)")
    findings.add_rows("edges", tenants, betweens[segment_of[segment_of >= 0]], Kind.NATIVE, name)
    findings.add_rows("uses", betweens, rows)

    if returned.any():
        empty = _add_storages(
            findings, device, bases.min(keepdims=True), returned.sum(keepdims=True), place
        )
        rows = appended(rows, empty)
    if len(owners) > 1 and len(rows) > 1:  # by one node, lest the edges be their product
        (shared_pool,) = findings.add_nodes(np.array([findings.kind(SHARED_POOL)]))
        findings.add_rows("edges", owners, shared_pool, Kind.NATIVE, findings.text("(its pool)"))
        owners = np.array([shared_pool])
    findings.add_rows("uses", np.repeat(owners, len(rows)), np.tile(rows, len(owners)))


def add_pools(
    api: Api,
    findings: Findings,
    backend: str,
    segments: list[Segment],
    owners: PoolOwners,
    workspaces: list[Workspace],
) -> None:
    """Add the storages of the private pools that have an owner."""
    by_pool = defaultdict[tuple[str, Pool], list[Segment]](list)
    for segment in (each for each in segments if pool_id_of(each) in owners.nodes):
        by_pool[f"{backend}:{segment['device']}", pool_id_of(segment)].append(segment)
    places = compiled_functions(api) if by_pool else {}
    workspaces = workspaces if by_pool and workspaces and graphs_free_workspaces(api) else []
    for (device, pool), own in by_pool.items():
        nodes = np.array(owners.nodes[pool])
        own = _without_workspaces(own, workspaces) if pool in owners.of_graphs else own
        if (nodes >= 0).all():
            _add_pool(findings, device, pool, own, nodes, places.get(pool, ""))
