"""Makes storages of the mappings under `np.memmap` arrays, which own no data themselves."""

import mmap

from heapgraph.capture.findings import Findings, MemoryRange
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.schema import Trait, TypeColumn
from heapgraph.graph.sets import is_among
from heapgraph.system.pyobjects import mmap_extents


def add_memmap_storages(walked: WalkedHeap, findings: Findings) -> None:
    """Add a range of memory for each open `mmap` object that a numpy array uses."""
    graph = walked.graph
    nodes = graph.nodes_of_types(graph.types[:, TypeColumn.ADDRESS] == id(mmap.mmap))
    if not len(nodes) or walked.residence is None:  # without which all of it would count as held
        return
    nodes = nodes[is_among(nodes, graph.indices[graph.edges_of(graph.nodes_with(Trait.ARRAY))])]
    extents = mmap_extents(graph.addresses(nodes))
    for node, (address, nbytes) in zip(nodes.tolist(), extents.tolist(), strict=True):
        if address and 0 < nbytes < 2**47:
            findings.memories.append(MemoryRange("cpu", address, nbytes, [node], is_plain=True))
