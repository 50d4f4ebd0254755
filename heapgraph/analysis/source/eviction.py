"""Tells whether the code that fills a container also holds it to a length."""

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.source.interpreter import TRIMMING
from heapgraph.analysis.source.places import Place, StoreSite
from heapgraph.analysis.source.sites import StoreSiteIndex
from heapgraph.analysis.source.stored_at import sites_that_stored
from heapgraph.graph.schema import Base, Storing

REMOVALS = {"pop", "popitem", "popleft", "clear", "heappop", TRIMMING}
SELF = Place(Base.SELF, "self")


def _container_of(site: StoreSite) -> Place | None:
    """Return the container of which a site's place is an entry, or None if it is no entry."""
    steps = site.place.steps
    return site.place._replace(steps=steps[:-1]) if steps and steps[-1].is_entry else None


def _evicts(site: StoreSite, others: list[StoreSite]) -> bool:
    """Tell whether a store's function measures the container, and removes or overwrites entries."""
    container = _container_of(site)
    calls = [each for each in others if each.how is Storing.CALL]
    if any(each.place == SELF and each.value.called == "popitem" for each in calls):
        return True  # a mapping that makes room for what it is given
    passed = {(each.value.called, value.place) for each in calls for _, value in each.arguments}
    removes = any(each.place == container and each.value.called in REMOVALS for each in calls)
    ways = {each.how for each in others if _container_of(each) == container}
    is_ring = {Storing.INSERT, Storing.ASSIGN} <= ways
    return ("len", container) in passed and (removes or is_ring or ("heappop", container) in passed)


def evicting_site(heap: Heap, entry: int) -> StoreSite | None:
    """Return the line that has stored an entry, if its function seems to bound the container."""
    code = heap.derived(StoreSiteIndex).code
    for site in sites_that_stored(heap, entry)[:1]:
        if (
            site.function.row >= 0
            and _container_of(site)
            and _evicts(site, code.sites_of(site.function))
        ):
            return site
    return None
