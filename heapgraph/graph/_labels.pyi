from heapgraph.graph.schema import Array

# A tree is given as `parents`: each position's parent, which comes before it, or -1.

def text_features(text: Array, ends: Array, ids: Array) -> tuple[Array, Array, Array]:
    """Return each text's stable non-zero hash, whether it is one word, and whether a number."""

ANY_ENTRY: int  # the token of every index, and of every key that is data

def layouts(indptr: Array, names: Array, nodes: Array, kinds: int) -> Array:
    """Hash the set of names on each node's edges of these kinds. It is 0 for a node with none."""

def path_fingerprints(parents: Array, tokens: Array, owners: Array) -> Array:
    """Hash the tokens on the path to each position, folding recursion and skipping zeros.

    `owners` has the layout of the object that each step leaves, or 0. A step replaces an earlier
    one, and all that followed that, if it is:

    - the third to leave an object of one layout, which replaces the second;
    - the second entry in a row: the containers nested in one are parts of it;
    - the fourth of one name, which replaces the third: the nodes of a list may differ in layout.
    """

def marked_ancestors(parents: Array, marked: Array, outermost: bool) -> Array:
    """Find the outermost or nearest marked position at or above each position, or -1."""

def subtree_sums(parents: Array, weights: Array) -> Array:
    """Sum the weights at and below each position of a tree."""

def trace(parents: Array, position: int) -> Array:
    """Return the positions from this one up to the top of its tree."""

def insert_edges(
    indptr: Array, indices: Array, names: Array, sources: Array, targets: Array, new_names: Array
) -> None:
    """Add edges, sorted by source, in place. The edge arrays already end in room for them."""

def find_addresses(runs: Array, lows: Array, wanted: Array) -> Array:
    """Look up the node at each address, or -1, in a graph's `address_runs` and `address_low`."""

def select(values: Array, wanted: Array) -> Array:
    """Compute `flatnonzero(wanted[values])` without temporary arrays."""

def total_weight(values: Array, weights: Array) -> int:
    """Compute `weights[values].sum()` without a temporary array."""

def add_weights(totals: Array, places: Array, values: Array, weights: Array) -> None:
    """Do `np.add.at(totals, places, weights[values])` without a temporary array."""

def number_pairs(firsts: Array, seconds: Array) -> tuple[Array, Array]:
    """Number the distinct pairs. Returns where each first occurs, and every pair's number."""

def find_texts(text: Array, ends: Array, wanted: Array, wanted_ends: Array) -> Array:
    """Return the first id that each wanted text has in a table of texts, or 0 if it has none."""
