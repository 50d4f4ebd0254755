"""Tells which node a live tensor or storage is, and refuses one that is newer than the snapshot."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.adapters.torch.api import Api, Unavailable
from heapgraph.adapters.torch.tensors import TensorReader
from heapgraph.capture._walker import HeldSignals, Releaser, map_at_once
from heapgraph.capture.findings import table
from heapgraph.capture.protocol import Finder
from heapgraph.capture.walked import is_a
from heapgraph.graph.errors import NotInSnapshotError
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended, is_among, positions_in


class Identity(NamedTuple):
    """What tells one tensor from another."""

    tensor: int  # the address of the TensorImpl
    node: int
    storage: int  # the address of the StorageImpl, or 0
    is_gradient: bool


def identities(reader: TensorReader) -> Array:
    """A table with a row of `Identity` for each tensor, in ascending order."""
    rows = [
        (key, seen.node, seen.storage, seen.is_gradient) for key, seen in reader.tensors.items()
    ]
    order = np.argsort(np.fromiter(reader.tensors, np.int64, len(rows)))
    ordered: Array = table(rows, len(Identity._fields))[order]
    return ordered


class Pins(Hidden):
    """Weak references to storages: the bytes can be freed, but the address cannot be reused.

    A weak reference to the tensor instead would make `torch.utils.swap_tensors` raise.
    """

    def __init__(self, api: Api) -> None:
        self._pin = api.weak_ref
        self._unpin = api.find("_C.StorageBase._free_weak_ref")
        self.can_release = self._unpin is not None
        self._releaser = Releaser(self._unpin, np.empty(0, np.int64))
        self._spared = np.empty(0, np.int64)

    def spare(self, addresses: Array) -> None:
        """Never pin these StorageImpls. They are told from newer ones by their address alone."""
        self._spared = addresses

    @property
    def addresses(self) -> Array:
        """Of the pinned StorageImpls, in ascending order."""
        return self._releaser.values

    def add(self, by_address: Mapping[int, Any]) -> None:
        """Pin those of these storages that are not pinned yet."""
        if not self.can_release:
            return
        addresses = np.fromiter(by_address, np.int64, len(by_address))
        new = addresses[~is_among(addresses, self.addresses)].tolist()
        pinned = map_at_once(self._pin, [by_address[address] for address in new]) or []
        self.take(np.fromiter(filter(None, pinned), np.int64))

    def take(self, pinned: Array) -> None:
        """Take over one weak reference to each of these StorageImpls."""
        is_spared = is_among(pinned, self._spared)
        self._releaser.values = np.sort(appended(self.addresses, pinned[~is_spared]))
        Releaser(self._unpin, pinned[is_spared])  # lets go of them at once

    def __contains__(self, address: int) -> bool:
        """Whether the snapshot knew a StorageImpl at this address, pinned or spared."""
        is_pinned = bool(positions_in(self.addresses, np.array([address]))[0] >= 0)
        return is_pinned or address in self._spared

    def __reduce__(self) -> Any:
        raise TypeError("a live snapshot cannot be copied or pickled; use save() and load()")


class TensorFinder(Finder):
    """Matches a tensor by the addresses of its C++ objects, of which the storage's is pinned."""

    def __init__(self, api: Api, pins: Pins, rows: Array, storages: Array) -> None:
        """`storages` has a row of a key, a node and the address of the data for each."""
        self._api, self._pins, self._rows = api, pins, rows
        self._tensors = rows[:, Identity._fields.index("tensor")].copy()
        self._storages = storages

    def pinned(self) -> Array:
        return self._pins.addresses

    def find(self, thing: object) -> int | None:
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
        """Its node and the address of its data."""
        keys, nodes, addresses = self._storages.T
        at = np.flatnonzero(keys == key)
        return (int(nodes[at[0]]), int(addresses[at[0]])) if len(at) else (None, 0)

    def _find_tensor(self, tensor: Any) -> int:
        api = self._api
        at = positions_in(self._tensors, np.array([api.identity(tensor)]))[0]
        known = Identity(*self._rows[at].tolist()) if at >= 0 else None
        storage = 0
        if known and known.storage and api.has_storage(tensor):
            storage = (map_at_once(api.storage_identity_of, [tensor]) or [0])[0] or 0
        if known is None or known.storage != storage:
            raise NotInSnapshotError(
                "this tensor was made after the snapshot; take a new one, or ask about the tensor "
                "that it is a view of"
            )
        if storage and storage not in self._pins and not api.missing:
            # Beside other threads no gradient is pinned. Nor is a subclass that has no bytes.
            node, data = self._storage(storage)
            is_same = node is None or (known.is_gradient and data == api.data_address(tensor))
            if not is_same:
                raise NotInSnapshotError(
                    "this tensor had no Python object when the snapshot was taken, or is newer; "
                    "take a new snapshot, or pick its storage from snapshot.storages()"
                )
        return known.node
