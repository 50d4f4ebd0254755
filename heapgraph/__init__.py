"""What keeps this tensor's memory alive, and which reference do I drop to get it back?

>>> print(heapgraph.snapshot().retainers(tensor))
"""

from heapgraph import _resident, distributed  # noqa: F401  # the first must come before all
from heapgraph._background import snapshot_in_background
from heapgraph._snapshot import Snapshot, load, snapshot
from heapgraph._version import __version__
from heapgraph.adapters.recording import record_allocations
from heapgraph.checks.block import no_leaks
from heapgraph.checks.error import LeakError
from heapgraph.checks.repeated import assert_no_leak
from heapgraph.diagnoses.api import diagnose
from heapgraph.graph.errors import NotInSnapshotError, SnapshotFileError
from heapgraph.jobs.triggers.api import snapshot_on_oom, snapshot_on_signal
from heapgraph.notebook.magics import load_ipython_extension
from heapgraph.notebook.tracebacks import clear_tracebacks
from heapgraph.peaks.search import peak
from heapgraph.results.cycle import Cycle
from heapgraph.results.diagnosis import Diagnosis, Problem
from heapgraph.results.diff import Diff
from heapgraph.results.fragmentation import Fragmentation
from heapgraph.results.gpu import GpuMemory
from heapgraph.results.holder import Holder
from heapgraph.results.host import HostMemory
from heapgraph.results.modules import ModuleMemory
from heapgraph.results.nodes import Node, Reference, Storage
from heapgraph.results.path import RetainingPath
from heapgraph.results.peak import Peak
from heapgraph.results.retention import Retention
from heapgraph.results.timeline import Timeline, Trend
from heapgraph.timelines.series import timeline
from heapgraph.watch.watchers import observe_garbage, observe_tensor_cycles, warn_tensor_cycles

__all__ = [
    "Cycle",
    "Diagnosis",
    "Diff",
    "Fragmentation",
    "GpuMemory",
    "Holder",
    "HostMemory",
    "LeakError",
    "ModuleMemory",
    "Node",
    "NotInSnapshotError",
    "Peak",
    "Problem",
    "Reference",
    "RetainingPath",
    "Retention",
    "Snapshot",
    "SnapshotFileError",
    "Storage",
    "Timeline",
    "Trend",
    "__version__",
    "assert_no_leak",
    "clear_tracebacks",
    "diagnose",
    "distributed",
    "load",
    "load_ipython_extension",
    "no_leaks",
    "observe_garbage",
    "observe_tensor_cycles",
    "peak",
    "record_allocations",
    "snapshot",
    "snapshot_in_background",
    "snapshot_on_oom",
    "snapshot_on_signal",
    "timeline",
    "warn_tensor_cycles",
]
