"""Bounds the memory that a collection could free, without a snapshot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from heapgraph.capture.dlpack import CAPSULE_TYPE, export_in
from heapgraph.capture.protocol import ANYTHING, NOTHING, Adapter, UpperBound
from heapgraph.capture.walked import TraitRule, is_a
from heapgraph.graph.schema import Trait

_base_of = vars(np.ndarray)["base"].__get__
_dtype_of = vars(np.ndarray)["dtype"].__get__


def suspect_rules(adapters: Sequence[Adapter]) -> list[TraitRule]:
    """The types whose instances can hold a library's memory out of the collector's sight."""
    readers = [reader for adapter in adapters if (reader := adapter.reader())]
    rules = [rule for reader in readers for rule in reader.rules() if rule.traits & Trait.INSPECT]
    lenders = [TraitRule(np.ndarray, Trait.ARRAY), TraitRule(CAPSULE_TYPE, Trait.CAPSULE)]
    return rules + lenders if rules else []


def _bound(thing: Any, rules: list[TraitRule]) -> UpperBound:
    if type(thing) is CAPSULE_TYPE:
        return NOTHING if export_in(thing) is None else ANYTHING
    if not is_a(thing, np.ndarray):
        return ANYTHING
    while is_a(thing, np.ndarray):
        if _dtype_of(thing).hasobject:
            return ANYTHING
        thing = _base_of(thing)
    return ANYTHING if any(is_a(thing, rule.type) for rule in rules) else NOTHING


def bound_freed(
    adapters: Sequence[Adapter], rules: list[TraitRule], suspects: list[Any]
) -> list[UpperBound]:
    """An upper bound for each of the objects that `rules` matched, given that all are freed."""
    known: dict[int, UpperBound] = {}
    for adapter in adapters:
        known |= adapter.bound_freed(suspects)
    return [known.get(at) or _bound(thing, rules) for at, thing in enumerate(suspects)]
