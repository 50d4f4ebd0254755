"""An allocator's blocks, and the storages that lie in them."""

import numpy as np

from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, BlockColumn


def blocks_on(graph: Graph, device: int) -> Array:
    """The rows of one device's blocks, in the order of their addresses."""
    blocks = graph.blocks[graph.blocks[:, BlockColumn.DEVICE] == device]
    ordered: Array = blocks[np.argsort(blocks[:, BlockColumn.ADDRESS], kind="stable")]
    return ordered


def storages_in(attribution: Attribution, device: int, blocks: Array) -> tuple[Array, Array]:
    """The members that lie in one of these blocks, largest first, and the block of each."""
    memory, starts = attribution.heap.memory, blocks[:, BlockColumn.ADDRESS]
    members = np.flatnonzero(memory.device_numbers(attribution.storages) == device)
    addresses = memory.addresses(attribution.storages[members])
    at = np.searchsorted(starts, addresses, side="right") - 1
    is_inside = (at >= 0) & (addresses < starts[at] + blocks[at, BlockColumn.NBYTES])
    return members[is_inside], at[is_inside]
