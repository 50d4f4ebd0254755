from heapgraph.graph.schema import Array

# A range is a row of its start and its end. `words_at` and `arena_pieces` cannot fault: see
# csrc/peek.h. The other functions are for a forked child, and most read memory directly.

def words_at(addresses: Array) -> Array:
    """The word at each address; 0 where nothing is mapped."""

def fields_at(addresses: Array) -> Array:
    """The same, quickly, for addresses inside Python objects that the caller keeps alive."""

def number_pairs(firsts: Array, seconds: Array) -> tuple[Array, Array]:
    """The position of the first of each distinct pair, and each pair's number among those."""

def find_words(ranges: Array, wanted: Array) -> Array:
    """A row of address and value for each aligned word in the ranges that is a wanted one."""

def fast_blocks(bins: int) -> Array:
    """The blocks in the fast bins of an arena of glibc's malloc, which are free but look used.

    Their contents cannot tell: a block that is used again keeps its link until that is overwritten.
    """

def cached_blocks(blocks: Array) -> Array:
    """Return the free blocks in those of these blocks that are a thread's cache, before glibc 2.34.

    A cache is known by its size, and by lists that agree with its counts.
    """

def walk_chunks(first: int, cache_key: int, found: Array, end: int) -> tuple[int, int]:
    """Fill in a row of start and size for each block in use in one heap of glibc's malloc.

    Those of fast bins are among them, but not those that a thread's cache has marked with its key.
    Returns their number, and 0 or else the address at which the chunks stop short of the end.
    """

def next_chain(start: int, end: int) -> int:
    """Return the first address in the rest of a heap from which chunks follow one another, or 0."""

def arena_pieces(ranges: Array, top_field: int, wanted: int) -> Array:
    """Return the ranges that the main arena has mapped, which start in these ascending ranges.

    glibc keeps no list of them. The search ends once they have `wanted` bytes.
    """

def mapped_chunks(ranges: Array) -> Array:
    """Return the start and size of each block that malloc has mapped singly in these ranges."""

class PointerScan:
    """Finds the pointers to the starts of some places. Those of size 0 are not looked into.

    Of places with one start, the last counts.
    """

    def __init__(self, starts: Array, sizes: Array, extents: Array | None = None) -> None:
        """With the whole sizes of ascending places, some pointers into their middles count too."""

    def exclude(self, roots: Array) -> None:
        """Have `run` pass over the places that these ranges lead to. It lists no pointer."""

    def run(self, roots: Array) -> tuple[Array, Array]:
        """Scan the ranges, and the places that they lead to.

        Returns a row for each pointer: its source (-1 - n for the nth range), its target, its
        address, and whether it is a container's. Also returns the bytes of each place that a
        container uses, or -1.
        """

def sole_owners(indptr: Array, indices: Array, is_owner: Array) -> Array:
    """For each node, the one owner that leads to it without passing another.

    An owner is its own. The result is -1 for a node that none leads to, and -2 if several do.
    """
