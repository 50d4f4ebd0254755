"""Captures the target and sends its file. This is the side of `child.py` that needs numpy."""

import io
from dataclasses import replace
from typing import Any

from heapgraph._background import graph_to_save
from heapgraph.capture.lineage import pid_in
from heapgraph.graph import file, packing
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import ChildColumn
from heapgraph.graph.sets import is_among
from heapgraph.jobs.attach.bootstrap import WRITE, Command
from heapgraph.system._process import WINDOW_BYTES
from heapgraph.system.fork import Attempt


class _CommandStream(io.RawIOBase):
    """A file that the command writes."""

    def __init__(self, command: Command) -> None:
        self._command, self._position = command, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        piece = bytes(memoryview(data)[: WINDOW_BYTES - len(WRITE)])
        self._command.ask(WRITE, piece)
        self._position += len(piece)
        return len(piece)


def _as_seen_from_outside(graph: Graph, lineage: list[str], pids: dict[int, int]) -> Graph:
    """Give the process and its descendants the pids that they have for the command.

    `pids` has those by the ones in the process's namespace.
    """
    if not lineage or pid_in(lineage[0]) == graph.facts.pid:
        return graph
    children = graph.children[is_among(graph.children[:, ChildColumn.PID], list(pids))]
    children[:, ChildColumn.PID] = [pids[pid] for pid in children[:, ChildColumn.PID].tolist()]
    pid, parent, *_ = [*map(pid_in, lineage), 0]
    facts = replace(graph.facts, pid=pid, parent=parent, lineage=lineage)
    return replace(graph, children=children, facts=facts)


def write(command: Command, attempt: Attempt, order: dict[str, Any]) -> int:
    """Send the command a snapshot's file, and return the process's rank."""
    asked_at = attempt.began_at - order["seconds_since_asked"]
    graph = graph_to_save(attempt, asked_at, redact=order["redact"])
    graph = _as_seen_from_outside(graph, order["lineage"], order["pids"])
    with io.BufferedWriter(_CommandStream(command), WINDOW_BYTES // 2) as stream:
        file.write(graph, stream, packing.SMALL if order["compress"] else packing.QUICK)
    return graph.facts.rank
