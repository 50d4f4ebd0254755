"""Caches of a function's results: those of functools, cachetools and async-lru."""

from heapgraph.libraries.table import CacheType, Library, PathDescription, Remedy, RemedyCause


def _has_advice(path: PathDescription) -> bool:
    """Tell whether a path's cache can gain entries, and the heap shows what would limit them."""
    if (entry := path.cache_entry) is None:
        return False
    return bool(entry.instance) or (entry.has_arguments and entry.is_bounded is not None)


def _advice(path: PathDescription) -> str:
    """Say whether a path's cache is bounded and has `self` in its key, and what to change."""
    entry = path.cache_entry
    assert entry is not None
    if entry.instance:
        kind = {True: "bounded cache", False: "unbounded cache", None: "cache"}[entry.is_bounded]
        until = " until it is evicted" if entry.is_bounded else ""
        how = "in a dict that __init__ makes" if entry.has_arguments else "as cached_property does"
        return (
            f"This {kind} has self in its key, so it keeps each {entry.instance}{until}. "
            f"Cache on the instance instead, {how}."
        )
    if entry.is_bounded:
        return "This cache is bounded, so it stops growing. Only a lower maxsize makes it smaller."
    return (
        "This cache is unbounded, and keeps every argument and result. Give it a maxsize, and "
        "bypass it for arguments that never recur."
    )


TABLE = Library(
    packages=("cachetools", "async_lru"),
    remedies=(Remedy(RemedyCause.KEEPER, _has_advice, _advice),),
    caches=(
        CacheType("_lru_cache_wrapper", "cache", bounded_entry="_lru_list_elem"),
        CacheType("Cache", r"_\w*Cache__\w+", limit="_Cache__maxsize"),
        CacheType("_LRUCacheWrapper", "_LRUCacheWrapper__cache", "_LRUCacheWrapper__maxsize"),
    ),
    cache_links=(("TTLCache._Link", "key"), ("TLRUCache._Item", "key")),
    cache_keys=("_HashedTuple",),
)
