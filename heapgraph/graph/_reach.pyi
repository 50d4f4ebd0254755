from heapgraph.graph.schema import Array

UNSEEN: int  # in `via` and `origin`: no way leads here
START: int  # in `via`: the way starts here
MANY: int  # in `origin`

# A gate says, for each node, what a search does on meeting it.
BLOCKED: int
OPEN: int
BORDER: int

class Links:
    sources: Array  # each edge's source
    def __init__(self, indptr: Array, indices: Array, names: Array) -> None: ...
    def edges_into(self, nodes: Array, limit: int = ...) -> Array: ...
    def in_degrees(self, nodes: Array, limit: int) -> Array:
        """Each is counted only up to the limit."""
    def flood(
        self,
        seeds: Array,
        gates: Array,
        backward: bool,
        kinds: int = ...,
        banned: Array | None = ...,
        limit: int = ...,
    ) -> tuple[Array, Array, Array, Array, Array]:
        """Search breadth first along edges of `kinds`. Returns the fields of a `Flood`."""
    def lineage(self, via: Array, wanted: Array) -> tuple[Array, Array, Array]:
        """The wanted nodes and their ancestors in a forest, parents first.

        Returns the nodes, the position of each one's parent, and the positions of the wanted.
        """
    def reattach(
        self, via: Array, gates: Array, roots: Array, removed: Array, banned: Array
    ) -> tuple[Array, Array, Array]:
        """Repair a forest whose `removed` edges are gone, at a cost set by what hung from them.

        Returns the nodes that are lost, those that found another way, and that way.
        """

class Forest:
    via: Array  # the last edge of each node's way
    origin: Array
    rank: Array  # as given to the call that reached the node; 0 if none did
    def __init__(self, indptr: Array, indices: Array, hubs: Array) -> None: ...
    def reserve(self, nodes: Array, rank: int) -> None:
        """Count nodes as reached without going on from them."""
    def release(self, nodes: Array) -> None:
        """Undo `reserve`."""
    def grow(
        self,
        seeds: Array,
        rank: int,
        seed_via: Array | None = ...,
        deferred: Array | None = ...,
    ) -> None:
        """Reach all that the seeds lead to. A deferred edge is used only where no other serves."""
    def settle(self) -> None:
        """Finish `origin`, once the last call of `grow` that should count for it is made."""
