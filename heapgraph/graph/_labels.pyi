from heapgraph.graph.schema import Array

# A tree is given as `parents`: each position's parent, which comes before it, or -1.

def text_features(text: Array, ends: Array, ids: Array) -> tuple[Array, Array, Array]:
    """For each text: a stable non-zero hash, whether it is one word, and whether a number."""

ANY_ENTRY: int  # the token of every index, and of every key that is data

def layouts(indptr: Array, names: Array, nodes: Array, kinds: int) -> Array:
    """For each node, a hash of the set of names on its edges of these kinds; 0 if it has none."""

def path_fingerprints(parents: Array, tokens: Array, owners: Array) -> Array:
    """A hash of the tokens down to each position, with recursion folded. Zeros are skipped.

    `owners` has the layout of the object that each step leaves, or 0. A step replaces an earlier
    one, and all that followed that, if it is:

    - the third to leave an object of one layout, which replaces the second;
    - the second entry in a row: the containers nested in one are parts of it;
    - the fourth of one name, which replaces the third: the nodes of a list may differ in layout.
    """

def marked_ancestors(parents: Array, marked: Array, outermost: bool) -> Array:
    """The outermost or the nearest marked position at or above each position, or -1."""

def subtree_sums(parents: Array, weights: Array) -> Array:
    """The total weight at and below each position."""

def trace(parents: Array, position: int) -> Array:
    """The positions from this one up to the top."""

def insert_edges(
    indptr: Array, indices: Array, names: Array, sources: Array, targets: Array, new_names: Array
) -> None:
    """Add edges, sorted by source, in place. The edge arrays already end in room for them."""

def find_addresses(runs: Array, lows: Array, wanted: Array) -> Array:
    """The node at each address, or -1, given a graph's flattened `address_runs` and the rest."""

def select(values: Array, wanted: Array) -> Array:
    """`flatnonzero(wanted[values])`, without the temporary arrays."""

def total_weight(values: Array, weights: Array) -> int:
    """`weights[values].sum()`, without the temporary array."""

def add_weights(totals: Array, places: Array, values: Array, weights: Array) -> None:
    """`np.add.at(totals, places, weights[values])`, likewise."""
