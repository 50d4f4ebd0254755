"""Finds the calls that have made a library keep a reference, such as a hook or a cached result."""

import re

from heapgraph.analysis.index.authorship import class_names, field_of, unwrapped
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.keepers import keeper_of
from heapgraph.analysis.index.naming import edge_text
from heapgraph.analysis.index.steps import step_ending_in
from heapgraph.analysis.source.hops import HopKind, hop_of
from heapgraph.analysis.source.interpreter import RAISE
from heapgraph.analysis.source.matching import MatchLevel, SiteMatcher
from heapgraph.analysis.source.places import NOWHERE, SiteValue, StoreSite
from heapgraph.analysis.source.sites import StoreSiteIndex
from heapgraph.graph.places import follow
from heapgraph.graph.schema import ALL_KINDS, DICT_KEY, Kind, Storing, Trait
from heapgraph.graph.search import ids

MAX_CALLS = 500  # that are matched for one name
MAX_CACHE_DEPTH = 4  # references from a cached function to what is in one of its keys or results
MAX_FRAMES = 30
MAX_DECORATORS = 3  # above that of the cache

Matches = list[tuple[StoreSite, MatchLevel]]


def _first_string(call: StoreSite) -> str:
    """Return a call's first argument if that is a known string: a literal, or `__name__`."""
    first = next((value for _, value in call.arguments), SiteValue())
    return (
        call.function.module
        if first.place.last_name == "__name__" and not first.place.steps
        else first.key
    )


class RegistrationSearch:
    """Finds the line that registered a reference with a library, by the libraries' tables."""

    def __init__(self, heap: Heap, matcher: SiteMatcher) -> None:
        self._heap, self._graph, self._matcher = heap, heap.graph, matcher
        self._sites = heap.derived(StoreSiteIndex)

    def calls(self, edge: int) -> Matches:
        """Return the lines that may have had a library keep an edge, and how surely each has."""
        searches = (
            self._of_keeper,
            self._of_interpreter,
            self._of_key,
            self._of_cache,
            self._of_traceback,
        )
        return next(filter(None, (search(edge) for search in searches)), [])

    def _passes(self, call: StoreSite, edge: int) -> bool:
        """Tell whether a call names, makes or stands beside the callable that an edge keeps."""
        kept = int(self._graph.indices[edge])
        function, kind = unwrapped(self._heap, kept), self._graph.type_name(kept).rpartition(".")[2]
        if any(value.maker == kind for _, value in call.arguments):  # such as a partial
            return True
        if not self._graph.has_trait(function, Trait.FUNCTION):
            return False
        name = self._graph.label(function)
        passed = [value.place.last_name for _, value in call.arguments]
        is_inner = name.startswith(f"{call.scope.qualified_name}.<locals>")
        return is_inner or (name.rpartition(".")[2] in passed and self._is_near(call, name))

    def _is_near(self, call: StoreSite, qualified_name: str) -> bool:
        """Tell whether a call can mean this function by its bare name, and not a namesake."""
        named = self._sites.code.named(qualified_name.rpartition(".")[2])
        owner = qualified_name.rpartition(".")[0]
        if owner and len(named) > 1:
            return call.function.qualified_name.startswith(f"{owner}.")
        files = {each.file for each in named if each.qualified_name == qualified_name}
        return len(named) <= 1 or call.function.file in files

    def _of_keeper(self, edge: int) -> Matches:
        """Find the calls that fill a library's known container, such as its dict of hooks."""
        if (kept := keeper_of(self._heap, edge)) is None:
            return []
        # A private object does the keeping for the one that was called, as a trainer's loop does.
        hops = self._matcher.referrers(kept.owner) if kept.keeper.owner.startswith("_") else []
        owners = [kept.owner, *(hop.owner for hop in hops if hop.kind is HopKind.ATTRIBUTE)]
        found, key = [], hop_of(self._heap, edge)
        for name in kept.keeper.filled_by:
            for site in self._sites.calls(name)[:MAX_CALLS]:
                named = _first_string(site) if key.kind is HopKind.ENTRY and key.name else ""
                if named and named != key.name:
                    continue
                match = max(self._matcher.match_object(site, owner) for owner in owners)
                if site.function.name in kept.keeper.filled_by:  # the library calls itself
                    continue
                if named or self._passes(site, edge):
                    match = MatchLevel.SURE
                if match or name not in self._heap.rules.common_methods:
                    found.append((site, max(match, MatchLevel.BY_NAME)))
        return found

    def _of_interpreter(self, edge: int) -> Matches:
        """Find the calls that register a callback with the interpreter, as `atexit.register`."""
        heap = self._heap
        above = int(heap.via[heap.sources[edge]])
        edges = [edge, *step_ending_in(heap, edge), *([above] if above >= 0 else [])]
        names = [edge_text(heap, each) for each in edges if self._graph.kind(each) == Kind.INTERNAL]
        return [
            (site, MatchLevel.SURE if self._passes(site, edge) else MatchLevel.BY_NAME)
            for pattern, module, function in heap.rules.registrations
            if any(re.fullmatch(pattern, name) for name in names)
            for site in self._sites.calls(function)
            if site.place.last_name == module
        ]

    def is_set_through_key(self, edge: int) -> bool:
        """Tell whether an entry can be stored only by a method of its key, as a context's can."""
        if not edge or self._graph.names[edge - 1] != DICT_KEY:
            return False
        kind = self._graph.type_name(int(self._graph.indices[edge - 1])).rpartition(".")[2]
        return kind in dict(self._heap.rules.key_setters)

    def _of_key(self, edge: int) -> Matches:
        """Find the calls that store an entry through its key, as `ContextVar.set` does."""
        if not edge or self._graph.names[edge - 1] != DICT_KEY:
            return []
        key = int(self._graph.indices[edge - 1])  # a key's edge comes before its value's
        calls = [site for name in self._setters(key) for site in self._sites.calls(name)]
        matches = [(site, self._matcher.match_object(site, key)) for site in calls[:MAX_CALLS]]
        if found := [(site, match) for site, match in matches if match]:
            return found
        # What had the key is gone. If a function makes such keys, that is where they pile up.
        kind = self._graph.type_name(key).rpartition(".")[2]
        makers = self._sites.calls(kind) if self.is_set_through_key(edge) else []
        return [(site, MatchLevel.BY_NAME) for site in makers if site.function.name != "<module>"]

    def _of_traceback(self, edge: int) -> Matches:
        """Find the lines that raise a stored exception, each time with a longer traceback."""
        if edge_text(self._heap, edge) != "__traceback__":
            return []
        error, code = int(self._heap.sources[edge]), self._sites.code
        names = {hop.name for hop in self._matcher.referrers(error) if hop.name}
        sites = (
            s for name in sorted(names) for f in code.mentioning(name) for s in code.sites_of(f)
        )
        passed = self._functions_in_traceback(int(self._graph.indices[edge]))
        raises = (
            s for s in sites if s.value.called == RAISE and s.function.qualified_name in passed
        )
        matches = [(site, self._matcher.match_object(site, error)) for site in raises]
        return [(site, match) for site, match in matches if match is MatchLevel.SURE]

    def _functions_in_traceback(self, traceback: int) -> set[str]:
        """Return the qualified names of the functions of a traceback's first frames."""
        names, node = set[str](), ids(traceback)
        for _ in range(MAX_FRAMES):
            frames = follow(self._graph, node, ["tb_frame"]).tolist()
            names.update(self._graph.position(frame).function for frame in frames)
            node = follow(self._graph, node, ["tb_next"])
        return names

    def _setters(self, key: int) -> list[str]:
        """List the methods of an object that store a value which they are given, under `self`."""
        classes, code = class_names(self._heap, key), self._sites.code
        bare = [name.rpartition(".")[2] for name in classes]
        known = [name for kind, name in self._heap.rules.key_setters if kind in bare]
        methods = (method for each in classes for method in code.methods_of(each) if method.has_run)
        return known + [
            method.name
            for method in methods
            if any(
                site.value.parameters and site.place.steps[-1].parameter == "self"
                for site in code.sites_of(method)
                if site.place.steps
            )
        ]

    def cached_function(self, edge: int) -> int | None:
        """Return the caching wrapper, such as an `lru_cache`, that an edge is an entry of."""
        heap = self._heap
        for _ in range(MAX_CACHE_DEPTH):
            node = int(heap.sources[edge])
            if self._graph.type_name(node).rpartition(".")[2] in heap.rules.caching_wrappers:
                return node
            is_inside = self._graph.has_trait(node, Trait.CONTAINER | Trait.PLUMBING)
            if not is_inside or (edge := int(heap.via[node])) < 0:
                break
        return None

    def _of_cache(self, edge: int) -> Matches:
        """Find the decorator of the cached function that keeps an edge, or else its calls."""
        if (wrapper := self.cached_function(edge)) is None:
            return []
        function = field_of(self._heap, wrapper, "__wrapped__", among=ALL_KINDS)
        function = unwrapped(self._heap, wrapper) if function is None else function
        qualified_name, hops = self._graph.label(function), self._matcher.referrers(wrapper)
        name, decorators = qualified_name.rpartition(".")[2], 0
        # A function's first line is that of its first decorator, such as `@property`.
        while decorators < MAX_DECORATORS and hops and self._is_descriptor(hops[0].owner):
            hops, decorators = self._matcher.referrers(hops[0].owner), decorators + 1
        if hops and name not in (hop.name for hop in hops):  # it was wrapped by a plain call
            stores = [site for site in self._sites.named(hops[0].name) if site.value.called == ""]
            sure = [s for s in stores if self._matcher.match_reference(s, hops[0])]
            return [(site, MatchLevel.SURE) for site in sure or self._sites.calls(hops[0].name)]
        defined = [f for f in self._sites.code.named(name) if f.qualified_name == qualified_name]
        return [
            (
                StoreSite(NOWHERE, Storing.CALL, SiteValue(), f.line + decorators, f, f),
                MatchLevel.BY_NAME,
            )
            for f in defined
        ]

    def _is_descriptor(self, node: int) -> bool:
        return self._graph.type_name(node) in ("property", "classmethod", "staticmethod")
