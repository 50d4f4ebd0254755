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

    A library's thread is put down to the call that made the library's object, such as a pool.
    """
    code = heap.derived(StoreSiteIndex).code
    owner, _, name = entry.function.rpartition(".")
    calls = (call for starter in STARTERS for call in code.calls(starter))
    sites = [call for call in calls if _passes(call, entry)]
    sites = sites or (code.calls(owner.rpartition(".")[2]) if owner and name == OWN_TARGET else [])
    for _ in range(MAX_DEPTH):
        sites = [site for site in sites if site.function.has_run]
        if own := [site for site in sites if not _is_librarys(heap, site.function)]:
            own = fewest_lines(heap, own)
            classes = {_class_of(s.function) for s in own if s.function.name in CONSTRUCTORS}
            makers = [call for each in sorted(classes) for call in code.calls(each)]
            return own + fewest_lines(heap, [call for call in makers if call.function.has_run])
        classes = {_class_of(site.function) for site in sites} - {""}
        sites = [call for each in sorted(classes) for call in code.calls(each)]
    return []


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


def _class_of(function: StoredFunction) -> str:
    """Return the name of a method's class, or nothing for any other function."""
    name = function.qualified_name.rpartition(".")[0].rpartition(".")[2]
    return name if name.isidentifier() else ""


def _is_librarys(heap: Heap, function: StoredFunction) -> bool:
    return function.package in heap.known_packages or is_standard(heap, function)
