from heapgraph.graph.schema import Array

# A range is a row with the columns of `RangeColumn`, and a block one with those of `MallocColumn`.

MALLOC: str  # "glibc", "jemalloc", "tcmalloc", or nothing

def malloc_totals() -> dict[str, int] | None:
    """Ask malloc for the fields of HgMallocTotals; None if it cannot say. It takes its locks."""

# These cannot fault, and so may run beside other threads.

def arena_sizes(top_field: int, size_field: int) -> tuple[int, int, int]:
    """Return the start and end of an arena's top chunk, and all its bytes; zeros if it has none.

    No call of malloc comes between the reads.
    """

def free_chunks(bins: Array) -> Array:
    """Return the range of each chunk in the free lists that start at these addresses."""

def mapped_blocks(runs: Array, limits: Array, largest: int, max_misses: int) -> Array:
    """Return the range of each block with a mapping of its own that starts in these ranges.

    The ranges must ascend, and `limits` has the end of the mapping that each is in. The search of
    a range ends after `max_misses` pages in a row without a block.
    """

def arena_pieces(ranges: Array, top_field: int, wanted: int) -> Array:
    """Return the ranges that the main arena has mapped, which start in these ascending ranges.

    glibc keeps no list of them. The search ends once they have `wanted` bytes.
    """

# These read memory directly, and so are only for a forked child.

def fast_blocks(bins: int) -> Array:
    """Return the addresses of the blocks in an arena's fast bins, which are free but look used.

    Their contents cannot tell: a block that is used again keeps its link until that is overwritten.
    """

def cached_blocks(blocks: Array) -> Array:
    """Find the threads' caches among these blocks, and return the addresses that they list as free.

    It is for glibc before 2.34. A cache is known by its size, and by lists that match its counts.
    """

def walk_chunks(first: int, cache_key: int, found: Array, end: int) -> tuple[int, int]:
    """Fill `found` with the blocks in use in one heap.

    Those of fast bins are among them, but not those that a thread's cache has marked with its key.
    Returns their number, and 0 or else the address at which the chunks stop short of the end.
    """

def next_chain(start: int, end: int) -> int:
    """Return the first address in the rest of a heap from which chunks follow one another, or 0."""

def mapped_chunks(ranges: Array) -> Array:
    """Return the blocks in these ranges that have a mapping of their own."""
