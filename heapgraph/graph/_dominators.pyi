from heapgraph.graph.schema import Array

def dominators(
    indptr: Array, indices: Array, roots: Array, tier: Array
) -> tuple[Array, Array, Array]:
    """The dominator tree under a virtual node above `roots`, without edges to a lower tier.

    Returns the node at each position (-1 at position 0), the position of each one's immediate
    dominator, which is always smaller, and each node's position (0 if it was not reached).
    """

def tree_ranges(parents: Array) -> tuple[Array, Array]:
    """For a tree whose parents come first: each subtree's start in preorder, and its size."""
