"""Bounds the memory that freeing some tensors could free. It runs inside the collector."""

from collections import Counter
from contextlib import suppress
from typing import Any

from heapgraph.adapters.torch.api import Api
from heapgraph.capture.protocol import NOTHING, UpperBound
from heapgraph.system.introspect import is_a


def _is_self_contained(api: Api, tensor: Any) -> bool:
    """Return whether a tensor holds only its storage: no graph, gradient or inner tensor."""
    # One that C++ uses too may be changing in another thread.
    if api.use_count(tensor) > 1 or not api.has_storage(tensor):
        return False
    if "Python" in repr(api.dispatch_keys(tensor)):
        return False
    base = api.base(tensor)
    # Asking a view whether it is a leaf can rebuild its node.
    if base is not None and (api.requires_grad(tensor) or api.requires_grad(base)):
        return False
    return (base is not None or bool(api.is_leaf(tensor))) and api.grad(tensor) is None


def bound_freed(api: Api, garbage: list[Any]) -> dict[int, UpperBound]:
    """Bound the memory that each plain tensor in some garbage frees, if all of it is freed.

    The bounds are by position. A tensor that torch refuses to describe gets none, and the snapshot
    that follows reports the failure.
    """
    bounds = {}
    storages: dict[int, Any] = {}  # before torch 2.10 a handle is a use only while it is held
    users: Counter[int] = Counter()
    with suppress(RuntimeError), api.without_overrides():
        for at, thing in enumerate(garbage):
            with suppress(RuntimeError):
                if is_a(thing, api.tensor_base) and _is_self_contained(api, thing):
                    storage = storages[at] = api.storage(thing)
                    identity = api.storage_identity(storage)
                    users[identity] += 1 if api.base(thing) is None else 2  # the base may go too
                    owned = api.storage_nbytes(storage) if api.data_address(thing) else 0
                    bounds[at] = UpperBound(str(api.storage_device(storage)), owned)
        for at, storage in storages.items():
            identity = api.storage_identity(storage)
            # One use is that of the storage's own Python object.
            if api.storage_use_count(identity) > users[identity] + 1:
                bounds[at] = NOTHING
    return bounds
