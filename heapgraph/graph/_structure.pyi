from heapgraph.graph.schema import Array

def strong_components(indptr: Array, indices: Array) -> Array:
    """Each node's component. An edge never leads to a component with a higher number."""

def collections_survived(
    indptr: Array, indices: Array, opaque: Array, frozen: Array, rounds: int
) -> Array:
    """When each node of a graph without roots is freed.

    0 means by reference counts alone, n by the nth collection, and -1 not within `rounds`.
    The collector does not see `opaque` edges, and does not examine `frozen` nodes.
    """
