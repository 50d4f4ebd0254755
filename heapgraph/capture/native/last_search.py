"""Lets a job's repeated snapshots reuse a search of native memory for as long as nothing changes.

That is possible only if the search has found no more than the weights of extension objects. Each
snapshot is taken by another child, so the job passes the result on as bytes.
"""

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.capture.findings import Findings
from heapgraph.graph.arrays import Graph
from heapgraph.graph.parts import MIN_NATIVE_GROWTH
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

    def _weighed(self, graph: Graph) -> tuple[Array, Array]:
        """Return the node of each object that was weighed, or -1 if it is gone, and its weight."""
        addresses, types, weights = np.frombuffer(self.packed, np.int64)[1:].reshape(3, -1)
        nodes = graph.nodes_at(addresses)
        return np.where(_type_addresses(graph, nodes) == types, nodes, -1), weights

    def excess_if_valid(self, graph: Graph) -> int | None:
        """Return the search's `malloc_excess`; None if there was none, or much of it is gone."""
        if not self.packed:
            return None
        nodes, weights = self._weighed(graph)
        is_valid = weights[nodes < 0].sum() < MIN_NATIVE_GROWTH
        return int(np.frombuffer(self.packed, np.int64)[0]) if is_valid else None

    def update(self, graph: Graph, findings: Findings) -> None:
        """Remember a capture's search, or give the last one's weights to a capture without one."""
        if findings.search is SearchOutcome.NEEDLESS and self.packed:
            nodes, weights = self._weighed(graph)
            findings.add_rows("weights", nodes[nodes >= 0], weights[nodes >= 0])
            findings.search = SearchOutcome.UNCHANGED
            return
        (nodes, weights), excess = findings.rows("weights").T, findings.malloc_excess
        self.packed = b""
        if findings.has_only_weights and excess is not None and len(nodes) <= MAX_WEIGHTS:
            addresses = graph.addresses(nodes).view(np.int64)
            types = _type_addresses(graph, nodes)
            self.packed = np.concatenate([[excess], addresses, types, weights]).tobytes()
