from heapgraph.graph.schema import Array

# A range is a row of its start and its end. No function can fault, or lets another thread run.

MALLOC: str  # "glibc", "jemalloc", "tcmalloc", or nothing

def malloc_totals() -> dict[str, int] | None:
    """The fields of HgMallocTotals in csrc/host.h, if malloc can say. It takes malloc's locks."""

def children_of(pid: int) -> list[int]: ...
def resident_runs(ranges: Array) -> Array:
    """The parts of some anonymous mappings whose pages are in memory."""

def fill_holes(start: int, end: int) -> Array:
    """In a child, map zeros wherever a range has no mapping. Returns those parts."""

def arena_sizes(top_field: int, size_field: int) -> tuple[int, int, int]:
    """Return the start and end of an arena's top chunk, and all its bytes; zeros if it has none.

    No call of malloc comes between the reads.
    """

def gather(addresses: Array, words: int) -> Array:
    """A row of so many words from each address; zeros if they are not all mapped."""

def free_chunks(bins: Array) -> Array:
    """The range of each chunk in these lists of glibc's malloc."""

def mapped_blocks(runs: Array, limits: Array, largest: int, most_misses: int) -> Array:
    """The blocks that glibc's malloc has mapped singly, and that start in these ascending ranges.

    `limits` has the end of the mapping that each is in. It gives up on a range after so many pages
    without one.
    """
