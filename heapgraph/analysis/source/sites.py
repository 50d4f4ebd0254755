"""Finds the store sites that have a name in common with a reference.

A container that is passed to a function, or returned by one, is followed across that one call.
"""

import sys
from collections.abc import Callable, Iterator

from heapgraph._guard import Hidden
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.source.code import CodeIndex
from heapgraph.analysis.source.interpreter import SELVES, SETS_BY_NAME
from heapgraph.analysis.source.places import (
    ANY_ATTRIBUTE,
    Place,
    SiteValue,
    StoredFunction,
    StoreSite,
)
from heapgraph.analysis.source.saved_sites import SavedSites
from heapgraph.graph.schema import Base, Storing

SETTERS = ("setattr", *sorted(SETS_BY_NAME))
MAX_LINES = 3  # that are given for one reference
MAX_USERS = 200  # functions that are searched for stores through one getter
MAX_NAMESAKES = 3  # functions of one name; of more, a call says too little about which it means


def argument_for(call: StoreSite, parameters: list[str], parameter: str) -> SiteValue | None:
    """Return what a call passes for one of a function's `parameters`, or None if it is not seen."""
    positional = [name for name in parameters if name not in SELVES]
    labels = (parameter, positional.index(parameter) if parameter in positional else -1)
    return next((value for label, value in call.arguments if label in labels), None)


def is_standard(heap: Heap, function: StoredFunction) -> bool:
    """Tell whether a function is of the standard library, whose lines nobody can change."""
    return function.package in sys.stdlib_module_names and function.package in heap.libraries


def count_lines(sites: list[StoreSite]) -> int:
    return len({(site.function.file, site.line) for site in sites})


def fewest_lines(heap: Heap, sites: list[StoreSite]) -> list[StoreSite]:
    """Sort equally likely sites, the user's first. Too many to show are a guess, and give none."""
    users = [site for site in sites if site.function.package not in heap.libraries]
    for chosen in (sites, users):
        if count_lines(chosen) <= MAX_LINES:
            return sorted(chosen, key=lambda site: site.function.package in heap.libraries)
    return []


def _is_store(site: StoreSite) -> bool:
    return site.how is not Storing.CALL and site.place.base is not Base.RESULT


class StoreSiteIndex(Hidden):
    """The store sites of a graph, which are worked out as they are asked for."""

    def __init__(self, heap: Heap) -> None:
        self.code, self._saved = CodeIndex(heap), SavedSites(heap.graph)
        self._named: dict[str, list[StoreSite]] = {}
        self._computed: dict[StoredFunction, list[StoreSite]] = {}
        self._fillers: dict[str, list[StoredFunction]] = {}

    def named(self, name: str) -> list[StoreSite]:
        """Return the stores whose place has this name last."""
        if name not in self._named:
            functions = self.code.mentioning(name)
            sites = dict.fromkeys(s for each in functions for s in self._stores_by(each, name))
            self._named[name] = [*sites, *self._saved.named(name)]
        return self._named[name]

    def by_computed_name(self, is_wanted: Callable[[str], bool]) -> list[StoreSite]:
        """Return the stores under a computed name, as by `setattr`, of the wanted packages.

        Those of all packages take long to work out.
        """
        setters = dict.fromkeys(f for name in SETTERS for f in self.code.mentioning(name))
        setters = {each: None for each in setters if is_wanted(each.package)}
        for each in setters.keys() - self._computed.keys():
            self._computed[each] = list(self._stores_by(each, ANY_ATTRIBUTE))
        sites = dict.fromkeys(site for each in setters for site in self._computed[each])
        saved = self._saved.named(ANY_ATTRIBUTE)
        return [*sites, *(site for site in saved if is_wanted(site.function.package))]

    def into_self(self, classes: list[str]) -> list[StoreSite]:
        """Return the stores that the methods of these classes make into their own entries."""
        methods = (method for each in classes for method in self.code.methods_of(each))
        sites = (site for method in methods for site in self.code.sites_of(method))
        own = [site for site in sites if _is_store(site) and site.place.last_name == "self"]
        return own + self._saved.named("self")

    def into_parameters(self, function: str) -> list[StoreSite]:
        """Return the stores that a function, by its qualified name, makes into a parameter."""
        named = self.code.named(function.rpartition(".")[2])
        sites = (s for f in named if f.qualified_name == function for s in self.code.sites_of(f))
        own = [site for site in sites if _is_store(site) and site.place.base is Base.PARAMETER]
        return own + self._saved.into_parameters(function)

    def calls(self, name: str) -> list[StoreSite]:
        """Return every call of a function or a method of this name."""
        return self.code.calls(name) + self._saved.calls(name)

    def _stores_by(self, function: StoredFunction, name: str) -> Iterator[StoreSite]:
        """Yield a function's stores under a name: its own, its callees', and for its callers."""
        for site in self.code.sites_of(function):
            if _is_store(site) and site.place.last_name == name:
                yield site
            passed = (value.place for _, value in site.arguments)
            if any(place.last_name == name for place in (site.place, *passed)):
                yield from (each for each in self._linked(site) if each.place.last_name == name)
        if any(site.place.last_name == name for site in self._fills(function)):
            for caller in self.code.mentioning(function.name):
                sites = (s for s in self.code.sites_of(caller) if s.value.called == function.name)
                linked = (each for site in sites for each in self._linked(site))
                yield from (each for each in linked if each.place.last_name == name)
        for place in self.code.returned_by(function):
            if place.last_name == name and place.base in (Base.SELF, Base.GLOBAL):
                yield from self._stores_through(function, place)

    def _stores_through(self, getter: StoredFunction, returned: Place) -> Iterator[StoreSite]:
        """Yield the stores into the entries of what a function or a property returns."""
        is_only_one = sum(each.has_run for each in self.code.named(getter.name)) <= 1
        for user in self.code.mentioning(getter.name)[:MAX_USERS]:
            if not is_only_one and user.file != getter.file:
                continue
            for site in filter(_is_store, self.code.sites_of(user)):
                steps = site.place.steps
                named = [at for at, step in enumerate(steps) if not step.is_entry]
                start = named[-1] + 1 if named else 0
                source = steps[start - 1].name if named else site.maker
                if source == getter.name and steps[start:]:
                    yield site._replace(place=returned.then(*steps[start:]), scope=getter)

    def _fills(self, function: StoredFunction) -> list[StoreSite]:
        """Return a function's stores into its parameters or its result, which callers can see."""
        return [
            site
            for site in self.code.sites_of(function)
            if site.place.base in (Base.PARAMETER, Base.RESULT) and site.place.steps
            if site.how is not Storing.CALL
        ]

    def _callees(self, site: StoreSite) -> list[StoredFunction]:
        """Return the functions that a site may call, and that fill a container for their caller."""
        name = site.value.called
        if name not in self._fillers:
            self._fillers[name] = [each for each in self.code.named(name) if self._fills(each)]
        callees = self._fillers[name]
        near = [each for each in callees if each.package == site.function.package]
        callees = near or callees
        return callees if len(callees) <= MAX_NAMESAKES else []

    def _linked(self, site: StoreSite) -> Iterator[StoreSite]:
        """Yield the stores that a callee makes into a site's arguments or result, in its terms."""
        for callee in self._callees(site) if site.value.called else ():
            for fill in self._fills(callee):
                if fill.place.base is Base.RESULT:
                    container = site.place if _is_store(site) else None
                else:
                    passed = argument_for(site, self.code.parameters_of(callee), fill.place.start)
                    container = None if passed is None else passed.place
                if container is not None and container.last_name:
                    yield fill._replace(place=container.then(*fill.place.steps), scope=site.scope)
