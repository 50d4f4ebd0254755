"""Says that an imported library's memory is not counted, since it has no adapter."""

import sys

from heapgraph.capture.findings import Findings
from heapgraph.capture.protocol import Adapter, Reader
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.walked import TraitRule, WalkedHeap

LIBRARIES = ("cudf", "pycuda", "warp", "mlx", "paddle", "mxnet", "dpnp", "polars")


class UncountedReader(Reader):
    name = version = ""

    def __init__(self, imported: list[str]) -> None:
        self._imported = imported

    def rules(self) -> list[TraitRule]:
        return []

    def read(self, walked: WalkedHeap, findings: Findings, references: PythonReferences) -> None:
        """Add a note for each imported library whose arrays heapgraph cannot count."""
        findings.notes += [
            f"{name} is imported, but its arrays are not counted as storages: heapgraph cannot "
            "read them. What they take of host memory shows in resident memory."
            for name in self._imported
            if name not in walked.users_packages
        ]


class UncountedAdapter(Adapter):
    module = ""

    def reader(self) -> Reader | None:
        imported = [name for name in LIBRARIES if sys.modules.get(name) is not None]
        return UncountedReader(imported) if imported else None
