"""Tells which node a live tensor or storage is, and refuses one that is newer than the snapshot."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.adapters.torch.api import Api, Unavailable
from heapgraph.capture.protocol import Finder
from heapgraph.graph.errors import NotInSnapshotError
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended, is_among, positions_in
from heapgraph.system._process import HeldSignals, Releaser, map_at_once
from heapgraph.system.introspect import is_a


class IdentityColumn(IntEnum):
    """The columns of the table that tells one tensor from another."""

    TENSOR = 0  # the address of the TensorImpl
    NODE = 1
    STORAGE = 2  # the address of the StorageImpl, or 0
    IS_GRADIENT = 3


class StoragePins(Hidden):
    """Weak references to storages: the bytes can be freed, but the address cannot be reused.

    A weak reference to the tensor instead would make `torch.utils.swap_tensors` raise.
    """

    def __init__(self, api: Api) -> None:
        self._pin = api.weak_ref
        self._unpin = api.find("_C.StorageBase._free_weak_ref")
        self.can_release = self._unpin is not None
        self._releaser = Releaser(self._unpin, np.empty(0, np.int64))
        self._excluded = np.empty(0, np.int64)

    def exclude(self, addresses: Array) -> None:
        """Never pin these StorageImpls. They are told from newer ones by their address alone."""
        self._excluded = addresses

    @property
    def addresses(self) -> Array:
        """The addresses of the pinned StorageImpls, in ascending order."""
        addresses: Array = self._releaser.values
        return addresses

    def add(self, by_address: Mapping[int, Any]) -> None:
        """Take a weak reference to each of some storages that has none yet."""
        if not self.can_release:
            return
        addresses = np.fromiter(by_address, np.int64, len(by_address))
        new = addresses[~is_among(addresses, self.addresses)].tolist()
        pinned = map_at_once(self._pin, [by_address[address] for address in new]) or []
        self.take(np.fromiter(filter(None, pinned), np.int64))

    def take(self, pinned: Array) -> None:
        """Take over one weak reference to each of these StorageImpls."""
        is_excluded = is_among(pinned, self._excluded)
        self._releaser.values = np.sort(appended(self.addresses, pinned[~is_excluded]))
        Releaser(self._unpin, pinned[is_excluded])  # lets go of them at once

    def __contains__(self, address: int) -> bool:
        """Return whether the snapshot knew a StorageImpl at this address, pinned or excluded."""
        is_pinned = bool(positions_in(self.addresses, np.array([address]))[0] >= 0)
        return is_pinned or address in self._excluded

    def __reduce__(self) -> Any:
        raise TypeError("a live snapshot cannot be copied or pickled; use save() and load()")


class TensorFinder(Finder):
    """Matches a tensor by the addresses of its C++ objects, of which the storage's is pinned."""

    def __init__(self, api: Api, pins: StoragePins, rows: Array, storages: Array) -> None:
        """Keep `rows` of `IdentityColumn`, and each storage's key, node and data address."""
        self._api, self._pins, self._rows = api, pins, rows
        self._tensors = rows[:, IdentityColumn.TENSOR].copy()
        self._storages = storages

    def pinned(self) -> Array:
        return self._pins.addresses

    def find(self, thing: object) -> int | None:
        """Return the node of a live tensor or storage, or None. Raises if it is too new."""
        api = self._api
        if api.storage_base and is_a(thing, api.storage_base):
            key = api.storage_identity(thing)
            if key not in self._pins:
                raise NotInSnapshotError("this storage was made after the snapshot")
            return self._storage(key)[0]
        if not api.tensor_base or not is_a(thing, api.tensor_base):
            return None
        try:
            with HeldSignals(), api.without_overrides():
                return self._find_tensor(thing) if len(self._rows) or not api.missing else None
        except Unavailable:
            return None

    def _storage(self, key: int) -> tuple[int | None, int]:
        """Return the node and the data's address of the StorageImpl at `key`, or None and 0."""
        keys, nodes, addresses = self._storages.T
        at = np.flatnonzero(keys == key)
        return (int(nodes[at[0]]), int(addresses[at[0]])) if len(at) else (None, 0)

    def _find_tensor(self, tensor: Any) -> int:
        """Return a live tensor's node. Raises NotInSnapshotError if it may be a newer tensor."""
        api = self._api
        at = positions_in(self._tensors, np.array([api.identity(tensor)]))[0]
        _, found, known_storage, is_gradient = self._rows[at].tolist() if at >= 0 else (0, -1, 0, 0)
        storage = 0
        if known_storage and api.has_storage(tensor):
            storage = (map_at_once(api.storage_identity_of, [tensor]) or [0])[0] or 0
        if at < 0 or known_storage != storage:
            raise NotInSnapshotError(
                "this tensor was made after the snapshot; take a new one, or ask about the tensor "
                "that it is a view of"
            )
        if storage and storage not in self._pins and not api.missing:
            # Beside other threads no gradient is pinned. Nor is a subclass that has no bytes.
            node, data = self._storage(storage)
            is_same = node is None or (is_gradient and data == api.data_address(tensor))
            if not is_same:
                raise NotInSnapshotError(
                    "this tensor had no Python object when the snapshot was taken, or is newer; "
                    "take a new snapshot, or pick its storage from snapshot.storages()"
                )
        return int(found)
