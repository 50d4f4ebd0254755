"""no_leaks: the storages that a block makes and leaves behind."""

import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from numbers import Real
from types import TracebackType

from heapgraph._devices import checked_device_name, device_matches
from heapgraph._guard import guarded
from heapgraph._snapshot import Snapshot, SnapshotDetails, snapshot, snapshot_without_code
from heapgraph.analysis.diff.comparable import unseen_by
from heapgraph.analysis.gpu.ledger import ledgers
from heapgraph.analysis.gpu.memory import gpu_changes
from heapgraph.analysis.leaks.exemptions import counted_paths
from heapgraph.analysis.leaks.growing import block_leak
from heapgraph.analysis.leaks.replaced import net_growth, places_of
from heapgraph.capture.identity import storages_made_since
from heapgraph.checks.calling import collect_until_clean
from heapgraph.checks.error import LeakError
from heapgraph.graph._reach import UNSEEN
from heapgraph.graph.arrays import Graph
from heapgraph.graph.gpu_record import GpuPart
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import is_among
from heapgraph.render.text.leaks import gpu_growth_warning, no_leaks_message
from heapgraph.results.base import details_of
from heapgraph.results.gpu import UnownedPart
from heapgraph.results.leak import BlockLeak

MIN_GPU_BYTES = 2**26  # outside tensors, for a warning


class _NoLeaks:
    def __init__(self, device: str | None, allow: list[object], min_bytes: int) -> None:
        self._device, self.allow, self._min_bytes = device, allow, min_bytes
        self._starts: list[Snapshot] = []

    @guarded
    def __enter__(self) -> None:
        # A whole one, since a tensor that replaces another is no leak, and that will be gone.
        self._starts.append(snapshot_without_code())

    @guarded
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Raise LeakError if the block ended normally and left new storages behind."""
        __tracebackhide__ = True
        earlier = self._starts.pop()
        if kind is not None:
            return
        collect_until_clean()  # even if no storage is new, since a finalizer may make one
        later = snapshot()
        if leak := self._find_leak(details_of(later), details_of(earlier)):
            raise LeakError(no_leaks_message(leak), later)
        if grown := self._gpu_growth(later.graph, earlier.graph):
            warnings.warn(f"heapgraph: {gpu_growth_warning(grown)}", stacklevel=2)

    def _gpu_growth(self, later: Graph, earlier: Graph) -> list[UnownedPart]:
        """List the parts of GPUs that have grown much, unless that was their first use.

        Loading a kernel takes such memory too, and one block cannot tell that from a leak.
        """
        before = ledgers(earlier)
        return [
            each
            for change in gpu_changes(later, earlier)
            for each in change.unowned
            if device_matches(each.device, self._device)
            and each.part in before.get(each.device, ())
            if each.is_held or each.part == GpuPart.MERGED
            if each.nbytes >= max(self._min_bytes, MIN_GPU_BYTES)
        ]

    def _find_leak(self, later: SnapshotDetails, earlier: SnapshotDetails) -> BlockLeak | None:
        """Describe the storages made between two snapshots that count as a leak, if any do."""
        assert later.live is not None and earlier.live is not None
        if not len(new := storages_made_since(later.live, earlier.live)):
            return None  # without indexing either heap
        storages = later.heap.memory.storages(self._device)
        made = storages[is_among(storages, new)]
        made = made[~is_among(made, unseen_by(later.heap, earlier.heap))]
        if not len(made):
            return None
        via = self._counted_paths(later, earlier)
        if (via[made] == UNSEEN).all():
            return None
        now = places_of(later.heap, storages, via)
        old = earlier.heap.memory.storages(self._device)
        then = places_of(earlier.heap, old, self._counted_paths(earlier, earlier))
        growth = net_growth(now, then, made)
        if growth.total() < max(self._min_bytes, 1):
            return None
        return block_leak(later.heap, now, growth, made)

    def _counted_paths(self, seen: SnapshotDetails, earlier: SnapshotDetails) -> Array:
        """Return each node's last edge on a path that avoids the allowed holders, or UNSEEN."""
        names = [name for name in self.allow if type(name) is str]
        holders = seen.graph.nodes_at(id(each) for each in self.allow if type(each) is not str)
        return counted_paths(seen.heap, earlier.heap, names, holders[holders >= 0])


@guarded
def no_leaks(
    device: object = None, allow: Iterable[object] = (), *, min_bytes: int = 0
) -> AbstractContextManager[None]:
    """Return a context manager that raises LeakError if storages made in its block outlive it.

    It collects garbage first. These holders are no leak: the enclosing frame's own tensor
    variables, parameters' gradients, optimizer state, and those in `allow`, which takes objects and
    names of variables, attributes or keys, such as "batch" or "trainer.cache".

    New storages are no leak either if they replace as much memory in the same place, or if together
    they add less than `min_bytes`.
    """
    if isinstance(allow, str):
        allow = [allow]
    if type(allow) not in (list, tuple, set, frozenset):
        raise TypeError(f"allow takes a list of holders or names, not a {type(allow).__name__}")
    if not isinstance(min_bytes, Real):
        raise TypeError(f"min_bytes must be a number, not a {type(min_bytes).__name__}")
    if not min_bytes >= 0:
        raise ValueError(f"min_bytes must be 0 or more, not {min_bytes}")
    return _NoLeaks(checked_device_name(device), list(allow), min_bytes)
