"""Picks the lines that may have stored a reference, likeliest first."""

from functools import cached_property
from typing import NamedTuple

from heapgraph._wording import printable
from heapgraph.analysis.index.classes import unwrapped
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.keepers import keeper_of
from heapgraph.analysis.source.hops import Hop, Position, Way, position_of, users_positions
from heapgraph.analysis.source.matching import Match, Matcher
from heapgraph.analysis.source.sites import ANY_ATTRIBUTE, Site, Sites
from heapgraph.graph.schema import (
    CONSTANT_VALUE,
    COUNTED_VALUE,
    EMPTY_VALUE,
    NUMBER_VALUE,
    Base,
    Storing,
    Trait,
)
from heapgraph.graph.search import ids

MOST_LINES = 3
MOST_NESTING = 4  # of the containers between a name and an entry
MOST_CONTAINERS = 20  # at each depth of that
MOST_SITES = 500  # that are matched for one name
COMMON_METHODS = {"update", "predict"}  # a call of which, on an unknown object, says nothing
NUMBERS = {"int", "float", "bool", "complex"}
RESULT_TYPES = {  # what a value can be, by the column VALUE
    CONSTANT_VALUE: {*NUMBERS, "str", "bytes", "tuple", "frozenset", "NoneType", "ellipsis"},
    **{name: {name} for name in ("list", "tuple", "set", "dict", "str")},
    NUMBER_VALUE: NUMBERS,
    "tolist()": {*NUMBERS, "list"},
    "numpy()": {"ndarray"},
    "str()": {"str"},
    "repr()": {"str"},
}


class Candidate(NamedTuple):
    site: Site
    match: Match


def lines_that_stored(heap: Heap, edge: int) -> tuple[str, ...]:
    """Up to three of "file:line in function"."""
    lines = (
        f"{site.file}:{site.line} in {site.function}" for site in sites_that_stored(heap, edge)
    )
    return tuple(printable(line) for line in list(dict.fromkeys(lines))[:MOST_LINES])


def sites_that_stored(heap: Heap, edge: int) -> list[Site]:
    """The sites that may have stored the reference of which an edge is part, likeliest first."""
    return _Search(heap).sites(edge) if len(heap.graph.store_sites) else []


class _Search:
    def __init__(self, heap: Heap) -> None:
        self._heap, self._graph = heap, heap.graph
        self._sites, self._matcher = heap.index(Sites), Matcher(heap)

    def sites(self, edge: int) -> list[Site]:
        """Its own sites; then those of its container, which it may have come with."""
        heap, graph = self._heap, self._graph
        hops, target = self._matcher.referrers.of(edge), int(graph.indices[edge])
        found = self._likeliest(
            self._stores(hops, target) + self._calls(edge, target), hops, target
        )
        if not found and hops[0].way is Way.ENTRY and graph.length_of(target) > 0:
            # A defaultdict makes a container for the line that adds to it.
            for inner in graph.edges_of(ids(target))[-1:].tolist():
                below, item = self._matcher.referrers.of(inner), int(graph.indices[inner])
                found = self._likeliest(self._stores(below, item), below, item)
        for depth in range(MOST_NESTING):
            is_entry = hops[0].way is Way.ENTRY and (edge := int(heap.via[hops[0].owner])) >= 0
            if not is_entry or (found and depth):
                break
            target, hops = hops[0].owner, self._matcher.referrers.of(edge)
            whole = self._stores(hops, target, is_filled=True)
            whole = [each for each in whole if not found or _is_replacement(each)]
            found += self._likeliest(whole, hops, target)
        return found

    def _likeliest(self, found: list[Candidate], hops: list[Hop], target: int) -> list[Site]:
        # What dynamo has compiled runs as other code, so it can look as if it never ran.
        if any(each.site.has_run and not _is_placeholder(each.site) for each in found):
            found = [each for each in found if each.site.has_run]
        sure = [each.site for each in found if each.match is Match.SURE]
        if not sure or all(_is_placeholder(site) for site in sure):
            named = [each.site for each in found if each.match is Match.BY_NAME]
            if _line_count(named) > MOST_LINES:
                named = [site for site in named if not _runs_once(site)]
            # Many lines that merely have the name in common are a guess.
            sure += named if _line_count(named) <= MOST_LINES else []
        return sorted(sure, key=lambda site: self._rank(site, hops, target))

    def _calls(self, edge: int, target: int) -> list[Candidate]:
        """The calls that make a library keep the reference."""
        if (kept := keeper_of(self._heap, edge)) is None:
            return []
        function, found = self._graph.label(unwrapped(self._heap, target)), []
        # A private object does the keeping for the one that was called, as a trainer's loop does.
        above = [
            hop.owner for hop in self._matcher.referrers(kept.owner) if hop.way is Way.ATTRIBUTE
        ]
        owners = [kept.owner, *(above if kept.keeper.owner.startswith("_") else [])]
        for name in kept.keeper.filled_by:
            for site in self._sites.calls(name)[:MOST_SITES]:
                match = max(self._matcher.thing(site, owner) for owner in owners)
                if function.startswith(f"{site.scope}.<locals>"):
                    match = Match.SURE
                if match or name not in COMMON_METHODS:
                    found.append(Candidate(site, max(match, Match.BY_NAME)))
        return found

    def _stores(self, hops: list[Hop], target: int, *, is_filled: bool = False) -> list[Candidate]:
        found = []
        for site in self._namesakes(hops[0]):
            if self._can_store(site, target) and not (is_filled and site.value == EMPTY_VALUE):
                match = max(self._matcher.reference(site, hop) for hop in hops)
                if match and self._has_run(site, hops):
                    found.append(Candidate(site, match))
        is_exact = [each.site.steps[-1:] != [(False, ANY_ATTRIBUTE)] for each in found]
        return [each for each, exact in zip(found, is_exact, strict=True) if exact >= any(is_exact)]

    def _namesakes(self, hop: Hop) -> list[Site]:
        """The sites whose last name is the hop's, or that of a container around it."""
        matcher, hops, names, functions = self._matcher, [hop], {ANY_ATTRIBUTE}, set[str]()
        for _ in range(MOST_NESTING + 1):
            names |= {each.name for each in hops if each.way is not Way.ENTRY}
            owners = [each.owner for each in hops if each.way in (Way.ENTRY, Way.PART)]
            owners = list(dict.fromkeys(owners))[:MOST_CONTAINERS]
            functions.update(name for n in owners for name in matcher.functions_with_default(n))
            owners = [filler for owner in owners for filler in matcher.referrers.fillers(owner)]
            hops = [above for owner in owners for above in matcher.referrers(owner)]
        if hop.way in (Way.ENTRY, Way.PART):
            names |= {"self"}  # a subclass of a container
        found = [site for name in sorted(names) for site in self._sites.named(name)[:MOST_SITES]]
        return found + [s for name in sorted(functions) for s in self._sites.into_parameters(name)]

    def _can_store(self, site: Site, target: int) -> bool:
        """Whether the value in the line can be this object."""
        graph = self._graph
        if site.value == EMPTY_VALUE:
            return not graph.has_trait(target, Trait.TENSOR | Trait.ARRAY | Trait.MODEL)
        if site.value == "detach()":
            below = graph.indices[graph.edges_of(ids(target))]
            return not graph.has_trait(below, Trait.AUTOGRAD).any()
        return graph.type_name(target) in RESULT_TYPES.get(site.value, {graph.type_name(target)})

    @cached_property
    def _scripts(self) -> list[Position]:
        """Where the user's code stands that runs at the level of a module."""
        return [each for each in users_positions(self._heap) if each.function == "<module>"]

    def _current_line(self, site: Site, hops: list[Hop]) -> int:
        """The line that the one run of the site's code has reached; 0 if there may be others."""
        positions = self._scripts
        if not site.steps and site.base == Base.LOCAL:
            positions = [position_of(self._heap, hop.owner) for hop in hops]
        file = site.file.rpartition("/")[2]
        own = (p for p in positions if p.file == file and p.function == site.scope)
        return next((p.line for p in own if p.function.endswith(site.function)), 0)

    def _has_run(self, site: Site, hops: list[Hop]) -> bool:
        line = self._current_line(site, hops)
        return not line or site.line <= line or 0 < site.loop_line <= line

    def _rank(self, site: Site, hops: list[Hop], target: int) -> tuple[object, ...]:
        """Less is likelier."""
        is_made_here = site.value == f"{self._graph.type_name(target).rpartition('.')[2]}()"
        has_key = bool(site.steps and site.steps[-1].is_entry and site.steps[-1].name)
        line = self._current_line(site, hops)
        return (
            not site.has_run and _is_placeholder(site),
            _is_placeholder(site) and self._graph.length_of(target) != 0,
            site.base == Base.CONSTRUCTOR,  # which may have made another instance
            site.value == COUNTED_VALUE and self._graph.type_name(target) not in NUMBERS,
            site.how != Storing.ACCUMULATE or bool(line and not site.loop_line),
            not has_key,
            not is_made_here,
            site.function == "__init__",
            _runs_once(site) and (not line or site.how != Storing.ASSIGN),
            0 < line <= site.line,  # it has run only in an earlier round of its loop
            _cell_order(site.file),
            -site.line,
        )


def _is_replacement(candidate: Candidate) -> bool:
    """Whether a line surely puts a container from elsewhere in the place of an earlier one."""
    site, match = candidate
    is_first = site.function in ("__init__", "<module>") or (
        site.base == Base.LOCAL and not site.steps
    )
    return match is Match.SURE and bool(site.has_run) and not site.value and not is_first


def _line_count(sites: list[Site]) -> int:
    return len({(site.file, site.line) for site in sites})


def _runs_once(site: Site) -> bool:
    return site.function == "<module>" and not site.loop_line


def _is_placeholder(site: Site) -> bool:
    return site.value in (CONSTANT_VALUE, EMPTY_VALUE)


def _cell_order(file: str) -> tuple[int, str]:
    """Puts a notebook's later cells first."""
    number = file.removeprefix("In[").removesuffix("]")
    return (-int(number), "") if number.isdecimal() else (0, file)
