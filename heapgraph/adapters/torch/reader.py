"""Reads torch's objects for one capture: directly if it can, and otherwise through the API."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from heapgraph._failures import explain_with_place, must_raise
from heapgraph.adapters.imported import member
from heapgraph.adapters.torch import api_reader
from heapgraph.adapters.torch.allocators import Allocators
from heapgraph.adapters.torch.api import Api, Unavailable
from heapgraph.adapters.torch.api_reader import ApiReader
from heapgraph.adapters.torch.autograd import AUTOGRAD_TRAITS, WORD
from heapgraph.adapters.torch.direct.calibration import (
    Calibration,
    calibrate,
    keep_for_later,
    start_calibrating,
)
from heapgraph.adapters.torch.direct.reader import DirectReader
from heapgraph.adapters.torch.direct.tables import pin_named_storages
from heapgraph.adapters.torch.finder import Identity, Pins, TensorFinder
from heapgraph.adapters.torch.recording.allocations import LEDGER
from heapgraph.adapters.torch.storages import holding_more, living_handles
from heapgraph.adapters.torch.tensors import TENSOR_TRAITS
from heapgraph.capture._walker import peek
from heapgraph.capture.attempts import Attempt
from heapgraph.capture.child import ForkedWork
from heapgraph.capture.dlpack import Export
from heapgraph.capture.findings import Findings, RangeColumn, table
from heapgraph.capture.native.known import KnownObjects
from heapgraph.capture.protocol import Finder, ReadAgain, Reader
from heapgraph.capture.untracked import PythonReferences
from heapgraph.capture.walked import TraitRule, Walked, is_a
from heapgraph.graph.schema import Array, Trait

# These hold tensors that only a search of native memory finds.
OPAQUE_TYPES = (
    "_C.Future",
    "_C.ScriptObject",
    "_C._distributed_c10d.ProcessGroup",
    "_C._distributed_c10d.Reducer",
    "_C._distributed_c10d.Work",
)


def _storages_in_use(api: Api, walked: Walked) -> Array:
    """The StorageImpls whose Python object has attributes, or weak references other than ours.

    Before torch 2.10 that object lives until the last weak reference to its storage is gone, so a
    pin would keep the attributes alive and delay the callbacks.
    """
    handles = living_handles(api, walked)
    holding = holding_more(walked, np.array([node for _, node, _ in handles], np.int32))
    keyed = ((api.storage_identity(handle), handle, node) for handle, node, _ in handles)
    in_use = (
        key
        for key, handle, node in keyed
        if node in holding or weakref.getweakrefcount(handle) > (key in LEDGER.entries)
    )
    return np.fromiter(in_use, np.int64)


class TorchReader(Reader):
    """Reads with subclasses' hooks and modes turned off."""

    name = "torch"
    part_dicts = ("_modules", "_parameters", "_buffers")

    def __init__(self, api: Api) -> None:
        self._api, self.version = api, api.version
        self._allocators, self._pins = Allocators(api), Pins(api)
        self._calibration: Calibration | None = None
        self._calibrating: ForkedWork[Calibration] | None = None
        self._reading: ApiReader | DirectReader | None = None
        self._walked: Walked | None = None
        self._has_failed = False  # reading directly

    def worker_name(self) -> str:
        info = member("torch.utils.data._utils.worker", "_worker_info")
        number = None if info is None else object.__getattribute__(info, "id")
        return f"DataLoader worker {number}" if type(number) is int else ""

    def rules(self) -> list[TraitRule]:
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
        self._calibrating = start_calibrating(self._api)

    def prepare(self, walked: Walked, attempt: Attempt | None) -> None:
        started = self._calibrating  # `release` ends it, whatever happens here
        if self._calibration is None and (attempt is not None or walked.count(Trait.INSPECT)):
            self._calibration = calibrate(self._api, attempt, started)
        elif started is not None:
            keep_for_later(started)
        self._end_calibrating()

    def _end_calibrating(self) -> None:
        if self._calibrating is not None:
            self._calibrating.cancel()
        self._calibrating = None

    def survey(self, walked: Walked) -> bool:
        api, layout = self._api, self._calibration and self._calibration.layout
        if not api.is_supported:
            api.take_over(walked.objects_with(Trait.TENSOR))
            with suppress(Unavailable):
                self._pins.spare(_storages_in_use(api, walked))
        if not layout or not self._pins.can_release:
            return api_reader.survey(api, walked, self._pins)
        self._pins.take(pin_named_storages(layout, walked))
        with suppress(Unavailable):
            handles = [handle for handle, _, _ in living_handles(api, walked)]
            self._pins.add({api.storage_identity(handle): handle for handle in handles})
        return False

    def why_no_search(self) -> str | None:
        is_direct = self._calibration is None or self._calibration.layout
        return None if is_direct else "torch's objects could not be read directly"

    def has_allocators(self) -> bool:
        return bool(self._allocators.in_use())

    def read_allocators(self, *, in_child: bool, briefly: bool) -> None:
        self._allocators.read(in_child, briefly)

    def discard_data(self) -> None:
        api_reader.discard_data(self._api)

    def read(self, walked: Walked, findings: Findings, references: PythonReferences) -> None:
        api, layout = self._api, self._calibration and self._calibration.layout
        self._walked, self._reading = walked, None
        if walked.in_child and not api.is_supported:
            api.take_over(walked.objects_with(Trait.TENSOR))
        # If a guard is missing nothing is read, since reading could run the user's code.
        with suppress(Unavailable), api.without_overrides():
            if layout and not walked.has_other_threads:
                with self._or_through_api():
                    self._reading = DirectReader(api, layout, walked, findings)
                    self._reading.read(references)
            elif self._calibration is not None:
                if self._has_failed:  # too late for a child
                    walked = replace(walked, child_failure="reading them directly had failed")
                self._reading = ApiReader(api, walked, findings)
                self._reading.read(references)

    @contextmanager
    def _or_through_api(self) -> Iterator[None]:
        """If the direct reader fails in the block, have everything read again through the API."""
        try:
            yield
        except Exception as error:
            if isinstance(error, MemoryError) or must_raise(error) or self._has_failed:
                raise
            self._calibration = Calibration(None, explain_with_place(error))
            self._has_failed = True
            raise ReadAgain from error

    def link_export(self, export: Export, holders: Sequence[int], name: str) -> bool:
        # torch allocates the struct right behind its handle on the tensor.
        if self._reading is None or export.context + WORD != export.struct:
            return False
        (identity,) = peek(export.context, 1)
        return self._reading.link_export(identity, holders, name)

    def finish(self, findings: Findings, known: KnownObjects) -> None:
        assert self._walked is not None
        walked, api = self._walked, self._api
        if self._reading is not None:
            with suppress(Unavailable), api.without_overrides(), self._or_through_api():
                findings.identities[self.name] = self._reading.finish(known)
            if isinstance(self._reading, ApiReader) and not walked.in_child:
                self._reading.pin(self._pins)
        has_opaque = len(walked.graph.nodes_with(Trait.INCOMPLETE)) > 0
        findings.has_evidence |= has_opaque or api.is_autocasting()
        if blocks := self._allocators.unexplained_blocks(findings):
            known.device_blocks |= dict.fromkeys(blocks, "")
            findings.has_evidence = True

    def account(self, findings: Findings, known: KnownObjects) -> None:
        assert self._walked is not None
        if LEDGER.entries:
            LEDGER.describe(self._walked.graph, findings)
        self._allocators.account(findings, known.device_blocks)
        findings.notes += self._allocators.notes + self._notes()

    def _notes(self) -> list[str]:
        assert self._walked is not None
        api, notes = self._api, []
        if self._calibration is not None and self._calibration.failure:
            notes.append(
                f"The objects of torch {api.version} could not be read directly "
                f"({self._calibration.failure}), so they were read through its API. That is "
                "slower, and blind to C++ that holds an autograd node."
            )
        if api.is_autocasting() and not self._walked.is_thorough:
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
        rows = findings.identities.get(self.name, table([], len(Identity._fields)))
        ranges = findings.rows("ranges")
        keys, addresses = ranges[:, RangeColumn.KEY], ranges[:, RangeColumn.ADDRESS]
        self._allocators.remember(findings)
        return TensorFinder(
            self._api, self._pins, rows, np.column_stack([keys, storages, addresses])
        )
