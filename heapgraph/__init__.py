"""What keeps this tensor's memory alive, and which reference do I drop to get it back?

>>> print(heapgraph.snapshot().retainers(tensor))
"""

from importlib import import_module as _import_module

from heapgraph import _resident  # noqa: F401  # it must come before all others
from heapgraph._background import snapshot_in_background
from heapgraph._guard import guarded as _guarded
from heapgraph._snapshot import Snapshot, load, snapshot
from heapgraph._version import __version__
from heapgraph.graph.errors import NotInSnapshotError, SnapshotFileError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from heapgraph import distributed
    from heapgraph.adapters.recording import record_allocations
    from heapgraph.checks.block import no_leaks
    from heapgraph.checks.error import LeakError
    from heapgraph.checks.repeated import assert_no_leak
    from heapgraph.diagnoses.api import diagnose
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
del TYPE_CHECKING

# A capture may import nothing, so all its code is imported above. These names wait for their use.
_NAMES_BY_MODULE = {
    "adapters.recording": ("record_allocations",),
    "checks.block": ("no_leaks",),
    "checks.error": ("LeakError",),
    "checks.repeated": ("assert_no_leak",),
    "diagnoses.api": ("diagnose",),
    "jobs.triggers.api": ("snapshot_on_oom", "snapshot_on_signal"),
    "notebook.magics": ("load_ipython_extension",),
    "notebook.tracebacks": ("clear_tracebacks",),
    "peaks.search": ("peak",),
    "results.cycle": ("Cycle",),
    "results.diagnosis": ("Diagnosis", "Problem"),
    "results.diff": ("Diff",),
    "results.fragmentation": ("Fragmentation",),
    "results.gpu": ("GpuMemory",),
    "results.holder": ("Holder",),
    "results.host": ("HostMemory",),
    "results.modules": ("ModuleMemory",),
    "results.nodes": ("Node", "Reference", "Storage"),
    "results.path": ("RetainingPath",),
    "results.peak": ("Peak",),
    "results.retention": ("Retention",),
    "results.timeline": ("Timeline", "Trend"),
    "timelines.series": ("timeline",),
    "watch.watchers": ("observe_garbage", "observe_tensor_cycles", "warn_tensor_cycles"),
}


@_guarded
def __getattr__(name: str) -> object:
    """Import a public name at its first use."""
    if name == "distributed":
        return _import_module(f"{__name__}.{name}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            found = globals()[name] = getattr(_import_module(f"{__name__}.{module}"), name)
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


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
