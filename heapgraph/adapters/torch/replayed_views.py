"""Explains the uses of tensors that are due to *replayed* views.

torch makes such a view again by an operator, since strides cannot describe it. So it also holds the
tensor that it was taken from.
"""

from typing import Any

from heapgraph.capture.findings import Edge, Findings, NewNode
from heapgraph.graph.schema import Kind, Trait

VIEW_FUNCTIONS = NewNode(0, "view functions", "", Trait.PLUMBING)


def explain_replays(
    base: int, storage: int, replayed: list[int], others: list[int], surplus: Any, unseen: Any
) -> list[int]:
    """Attribute unexplained uses to a base's replayed views, and return the views that they hold.

    Each holds the base, one of its other views, or a view that nothing else holds, which in turn
    uses the base and the storage. It explains one of these and no more.

    `surplus` counts the users of each tensor that were not found, and `unseen` those of each
    storage. Both are lowered.
    """
    hidden = max(0, min(len(replayed), unseen[storage], surplus[base]))
    unseen[storage] -= hidden
    surplus[base] -= hidden
    left, held = len(replayed) - hidden, []
    for member in (base, *others):
        taken = max(0, min(left, surplus[member]))
        surplus[member] -= taken
        left -= taken
        if taken and member != base:
            held.append(member)
    return held


def add_replay_edges(findings: Findings, replayed: list[int], held: list[int]) -> None:
    """Link all replayed views to all held ones through one node, as the pairs are not known."""
    if held:
        between = findings.add_node(VIEW_FUNCTIONS)
        sources = sorted(set(replayed) - set(held))
        findings.edges += (Edge(view, between, Kind.NATIVE, "viewed") for view in sources)
        findings.edges += (Edge(between, view, Kind.NATIVE, "viewed") for view in held)
