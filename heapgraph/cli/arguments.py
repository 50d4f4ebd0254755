"""Checks the arguments that can be understood only with a snapshot: devices and targets."""

import difflib
import re
from collections.abc import Iterable
from typing import NamedTuple

from heapgraph._devices import device_matches
from heapgraph._snapshot import Snapshot
from heapgraph._wording import PYTHON, listed
from heapgraph.analysis.holders.printed import nodes_printed_as
from heapgraph.analysis.retainers.targets import by_memory_held, without_incidentals
from heapgraph.cli.values import InputError
from heapgraph.graph.errors import NotInSnapshotError
from heapgraph.graph.schema import Array, TypeColumn
from heapgraph.graph.search import ids
from heapgraph.results.base import details_of


class NoSuchType(InputError):
    """The snapshot has no object of the type that the user named."""


def check_device(device: str | None, known: Iterable[str], *, has_python: bool = False) -> None:
    """Raise InputError for a device that the snapshot lacks: a typo would pass `--fail-above`."""
    names = sorted({"cpu", *known})
    if device == PYTHON and not has_python:
        raise InputError(
            "--device python goes with `diff`, `timeline`, `retainers` and the summary of one file"
        )
    if device != PYTHON and not any(device_matches(name, device) for name in names):
        raise InputError(f"there is nothing on device {device!r}, only on {listed(names)}")


class TargetNodes(NamedTuple):
    nodes: Array  # of a type, those that hold the most memory first
    is_path: bool = False  # they are asked about together, rather than the first alone


def targets(snapshot: Snapshot, target: str | None, device: str | None) -> TargetNodes:
    """Find the nodes that the TARGET argument means: an id, a type's name, or else a path."""
    details, device = details_of(snapshot), None if device == PYTHON else device
    try:
        return TargetNodes(_nodes_by_id_or_type(snapshot, target, device))
    except NoSuchType as error:
        assert target is not None
        try:
            nodes = nodes_printed_as(details.attribution, details.heap, target)
        except NotInSnapshotError:
            is_name = all(part.isidentifier() for part in target.split("."))
            if is_name and ("." not in target or target.rpartition(".")[2][0].isupper()):
                raise error from None
            raise
    return TargetNodes(without_incidentals(details.heap, nodes), is_path=True)


def _nodes_by_id_or_type(snapshot: Snapshot, target: str | None, device: str | None) -> Array:
    """Find the node with an id, or a type's instances; without a target, the largest storage."""
    heap, graph = details_of(snapshot).heap, snapshot.graph
    where = f" on {device}" if device else ""
    if target is None:
        if not len(storages := heap.memory.storages(device)):
            raise InputError(f"no tensor or array holds memory{where}; name a type or an id")
        return storages[:1]
    if match := re.fullmatch(r"#?(-?[0-9]{1,30})", target):
        return ids(snapshot.node(int(match[1])).id)
    nodes = graph.nodes_of_types(graph.types_named(target))
    if len(nodes := nodes[heap.visible[nodes]]):
        if not len(nodes := by_memory_held(heap, nodes, device)):
            raise InputError(f"the snapshot has no {target}{where}")
        return nodes
    texts = graph.types[:, TypeColumn.NAME].tolist()
    names = {graph.string(text).rpartition(".")[2] for text in texts}
    near = difflib.get_close_matches(target.rpartition(".")[2], names - {target}, 1, 0.8)
    advice = f"did you mean {near[0]}?" if near else "give a path or an id from `summary`"
    raise NoSuchType(f"the snapshot has no object of a type named {target!r}; {advice}")
