"""Turns the storages that a traversal reads into ranges of memory."""

import numpy as np

from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.direct.layout import Layout
from heapgraph.adapters.torch.direct.tables import Columns, Tables
from heapgraph.adapters.torch.direct.wrappers import Wrappers, exported_tensor
from heapgraph.adapters.torch.storages import HANDLE_DEVICES, Loan, holding_more, loan_at
from heapgraph.capture import dlpack
from heapgraph.capture.findings import Edge, Findings, Memory, NewNode, RangeColumn
from heapgraph.capture.reading import LEAST_DISCARDED, discard
from heapgraph.capture.walked import Walked
from heapgraph.graph.schema import Array, Kind, Trait
from heapgraph.graph.sets import appended, is_among

# Stands for a storage in a search, so that the holders which that finds have a node to point to.
STORAGE_IMPL = NewNode(0, "StorageImpl", "", Trait.NATIVE_HOLDER | Trait.STORAGE_HANDLE)


class Storages:
    """Adds a range for each storage that has any bytes. A borrowed one becomes a `Memory`."""

    def __init__(self, api: Api, layout: Layout, walked: Walked, findings: Findings) -> None:
        self._api, self._layout, self._walked, self._findings = api, layout, walked, findings
        self._loans: dict[int, Loan] = {}  # by row
        self._memories: dict[int, Memory] = {}
        self._examined = self._discarded = 0  # rows
        self._has_bytes = np.zeros(0, bool)  # whether each row is a storage with any
        self._ranges = np.zeros(0, np.int64)  # the range of each row, or -1

    def _device(self, code: int) -> str:
        name = self._layout.devices.get(code & 255, "unknown")
        name = name or self._api.call("_C._get_privateuse1_backend_name")()
        return f"{name}:{(code >> 8) - 1}" if code > 255 else name

    def device_texts(self, codes: Array) -> Array:
        """The findings' text for each of these devices."""
        codes = np.maximum(codes, 0)
        texts = np.zeros(codes.max(initial=0) + 1, np.int64)
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            texts[code] = self._findings.text(self._device(code))
        found: Array = texts[codes]
        return found

    def find_loans(self, tables: Tables) -> list[int]:
        """Note the new storages that borrow. Returns the TensorImpls that lend through DLPack."""
        rows, first, lenders = tables.objects, self._examined, []
        self._examined = len(rows)
        self._has_bytes = (rows["data"] != 0) & (rows["nbytes"] > 0)  # a fake one has no address
        fixed = np.flatnonzero(self._has_bytes & (rows["is_resizable"] == 0))
        fixed = fixed[fixed >= first]
        for row, (key, data) in zip(
            fixed.tolist(), rows.each(fixed, "address", "data"), strict=True
        ):
            if (loan := loan_at(key, data)) is not None:
                self._loans[row] = loan
                lenders += [exported_tensor(dlpack.export_at(p, data)) for p in loan.captured]
        return list(filter(None, lenders))

    def discard(self, tables: Tables) -> None:
        """In a child, give up the storages' pages. Borrowed ones may have been put to other use."""
        rows, first = tables.objects, self._discarded
        self._discarded = len(rows)
        large = np.flatnonzero(self._has_bytes & (rows["nbytes"] >= LEAST_DISCARDED))
        large = large[(large >= first) & ~is_among(large, list(self._loans))]
        for device, data, nbytes in rows.each(large, "device", "data", "nbytes"):
            if self._device(device) == "cpu":
                discard(data, nbytes)

    def add(self, tables: Tables, nodes: Array, handles: Wrappers, missing: Array) -> None:
        """Add the ranges and their users, and take those from each storage's `missing`."""
        findings, rows = self._findings, tables.objects
        tensors = np.flatnonzero(rows["storage"] >= 0)
        users, used = nodes[tensors], rows["storage"][tensors]
        missing -= np.bincount(used, minlength=len(rows))
        missing[handles.rows] -= handles.owns
        is_user = self._add_handles(rows, handles, users, used)
        users = appended(users, handles.nodes[is_user])
        used = appended(used, handles.rows[is_user])

        is_owned = self._has_bytes.copy()
        is_owned[list(self._loans)] = False
        owned, first = np.flatnonzero(is_owned), len(findings.rows("ranges"))
        self._ranges = np.full(len(rows), -1)
        self._ranges[owned] = first + np.arange(len(owned))
        devices = self.device_texts(rows["device"][owned])
        of_handles = [at for text, at in findings.texts.items() if text.startswith(HANDLE_DEVICES)]
        extent = (rows[name][owned] for name in ("data", "nbytes", "address"))
        findings.add_rows("ranges", devices, *extent, 0, is_among(devices, of_handles), 0, 0)
        findings.add_rows("uses", users[is_owned[used]], self._ranges[used[is_owned[used]]])
        if self._loans:
            self._add_borrowed(rows, handles, np.column_stack([users, used]), missing)

    def _add_handles(self, rows: Columns, handles: Wrappers, users: Array, used: Array) -> Array:
        """Account for the storages' Python objects. Returns which of them are users."""
        findings = self._findings
        holds_more = is_among(handles.nodes, list(holding_more(self._walked, handles.nodes)))
        is_kept = handles.is_kept & (rows["uses"][handles.rows] > handles.owns)
        has_tensor = np.bincount(used, minlength=len(rows))[handles.rows] > 0
        findings.explained += handles.nodes[is_kept & (has_tensor | ~holds_more)].tolist()
        is_leftover = is_kept & (handles.counts == 1) & ~holds_more
        findings.leftovers += handles.nodes[is_leftover].tolist()
        if holds_more.any():
            handle_of = np.full(len(rows), -1)
            handle_of[handles.rows[holds_more]] = handles.nodes[holds_more]
            pairs = np.column_stack([users, handle_of[used]])[handle_of[used] >= 0].tolist()
            findings.edges += (Edge(a, b, Kind.NATIVE, ".untyped_storage()") for a, b in pairs)
        found: Array = ~is_leftover
        return found

    def _add_borrowed(self, rows: Columns, handles: Wrappers, uses: Array, missing: Array) -> None:
        memories = self._memories
        is_finalized = is_among(handles.nodes, list(self._walked.finalized))
        finalized = set(handles.rows[is_finalized].tolist())
        extents = rows.each(list(self._loans), "address", "device", "data", "nbytes")
        for (row, loan), (key, code, data, nbytes) in zip(
            self._loans.items(), extents, strict=True
        ):
            device = self._device(code)
            # A backend that is written in Python frees its memory by a finalizer.
            is_borrowed = loan != Loan() or row not in finalized
            memories[row] = Memory(
                device,
                data,
                nbytes,
                [],
                key,
                device.startswith(HANDLE_DEVICES),
                is_borrowed,
                loan.captured,
            )
        for user, row in uses[is_among(uses[:, 1], list(memories))].tolist():
            memories[row].users.append(user)
        self._findings.memories += memories.values()

        # A slice of a storage, as in a mapped checkpoint, is one use of the whole.
        slices = {row: loan.whole for row, loan in self._loans.items() if loan.whole}
        wholes = np.flatnonzero(is_among(rows["address"], list(slices.values())))
        row_at = dict(zip(rows["address"][wholes].tolist(), wholes.tolist(), strict=True))
        for row, address in slices.items():
            if (whole := row_at.get(address)) is not None:
                missing[whole] -= 1
                if whole in memories:  # its lender stays as long as any slice does
                    memories[whole].users += memories[row].users

    def mark_unexplained(self, is_unexplained: Array, nodes: Array) -> None:
        """Mark the storages among these rows. For a search they get nodes, which are filled in."""
        findings = self._findings
        owned = np.flatnonzero(is_unexplained & (self._ranges >= 0))
        borrowed = [row for row in self._memories if is_unexplained[row]]
        if not self._walked.is_thorough:
            findings.rows("ranges")[self._ranges[owned], RangeColumn.IS_UNEXPLAINED] = 1
            for row in borrowed:
                self._memories[row].unexplained = True
            return
        rows = appended(owned, borrowed).astype(np.int64)
        nodes[rows] = findings.add_nodes(np.full(len(rows), findings.kind(STORAGE_IMPL)))
        findings.add_rows("searched", nodes[rows])
        findings.add_rows("uses", nodes[owned], self._ranges[owned])
        for row in borrowed:
            self._memories[row].users.append(int(nodes[row]))
