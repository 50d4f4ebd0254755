"""Turns the storages that a traversal reads into ranges of memory."""

import numpy as np

from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.direct.layout import TorchLayout
from heapgraph.adapters.torch.direct.tables import ObjectColumn, ObjectTables
from heapgraph.adapters.torch.direct.wrappers import Wrappers
from heapgraph.adapters.torch.shared import HANDLE_DEVICES, stateful_handles
from heapgraph.capture.findings import Edge, Findings, NewNode
from heapgraph.capture.plan import Mode
from heapgraph.capture.reading import discard
from heapgraph.capture.tables import MemoryColumn
from heapgraph.capture.walked import MIN_DISCARDED, WalkedHeap
from heapgraph.graph.schema import Array, Kind, Trait
from heapgraph.graph.sets import appended, is_among, positions_in
from heapgraph.graph.tables import columns_of
from heapgraph.system.structs import dlpack
from heapgraph.system.structs.torch import Borrowings, borrowings_at, exported_tensors

MAX_SLICING = 8  # of slices of slices
EXTENT = ObjectColumn.DEVICE, ObjectColumn.DATA, ObjectColumn.NBYTES
# Stands for a storage in a search, so that the holders which that finds have a node to point to.
STORAGE_IMPL = NewNode(0, "StorageImpl", "", Trait.NATIVE_HOLDER | Trait.STORAGE_HANDLE)


class StorageRanges:
    """Adds a range for each storage that has any bytes, and a loan for each that borrows them."""

    def __init__(
        self, api: Api, layout: TorchLayout, walked: WalkedHeap, findings: Findings
    ) -> None:
        self._api, self._layout, self._walked, self._findings = api, layout, walked, findings
        self._borrowers = np.zeros(0, np.int64)  # rows
        self._borrowings = borrowings_at(self._borrowers, self._borrowers)  # of each of those
        self._discarded = 0  # rows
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
        rows, first = tables.objects, len(self._has_bytes)
        has_address = rows[:, ObjectColumn.DATA] != 0  # a fake storage has none
        self._has_bytes = has_address & (rows[:, ObjectColumn.NBYTES] > 0)
        fixed = np.flatnonzero(self._has_bytes & (rows[:, ObjectColumn.IS_RESIZABLE] == 0))
        fixed = fixed[fixed >= first]
        keys, data = columns_of(rows[fixed], ObjectColumn.ADDRESS, ObjectColumn.DATA)
        found = borrowings_at(keys, data)
        self._borrowers = appended(self._borrowers, fixed[found.is_borrowed])
        pairs = zip(self._borrowings, found, strict=True)
        self._borrowings = Borrowings(
            *(np.concatenate([a, b[found.is_borrowed]]) for a, b in pairs)
        )
        lenders = [exported_tensors(at, dlpack.contexts_at(at, data)) for at in found.captured.T]
        return list(filter(None, np.concatenate(lenders).tolist()))

    def discard(self, tables: ObjectTables) -> None:
        """Give up a child's pages of the storages, but not borrowed ones, which others may use."""
        rows, first = tables.objects, self._discarded
        self._discarded = len(rows)
        large = np.flatnonzero(self._has_bytes & (rows[:, ObjectColumn.NBYTES] >= MIN_DISCARDED))
        large = large[(large >= first) & ~is_among(large, self._borrowers)]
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

        wholes = self._wholes(rows)
        missing -= np.bincount(wholes[wholes >= 0], minlength=len(rows))
        self._add_ranges(rows, handles)
        users, used = self._with_users_of_slices(users, used, wholes)
        has_range = self._has_bytes[used]
        findings.add_rows("uses", users[has_range], self._ranges[used[has_range]])
        self._add_loans(rows, users, used)

    def _add_ranges(self, rows: Array, handles: Wrappers) -> None:
        findings, chosen = self._findings, np.flatnonzero(self._has_bytes)
        self._ranges = np.full(len(rows), -1)
        self._ranges[chosen] = len(findings.rows("ranges")) + np.arange(len(chosen))
        # A backend that is written in Python frees its memory by a finalizer.
        finalized = handles.rows[is_among(handles.nodes, list(self._walked.finalized))]
        is_freed = self._borrowings.keeps_nothing & is_among(self._borrowers, finalized)
        is_borrowed = is_among(chosen, self._borrowers[~is_freed])
        devices = self.device_texts(rows[:, ObjectColumn.DEVICE][chosen])
        of_handles = [at for text, at in findings.texts.items() if text.startswith(HANDLE_DEVICES)]
        columns = ObjectColumn.DATA, ObjectColumn.NBYTES, ObjectColumn.ADDRESS
        extent = (rows[:, column][chosen] for column in columns)
        findings.add_rows(
            "ranges", devices, *extent, 0, is_among(devices, of_handles), is_borrowed, 0
        )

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

    def _wholes(self, rows: Array) -> Array:
        """Return the row of the storage that each row is a slice of, or -1.

        A mapped checkpoint has such slices, and each is one use of the whole.
        """
        found, is_slice = np.full(len(rows), -1), self._borrowings.wholes != 0
        if is_slice.any():
            order = np.argsort(rows[:, ObjectColumn.ADDRESS])
            at = positions_in(rows[order, ObjectColumn.ADDRESS], self._borrowings.wholes[is_slice])
            found[self._borrowers[is_slice]] = np.where(at >= 0, order[at], -1)
        return found

    def _with_users_of_slices(
        self, users: Array, used: Array, wholes: Array
    ) -> tuple[Array, Array]:
        """Count a slice's users as those of its whole, if that borrows: they keep its lender."""
        more, inner = users, used
        for _ in range(MAX_SLICING):
            is_slice = is_among(wholes[inner], self._borrowers)
            if not is_slice.any():
                break
            more, inner = more[is_slice], wholes[inner[is_slice]]
            users, used = appended(users, more), appended(used, inner)
        return users, used

    def _add_loans(self, rows: Array, users: Array, used: Array) -> None:
        """Record where each borrowed storage's lender may be, and who uses the storage."""
        columns = ObjectColumn.ADDRESS, ObjectColumn.DATA, ObjectColumn.NBYTES
        for pointers in self._borrowings.captured.T:
            self._findings.add_rows("loans", *columns_of(rows[self._borrowers], *columns), pointers)
        is_borrower = is_among(used, self._borrowers)
        keys = rows[used[is_borrower], ObjectColumn.ADDRESS]
        self._findings.add_rows("borrowers", users[is_borrower], keys)

    def mark_unexplained(self, is_unexplained: Array, nodes: Array) -> None:
        """Mark the storages that have unknown holders. In a search, add a node for each instead."""
        findings = self._findings
        rows = np.flatnonzero(is_unexplained & (self._ranges >= 0))
        if self._walked.mode is not Mode.SEARCH:
            findings.rows("ranges")[self._ranges[rows], MemoryColumn.IS_UNEXPLAINED] = 1
            return
        nodes[rows] = findings.add_nodes(np.full(len(rows), findings.kind(STORAGE_IMPL)))
        findings.add_rows("searched", nodes[rows])
        findings.add_rows("uses", nodes[rows], self._ranges[rows])
