"""What keeps this tensor's memory alive, and which reference do I drop to get it back?

>>> print(heapgraph.snapshot().retainers(tensor))
"""

from heapgraph._background import snapshot_in_background
from heapgraph._snapshot import Snapshot, load, snapshot
from heapgraph._version import __version__
from heapgraph.analysis.cycles import Cycle
from heapgraph.analysis.diff import Diff
from heapgraph.analysis.holders import Holder
from heapgraph.analysis.nodes import Node, Reference, Storage
from heapgraph.analysis.paths import RetainingPath
from heapgraph.analysis.retention import Retention
from heapgraph.capture.pytorch.allocations import record_allocations
from heapgraph.graph.errors import NotInSnapshotError, SnapshotFileError

__all__ = [
    "Cycle",
    "Diff",
    "Holder",
    "Node",
    "NotInSnapshotError",
    "Reference",
    "RetainingPath",
    "Retention",
    "Snapshot",
    "SnapshotFileError",
    "Storage",
    "__version__",
    "load",
    "record_allocations",
    "snapshot",
    "snapshot_in_background",
]
