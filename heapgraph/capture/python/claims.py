"""Sets the references that readers found in native code against Python's reference counts."""

from collections import Counter

import numpy as np

from heapgraph.capture.findings import Claim, Edge, Findings
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.schema import Array, Kind


class _Claims:
    """The reference counts that the readers' edges have explained so far."""

    def __init__(self, walked: WalkedHeap, findings: Findings) -> None:
        self._walked, self._findings = walked, findings
        self.counts: Counter[int] = Counter()  # by node
        self.renamed: dict[int, tuple[int, int, int]] = {}  # by edge

    def _name_traversed(self, edge: Edge) -> int:
        """Name the edge's references that a traverse has reported, and return how many it has."""
        graph = self._walked.graph
        if max(edge.source, edge.target) >= graph.node_count:
            return 0
        start, end = graph.indptr[edge.source : edge.source + 2].tolist()
        is_unnamed = graph.names[start:end] == Kind.INTERNAL
        found = start + np.flatnonzero((graph.indices[start:end] == edge.target) & is_unnamed)
        unnamed = [at for at in found.tolist() if at not in self.renamed]
        kind = Kind.FIELD if edge.name.startswith(".") else Kind.INTERNAL
        for at in unnamed:
            self.renamed[at] = at, kind, self._findings.text(edge.name.removeprefix("."))
        return len(unnamed)

    def is_new(self, edge: Edge) -> bool:
        """Count an edge's references as explained, and return whether the graph lacks the edge."""
        unreported = edge.references - self._name_traversed(edge)
        external = self._walked.external
        left = int(external[edge.target]) if edge.target < len(external) else 0
        claimed = max(0, min(unreported, left - self.counts[edge.target]))
        if claimed:
            self.counts[edge.target] += claimed
        return unreported > 0 and (claimed > 0 or edge.claim != Claim.PRESUMED)


def settle(walked: WalkedHeap, findings: Findings) -> None:
    """Fill in the findings' claimed counts, and drop the edges that the walk has already."""
    claims = _Claims(walked, findings)
    findings.edges = [edge for edge in findings.edges if not edge.claim or claims.is_new(edge)]
    findings.add_table("renamed", list(claims.renamed.values()))
    findings.add_table("claimed", list(claims.counts.items()))
    if len(counted := findings.rows("counted").reshape(-1)):
        nodes, counts = np.unique(counted[counted < findings.first_node], return_counts=True)
        left = np.maximum(unclaimed(walked, findings)[nodes], 0)
        findings.add_rows("claimed", nodes, np.minimum(counts, left))
        findings.clear("counted")
    if findings.explained:
        explained = np.array(findings.explained, np.int64)
        findings.add_rows("claimed", explained[unclaimed(walked, findings)[explained] > 0], 1)
        findings.explained = []


def unclaimed(walked: WalkedHeap, findings: Findings) -> Array:
    """Return, for each walked node, how many references to it nobody has found so far."""
    left = walked.external.copy()
    nodes, counts = findings.rows("claimed").T
    np.subtract.at(left, nodes, counts.astype(left.dtype))
    return left
