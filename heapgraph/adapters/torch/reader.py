"""Reads torch's objects for one capture: directly if it can, and otherwise through the API."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from heapgraph._failures import explain_with_place, must_raise
from heapgraph.adapters.torch import ipc
from heapgraph.adapters.torch.allocators import Allocators
from heapgraph.adapters.torch.api import Api, Unavailable
from heapgraph.adapters.torch.direct import calibration
from heapgraph.adapters.torch.direct.calibration import Calibration
from heapgraph.adapters.torch.direct.reader import DirectReader
from heapgraph.adapters.torch.direct.tables import pin_named_storages
from heapgraph.adapters.torch.fallback import reader as fallback
from heapgraph.adapters.torch.fallback.reader import ApiReader
from heapgraph.adapters.torch.finder import IdentityColumn, StoragePins, TensorFinder
from heapgraph.adapters.torch.recording.allocations import STORAGE_SITES
from heapgraph.adapters.torch.shared import (
    AUTOGRAD_TRAITS,
    TENSOR_TRAITS,
    living_handles,
    stateful_handles,
)
from heapgraph.capture.findings import Findings, MemoryRange
from heapgraph.capture.native.known import KnownObjects
from heapgraph.capture.plan import Mode
from heapgraph.capture.protocol import Finder, ReadAgain, Reader
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.tables import MemoryColumn
from heapgraph.capture.walked import TraitRule, WalkedHeap
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.tables import table
from heapgraph.system.fork import Attempt
from heapgraph.system.forked_work import ForkedWork
from heapgraph.system.introspect import is_a, member, stored_attribute
from heapgraph.system.structs.dlpack import DlpackExport
from heapgraph.system.structs.torch import exported_tensor

# These hold tensors that only a search of native memory finds.
OPAQUE_TYPES = (
    "_C.Future",
    "_C.ScriptObject",
    "_C._distributed_c10d.ProcessGroup",
    "_C._distributed_c10d.Reducer",
    "_C._distributed_c10d.Work",
)


def _storages_not_to_pin(api: Api, walked: WalkedHeap) -> Array:
    """Find the StorageImpls whose Python object has attributes, or weak references but ours.

    Before torch 2.10 that object lives until the last weak reference to its storage is gone, so a
    pin would keep the attributes alive and delay the callbacks.
    """
    handles = living_handles(api, walked)
    holding = stateful_handles(walked, [node for _, node, _ in handles])
    keyed = ((api.storage_identity(handle), handle, node) for handle, node, _ in handles)
    keys = (
        key
        for key, handle, node in keyed
        if node in holding
        or weakref.getweakrefcount(handle) > (1 if key in STORAGE_SITES.entries else 0)
    )
    return np.fromiter(keys, np.int64)


class TorchReader(Reader):
    """Reads torch's objects for one capture, with subclasses' hooks and modes turned off."""

    name = "torch"
    part_dicts = ("_modules", "_parameters", "_buffers")

    def __init__(self, api: Api) -> None:
        self._api, self.version = api, api.version
        self._allocators, self._pins = Allocators(api), StoragePins(api)
        self._calibration: Calibration | None = None
        self._calibrating: ForkedWork[Calibration] | None = None
        self._reading: ApiReader | DirectReader | None = None
        self._walked: WalkedHeap | None = None
        self._has_failed = False  # reading directly
        self._unexplained: list[MemoryRange] = []  # the devices' blocks that are no storage's

    def worker_name(self) -> str:
        info = member("torch.utils.data._utils.worker", "_worker_info")
        number = None if info is None else stored_attribute(info, "id")
        return f"DataLoader worker {number}" if type(number) is int else ""

    def rules(self) -> list[TraitRule]:
        """Give traits to torch's types: tensors, storages, autograd nodes, models and so on."""
        api = self._api
        rules = [
            TraitRule(api.find("Tensor"), TENSOR_TRAITS),
            TraitRule(api.storage_base, Trait.STORAGE_HANDLE | Trait.INSPECT),
            TraitRule(api.function_base, AUTOGRAD_TRAITS),
            TraitRule(api.accumulate_grad, AUTOGRAD_TRAITS, siblings=True),
            *(TraitRule(api.find(path), Trait.INCOMPLETE) for path in OPAQUE_TYPES),
            TraitRule(api.saved_tensor, Trait.SAVED_TENSOR | Trait.INSPECT),
            TraitRule(api.find("nn.Parameter"), Trait.PARAMETER),
            TraitRule(api.find("nn.Module"), Trait.MODEL),
            TraitRule(api.find("optim.Optimizer"), Trait.OPTIMIZER),
        ]
        return [rule for rule in rules if is_a(rule.type, type)]

    def begin(self) -> None:
        """Start to calibrate in a child, which goes on during the walk."""
        self._calibrating = calibration.start_calibrating(self._api)

    def prepare(self, walked: WalkedHeap, attempt: Attempt | None) -> None:
        """Wait for the calibration of torch's layout, or calibrate now if that is needed."""
        started = self._calibrating  # `release` ends it, whatever happens here
        if self._calibration is None and (attempt is not None or walked.count(Trait.INSPECT)):
            self._calibration = calibration.calibrate(self._api, attempt, started)
        elif started is not None:
            calibration.keep_for_later(started)
        self._end_calibrating()

    def _end_calibrating(self) -> None:
        if self._calibrating is not None:
            self._calibrating.cancel()
        self._calibrating = None

    def survey(self, walked: WalkedHeap) -> bool:
        """Pin the storages that Python can name, and return whether reading needs a child."""
        api, layout = self._api, self._calibration and self._calibration.layout
        if not api.is_supported:
            api.reclaim_wrappers(walked.objects_with(Trait.TENSOR))
            with suppress(Unavailable):
                self._pins.exclude(_storages_not_to_pin(api, walked))
        if not layout or not self._pins.can_release:
            return fallback.survey(api, walked, self._pins)
        self._pins.take(pin_named_storages(layout, walked))
        with suppress(Unavailable):
            handles = [handle for handle, _, _ in living_handles(api, walked)]
            self._pins.add({api.storage_identity(handle): handle for handle in handles})
        return False

    def why_no_search(self) -> str | None:
        is_direct = self._calibration is None or self._calibration.layout
        return None if is_direct else "torch's objects could not be read directly"

    def has_allocators(self) -> bool:
        return bool(self._allocators.initialized_backends())

    def read_allocators(self, mode: Mode, *, briefly: bool) -> None:
        self._allocators.read(mode, briefly)

    def discard_data(self) -> None:
        """In a child, give up the pages of tensors' data, which it will never read."""
        fallback.discard_data(self._api)

    def read(self, walked: WalkedHeap, findings: Findings, references: PythonReferences) -> None:
        """Add torch's objects to the findings: from memory if calibrated, else through the API."""
        api, layout = self._api, self._calibration and self._calibration.layout
        self._walked, self._reading = walked, None
        if walked.mode.is_forked and not api.is_supported:
            api.reclaim_wrappers(walked.objects_with(Trait.TENSOR))
        # If a guard is missing nothing is read, since reading could run the user's code.
        with suppress(Unavailable), api.without_overrides():
            if layout and walked.mode is not Mode.BESIDE_THREADS:
                with self._fall_back_on_failure():
                    self._reading = DirectReader(api, layout, walked, findings)
                    self._reading.read(references)
            elif self._calibration is not None:
                self._reading = ApiReader(api, walked, findings)
                self._reading.read(references)

    @contextmanager
    def _fall_back_on_failure(self) -> Iterator[None]:
        """If the direct reader fails in the block, have everything read again through the API."""
        try:
            yield
        except Exception as error:
            if isinstance(error, MemoryError) or must_raise(error) or self._has_failed:
                raise
            self._calibration = Calibration(None, explain_with_place(error))
            self._has_failed = True
            raise ReadAgain("reading them directly had failed") from error

    def link_export(self, export: DlpackExport, holders: Sequence[int], name: str) -> bool:
        """If torch made this DLPack export, add edges from its holders to the exported tensor."""
        if self._reading is None or not (identity := exported_tensor(export)):
            return False
        return self._reading.link_export(identity, holders, name)

    def finish(self, findings: Findings, known: KnownObjects) -> None:
        """Check use counts, and note whether a search of native memory would find more."""
        assert self._walked is not None
        walked, api = self._walked, self._api
        if self._reading is not None:
            with suppress(Unavailable), api.without_overrides(), self._fall_back_on_failure():
                findings.identities[self.name] = self._reading.finish(known)
            if isinstance(self._reading, ApiReader) and not walked.mode.is_forked:
                self._reading.pin(self._pins)
        has_opaque = len(walked.graph.nodes_with(Trait.INCOMPLETE)) > 0
        findings.has_evidence |= has_opaque or api.is_autocasting()
        self._unexplained = self._allocators.unexplained_blocks(findings)
        findings.has_evidence |= bool(self._unexplained)

    def account(self, findings: Findings) -> None:
        """Add the recorded allocation sites, the allocators' figures and the notes."""
        assert self._walked is not None
        if STORAGE_SITES.entries:
            STORAGE_SITES.describe(self._walked.graph, findings)
        layout = self._calibration and self._calibration.layout
        if layout and self.has_allocators() and self._walked.mode is not Mode.BESIDE_THREADS:
            ipc.mark_shared(findings, layout.at)
        if self._walked.blocks is not None:
            ipc.add_uncollected(findings, self._unexplained, self._walked.blocks)
        self._allocators.account(self._walked, findings)
        findings.notes += self._allocators.notes + self._notes()

    def _notes(self) -> list[str]:
        """Return notes on what could not be read, and why."""
        assert self._walked is not None
        api, notes = self._api, []
        if self._calibration is not None and self._calibration.failure:
            notes.append(
                f"The objects of torch {api.version} could not be read directly "
                f"({self._calibration.failure}), so they were read through its API. That is "
                "slower, and blind to C++ that holds an autograd node."
            )
        if api.is_autocasting() and self._walked.mode is not Mode.SEARCH:
            notes.append(
                "Autocast is on. Until its block ends it caches the weights that it has cast, "
                "which are missing or show as held by native code."
            )
        if api.missing:
            calls = ", ".join(f"torch.{path}" for path in sorted(api.missing))
            notes.append(
                f"torch {api.version} lacks {calls}, so tensors or their holders may be missing."
            )
        return notes

    def release(self) -> None:
        self._reading = self._walked = None
        self._end_calibrating()

    def finder(self, findings: Findings, storages: Array) -> Finder:
        """Make the finder that matches live tensors and storages to their nodes."""
        rows = findings.identities.get(self.name, table([], IdentityColumn))
        ranges = findings.rows("ranges")
        keys, addresses = ranges[:, MemoryColumn.KEY], ranges[:, MemoryColumn.ADDRESS]
        storages = np.column_stack([keys, storages, addresses])
        return TensorFinder(self._api, self._pins, rows, storages)
