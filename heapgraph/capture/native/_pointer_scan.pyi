from heapgraph.graph.schema import Array

class PointerScan:
    """Scans memory for pointers to the starts of some blocks, which it calls places.

    A place of size 0 is not scanned itself. Of places with the same start, the last counts.
    """

    def __init__(self, starts: Array, sizes: Array, extents: Array | None = None) -> None:
        """Take each place's start and bytes to scan.

        Given `extents`, the whole sizes of ascending places, some interior pointers count too.
        """

    def exclude(self, roots: Array) -> None:
        """Make `run` skip all places that these ranges lead to."""

    def run(self, roots: Array) -> tuple[Array, Array]:
        """Scan the ranges, and the places that they lead to.

        Returns a table of `PointerColumn`, in which the source -1 - n is the nth range. Also
        returns the bytes of each place that a container uses, or -1.
        """

def sole_owners(indptr: Array, indices: Array, is_owner: Array) -> Array:
    """Find, for each node, the only owner that leads to it without passing another owner.

    An owner is its own. The result is -1 for a node that none leads to, and -2 if several do.
    """
