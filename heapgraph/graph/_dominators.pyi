from heapgraph.graph.schema import Array

def dominators(
    indptr: Array, indices: Array, roots: Array, tier: Array
) -> tuple[Array, Array, Array]:
    """Compute the dominator tree under a virtual node above `roots`.

    Edges to a lower `tier` are ignored.

    Returns the node at each position (-1 at position 0), the position of each one's immediate
    dominator, which is always smaller, and each node's position (0 if it was not reached).
    """

def tree_ranges(parents: Array) -> tuple[Array, Array]:
    """Return each subtree's start in preorder and its size, for a tree whose parents come first."""
