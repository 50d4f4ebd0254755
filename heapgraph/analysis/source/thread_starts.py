"""Finds the lines that make the threads which run a given function."""

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.source.callers import CONSTRUCTORS, MAX_DEPTH
from heapgraph.analysis.source.places import StoredFunction, StoreSite
from heapgraph.analysis.source.sites import StoreSiteIndex, fewest_lines, is_standard
from heapgraph.graph.labels import Position

STARTERS = ("Thread", "start_new_thread")  # which are passed the function
OWN_TARGET = "run"  # of a subclass of Thread


def sites_that_started(heap: Heap, entry: Position) -> list[StoreSite]:
    """Return the calls that make threads with this outermost function, or none if it is a guess.

    A package's thread is put down first to the program's call that made its object, such as a pool.
    """
    code = heap.derived(StoreSiteIndex).code
    owner, _, name = entry.function.rpartition(".")
    calls = (call for starter in STARTERS for call in code.calls(starter))
    sites = [call for call in calls if _passes(call, entry)]
    sites = sites or (code.calls(owner.rpartition(".")[2]) if owner and name == OWN_TARGET else [])
    installed: list[StoreSite] = []  # the nearest that somebody could change
    for _ in range(MAX_DEPTH):
        sites = [site for site in sites if site.function.has_run]
        if own := [site for site in sites if site.function.package not in heap.libraries]:
            own = fewest_lines(heap, own)
            makers = _makers(heap, [site for site in own if site.function.name in CONSTRUCTORS])
            return own + fewest_lines(heap, [s for s in makers if s.function.has_run]) + installed
        others = [site for site in sites if not _is_librarys(heap, site.function)]
        installed, sites = installed or fewest_lines(heap, others), _makers(heap, sites)
    return installed


def _makers(heap: Heap, sites: list[StoreSite]) -> list[StoreSite]:
    """Return the calls that make an instance of any class whose methods have these sites."""
    owners = {site.function.qualified_name.rpartition(".")[0].rpartition(".")[2] for site in sites}
    code = heap.derived(StoreSiteIndex).code
    return [call for name in sorted(owners) if name.isidentifier() for call in code.calls(name)]


def _passes(call: StoreSite, entry: Position) -> bool:
    """Tell whether a call is passed a function by its name, from where that name can mean it."""
    owner, _, name = entry.function.rpartition(".")
    scope = owner.removesuffix(".<locals>")
    if name == "<lambda>":
        is_in_file = call.function.file.rpartition("/")[2] == entry.file
        return is_in_file and call.function.qualified_name == (scope or "<module>")
    return any(
        value.place.last_name == name
        and (value.place.start != "self" or call.function.qualified_name.startswith(scope))
        and (value.place.steps or call.function.file.rpartition("/")[2] == entry.file)
        for _, value in call.arguments
    )


def _is_librarys(heap: Heap, function: StoredFunction) -> bool:
    return function.package in heap.known_packages or is_standard(heap, function)
