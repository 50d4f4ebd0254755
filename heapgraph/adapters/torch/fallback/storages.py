"""Reads storages: their memory, what it may be borrowed from, and their Python objects."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from heapgraph.adapters.torch.api import Api, Unavailable
from heapgraph.capture._walker import peek
from heapgraph.capture.findings import Edge, Findings, Memory
from heapgraph.capture.reading import LEAST_DISCARDED, discard
from heapgraph.capture.walked import Walked
from heapgraph.graph.schema import Array, Kind, Trait, kinds

STORAGE_WORDS = 8  # of a StorageImpl, among which is the pointer to its data
HANDLE_DEVICES = ("mps",)  # where that pointer names a buffer, and is not the address of its bytes


class Loan(NamedTuple):
    """How a storage has its memory, if it does not own it. With neither field, it holds nothing."""

    captured: tuple[int, ...] = ()  # the words that its deleter has captured
    whole: int = 0  # the StorageImpl that it is a slice of


@dataclass(slots=True)
class SeenStorage:
    """A StorageImpl that has been read."""

    storage: Any
    device: str
    memory: Memory | None  # None if it has no bytes
    users: list[int] = field(default_factory=list)  # the same list as the memory's
    tensors: int = 0  # the uses that were found
    loan: Loan | None = None


def living_handles(api: Api, walked: Walked) -> list[tuple[Any, int, int]]:
    """The storages' Python objects. Before 2.10, one outlives a storage that is weakly held."""
    return [
        handle
        for handle in walked.with_trait(Trait.STORAGE_HANDLE)
        if api.is_supported or api.storage_use_count(api.storage_identity(handle[0]))
    ]


def _loan_of(api: Api, storage: Any, address: int) -> Loan | None:
    is_resizable = api.storage_resizable(storage)
    return None if is_resizable else loan_at(api.storage_identity(storage), address)


def loan_at(storage: int, address: int) -> Loan | None:
    """How a StorageImpl that cannot be resized has its data; None if it owns that.

    A StorageImpl has its data pointer, then a deleter and its context in either order. The context
    of borrowed memory is the data pointer again, then a std::function with its captures inline.
    That of a slice is another StorageImpl, and an owner's is never null.
    """
    words = peek(storage, STORAGE_WORDS)
    if address not in words[:-2]:
        return Loan()  # an unknown layout, so nothing can be ruled out
    at = words.index(address)
    for pointer in words[at + 1 : at + 3]:
        context = peek(pointer, 3) if pointer != address else []
        if not pointer:
            return Loan()
        if context[:1] == [address]:
            return Loan(captured=tuple(context[1:]))
        if context[:1] == words[:1]:  # the same table of virtual functions
            return Loan(whole=pointer)
    return None


def discard_if_owned(api: Api, storage: Any, address: int) -> None:
    """In a child, give up a storage's pages. Borrowed ones may since have been put to other use."""
    nbytes = api.storage_nbytes(storage)
    is_large = nbytes >= LEAST_DISCARDED and api.storage_device(storage).type == "cpu"
    if is_large and _loan_of(api, storage, address) is None:
        discard(address, nbytes)


def holding_more(walked: Walked, handles: Array) -> frozenset[int]:
    """Those of the storages' Python objects that have attributes or a finalizer, and others."""
    graph = walked.graph
    owners = np.repeat(handles, graph.indptr[handles + 1] - graph.indptr[handles])
    edges = graph.edges_of(handles)
    is_filled = graph.length_of(graph.indices[edges]) > 0
    is_dict = graph.is_kind(edges, kinds(Kind.NAMESPACE)) & is_filled
    is_attribute = graph.is_kind(edges, kinds(Kind.ATTRIBUTE))
    return walked.finalized | frozenset(owners[is_dict | is_attribute].tolist())


class StorageReader:
    """Makes a `Memory` of each storage that has any bytes."""

    def __init__(self, api: Api, walked: Walked, findings: Findings) -> None:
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
        api, device = self._api, self._api.storage_device(storage)
        name = self._device_names.get(device) or self._device_names.setdefault(device, str(device))
        key = api.storage_identity(storage)
        seen = self.seen[key] = SeenStorage(storage, name, None)
        # Fake, meta and wrapper tensors claim a size, but have no address.
        if not address or not (nbytes := api.storage_nbytes(storage)):
            return seen
        is_handle = name.startswith(HANDLE_DEVICES)
        memory = seen.memory = Memory(name, address, nbytes, seen.users, key, is_handle)
        self._findings.memories.append(memory)
        if (loan := _loan_of(api, storage, address)) is not None:
            seen.loan, memory.borrowed = loan, True
            memory.lenders = () if self._walked.has_other_threads else loan.captured
        if self._walked.in_child:
            discard_if_owned(api, storage, address)
        return seen

    def link_slices(self) -> None:
        """A slice of a storage, as in a mapped checkpoint, is one use of the whole."""
        for seen in self.seen.values():
            if seen.loan and (whole := self.seen.get(seen.loan.whole)):
                whole.tensors += 1
                if whole.loan:  # its lender stays as long as any slice does
                    whole.users += seen.users

    def read_handles(self) -> None:
        """Read the storages that have a Python object, with or without a tensor on them."""
        handles = living_handles(self._api, self._walked)
        holding = holding_more(self._walked, np.array([node for _, node, _ in handles], np.int32))
        for storage, node, references in handles:
            try:
                self._read_handle(storage, node, references, node in holding)
            except Unavailable:
                raise
            except Exception as error:
                self._findings.count_unreadable("storage", error)

    def _read_handle(self, storage: Any, node: int, references: int, holds_more: bool) -> None:
        api, findings = self._api, self._findings
        identity = api.storage_identity(storage)
        is_shared = api.storage_use_count(identity) > 1  # C++ then holds the Python object, once
        seen = self.seen.get(identity)
        if seen is None:
            is_real = api.storage_device(storage).type != "meta"
            seen = self._add(storage, api.storage_pointer(storage) if is_real else 0)
        if is_shared and (seen.users or not holds_more):
            findings.explained.append(node)
        if seen.memory and seen.loan == Loan() and node in self._walked.finalized:
            seen.memory.borrowed = False  # a backend written in Python frees it that way
        if holds_more:
            name = ".untyped_storage()"
            findings.edges += (Edge(user, node, Kind.NATIVE, name) for user in seen.users)
        if is_shared and references == 1 and not holds_more:
            findings.leftovers.append(node)
        else:
            seen.users.append(node)
