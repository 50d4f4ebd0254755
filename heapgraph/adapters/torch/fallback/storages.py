"""Reads storages: their memory, what it may be borrowed from, and their Python objects."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from heapgraph.adapters.torch.api import Api, Unavailable
from heapgraph.adapters.torch.shared import HANDLE_DEVICES, living_handles, stateful_handles
from heapgraph.capture.findings import Edge, Findings, MemoryRange
from heapgraph.capture.plan import Mode
from heapgraph.capture.reading import discard
from heapgraph.capture.walked import MIN_DISCARDED, WalkedHeap
from heapgraph.graph.schema import Kind
from heapgraph.system.structs.torch import Borrowings, borrowings_at


@dataclass(slots=True)
class SeenStorage:
    """A StorageImpl that has been read."""

    storage: Any
    device: str
    memory: MemoryRange | None  # None if it has no bytes
    users: list[int] = field(default_factory=list)  # the same list as the memory's
    tensors: int = 0  # the uses that were found
    borrowing: Borrowings | None = None  # of this one alone


def _borrowing_of(api: Api, storage: Any, address: int) -> Borrowings | None:
    """Return how a storage borrows its data, or None if it owns it."""
    if api.storage_resizable(storage):
        return None
    found = borrowings_at(*np.array([[api.storage_identity(storage)], [address]], np.int64))
    return found if found.is_borrowed[0] else None


def discard_if_owned(api: Api, storage: Any, address: int) -> None:
    """In a child, give up a storage's pages. Borrowed ones may since have been put to other use."""
    nbytes = api.storage_nbytes(storage)
    is_large = nbytes >= MIN_DISCARDED and api.storage_device(storage).type == "cpu"
    if is_large and _borrowing_of(api, storage, address) is None:
        discard(address, nbytes)


class StorageReader:
    """Makes a `MemoryRange` of each storage that has any bytes."""

    def __init__(self, api: Api, walked: WalkedHeap, findings: Findings) -> None:
        self._api, self._walked, self._findings = api, walked, findings
        self.seen: dict[int, SeenStorage] = {}  # by the address of the StorageImpl
        self._device_names: dict[Any, str] = {}

    def add_user(self, node: int, tensor: Any) -> str:
        """Record that a node uses a tensor's storage, and return the device's name."""
        storage = self._api.storage(tensor)
        seen = self.seen.get(self._api.storage_identity(storage))
        if seen is None:
            try:
                address = self._api.data_address(tensor)  # `data_ptr()` would copy a lazy clone
            except Unavailable:
                address = 0
            seen = self._add(storage, address)
        seen.tensors += 1
        seen.users.append(node)
        return seen.device

    def _add(self, storage: Any, address: int) -> SeenStorage:
        """Record a storage whose data is at `address`, with its memory if it has any."""
        api, device = self._api, self._api.storage_device(storage)
        name = self._device_names.get(device) or self._device_names.setdefault(device, str(device))
        key = api.storage_identity(storage)
        seen = self.seen[key] = SeenStorage(storage, name, None)
        # Fake, meta and wrapper tensors claim a size, but have no address.
        if not address or not (nbytes := api.storage_nbytes(storage)):
            return seen
        is_handle = name.startswith(HANDLE_DEVICES)
        memory = seen.memory = MemoryRange(name, address, nbytes, seen.users, key, is_handle)
        self._findings.memories.append(memory)
        if (borrowing := _borrowing_of(api, storage, address)) is not None:
            seen.borrowing, memory.borrowed = borrowing, True
            if self._walked.mode is not Mode.BESIDE_THREADS:
                memory.lenders = tuple(borrowing.captured[0].tolist())
        if self._walked.mode.is_forked:
            discard_if_owned(api, storage, address)
        return seen

    def link_slices(self) -> None:
        """Count each slice of a storage, as in a mapped checkpoint, as one use of the whole."""
        for seen in self.seen.values():
            if seen.borrowing and (whole := self.seen.get(int(seen.borrowing.wholes[0]))):
                whole.tensors += 1
                if whole.borrowing:  # its lender stays as long as any slice does
                    whole.users += seen.users

    def read_handles(self) -> None:
        """Read the storages that have a Python object, with or without a tensor on them."""
        handles = living_handles(self._api, self._walked)
        holding = stateful_handles(self._walked, [node for _, node, _ in handles])
        for storage, node, references in handles:
            try:
                self._read_handle(storage, node, references, node in holding)
            except Unavailable:
                raise
            except Exception as error:
                self._findings.count_unreadable("storage", error)

    def _read_handle(self, storage: Any, node: int, references: int, has_state: bool) -> None:
        """Record a storage's Python object as a user of it, unless only torch keeps that object."""
        api, findings = self._api, self._findings
        identity = api.storage_identity(storage)
        is_shared = api.storage_use_count(identity) > 1  # C++ then holds the Python object, once
        seen = self.seen.get(identity)
        if seen is None:
            is_real = api.storage_device(storage).type != "meta"
            seen = self._add(storage, api.storage_pointer(storage) if is_real else 0)
        if is_shared and (seen.users or not has_state):
            findings.explained.append(node)
        keeps_nothing = seen.borrowing and seen.borrowing.keeps_nothing[0]
        if seen.memory and keeps_nothing and node in self._walked.finalized:
            seen.memory.borrowed = False  # a backend written in Python frees it that way
        if has_state:
            name = ".untyped_storage()"
            findings.edges += (Edge(user, node, Kind.NATIVE, name) for user in seen.users)
        if is_shared and references == 1 and not has_state:
            findings.leftovers.append(node)
        else:
            seen.users.append(node)
