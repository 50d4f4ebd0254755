"""Checks torch's use counts against the holders that were found. A surplus is an unknown holder."""

from collections import defaultdict
from typing import Any

from heapgraph.adapters.torch.tensors import TensorReader
from heapgraph.capture.findings import Edge, Findings, NewNode
from heapgraph.graph.schema import Kind, Trait

VIEW_FUNCTIONS = NewNode(0, "view functions", "", Trait.PLUMBING)


def reconcile(reader: TensorReader) -> None:
    """Mark the tensors and storages that have more users than were found."""
    api, findings = reader.api, reader.findings
    surplus: dict[int, int] = defaultdict(int)  # by node
    for seen in reader.tensors.values():
        uses = api.use_count(seen.tensor)
        if uses > 1 and seen.in_python:  # C++ then holds the Python object, once
            findings.explained.append(seen.node)
        if uses > 1 + seen.holders:
            surplus[seen.node] = uses - 1 - seen.holders
    unseen: dict[int, int] = defaultdict(int)  # tensors, by storage
    for identity, stored in reader.storages.seen.items():
        if (missing := api.storage_use_count(identity) - 1 - stored.tensors) > 0:
            unseen[identity] = missing

    for base, views in reader.views.items():
        if replayed := [view.node for view in views if view.is_replayed]:
            seen, others = reader.tensors[base], [v.node for v in views if not v.is_replayed]
            held = explain_replays(seen.node, seen.storage, replayed, others, surplus, unseen)
            add_replay_edges(findings, replayed, held)
    findings.unexplained += [node for node, count in surplus.items() if count > 0]
    for identity, count in unseen.items():
        if count > 0 and (memory := reader.storages.seen[identity].memory):
            memory.unexplained = True


def explain_replays(
    base: int, storage: int, replayed: list[int], others: list[int], surplus: Any, unseen: Any
) -> list[int]:
    """A view that strides cannot describe also holds the tensor that it was taken from.

    That is the base, one of its other views, or a view that nothing else holds, which in turn uses
    the base and the storage. Each such view explains one of these and no more.

    `surplus` has the tensors' users that were not found and `unseen` the storages'; both are
    lowered. Returns the other views that the replayed ones hold.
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
    """Which view holds which is not known, so all hold all, through one node between them."""
    if held:
        between = findings.add_node(VIEW_FUNCTIONS)
        sources = sorted(set(replayed) - set(held))
        findings.edges += (Edge(view, between, Kind.NATIVE, "viewed") for view in sources)
        findings.edges += (Edge(between, view, Kind.NATIVE, "viewed") for view in held)
