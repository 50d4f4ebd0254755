"""Picks the lines that may have stored a reference, likeliest first."""

from functools import partial
from typing import NamedTuple

from heapgraph._wording import printable
from heapgraph.analysis.index.authorship import class_names
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.source.callers import CallerSearch
from heapgraph.analysis.source.hops import Hop, HopKind, hop_of, users_positions
from heapgraph.analysis.source.matching import NUMBERS, MatchLevel, SiteMatcher
from heapgraph.analysis.source.places import ANY_ATTRIBUTE, PlaceStep, StoreSite
from heapgraph.analysis.source.registrations import RegistrationSearch
from heapgraph.analysis.source.sites import (
    MAX_LINES,
    StoreSiteIndex,
    count_lines,
    fewest_lines,
    is_standard,
)
from heapgraph.graph.labels import Position
from heapgraph.graph.schema import (
    CONSTANT_VALUE,
    COUNTED_VALUE,
    EMPTY_VALUE,
    Base,
    Storing,
    Trait,
)
from heapgraph.graph.search import ids

MAX_NESTING = 4  # of the containers between a name and an entry
MAX_CONTAINERS = 20  # at each depth of that
MAX_OWNERS = 8  # above a reference, whose packages may have stored it
MAX_PACKAGES = 2  # that use a rare name: its own, and one other
MAX_SITES = 500  # that are matched for one name


class SiteCandidate(NamedTuple):
    """A line that may have stored `target` at a hop, and how surely it matches."""

    site: StoreSite
    match: MatchLevel
    hop: Hop
    target: int


def place_of(heap: Heap, site: StoreSite) -> str:
    """Write a site as "file:line in function", with the version of an installed package."""
    package = site.function.package
    version = heap.graph.facts.packages.get(package)
    line = f"{site.function.file}:{site.line} in {site.function.name}"
    return printable(f"{line} ({package} {version})" if version else line)


def _as_lines(heap: Heap, sites: list[StoreSite]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(place_of(heap, site) for site in sites))[:MAX_LINES]


def _search(heap: Heap, edge: int) -> list[SiteCandidate]:
    if not len(heap.graph.functions) + len(heap.graph.store_sites):
        return []
    return heap.remembered(("sites", edge), lambda: _SiteSearch(heap).candidates(edge))


def sites_that_stored(heap: Heap, edge: int) -> list[StoreSite]:
    """Find the sites that may have stored an edge's reference, likeliest first."""
    return [each.site for each in _search(heap, edge)]


def sites_that_filled(heap: Heap, container: int) -> list[StoreSite]:
    """Find the sites that add to a container, or to the object in C that it is inside of."""
    search, edge = _SiteSearch(heap), int(heap.via[container])
    found = search.fills(container, container)
    if not found and edge >= 0 and (hop := hop_of(heap, edge)).kind is HopKind.OTHER:
        found = search.fills(hop.owner, container)
    return [each.site for each in found]


def lines_that_stored(heap: Heap, edge: int) -> tuple[str, ...]:
    """Return up to three lines that may have stored an edge's reference, likeliest first."""
    return _as_lines(heap, sites_that_stored(heap, edge))


def sites_that_called(heap: Heap, edge: int) -> list[StoreSite]:
    """Find the calls that led to the likeliest line that stored an edge's reference."""
    if not (found := _search(heap, edge)):
        return []
    site, _, hop, target = found[0]
    search = CallerSearch(heap, SiteMatcher(heap))
    if site.how is not Storing.CALL:
        callers = search.callers(site, hop, target)
    elif not site.value.called:  # the decorator of a cached function
        callers = fewest_lines(heap, search.calls_of(site.function, []))
    else:
        callers = []
    own = lines_that_stored(heap, edge)
    return [each for each in callers if place_of(heap, each) not in own]


def lines_that_called(heap: Heap, edge: int) -> tuple[str, ...]:
    """Return up to three calls that led to the likeliest line that stored an edge's reference."""
    return _as_lines(heap, sites_that_called(heap, edge))


class _SiteSearch:
    """Finds and ranks the lines that may have stored a reference."""

    def __init__(self, heap: Heap) -> None:
        self._heap, self._graph = heap, heap.graph
        self._sites, self._matcher = heap.derived(StoreSiteIndex), SiteMatcher(heap)
        self._registrations = RegistrationSearch(heap, self._matcher)

    def candidates(self, edge: int) -> list[SiteCandidate]:
        """List the sites that stored an edge, then those that stored the container it came with."""
        heap, graph = self._heap, self._graph
        hops, target = self._matcher.referrers.of(edge), int(graph.indices[edge])
        found = self._own_candidates(edge, hops, self._stores(hops, target))
        if self._registrations.is_set_through_key(edge):  # so its container never came with it
            return found
        if not found and hops[0].kind is HopKind.ENTRY and graph.length_of(target) > 0:
            # A defaultdict makes a container for the line that adds to it.
            for inner in graph.edges_of(ids(target))[-1:].tolist():
                below = self._matcher.referrers.of(inner)
                found = self._own_candidates(
                    inner, below, self._stores(below, int(graph.indices[inner]))
                )
        for depth in range(MAX_NESTING):
            if not found and hops[0].kind is HopKind.OTHER:  # as a queue in C keeps its items
                return self.fills(hops[0].owner, target)
            is_entry = hops[0].kind is HopKind.ENTRY and (edge := int(heap.via[hops[0].owner])) >= 0
            if not is_entry or (found and depth):
                break
            target, hops = hops[0].owner, self._matcher.referrers.of(edge)
            if found:
                sites = self._namesakes(hops[0], target)
                whole = self._matching(sites, hops, target, is_filled=True)
                whole = [e for e in whole if e.site.function.package not in heap.known_packages]
                found += self._likeliest(list(filter(_is_replacement, whole)), hops)
            else:
                found = self._own_candidates(edge, hops, self._stores(hops, target, is_filled=True))
        return found

    def fills(self, container: int, target: int) -> list[SiteCandidate]:
        """List the sites that add to a container, without regard to what they add."""
        hops = [Hop(container, HopKind.ENTRY, "")]
        sites = list(map(_of_any_value, self._namesakes(hops[0], target)))
        found = self._matching(sites, hops, target, is_filled=False)
        found = [each for each in found if not is_standard(self._heap, each.site.function)]
        return self._likeliest(found, hops)

    def _own_candidates(
        self, edge: int, hops: list[Hop], stores: list[SiteCandidate]
    ) -> list[SiteCandidate]:
        """Choose among the stores of one edge and the calls that have a library make it.

        Such a call stands for the library's own store. So does the call of any function of the
        standard library, whose lines are never the ones to change.
        """
        heap, target = self._heap, int(self._graph.indices[edge])
        calls = [SiteCandidate(*each, hops[0], target) for each in self._registrations.calls(edge)]
        calls = [each for each in calls if not is_standard(heap, each.site.function)]
        users = [each for each in stores if each.site.function.package not in heap.libraries]
        if calls and (found := self._likeliest(users + calls, hops)):
            return found
        standard = [each for each in stores if is_standard(heap, each.site.function)]
        if found := self._likeliest([each for each in stores if each not in standard], hops):
            return found
        for each in self._likeliest(standard, hops)[:1]:
            callers = CallerSearch(heap, self._matcher).callers(each.site, each.hop, target)
            found = [each._replace(site=s) for s in callers if not is_standard(heap, s.function)]
        return found

    def _likeliest(self, found: list[SiteCandidate], hops: list[Hop]) -> list[SiteCandidate]:
        """Discard the doubtful candidates, and sort the others, likeliest first."""
        # What dynamo has compiled runs as other code, so it can look as if it never ran.
        if any(each.site.function.has_run and not _is_placeholder(each.site) for each in found):
            found = [each for each in found if each.site.function.has_run]
        sure = [each for each in found if each.match is MatchLevel.SURE]
        if all(_is_placeholder(each.site) for each in sure):
            named = {each.site: each for each in found if each.match is MatchLevel.BY_NAME}
            sites = list(named)
            if count_lines(sites) > MAX_LINES:
                sites = [site for site in sites if not _runs_once(site)]
            sure += [named[site] for site in fewest_lines(self._heap, sites)]
        return sorted(sure, key=lambda each: self._rank(each.site, hops, each.target))

    def _stores(
        self, hops: list[Hop], target: int, *, is_filled: bool = False
    ) -> list[SiteCandidate]:
        """Find the assignments and appends that could have put `target` at one of these hops.

        A line that computes the attribute's name counts only if no line spells it out.
        """
        found = self._matching(self._namesakes(hops[0], target), hops, target, is_filled=is_filled)
        if not all(_sets_any_attribute(each.site) for each in found):
            return found
        sites = self._sites.by_computed_name(lambda _: True)[:MAX_SITES]
        return self._matching(sites, hops, target, is_filled=is_filled)

    def _matching(
        self, sites: list[StoreSite], hops: list[Hop], target: int, *, is_filled: bool
    ) -> list[SiteCandidate]:
        """Return those of some sites that agree with the heap about `target` at one of the hops."""
        found = []
        for site in map(_of_any_value, sites) if hops[0].is_key else sites:
            if self._matcher.can_be(site.value, target) and not (
                is_filled and site.value.kind == EMPTY_VALUE
            ):
                match = max(self._matcher.match_reference(site, hop) for hop in hops)
                if match is MatchLevel.BY_NAME and not self._is_related(site, hops[0], target):
                    continue
                if match and self._has_run(site, hops):
                    found.append(SiteCandidate(site, match, hops[0], target))
        return [each for each in found if not _sets_any_attribute(each.site)] or found

    def _is_related(self, site: StoreSite, hop: Hop, target: int) -> bool:
        """Tell whether a site that matches only by its names is likely to be about a reference.

        Among thousands of functions, some use any common name. So the site must use a rare name,
        or be of the user's, or of a program that has an object on the reference's path.
        """
        name, is_own = site.place.last_name, self._is_program(site.function.package, hop, target)
        if is_own or name in (ANY_ATTRIBUTE, "self", "cls") or name.startswith("__"):
            return is_own
        return len({each.package for each in self._sites.code.mentioning(name)}) <= MAX_PACKAGES

    def _is_program(self, package: str, hop: Hop, target: int) -> bool:
        """Tell whether a package is the user's, or a program with an object near a reference."""
        heap = self._heap
        if package not in heap.libraries or package in heap.known_packages:
            return package not in heap.libraries
        key = ("packages", hop.owner, target)
        return package in heap.remembered(key, lambda: self._packages_around(hop, target))

    def _packages_around(self, hop: Hop, target: int) -> set[str]:
        """Return the packages that define a reference's target, its owner, and what leads there."""
        heap, graph, nodes = self._heap, self._graph, [target, hop.owner]
        while len(nodes) < MAX_OWNERS and heap.via[nodes[-1]] >= 0:
            nodes.append(int(heap.sources[heap.via[nodes[-1]]]))
        is_module = graph.has_trait(ids(*nodes), Trait.MODULE).tolist()
        names = (
            graph.label(n) if is_it else graph.type_module(n)
            for n, is_it in zip(nodes, is_module, strict=True)
        )
        return {name.partition(".")[0] for name in names}

    def _namesakes(self, hop: Hop, target: int) -> list[StoreSite]:
        """Find the sites whose last name is a hop's, or that of a container around it.

        The program's own sites that compute a name are among them.
        """
        matcher, hops, names, functions = self._matcher, [hop], set[str](), set[str]()
        for _ in range(MAX_NESTING + 1):
            names |= {each.name for each in hops if each.kind is not HopKind.ENTRY}
            owners = [each.owner for each in hops if each.kind in (HopKind.ENTRY, HopKind.PART)]
            owners = list(dict.fromkeys(owners))[:MAX_CONTAINERS]
            functions.update(name for n in owners for name in matcher.functions_with_default(n))
            owners = [filler for owner in owners for filler in matcher.referrers.fillers(owner)]
            hops = [above for owner in owners for above in matcher.referrers(owner)]
        is_program = partial(self._is_program, hop=hop, target=target)
        found = self._sites.by_computed_name(is_program)[:MAX_SITES]
        found += [site for name in sorted(names) for site in self._sites.named(name)[:MAX_SITES]]
        if hop.kind in (HopKind.ENTRY, HopKind.PART):  # the container may be of a subclass
            fillers = matcher.referrers.fillers(hop.owner)
            found += self._sites.into_self([n for f in fillers for n in class_names(self._heap, f)])
        return found + [s for name in sorted(functions) for s in self._sites.into_parameters(name)]

    def _current_line(self, site: StoreSite, hops: list[Hop]) -> int:
        """Return the current line in the one run of a site's code, or 0 if there may be others."""
        positions = self._heap.derived(_running_scripts)
        if not site.place.steps and site.place.base == Base.LOCAL:
            positions = [self._heap.graph.position(hop.owner) for hop in hops]
        file = site.function.file.rpartition("/")[2]
        own = (p for p in positions if p.file == file and p.function == site.scope.qualified_name)
        return next((p.line for p in own if p.function.endswith(site.function.name)), 0)

    def _has_run(self, site: StoreSite, hops: list[Hop]) -> bool:
        """Tell whether execution may already have passed a site's line."""
        line = self._current_line(site, hops)
        return not line or site.line <= line or 0 < site.loop_line <= line

    def _rank(self, site: StoreSite, hops: list[Hop], target: int) -> tuple[object, ...]:
        """Return a sort key that is lowest for the site likeliest to have stored `target`."""
        makers = [site.value.called, *(value.maker for _, value in site.arguments)]
        is_made_here = self._graph.type_name(target).rpartition(".")[2] in makers
        has_key = bool(
            site.place.steps and site.place.steps[-1].is_entry and site.place.steps[-1].name
        )
        line = self._current_line(site, hops)
        return (
            not site.function.has_run and _is_placeholder(site),
            _is_placeholder(site) and self._graph.length_of(target) != 0,
            site.function.package in self._heap.libraries,
            site.place.base == Base.CONSTRUCTOR,  # which may have made another instance
            site.value.kind == COUNTED_VALUE and self._graph.type_name(target) not in NUMBERS,
            site.how != Storing.ACCUMULATE or bool(line and not site.loop_line),
            not has_key,
            site.in_handler,
            not is_made_here,
            site.function.name == "__init__",
            _runs_once(site) and (not line or site.how != Storing.ASSIGN),
            0 < line <= site.line,  # it has run only in an earlier round of its loop
            _cell_order(self._heap, site.function.file),
            -site.line,
        )


def _running_scripts(heap: Heap) -> list[Position]:
    """List the current positions of the user's frames that are running a module's top level."""
    return [each for each in users_positions(heap) if each.function == "<module>"]


def _of_any_value(site: StoreSite) -> StoreSite:
    """Forget what kind of value a line stores, where it is asked what else the line keeps."""
    return site._replace(value=site.value._replace(kind="", called=""))


def _is_replacement(candidate: SiteCandidate) -> bool:
    """Tell whether a line surely replaces an earlier container with one from elsewhere."""
    site, match, *_ = candidate
    is_local = site.place.base == Base.LOCAL and not site.place.steps
    is_first = is_local or site.function.name in ("__init__", "<module>")
    return (
        match is MatchLevel.SURE
        and bool(site.function.has_run)
        and not (site.value.kind or site.value.called)
        and not is_first
    )


def _sets_any_attribute(site: StoreSite) -> bool:
    """Tell whether a line sets an attribute whose name is computed."""
    return site.place.steps[-1:] == (PlaceStep(False, ANY_ATTRIBUTE),)


def _runs_once(site: StoreSite) -> bool:
    """Tell whether a line is at a module's top level and outside any loop."""
    return site.function.name == "<module>" and not site.loop_line


def _is_placeholder(site: StoreSite) -> bool:
    """Tell whether a line stores only a constant or an empty container."""
    return site.value.kind in (CONSTANT_VALUE, EMPTY_VALUE)


def _cell_order(heap: Heap, file: str) -> tuple[int, str]:
    """Return a sort key for a file name that puts a notebook's later cells first."""
    cell = next(filter(None, (each.fullmatch(file) for each in heap.rules.cell_files)), None)
    return (-int(cell[1]), "") if cell else (0, file)
