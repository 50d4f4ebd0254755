"""Lets a job's repeated snapshots reuse a search of native memory for as long as nothing changes.

That is possible only if the search has found no more than the weights of extension objects. Each
snapshot is taken by another child, so the job passes the result on as bytes.
"""

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.capture.findings import Findings
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, SearchOutcome, TypeColumn

MAX_WEIGHTS = 100_000  # that a job keeps, at 24 bytes each


def _type_addresses(graph: Graph, nodes: Array) -> Array:
    found: Array = graph.types[graph.type_of(nodes), TypeColumn.ADDRESS]
    return found


class LastSearch(Hidden):
    """The result of a process's last search, if it may stand for later ones."""

    def __init__(self, packed: bytes = b"") -> None:
        # The `malloc_excess`, and then the addresses, the types and the weights of the objects.
        self.packed = packed

    @property
    def malloc_excess(self) -> int | None:
        """The lowest since that search; None if the next snapshot must search in any case."""
        return int(np.frombuffer(self.packed, np.int64, 1)[0]) if self.packed else None

    def update(self, graph: Graph, findings: Findings) -> None:
        """Remember a capture's search, or give the last one's weights to a capture without one."""
        excess, earlier = findings.malloc_excess, self.malloc_excess
        if findings.search is SearchOutcome.NEEDLESS and excess is not None and earlier is not None:
            columns = np.frombuffer(self.packed, np.int64)[1:]
            addresses, types, weights = columns.reshape(3, -1)
            nodes = graph.nodes_at(addresses)
            is_same = (nodes >= 0) & (_type_addresses(graph, nodes) == types)
            findings.add_rows("weights", nodes[is_same], weights[is_same])
            findings.search = SearchOutcome.UNCHANGED
            self.packed = np.concatenate([[min(excess, earlier)], columns]).tobytes()
            return
        nodes, weights = findings.rows("weights").T
        self.packed = b""
        if findings.has_only_weights and excess is not None and len(nodes) <= MAX_WEIGHTS:
            addresses = graph.addresses(nodes).view(np.int64)
            types = _type_addresses(graph, nodes)
            self.packed = np.concatenate([[excess], addresses, types, weights]).tobytes()
