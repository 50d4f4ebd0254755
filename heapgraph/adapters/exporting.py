"""What the readers of JAX and CuPy share: a DLPack export of theirs keeps a Python array."""

from abc import abstractmethod
from collections.abc import Sequence

from heapgraph.capture.findings import Claim, Edge, Findings
from heapgraph.capture.protocol import Reader
from heapgraph.graph.schema import Kind
from heapgraph.system.structs.dlpack import DlpackExport


class ExportingReader(Reader):
    """Links DLPack exports to arrays. A subclass's `read` sets `_nodes` and `_findings`."""

    _nodes: dict[int, int]  # of the arrays, by address
    _findings: Findings | None = None

    @abstractmethod
    def exported_array(self, export: DlpackExport) -> int:
        """Return the address of the array that an export keeps, if this library has made it."""

    def link_export(self, export: DlpackExport, holders: Sequence[int], name: str) -> bool:
        """Add edges from a DLPack export's holders to its array, if that is this library's."""
        if self._findings is None or (node := self._nodes.get(self.exported_array(export))) is None:
            return False
        for at, holder in enumerate(holders):
            claim = Claim.NONE if at else Claim.COUNTED
            self._findings.edges.append(Edge(holder, node, Kind.NATIVE, name, claim))
        return True

    def release(self) -> None:
        self._nodes, self._findings = {}, None
