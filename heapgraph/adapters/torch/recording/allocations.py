"""Records where storages are made, on any device, by watching operators."""

import functools
import weakref
from contextlib import AbstractContextManager
from typing import Any

from heapgraph._guard import Hidden
from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.recording._operands import Operands
from heapgraph.adapters.torch.recording.mode import dispatch_mode
from heapgraph.adapters.torch.recording.sites import SiteFinder
from heapgraph.capture.findings import Findings
from heapgraph.capture.steps import OperatorSite
from heapgraph.capture.tables import MemoryColumn
from heapgraph.graph.arrays import Graph
from heapgraph.system._process import HeldSignals

LIFT_FRESH = "aten::lift_fresh"  # how torch.tensor(data) shows its result


class _StorageSites(Hidden):
    """The site of each living storage, by the address of its StorageImpl."""

    def __init__(self) -> None:
        self.entries: dict[int, tuple[OperatorSite, weakref.ref[Any]]] = {}

    def record(self, identity: int, storage: Any, site: OperatorSite) -> None:
        """Remember where a storage was allocated, until it is freed."""
        # A storage's Python object lives exactly as long as the storage. The callback is C code,
        # since bytecode could run a signal handler, whose exception would be swallowed.
        watcher = weakref.ref(storage, functools.partial(self.entries.pop, identity))
        self.entries[identity] = site, watcher

    def describe(self, graph: Graph, findings: Findings) -> None:
        """Add the stack, modules, operator and phase of each recorded storage to the findings."""
        ranges, text = findings.rows("ranges"), findings.text
        entries = map(self.entries.get, ranges[:, MemoryColumn.KEY].tolist())
        sites = {row: entry[0] for row, entry in enumerate(entries) if entry}
        callers = {(): -1}  # the row of each chain of modules, innermost first
        first_row = len(findings.rows("modules"))

        @functools.cache
        def module_row(addresses: tuple[int, ...]) -> int:
            """Add a chain of module calls to the findings' table, and return its last row."""
            nodes = [node for node in graph.nodes_at(addresses).tolist() if node >= 0]
            for at in reversed(range(len(nodes))):
                if (chain := tuple(nodes[at:])) not in callers:
                    callers[chain] = first_row + len(callers) - 1
                    findings.add_rows("modules", callers[chain[1:]], chain[0])
            return callers[tuple(nodes)]

        for row, site in sites.items():
            ranges[row, MemoryColumn.STACK] = text(site.stack.text)
        origins = [
            (row, module_row(site.module_addresses()), text(site.operator_name), text(site.phase))
            for row, site in sites.items()
        ]
        findings.add_table("origins", origins)


STORAGE_SITES = _StorageSites()


class AllocationRecorder(Hidden):
    """Runs operators, and records in STORAGE_SITES the storages that they make."""

    def __init__(self, api: Api) -> None:
        self._api, self._sites = api, SiteFinder(api)
        self._operands = Operands(api.tensor_base, api.has_storage, api.storage_identity_of)
        self._without_overrides = api.call("_C.DisableTorchFunction")

    def block(self) -> AbstractContextManager[object]:
        """Return a context manager in which this thread's allocations are recorded."""
        return dispatch_mode(self._run)

    def _run(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run one operator, and record the site of each storage that it makes."""
        result = operator(*args, **kwargs)
        with HeldSignals(), self._without_overrides():
            inputs, name, site = self._operands(args, kwargs), operator_name(operator), None
            for identity, tensor in self._operands(result).items():
                is_made = identity not in inputs or name == LIFT_FRESH
                if is_made and identity not in STORAGE_SITES.entries:
                    site = site or self._sites.site(name, inputs.values())
                    STORAGE_SITES.record(identity, self._api.storage(tensor), site)
        return result


def operator_name(operator: Any) -> str:
    """Return an operator's full name, such as "aten::add.Tensor"."""
    name: str = operator._name  # noqa: SLF001
    return name
