"""Tests whether the place in a line of code can mean a given object or reference of the heap.

The place is followed backward, from the reference through its owner's referrers, to its start.
"""

from enum import IntEnum
from functools import partial

from heapgraph.analysis.index.authorship import class_names
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.tensors import has_autograd_graph
from heapgraph.analysis.source.hops import Hop, HopFinder, HopKind
from heapgraph.analysis.source.places import ANY_ATTRIBUTE, PlaceStep, SiteValue, StoreSite
from heapgraph.graph.places import follow
from heapgraph.graph.schema import CONSTANT_VALUE, EMPTY_VALUE, NUMBER_VALUE, Array, Base, Trait

MAX_OWNERS = 30  # that are followed at once
ATTRIBUTE_WAYS = (HopKind.ATTRIBUTE, HopKind.PART, HopKind.GLOBAL)
DEFAULTS = ("__defaults__", "__kwdefaults__")
NUMBERS = {"int", "float", "bool", "complex"}
RESULT_TYPES = {  # what a value can be, by its kind
    CONSTANT_VALUE: {*NUMBERS, "str", "bytes", "tuple", "frozenset", "NoneType", "ellipsis"},
    **{name: {name} for name in ("list", "tuple", "set", "dict", "str")},
    NUMBER_VALUE: NUMBERS,
}


class MatchLevel(IntEnum):
    """How surely the place in a line of code means a given object or reference."""

    NONE = 0
    BY_NAME = 1  # the names agree, but nothing is known of what the place starts from
    SURE = 2  # that agrees too


class SiteMatcher:
    """Matches the places that lines of code store into against a heap."""

    def __init__(self, heap: Heap) -> None:
        self._heap, self.referrers = heap, HopFinder(heap)

    def match_reference(self, site: StoreSite, hop: Hop) -> MatchLevel:
        """Rate how surely the place that a site stores into is the reference `hop`."""
        if not site.place.steps:
            return MatchLevel.SURE if self._is_start(site, hop) else MatchLevel.NONE
        return self._match_steps(
            site, self._owners_by(site.place.steps[-1], [hop]), site.place.steps[:-1]
        )

    def match_object(self, site: StoreSite, node: int) -> MatchLevel:
        """Rate how surely the place that a site names holds the object `node`."""
        return self._match_steps(site, [node], site.place.steps)

    def can_be(self, value: SiteValue, node: int) -> bool:
        """Tell whether a value that a line stores or passes could be the object `node`."""
        graph, rules = self._heap.graph, self._heap.rules
        if value.kind == EMPTY_VALUE:
            return not graph.has_trait(node, Trait.TENSOR | Trait.ARRAY | Trait.MODEL)
        if value.called in rules.detaching_calls:
            return not has_autograd_graph(self._heap, node)
        types = dict(rules.call_results).get(value.called) or RESULT_TYPES.get(value.kind)
        return types is None or graph.type_name(node) in types

    def bindings(self, site: StoreSite, hop: Hop) -> tuple[list[int], dict[str, str]]:
        """Return what the heap shows of the call in which a site has stored a reference.

        That is the objects that its place can start from, and the strings that its parameters
        were, if it uses any as keys.
        """
        hops, nodes, keys = [hop], list[int](), {}
        for step in reversed(site.place.steps):
            names = {each.name for each in hops if each.kind is HopKind.ENTRY}
            if step.parameter and len(names) == 1 and "" not in names:
                keys[step.parameter] = names.pop()
            nodes = self._owners_by(step, hops)
            hops = [above for node in nodes for above in self.referrers(node)]
        return [node for node in nodes if self._starts_at(site, node)], keys

    def _match_steps(
        self, site: StoreSite, nodes: list[int], steps: tuple[PlaceStep, ...]
    ) -> MatchLevel:
        """Rate how surely a site's first name, followed by `steps`, leads to one of `nodes`."""
        starts = self._follow_back(nodes, steps)
        return max((self._starts_at(site, node) for node in starts), default=MatchLevel.NONE)

    def _follow_back(self, nodes: list[int], steps: tuple[PlaceStep, ...]) -> list[int]:
        """Return the objects from which these steps lead to one of `nodes`."""
        for step in reversed(steps):
            nodes = self._owners_by(step, [hop for node in nodes for hop in self.referrers(node)])
        return nodes

    def starts_of(self, site: StoreSite, nodes: list[int]) -> list[int]:
        """Return the objects that a site's place can start from, if it has one of `nodes`."""
        starts = self._follow_back(nodes, site.place.steps)
        return [node for node in starts if self._starts_at(site, node)]

    def _owners_by(self, step: PlaceStep, hops: list[Hop]) -> list[int]:
        """Return the owners of those hops that agree with one attribute or subscript of a place."""
        owners: list[int] = []
        for hop in hops:
            if step.is_entry:
                has_key = step.name in ("", hop.name) or hop.has_object_key
                if has_key and hop.kind in (HopKind.ENTRY, HopKind.PART):
                    owners += self.referrers.fillers(hop.owner)
            elif hop.kind in ATTRIBUTE_WAYS and step.name in (hop.name, ANY_ATTRIBUTE):
                owners.append(hop.owner)
        return list(dict.fromkeys(owners))[:MAX_OWNERS]

    def _is_start(self, site: StoreSite, hop: Hop) -> bool:
        """Tell whether a hop is the global, or the variable, that a site's place starts with."""
        graph = self._heap.graph
        if hop.name != site.place.start:
            return False
        if site.place.base == Base.GLOBAL:
            is_module = graph.has_trait(hop.owner, Trait.MODULE)
            is_other = is_module and graph.label(hop.owner) != (site.scope.module or "__main__")
            return hop.kind is HopKind.GLOBAL and not is_other
        if hop.kind is not HopKind.VARIABLE or site.place.base not in (Base.LOCAL, Base.PARAMETER):
            return False
        function, file, _ = self._heap.graph.position(hop.owner)
        if graph.has_trait(hop.owner, Trait.FUNCTION):  # a closure, which shares it with others
            outermost = function.partition(".<locals>")[0]
            return site.scope.qualified_name.partition(".<locals>")[0] == outermost
        is_in_file = not site.scope.module or site.scope.file.rpartition("/")[2] == file
        return function == site.scope.qualified_name and is_in_file

    def _starts_at(self, site: StoreSite, node: int) -> MatchLevel:
        """Rate how surely the first name of a site's place refers to `node`."""
        heap, hops = self._heap, self.referrers(node)
        if site.place.base == Base.SELF:
            return self._is_self(site, node)
        if site.place.base == Base.CONSTRUCTOR:
            names = [name.rpartition(".")[2] for name in class_names(heap, node)]
            return MatchLevel.SURE if site.place.start in names else MatchLevel.NONE
        if any(self._is_start(site, hop) for hop in hops):
            return MatchLevel.SURE
        if (
            site.place.base == Base.PARAMETER
            and site.scope.qualified_name in self.functions_with_default(node)
        ):
            return MatchLevel.SURE
        if site.place.base == Base.GLOBAL:
            named = self._global(site.scope.module or "__main__", site.place.start)
            if node in named:
                return MatchLevel.SURE
            # A loop's variable has since been rebound, but to an object of the same kind.
            if len(named) and heap.graph.type_of(named[0]) != heap.graph.type_of(node):
                return MatchLevel.NONE
        has_name = any(step.name not in ("", ANY_ATTRIBUTE) for step in site.place.steps)
        return MatchLevel.BY_NAME if has_name else MatchLevel.NONE

    def _global(self, module: str, name: str) -> Array:
        heap = self._heap
        find = partial(follow, heap.graph, heap.modules_named(module), [name])
        return heap.remembered(("global", module, name), find)

    def _is_self(self, site: StoreSite, node: int) -> MatchLevel:
        """Rate how surely `node` is the `self` of the method that a site is in."""
        names = class_names(self._heap, node)
        if any(f"{site.scope.qualified_name}.".startswith(f"{name}.") for name in names):
            return MatchLevel.SURE
        # A subclass's method can reach the attribute of a base, and a function can be patched in.
        is_possible = self._heap.graph.has_trait(node, Trait.CLASS) and len(site.place.steps) > 1
        is_loose = site.scope.qualified_name.rpartition(".<locals>.")[2] == site.function.name
        is_closure = any(hop.name == site.place.start for hop in self.referrers(node))
        is_patched = is_loose and ("." not in site.scope.qualified_name or is_closure)
        return MatchLevel.BY_NAME if is_possible or is_patched else MatchLevel.NONE

    def functions_with_default(self, node: int) -> list[str]:
        """List the qualified names of the functions that have a node as a default argument."""
        tuples = [hop.owner for hop in self.referrers(node) if hop.kind is HopKind.ENTRY]
        hops = [hop for each in tuples[:MAX_OWNERS] for hop in self.referrers(each)]
        return [self._heap.graph.label(hop.owner) for hop in hops if hop.name in DEFAULTS]
