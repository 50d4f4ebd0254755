"""Records where storages are made, on any device, by watching operators."""

import functools
import weakref
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.adapters.torch._operands import Operands
from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.recording.mode import dispatch_mode
from heapgraph.adapters.torch.recording.sites import Sites
from heapgraph.capture._walker import HeldSignals
from heapgraph.capture.findings import Findings, RangeColumn, table
from heapgraph.capture.steps import Site
from heapgraph.graph.arrays import Graph

LIFT_FRESH = "aten::lift_fresh"  # how torch.tensor(data) shows its result


class _Ledger(Hidden):
    """The site of each living storage, by the address of its StorageImpl."""

    def __init__(self) -> None:
        self.entries: dict[int, tuple[Site, weakref.ref[Any]]] = {}

    def record(self, identity: int, storage: Any, site: Site) -> None:
        # A storage's Python object lives exactly as long as the storage. The callback is C code,
        # since bytecode could run a signal handler, whose exception would be swallowed.
        watcher = weakref.ref(storage, functools.partial(self.entries.pop, identity))
        self.entries[identity] = site, watcher

    def describe(self, graph: Graph, findings: Findings) -> None:
        """Give the findings' ranges their stacks, and add their origins."""
        ranges, text = findings.rows("ranges"), findings.text
        entries = map(self.entries.get, ranges[:, RangeColumn.KEY].tolist())
        sites = {row: entry[0] for row, entry in enumerate(entries) if entry}
        callers = {(): -1}  # the row of each chain of modules, innermost first
        first_row = len(findings.rows("modules"))

        @functools.cache
        def row_of(addresses: tuple[int, ...]) -> int:
            nodes = [node for node in graph.nodes_at(addresses).tolist() if node >= 0]
            for at in reversed(range(len(nodes))):
                if (chain := tuple(nodes[at:])) not in callers:
                    callers[chain] = first_row + len(callers) - 1
                    findings.add_rows("modules", callers[chain[1:]], chain[0])
            return callers[tuple(nodes)]

        def origin(site: Site) -> tuple[int, ...]:
            module = row_of(site.module_addresses())
            return text(site.stack.text), module, text(site.operator_name), text(site.phase)

        stacks, *origins = table(list(map(origin, sites.values())), 4).T
        rows = np.array(list(sites), np.int64)
        ranges[rows, RangeColumn.STACK] = stacks
        findings.add_rows("origins", rows, *origins)


LEDGER = _Ledger()


class Recorder(Hidden):
    """Runs operators, and enters the storages that they make in LEDGER."""

    def __init__(self, api: Api) -> None:
        self._api, self._sites = api, Sites(api)
        self._operands = Operands(api.tensor_base, api.has_storage, api.storage_identity_of)
        self._without_overrides = api.call("_C.DisableTorchFunction")

    def block(self) -> AbstractContextManager[object]:
        return dispatch_mode(self._run)

    def _run(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        with HeldSignals(), self._without_overrides():
            inputs, name, site = self._operands(args, kwargs), name_of(operator), None
            for identity, tensor in self._operands(result).items():
                is_made = identity not in inputs or name == LIFT_FRESH
                if is_made and identity not in LEDGER.entries:
                    site = site or self._sites.site(name, inputs.values())
                    LEDGER.record(identity, self._api.storage(tensor), site)
        return result


def name_of(operator: Any) -> str:
    """Such as "aten::add.Tensor"."""
    name: str = operator._name  # noqa: SLF001
    return name
