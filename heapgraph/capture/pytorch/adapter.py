"""torch's side of the adapter seam."""

import datetime
import sys
import warnings
from dataclasses import replace
from types import ModuleType

import numpy as np

from heapgraph.capture.child import Child, ChildError
from heapgraph.capture.findings import Adapter, Finder, Findings, TraitRule, Walked, is_a
from heapgraph.capture.pytorch import cuda
from heapgraph.capture.pytorch.allocations import LEDGER
from heapgraph.capture.pytorch.api import Api, Unavailable
from heapgraph.capture.pytorch.autograd import AUTOGRAD_TRAITS, GraphReader
from heapgraph.capture.pytorch.finder import Pins, TensorFinder, identities
from heapgraph.capture.pytorch.tensors import TENSOR_TRAITS, TensorReader
from heapgraph.capture.pytorch.use_counts import reconcile
from heapgraph.graph.schema import Array, Trait

CHILD_SECONDS = 120
CHILD_STALL_SECONDS = 1.0
CHILD_ATTEMPTS = 3  # what another thread was in the middle of at one fork is over by the next
SAFE_DEPTH = 1000  # torch frees a chain of about 2,450 wrapped nodes on a 512 KB stack
UNREADABLE_TYPES = (
    "_C._functions.CopySlices",
    "_C.Future",
    "_C.ScriptModule",
    "_C._distributed_c10d.Reducer",
)

Reading = tuple[Findings, Array, set[str]]  # also: `identities`, and the calls that were missing


def imported_torch() -> Api | None:
    """torch's calls, if the process has imported enough of it to make a tensor."""
    torch = sys.modules.get("torch")
    if type(torch) is not ModuleType or not {"_C", "Tensor", "__version__"} <= vars(torch).keys():
        return None
    return Api(torch)


def torch_adapter() -> Adapter | None:
    api = imported_torch()
    return None if api is None else TorchAdapter(api)


class TorchAdapter:
    name = "torch"
    part_dicts: tuple[str, ...] = ("_modules", "_parameters", "_buffers")

    def __init__(self, api: Api) -> None:
        self.api, self.version = api, api.version
        self._notes: list[str] = []
        self._segments: list[cuda.Segment] | None = None
        self._pins: Pins | None = None
        self._identities: Array = np.empty((0, 3), np.int64)

    def rules(self) -> list[TraitRule]:
        api = self.api
        rules = [
            TraitRule(api.find("Tensor"), TENSOR_TRAITS),
            TraitRule(api.storage_base, Trait.STORAGE_HANDLE | Trait.INSPECT),
            TraitRule(api.function_base, AUTOGRAD_TRAITS),
            TraitRule(api.accumulate_grad, AUTOGRAD_TRAITS, siblings=True),
            *(TraitRule(api.find(path), Trait.INCOMPLETE) for path in UNREADABLE_TYPES),
            TraitRule(api.saved_tensor, Trait.SAVED_TENSOR | Trait.INSPECT),
            TraitRule(type(datetime.datetime_CAPI), Trait.CAPSULE | Trait.INSPECT),
            TraitRule(api.find("nn.Parameter"), Trait.PARAMETER),
            TraitRule(api.find("nn.Module"), Trait.MODEL),
            TraitRule(api.find("optim.Optimizer"), Trait.OPTIMIZER),
        ]
        return [rule for rule in rules if is_a(rule.type, type)]

    def read_devices(self) -> None:
        if self._segments is not None:
            return
        self._segments = []
        try:
            self._segments = cuda.read_segments(self.api)
        except Unavailable:
            pass  # noted with the other missing calls
        except RuntimeError:
            self._notes.append("CUDA's allocator gave no snapshot, so its memory is not itemised.")

    def read(self, walked: Walked, first_node: int) -> Findings:
        api, findings = self.api, Findings(first_node)
        try:
            with api.without_overrides():
                if walked.disposable:
                    findings, self._identities, missing = self._read_everything(walked, first_node)
                else:
                    reader = TensorReader(api, walked, first_node)
                    reader.read_pending()
                    self._pins = Pins(reader)
                    findings, self._identities, missing = self._complete(reader)
            api.missing |= missing
        except Unavailable:
            pass  # a guard is missing, and without it reading could run the user's code
        self.read_devices()
        if self._segments:
            findings.allocators = cuda.join(self._segments, findings.memories)
        if not api.is_supported:
            self._notes.append(
                f"Autograd graphs cannot be read in torch {api.version} (2.10 or later can), so "
                "what they hold is missing or shows as held by native code."
            )
        if api.is_autocasting():
            self._notes.append(
                "Autocast is on. Until its block ends it caches the weights that it has cast, "
                "which are missing or show as held by native code."
            )
        if api.missing:
            calls = ", ".join(f"torch.{path}" for path in sorted(api.missing))
            self._notes.append(
                f"torch {api.version} lacks {calls}, so tensors or their holders may be missing."
            )
        findings.notes += self._notes
        return findings

    def finder(self, findings: Findings) -> Finder:
        return TensorFinder(self.api, self._pins, self._identities, findings.memories)

    def _complete(self, reader: TensorReader) -> Reading:
        """Finish in this process if that leaves no trace that matters, else in a child."""
        walked = reader.walked
        graph_objects = np.count_nonzero(walked.rows[:, 1] & (Trait.AUTOGRAD | Trait.SAVED_TENSOR))
        has_graphs = self.api.is_supported and (reader.with_history or graph_objects)
        if not (has_graphs or reader.met_busy_threads or reader.has_lone_storages()):
            return self._finish(reader)
        first_node = reader.findings.first_node
        for _ in range(CHILD_ATTEMPTS):
            try:
                return Child(
                    lambda: self._read_everything(replace(walked, disposable=True), first_node),
                    CHILD_SECONDS,
                    CHILD_STALL_SECONDS,
                ).result()
            except ChildError as error:
                failure = str(error)
        if reader.met_busy_threads:
            self._notes.append(
                f"Gradients and autograd graphs were not read, because {failure} and other "
                "threads were running. What they hold is missing or shows as held by native code."
            )
        elif has_graphs:
            # Every node that has a Python object already may lie below those read now.
            depth = max(0, SAFE_DEPTH - int(graph_objects))
            graphs = GraphReader(reader, depth)
            graphs.read()
            extent = f"only to a depth of {depth}" if graphs.was_cut_short else "without hooks"
            self._notes.append(
                f"Autograd graphs were read {extent} and without checkpoint inputs, because "
                f"{failure}. What they hold beyond that is missing or shows as held by native code."
            )
        return self._finish(reader)

    def _read_everything(self, walked: Walked, first_node: int) -> Reading:
        """For a process that will exit."""
        # simplefilter() takes a lock from Python 3.14 on.
        vars(warnings)["filters"].insert(0, ("ignore", None, Warning, None, 0))
        reader = TensorReader(self.api, walked, first_node)
        if self.api.is_supported:
            GraphReader(reader, None).read()
        return self._finish(reader)

    def _finish(self, reader: TensorReader) -> Reading:
        reader.read_pending()
        reader.read_storage_handles()
        reader.read_capsules()
        reconcile(reader)
        for identity, seen in reader.storages.items():
            if seen.memory is not None:
                seen.memory.stack = LEDGER.stacks.get(identity, "")
        return reader.findings, identities(reader), self.api.missing
