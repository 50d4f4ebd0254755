from heapgraph.graph.schema import Array

def strong_components(indptr: Array, indices: Array) -> Array:
    """Each node's component. An edge never leads to a component with a higher number."""

def dominators(
    indptr: Array, indices: Array, roots: Array, tier: Array
) -> tuple[Array, Array, Array]:
    """The dominator tree under a virtual node above `roots`, without edges to a lower tier.

    Returns the node at each position (-1 at position 0), the position of each one's immediate
    dominator, which is always smaller, and each node's position (0 if it was not reached).
    """

def tree_ranges(parents: Array) -> tuple[Array, Array]:
    """For a tree whose parents come first: each subtree's start in preorder, and its size."""

def collections_survived(
    indptr: Array, indices: Array, opaque: Array, frozen: Array, rounds: int
) -> Array:
    """When each node of a graph without roots is freed.

    0 means by reference counts alone, n by the nth collection, and -1 not within `rounds`.
    The collector does not see `opaque` edges, and does not examine `frozen` nodes.
    """
