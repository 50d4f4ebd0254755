"""Turns the storages that a traversal reads into ranges of memory."""

import numpy as np

from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.direct.layout import TorchLayout
from heapgraph.adapters.torch.direct.tables import ObjectColumn, ObjectTables
from heapgraph.adapters.torch.direct.wrappers import Wrappers
from heapgraph.adapters.torch.shared import HANDLE_DEVICES, stateful_handles
from heapgraph.capture.findings import Edge, Findings, MemoryRange, NewNode
from heapgraph.capture.plan import Mode
from heapgraph.capture.reading import MIN_DISCARDED, discard
from heapgraph.capture.tables import MemoryColumn
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.schema import Array, Kind, Trait
from heapgraph.graph.sets import appended, is_among
from heapgraph.graph.tables import columns_of
from heapgraph.system.structs import dlpack
from heapgraph.system.structs.torch import Borrowing, borrowing_at, exported_tensor

EXTENT = ObjectColumn.DEVICE, ObjectColumn.DATA, ObjectColumn.NBYTES
# Stands for a storage in a search, so that the holders which that finds have a node to point to.
STORAGE_IMPL = NewNode(0, "StorageImpl", "", Trait.NATIVE_HOLDER | Trait.STORAGE_HANDLE)


class StorageRanges:
    """Adds a range for each storage that has any bytes. A borrowed one becomes a `MemoryRange`."""

    def __init__(
        self, api: Api, layout: TorchLayout, walked: WalkedHeap, findings: Findings
    ) -> None:
        self._api, self._layout, self._walked, self._findings = api, layout, walked, findings
        self._borrowings: dict[int, Borrowing] = {}  # by row
        self._memories: dict[int, MemoryRange] = {}
        self._examined = self._discarded = 0  # rows
        self._has_bytes = np.zeros(0, bool)  # whether each row is a storage with any
        self._ranges = np.zeros(0, np.int64)  # the range of each row, or -1

    def _device_name(self, code: int) -> str:
        name = self._layout.devices.get(code & 255, "unknown")
        name = name or self._api.call("_C._get_privateuse1_backend_name")()
        return f"{name}:{(code >> 8) - 1}" if code > 255 else name

    def device_texts(self, codes: Array) -> Array:
        """Return the number of each device's name among the findings' texts."""
        codes = np.maximum(codes, 0)
        texts = np.zeros(codes.max(initial=0) + 1, np.int64)
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            texts[code] = self._findings.text(self._device_name(code))
        found: Array = texts[codes]
        return found

    def find_borrowers(self, tables: ObjectTables) -> list[int]:
        """Record the new storages that borrow. Returns the TensorImpls that lend by DLPack."""
        rows, first, lenders = tables.objects, self._examined, []
        self._examined = len(rows)
        has_address = rows[:, ObjectColumn.DATA] != 0  # a fake storage has none
        self._has_bytes = has_address & (rows[:, ObjectColumn.NBYTES] > 0)
        fixed = np.flatnonzero(self._has_bytes & (rows[:, ObjectColumn.IS_RESIZABLE] == 0))
        fixed = fixed[fixed >= first]
        extents = columns_of(rows[fixed], ObjectColumn.ADDRESS, ObjectColumn.DATA)
        for row, key, data in zip(fixed.tolist(), *extents.tolist(), strict=True):
            if (borrowing := borrowing_at(key, data)) is not None:
                self._borrowings[row] = borrowing
                lenders += [exported_tensor(dlpack.export_at(p, data)) for p in borrowing.captured]
        return list(filter(None, lenders))

    def discard(self, tables: ObjectTables) -> None:
        """Give up a child's pages of the storages, but not borrowed ones, which others may use."""
        rows, first = tables.objects, self._discarded
        self._discarded = len(rows)
        large = np.flatnonzero(self._has_bytes & (rows[:, ObjectColumn.NBYTES] >= MIN_DISCARDED))
        large = large[(large >= first) & ~is_among(large, list(self._borrowings))]
        for device, data, nbytes in columns_of(rows[large], *EXTENT).T.tolist():
            if self._device_name(device) == "cpu":
                discard(data, nbytes)

    def add(self, tables: ObjectTables, nodes: Array, handles: Wrappers, missing: Array) -> None:
        """Add each storage's memory and users, and subtract those users from `missing`."""
        findings, rows = self._findings, tables.objects
        tensors = np.flatnonzero(rows[:, ObjectColumn.STORAGE] >= 0)
        users, used = nodes[tensors], rows[:, ObjectColumn.STORAGE][tensors]
        missing -= np.bincount(used, minlength=len(rows))
        missing[handles.rows] -= handles.owns
        is_user = self._add_handles(rows, handles, users, used)
        users = appended(users, handles.nodes[is_user])
        used = appended(used, handles.rows[is_user])

        is_owned = self._has_bytes.copy()
        is_owned[list(self._borrowings)] = False
        owned, first = np.flatnonzero(is_owned), len(findings.rows("ranges"))
        self._ranges = np.full(len(rows), -1)
        self._ranges[owned] = first + np.arange(len(owned))
        devices = self.device_texts(rows[:, ObjectColumn.DEVICE][owned])
        of_handles = [at for text, at in findings.texts.items() if text.startswith(HANDLE_DEVICES)]
        columns = ObjectColumn.DATA, ObjectColumn.NBYTES, ObjectColumn.ADDRESS
        extent = (rows[:, column][owned] for column in columns)
        findings.add_rows("ranges", devices, *extent, 0, is_among(devices, of_handles), 0, 0)
        findings.add_rows("uses", users[is_owned[used]], self._ranges[used[is_owned[used]]])
        if self._borrowings:
            self._add_borrowed(rows, handles, users, used, missing)

    def _add_handles(self, rows: Array, handles: Wrappers, users: Array, used: Array) -> Array:
        """Account for the storages' Python objects, and return which of them count as users."""
        findings = self._findings
        has_state = is_among(handles.nodes, list(stateful_handles(self._walked, handles.nodes)))
        is_kept = handles.are_kept_now(rows)
        has_tensor = np.bincount(used, minlength=len(rows))[handles.rows] > 0
        findings.explained += handles.nodes[is_kept & (has_tensor | ~has_state)].tolist()
        is_leftover = is_kept & (handles.counts == 1) & ~has_state
        findings.leftovers += handles.nodes[is_leftover].tolist()
        if has_state.any():
            handle_of = np.full(len(rows), -1)
            handle_of[handles.rows[has_state]] = handles.nodes[has_state]
            pairs = np.column_stack([users, handle_of[used]])[handle_of[used] >= 0].tolist()
            findings.edges += (Edge(a, b, Kind.NATIVE, ".untyped_storage()") for a, b in pairs)
        found: Array = ~is_leftover
        return found

    def _add_borrowed(
        self, rows: Array, handles: Wrappers, users: Array, used: Array, missing: Array
    ) -> None:
        """Add a `MemoryRange`, with its users, for each storage that borrows its memory.

        A slice of another storage is one use of that, and so lowers its count in `missing`.
        """
        memories = self._memories
        is_finalized = is_among(handles.nodes, list(self._walked.finalized))
        finalized = set(handles.rows[is_finalized].tolist())
        extents = columns_of(rows[list(self._borrowings)], ObjectColumn.ADDRESS, *EXTENT).T.tolist()
        for row, (key, code, data, nbytes) in zip(self._borrowings, extents, strict=True):
            device, borrowing = self._device_name(code), self._borrowings[row]
            is_handle, lenders = device.startswith(HANDLE_DEVICES), borrowing.captured
            # A backend that is written in Python frees its memory by a finalizer.
            is_borrowed = borrowing != Borrowing() or row not in finalized
            memories[row] = MemoryRange(
                device, data, nbytes, [], key, is_handle, is_borrowed, lenders
            )
        for user, row in np.column_stack([users, used])[is_among(used, list(memories))].tolist():
            memories[row].users.append(user)
        self._findings.memories += memories.values()

        # A mapped checkpoint has slices.
        slices = {
            row: borrowing.whole for row, borrowing in self._borrowings.items() if borrowing.whole
        }
        addresses = rows[:, ObjectColumn.ADDRESS]
        wholes = np.flatnonzero(is_among(addresses, list(slices.values())))
        row_at = dict(zip(addresses[wholes].tolist(), wholes.tolist(), strict=True))
        for row, address in slices.items():
            if (whole := row_at.get(address)) is not None:
                missing[whole] -= 1
                if whole in memories:  # its lender stays as long as any slice does
                    memories[whole].users += memories[row].users

    def mark_unexplained(self, is_unexplained: Array, nodes: Array) -> None:
        """Mark the storages that have unknown holders. In a search, add a node for each instead."""
        findings = self._findings
        owned = np.flatnonzero(is_unexplained & (self._ranges >= 0))
        borrowed = [row for row in self._memories if is_unexplained[row]]
        if self._walked.mode is not Mode.SEARCH:
            findings.rows("ranges")[self._ranges[owned], MemoryColumn.IS_UNEXPLAINED] = 1
            for row in borrowed:
                self._memories[row].unexplained = True
            return
        rows = appended(owned, borrowed).astype(np.int64)
        nodes[rows] = findings.add_nodes(np.full(len(rows), findings.kind(STORAGE_IMPL)))
        findings.add_rows("searched", nodes[rows])
        findings.add_rows("uses", nodes[owned], self._ranges[owned])
        for row in borrowed:
            self._memories[row].users.append(int(nodes[row]))
