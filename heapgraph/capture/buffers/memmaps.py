"""Makes storages of the mappings under `np.memmap` arrays, which own no data themselves."""

import mmap

from heapgraph.capture.findings import Findings, Memory
from heapgraph.capture.host._pages import gather
from heapgraph.capture.walked import Walked
from heapgraph.graph.schema import Trait, TypeColumn
from heapgraph.graph.sets import is_among


def add_memmap_storages(walked: Walked, findings: Findings) -> None:
    """An `mmap` object starts with its address, which closing it clears, and its length."""
    graph = walked.graph
    nodes = graph.nodes_of_types(graph.types[:, TypeColumn.ADDRESS] == id(mmap.mmap))
    if not len(nodes) or walked.residence is None:  # without which all of it would count as held
        return
    nodes = nodes[is_among(nodes, graph.indices[graph.edges_of(graph.nodes_with(Trait.ARRAY))])]
    extents = gather(graph.addresses(nodes) + object.__basicsize__, 2)
    for node, (address, nbytes) in zip(nodes.tolist(), extents.tolist(), strict=True):
        if address and 0 < nbytes < 2**47:
            findings.memories.append(Memory("cpu", address, nbytes, [node], is_plain=True))
