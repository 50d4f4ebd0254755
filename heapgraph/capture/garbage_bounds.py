"""Bounds the memory that a collection could free, without a snapshot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from heapgraph.capture.protocol import ANYTHING, NOTHING, Adapter, UpperBound
from heapgraph.capture.walked import TraitRule
from heapgraph.graph.schema import Trait
from heapgraph.system.introspect import builtin_attribute, is_a
from heapgraph.system.pyobjects import CAPSULE_TYPE
from heapgraph.system.structs.dlpack import export_in
from heapgraph.system.structs.numpy import base_of


def suspect_rules(adapters: Sequence[Adapter]) -> list[TraitRule]:
    """Return rules for the types whose instances can hold memory unseen by the collector."""
    readers = [reader for adapter in adapters if (reader := adapter.reader())]
    rules = [rule for reader in readers for rule in reader.rules() if rule.traits & Trait.INSPECT]
    lenders = [TraitRule(np.ndarray, Trait.ARRAY), TraitRule(CAPSULE_TYPE, Trait.CAPSULE)]
    return rules + lenders if rules else []


def _bound_without_adapter(thing: Any, rules: list[TraitRule]) -> UpperBound:
    """Bound what freeing a capsule or numpy array frees: nothing, unless it may hold a tensor."""
    if type(thing) is CAPSULE_TYPE:
        return NOTHING if export_in(thing) is None else ANYTHING
    if not is_a(thing, np.ndarray):
        return ANYTHING
    while is_a(thing, np.ndarray):
        if builtin_attribute(thing, np.ndarray, "dtype").hasobject:
            return ANYTHING
        thing = base_of(thing)
    return ANYTHING if any(is_a(thing, rule.type) for rule in rules) else NOTHING


def bound_freed(
    adapters: Sequence[Adapter], rules: list[TraitRule], suspects: list[Any]
) -> list[UpperBound]:
    """Bound the memory that each object matched by `rules` frees, given that all are freed."""
    known: dict[int, UpperBound] = {}
    for adapter in adapters:
        known |= adapter.bound_freed(suspects)
    return [
        known.get(at) or _bound_without_adapter(thing, rules) for at, thing in enumerate(suspects)
    ]
