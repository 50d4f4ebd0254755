"""The most memory that freeing some objects could free, judged without a snapshot."""

import sys
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from heapgraph.capture._walker import dlpack_contents
from heapgraph.capture.findings import TraitRule, is_a
from heapgraph.capture.pytorch.adapter import TorchAdapter, imported_torch
from heapgraph.capture.pytorch.api import Api
from heapgraph.capture.pytorch.tensors import UNREADABLE
from heapgraph.graph.schema import Trait

LIBRARY = "torch"
UNBOUNDED = 2**62
_base_of = vars(np.ndarray)["base"].__get__
_dtype_of = vars(np.ndarray)["dtype"].__get__


class Stake(NamedTuple):
    device: str | None  # None: any
    nbytes: int


NOTHING, ANYTHING = Stake(None, 0), Stake(None, UNBOUNDED)


def finished_torch() -> Api | None:
    """torch's calls, once its import has ended."""
    api = imported_torch()
    spec = None if api is None else vars(sys.modules[LIBRARY]).get("__spec__")
    return None if getattr(spec, "_initializing", False) else api


def suspect_rules(api: Api) -> list[TraitRule]:
    """The types whose instances can hold tensors' memory out of the collector's sight."""
    rules = [rule for rule in TorchAdapter(api).rules() if rule.traits & Trait.INSPECT]
    return [*rules, TraitRule(np.ndarray, Trait.ARRAY)]


def _is_self_contained(api: Api, tensor: Any) -> bool:
    """Whether it holds its storage and nothing else: no graph, gradient or inner tensor."""
    if not api.has_storage(tensor) or "Python" in repr(api.dispatch_keys(tensor)):
        return False
    base = api.base(tensor)
    # Asking a view whether it is a leaf can rebuild its node.
    if base is not None and (api.requires_grad(tensor) or api.requires_grad(base)):
        return False
    return (base is not None or bool(api.is_leaf(tensor))) and api.grad(tensor) is None


def _other_stake(api: Api, thing: Any) -> Stake:
    if type(thing).__name__ == "PyCapsule":
        return NOTHING if dlpack_contents(thing) is None else ANYTHING
    if not is_a(thing, np.ndarray):
        return ANYTHING
    while is_a(thing, np.ndarray):
        if _dtype_of(thing).hasobject:
            return ANYTHING
        thing = _base_of(thing)
    lends = is_a(thing, api.tensor_base) or type(thing).__name__ == "PyCapsule"
    return ANYTHING if lends else NOTHING


def stakes(api: Api, doomed: list[Any]) -> list[Stake]:
    """An upper bound for each of these objects, given that all of them are freed."""
    result = [ANYTHING] * len(doomed)
    storages: dict[int, Any] = {}  # before torch 2.10 a handle is a use only while it is held
    users: Counter[int] = Counter()
    with api.without_overrides():
        for at, thing in enumerate(doomed):
            with suppress(*UNREADABLE):
                if not is_a(thing, api.tensor_base):
                    result[at] = _other_stake(api, thing)
                elif _is_self_contained(api, thing):
                    storage = storages[at] = api.storage(thing)
                    identity = api.storage_identity(storage)
                    users[identity] += 1 if api.base(thing) is None else 2  # the base may go too
                    device = str(api.storage_device(storage))
                    owned = api.storage_nbytes(storage) if api.data_address(thing) else 0
                    result[at] = Stake(device, owned)
        for at, storage in storages.items():
            with suppress(*UNREADABLE):
                identity = api.storage_identity(storage)
                # One use is that of the storage's own Python object.
                if api.storage_use_count(identity) > users[identity] + 1:
                    result[at] = NOTHING
    return result
