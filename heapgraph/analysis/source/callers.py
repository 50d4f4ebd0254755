"""Finds the calls that led to a store: those that passed the value, and the one from outside.

Calls are matched to functions by name, and then narrowed by what the heap shows: the receiver, the
key, and the type of the value. Where that leaves many, there is no answer rather than a guess.
"""

from collections import deque
from enum import IntEnum
from typing import NamedTuple

from heapgraph.analysis.index.authorship import class_names
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.source.hops import Hop
from heapgraph.analysis.source.interpreter import SELVES
from heapgraph.analysis.source.matching import MatchLevel, SiteMatcher
from heapgraph.analysis.source.places import NOWHERE, StoredFunction, StoreSite
from heapgraph.analysis.source.sites import (
    StoreSiteIndex,
    argument_for,
    count_lines,
    fewest_lines,
    is_standard,
)
from heapgraph.graph.schema import Base

MAX_DEPTH = 6  # calls between a store and the line that is given for it
MAX_FUNCTIONS = 40  # through which the call from outside a package is looked for
MAX_CALLS = 200  # that are followed further up, in one search
MAX_OWNERS = 12  # of a reference, that such a call may be a method of
CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
BUILT_IN_METHODS = frozenset(name for kind in (list, dict, set, str, deque) for name in dir(kind))


class CallMatch(IntEnum):
    """How surely a call is one of a given function."""

    NONE = 0
    ONLY_ONE = 1  # no other function that has run has that name
    BY_RECEIVER = 2


class Passed(NamedTuple):
    """What the heap shows of one call of a function."""

    function: StoredFunction
    parameter: str  # that had the value, or what it was made from
    value: int | None  # its node, if it is the very argument
    receivers: list[int]
    keys: dict[str, str]  # the strings that other parameters had


class CallerSearch:
    """Finds the callers of a function that has stored a reference."""

    def __init__(self, heap: Heap, matcher: SiteMatcher) -> None:
        self._heap, self._matcher = heap, matcher
        self._code = heap.derived(StoreSiteIndex).code
        self._budget = MAX_CALLS

    def callers(self, site: StoreSite, hop: Hop, target: int) -> list[StoreSite]:
        """Return the calls that led to a store of `target` at a hop, the most useful first."""
        if site.function.row < 0:
            return []
        if site.scope != site.function:  # the container may be an argument, and the caller known
            calls = self._code.sites_of(site.scope)
            if own := [call for call in calls if call.value.called == site.function.name]:
                return fewest_lines(self._heap, own)
        starts, keys = self._matcher.bindings(site, hop)
        receivers = starts if site.place.base is Base.SELF else []
        value = target if site.value.place.parameter else None
        found: list[StoreSite] = []
        for parameter in site.value.parameters[:1]:
            found = self._passers(Passed(site.function, parameter, value, receivers, keys), 1)
        owners = [*receivers, *self._owners(hop)]
        if all(call.function.package == site.function.package for call in found):
            # Several calls within a library say nothing that its user could act on.
            is_vague = site.function.package in self._heap.known_packages and count_lines(found) > 1
            found = self._from_outside(site.function, owners) + ([] if is_vague else found)
        # The standard library may have made the value, as logging makes a record for a call.
        shown = [call for call in found if not is_standard(self._heap, call.function)]
        return shown or (self._from_outside(found[0].function, owners) if found else [])

    def calls_of(self, function: StoredFunction, receivers: list[int]) -> list[StoreSite]:
        """Return the calls that are likeliest to be of a function, on one of these objects."""
        is_constructor = function.name in CONSTRUCTORS
        scope = function.qualified_name.rpartition(".")[0]
        calls = self._code.calls(scope.rpartition(".")[2] if is_constructor else function.name)
        calls = [call for call in calls if call.function != function]
        calls = [call for call in calls if call.function.has_run] or calls
        if is_constructor:
            return calls
        is_method = self._code.parameters_of(function)[:1] in ([name] for name in SELVES)
        rate = self._rate_method_call if is_method else self._rate_function_call
        rated = [(rate(call, function, receivers), call) for call in calls]
        best = max((match for match, _ in rated), default=CallMatch.NONE)
        return [call for match, call in rated if match == best != CallMatch.NONE]

    def _is_only_one(self, function: StoredFunction) -> bool:
        namesakes = [each for each in self._code.named(function.name) if each.has_run]
        return len(namesakes) <= 1 and function.name not in BUILT_IN_METHODS

    def _is_of_known_library(self, function: StoredFunction) -> bool:
        return function.package in self._heap.known_packages or is_standard(self._heap, function)

    def _rate_function_call(
        self, call: StoreSite, function: StoredFunction, _: list[int]
    ) -> CallMatch:
        """Rate how surely a call is of a function that is no method."""
        if call.place == NOWHERE and call.function.file == function.file:
            return CallMatch.ONLY_ONE
        if self._is_of_known_library(call.function) and not self._is_of_known_library(function):
            return CallMatch.NONE  # a library has no name for the program's function
        names = (function.module.rpartition(".")[2], function.package)
        if call.place.base is Base.GLOBAL and call.place.last_name in names:
            return CallMatch.ONLY_ONE
        return CallMatch.ONLY_ONE if self._is_only_one(function) else CallMatch.NONE

    def _rate_method_call(
        self, call: StoreSite, function: StoredFunction, receivers: list[int]
    ) -> CallMatch:
        """Rate how surely a call is of a method, on one of the `receivers` that has that method."""
        owner = function.qualified_name.rpartition(".")[0]
        nodes = [node for node in receivers if owner in class_names(self._heap, node)]
        if call.place == NOWHERE:  # a value of which nothing is known
            return CallMatch.NONE
        if any(self._matcher.match_object(call, node) is not MatchLevel.NONE for node in nodes):
            return CallMatch.BY_RECEIVER
        classes = {owner, *(name for node in nodes for name in class_names(self._heap, node))}
        if not call.place.steps and call.maker in {name.rpartition(".")[2] for name in classes}:
            # A global that is no longer that object may be another one of the same class.
            return CallMatch.ONLY_ONE if call.place.base is Base.GLOBAL else CallMatch.BY_RECEIVER
        if call.place.base is Base.SELF and not call.place.steps:
            is_own = call.function.qualified_name.startswith(f"{owner}.")
            return CallMatch.BY_RECEIVER if is_own else CallMatch.NONE
        return CallMatch.ONLY_ONE if self._is_only_one(function) else CallMatch.NONE

    def _passers(self, passed: Passed, depth: int) -> list[StoreSite]:
        """Return the calls that can have passed a value, following those that only hand it on."""
        parameters = self._code.parameters_of(passed.function)
        fitting, with_key = list[StoreSite](), list[StoreSite]()
        for call in self.calls_of(passed.function, passed.receivers):
            value = argument_for(call, parameters, passed.parameter)
            keys = {name: argument_for(call, parameters, name) for name in passed.keys}
            literals = {name: key.key for name, key in keys.items() if key and key.key}
            if not literals.items() <= passed.keys.items():
                continue
            if value and passed.value is not None and not self._matcher.can_be(value, passed.value):
                continue
            above, self._budget = [], self._budget - 1
            if value and value.place.parameter and depth < MAX_DEPTH and self._budget > 0:
                renamed = {key.place.parameter: name for name, key in keys.items() if key}
                handed_on = Passed(
                    call.function,
                    value.place.parameter,
                    passed.value,
                    self._selves(call, passed.receivers),
                    {outer: passed.keys[inner] for outer, inner in renamed.items() if outer},
                )
                above = self._passers(handed_on, depth + 1)
            (with_key if literals else fitting).extend(above or [call])
        return fewest_lines(self._heap, with_key or fitting)

    def _selves(self, call: StoreSite, receivers: list[int]) -> list[int]:
        """Return the objects that can be `self` in a caller, given the receivers of its call."""
        if call.place.base is not Base.SELF:
            return []
        return self._matcher.starts_of(call, receivers)

    def _owners(self, hop: Hop) -> list[int]:
        """Return the owner of a reference, and the objects above that on its path."""
        heap, owners = self._heap, [hop.owner]
        while len(owners) < MAX_OWNERS and heap.via[owners[-1]] >= 0:
            owners.append(int(heap.sources[heap.via[owners[-1]]]))
        return owners

    def _from_outside(self, function: StoredFunction, owners: list[int]) -> list[StoreSite]:
        """Return the nearest calls by which other packages reach a library's function."""
        if function.package not in self._heap.libraries:
            return []
        level, seen = [function], {function}
        for _ in range(MAX_DEPTH):
            calls = [call for each in level for call in self.calls_of(each, owners)]
            outside = [call for call in calls if call.function.package != function.package]
            if outside := [call for call in outside if not is_standard(self._heap, call.function)]:
                return fewest_lines(self._heap, outside)
            inside = (call.function for call in calls if call.function.package == function.package)
            level = [each for each in dict.fromkeys(inside) if each not in seen]
            level = level[: max(MAX_FUNCTIONS - len(seen), 0)]
            seen.update(level)
        return []
