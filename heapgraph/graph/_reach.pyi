from heapgraph.graph.schema import Array

UNSEEN: int  # in `via` and `origin`: no path leads here
START: int  # in `via`: the path starts here
MANY: int  # in `origin`: paths from several starts lead here

# `access` says, for each node, what a search does on meeting it. A boolean mask's bytes serve
# too: false is BLOCKED, and true is OPEN.
BLOCKED: int  # ignores it
OPEN: int  # enters it
BORDER: int  # records the edge that led to it, and stops there

def seed_origins(nodes: Array) -> Array:
    """Return the `Forest.origin` that paths get if they start at these nodes, which are no hubs."""

class Links:
    """An index of a graph's edges by target, with searches in both directions."""

    sources: Array  # each edge's source
    def __init__(self, indptr: Array, indices: Array, names: Array) -> None: ...
    def edges_into(self, nodes: Array, limit: int = ...) -> Array:
        """Return the edges that lead to some nodes, at most `limit` in all."""
    def in_degrees(self, nodes: Array, limit: int) -> Array:
        """Count the edges into each node, up to `limit`."""
    def search(
        self,
        seeds: Array,
        access: Array,
        backward: bool,
        kinds: int = ...,
        banned: Array | None = ...,
        limit: int = ...,
    ) -> tuple[Array, Array, Array, Array, Array]:
        """Search breadth first along edges of `kinds`. Returns the fields of a `SearchTree`.

        It stops early once it has found more than `limit` nodes.
        """
    def path_tree(self, via: Array, wanted: Array) -> tuple[Array, Array, Array]:
        """Extract from a forest the wanted nodes and their ancestors, parents first.

        Returns the nodes, the position of each one's parent, and the positions of the wanted.
        """
    def tops(self, via: Array) -> Array:
        """Return, for each node, the node at which its path in a forest starts."""

    def reattach(
        self, via: Array, access: Array, roots: Array, removed: Array, banned: Array
    ) -> tuple[Array, Array, Array]:
        """Repair a forest whose `removed` edges are gone, at a cost set by what hung from them.

        Returns the nodes that are lost, those that found another path, and its last edge.
        """

class Forest:
    """A shortest path from a root to each node, grown breadth-first from one tier at a time."""

    via: Array  # the last edge of each node's path
    origin: Array  # the edge out of a hub that all of a node's paths start with, or MANY
    tier: Array  # as given to the call that reached the node; 0 if none did
    def __init__(self, indptr: Array, indices: Array, hubs: Array) -> None: ...
    def reserve(self, nodes: Array, tier: int) -> None:
        """Count nodes as reached without going on from them."""
    def release(self, nodes: Array) -> None:
        """Undo `reserve`."""
    def grow(
        self,
        seeds: Array,
        tier: int,
        seed_via: Array | None = ...,
        deferred: Array | None = ...,
    ) -> None:
        """Reach all that the seeds lead to. A deferred edge is used only where no other serves."""
    def settle(self) -> None:
        """Finish computing `origin`, after the last call of `grow` that should count for it."""
