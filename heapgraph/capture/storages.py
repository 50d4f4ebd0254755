"""Turns ranges of memory into storage nodes, each byte in exactly one."""

import array
import mmap
from collections import defaultdict

import numpy as np

from heapgraph.capture.draft import Draft, table
from heapgraph.capture.findings import Memory, NewNode, TraitRule, Walked
from heapgraph.graph.schema import Array, Kind, Trait
from heapgraph.graph.sets import distinct, is_among

EXPORTERS = (bytearray, memoryview, array.array, mmap.mmap)
RULES = [TraitRule(exporter, Trait.BUFFER | Trait.INSPECT) for exporter in EXPORTERS]
NODE_KINDS = [NewNode(0, "ArrayBuffer", "", 0), NewNode(0, "Storage", "", Trait.TENSOR_MEMORY)]


def natively_held_exporters(walked: Walked) -> Array:
    """Rows of node, address and length for the objects that native code may have borrowed from."""
    ranges = walked.with_trait(Trait.BUFFER)
    rows = [(node, *span) for span, node, _ in ranges if span and walked.external[node] > 0]
    return table(rows, 3)


def _merge_ranges(ranges: Array) -> tuple[Array, Array]:
    """Unite overlapping rows of device, address and length. Also returns each row's union."""
    group = np.empty(len(ranges), np.int32)
    merged = [table([], 3)]
    for device in distinct(ranges[:, 0]):
        rows = np.flatnonzero(ranges[:, 0] == device)
        rows = rows[np.argsort(ranges[rows, 1], kind="stable")]
        starts = ranges[rows, 1]
        reach = np.maximum.accumulate(starts + ranges[rows, 2])
        opens = np.append(True, starts[1:] >= reach[:-1])
        group[rows] = sum(map(len, merged)) + np.cumsum(opens) - 1
        lengths = reach[np.append(opens[1:], True)] - starts[opens]
        merged.append(np.column_stack([np.full(len(lengths), device), starts[opens], lengths]))
    return np.concatenate(merged), group


def _lend(draft: Draft, memory: Memory, lender: int) -> None:
    users = np.array([user for user in memory.users if user != lender], np.int64)
    draft.add_edges(users, np.full(len(users), lender), draft.name(Kind.NATIVE, "memory owner"))


def _find_python_lenders(draft: Draft, borrowers: list[Memory], exporters: Array) -> list[Memory]:
    """A tensor made from an array or a buffer holds that object. Returns those that hold none."""
    arrays = draft["arrays"][:, :3].copy()
    lenders = np.concatenate([arrays[draft["external"][arrays[:, 0]] > 0], exporters])
    at_address = defaultdict(list)
    for node, address, _ in lenders.tolist():
        at_address[address].append(node)
    left = []
    lent: dict[int, int] = defaultdict(int)
    for memory in borrowers:
        candidates = at_address.get(memory.address)
        if not candidates:
            offsets = memory.address - lenders[:, 1]
            candidates = lenders[(offsets >= 0) & (offsets < lenders[:, 2]), 0].tolist()
        lender = next((node for node in candidates if draft.claim(node)), None)
        if lender is None:
            left.append(memory)
        else:
            _lend(draft, memory, lender)
            lent[lender] = max(lent[lender], memory.nbytes)

    # A bytearray's size includes its bytes, and the storage now counts those.
    nodes, amounts = table(list(lent.items()), 2).T
    sizes = draft["descriptors"][draft["descriptor"][nodes], 2]
    includes = is_among(nodes, exporters[:, 0]) & (sizes > amounts)
    draft.redescribe(nodes[includes], 2, (sizes - amounts)[includes])
    return left


def _find_tensor_lenders(draft: Draft, sharers: list[Memory], borrowers: list[Memory]) -> None:
    """A tensor imported through DLPack holds the exported one, which then has a use too many."""
    for borrower in borrowers:
        for lender in (memory for memory in sharers if memory is not borrower):
            held = next((user for user in lender.users if draft.claim(user)), None)
            if held is not None:
                _lend(draft, borrower, held)
                break
            if lender.unexplained:
                lender.unexplained = False
                break


def add_storages(draft: Draft, memories: list[Memory], exporters: Array) -> None:
    arrays = draft["arrays"].copy()
    arrays = arrays[(arrays[:, 3] != 0) & (arrays[:, 2] > 0)]
    ranges = table([(draft.device(m.device), m.address, m.nbytes) for m in memories], 3)
    if len(arrays):
        owned = np.column_stack([np.full(len(arrays), draft.device("cpu")), arrays[:, 1:3]])
        ranges = np.concatenate([ranges, owned])
    merged, group = _merge_ranges(ranges)
    groups = group[: len(memories)].tolist()

    borrowers = [memory for memory in memories if memory.borrowed and memory.users]
    unmatched = {id(memory) for memory in _find_python_lenders(draft, borrowers, exporters)}
    sizes = np.bincount(groups, minlength=len(merged)) if groups else np.zeros(0, int)
    overlapping = defaultdict(list)
    for at in np.flatnonzero(sizes[groups] > 1).tolist():
        overlapping[groups[at]].append(memories[at])
    for sharers in overlapping.values():
        _find_tensor_lenders(draft, sharers, [m for m in sharers if id(m) in unmatched])

    kinds = np.zeros(len(merged), np.int32)
    kinds[groups] = 1
    first = draft.add_nodes(NODE_KINDS, kinds)
    draft.storages = np.column_stack([merged, np.zeros(len(merged), np.int64)])
    uses = []
    for memory, storage in zip(memories, groups, strict=True):
        memory.node = first + storage
        uses += [(user, memory.node) for user in memory.users]
        if memory.stack:
            draft.storages[storage, 3] = draft.text(memory.stack)
        if memory.unexplained:
            draft["external"][first + storage] = 1
    name = draft.name(Kind.NATIVE, "storage")
    users, used = table(uses, 2).T
    draft.add_edges(users, used, name)
    draft.add_edges(arrays[:, 0], first + group[len(memories) :], name)
