"""The adapter for greenlet. It reads the frames of suspended greenlets, which no thread lists.

Where the interpreter does not give a suspended frame's variables, paths have `(internal)` for them.
"""

import os
from types import FrameType
from typing import Any

from heapgraph.capture.findings import Claim, Edge, Findings, NewNode
from heapgraph.capture.protocol import Adapter, Reader
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.walked import TraitRule, WalkedHeap
from heapgraph.graph.labels import Position
from heapgraph.graph.schema import Kind, Trait
from heapgraph.system import cpython
from heapgraph.system._process import frame_variables
from heapgraph.system.introspect import builtin_attribute, member, namespace_of

FRAME = NewNode(0, "suspended frame", "", Trait.FRAME)
# The walk has counted the variables already if a greenlet reports them to the collector.
VARIABLE_CLAIM = Claim.NONE if cpython.TRAVERSES_GREENLETS else Claim.COUNTED


class GreenletReader(Reader):
    """Reads greenlets' frames, only in a child, since asking for them makes objects of them."""

    name = "greenlet"

    def __init__(self, kind: type, version: str) -> None:
        self._kind, self.version = kind, version

    def rules(self) -> list[TraitRule]:
        return [TraitRule(self._kind, Trait.GREENLET | Trait.INSPECT)]

    def _active_greenlets(self, walked: WalkedHeap) -> list[tuple[Any, int]]:
        """List each greenlet that has started and not ended, with its node."""
        is_active = namespace_of(self._kind)["__bool__"]
        greenlets = walked.with_trait(Trait.GREENLET)
        return [(each, node) for each, node, _ in greenlets if is_active(each)]

    def survey(self, walked: WalkedHeap) -> bool:
        """Return whether any greenlet is suspended, so that a child must read its frames."""
        return len(self._active_greenlets(walked)) > 1  # one is running

    def read(self, walked: WalkedHeap, findings: Findings, references: PythonReferences) -> None:
        """Add the frames of suspended greenlets to the findings, or a note if there is no child."""
        if walked.mode.is_forked:
            for greenlet, node in self._active_greenlets(walked):
                frame = builtin_attribute(greenlet, self._kind, "gr_frame")
                while frame is not None:
                    _add_frame(frame, node, findings, references)
                    frame = frame.f_back
        elif self.survey(walked):
            findings.notes.append(
                "The frames of suspended greenlets were not read, because "
                f"{walked.plan.why_no_child}. Their variables show as held by native code."
            )


def _add_frame(
    frame: FrameType, greenlet: int, findings: Findings, references: PythonReferences
) -> None:
    """Add a node for a greenlet's frame, with an edge to the value of each variable."""
    node, code = findings.add_node(FRAME), frame.f_code
    file = os.path.basename(code.co_filename)
    findings.label_frame(node, Position(code.co_qualname, file, frame.f_lineno or 0))
    findings.edges.append(Edge(greenlet, node, Kind.NATIVE, "(frame)"))
    for name, value in frame_variables(frame):
        target = references.node_of(value)  # by a fixed reference, since no code can assign it
        findings.edges.append(Edge(node, target, Kind.NATIVE, name or "(function)", VARIABLE_CLAIM))


class GreenletAdapter(Adapter):
    module = "greenlet"

    def reader(self) -> Reader | None:
        kind = member(self.module, "greenlet")
        if type(kind) is not type or "gr_frame" not in vars(kind):
            return None
        return GreenletReader(kind, str(member(self.module, "__version__") or ""))
