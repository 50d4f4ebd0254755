from heapgraph.graph.schema import Array

def strong_components(indptr: Array, indices: Array) -> Array:
    """Number each node's strongly connected component. No edge leads to a higher number."""

def collections_survived(
    indptr: Array, indices: Array, opaque: Array, frozen: Array, rounds: int
) -> Array:
    """Simulate the garbage collector on a graph without roots, and say when each node is freed.

    0 means by reference counts alone, n by the nth collection, and -1 not within `rounds`.
    The collector does not see `opaque` edges, and does not examine `frozen` nodes.
    """
