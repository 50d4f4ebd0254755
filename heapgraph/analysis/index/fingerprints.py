"""A path's fingerprint: a hash of its names without its indices, the same in any process.

Each edge gives a *token*: SILENT, ANY_ENTRY, or the hash of its name. `path_fingerprints` hashes
the tokens down a path, folding recursion, so that a linked list of any length has one fingerprint.
"""

import zlib

import numpy as np

from heapgraph.analysis.index.heap import FRAMES, Heap
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.graph._labels import ANY_ENTRY, layouts, path_fingerprints, text_features
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import (
    ENTRIES,
    KIND_BITS,
    NAMESPACES,
    ROOT_MASK,
    WITH_TEXT,
    Array,
    Flag,
    Kind,
    Root,
    Trait,
    TypeColumn,
    kinds,
)
from heapgraph.graph.search import Tree
from heapgraph.graph.sets import appended

SILENT = 0  # the token of an edge that a fingerprint leaves out
MAX_RECORD_KEYS = 16
OWN_NAMES = WITH_TEXT - NAMESPACES - kinds(Kind.INTERNAL, Kind.KEY_LITERAL)


def text_hashes(graph: Graph, texts: Array) -> Array:
    """Hash each of a graph's strings, given by their ids."""
    return text_features(graph.text, graph.text_ends, texts.astype(np.int32))[0]


def type_hashes(graph: Graph, nodes: Array) -> Array:
    """Hash the name of each node's type."""
    hashes: Array = text_hashes(graph, graph.types[:, TypeColumn.NAME])[graph.type_of(nodes)]
    return hashes


def tokens(heap: Heap, edges: Array) -> Array:
    """Compute what each edge adds to a fingerprint: SILENT, ANY_ENTRY, or the hash of its name."""
    graph = heap.graph
    sources, targets = heap.sources[edges], graph.indices[edges]
    texts = np.where(graph.is_kind(edges, WITH_TEXT), graph.names[edges] >> KIND_BITS, 0)
    result, is_word, is_number = text_features(graph.text, graph.text_ends, texts.astype(np.int32))

    is_key = graph.is_kind(edges, kinds(Kind.KEY))
    in_namespace = graph.flags[sources] & Flag.NAMESPACE != 0
    is_attribute = is_key & in_namespace & ~is_number
    # A small dict with words for keys is a record, and its keys are as good as attributes. One
    # that holds tensors directly is more often a collection of like things.
    is_field = is_key & is_word & (graph.length_of(sources) <= MAX_RECORD_KEYS)
    is_field &= ~graph.has_trait(targets, ARRAYS)
    result[graph.is_kind(edges, ENTRIES | kinds(Kind.ITEM)) & ~is_attribute & ~is_field] = ANY_ENTRY

    in_cpp = graph.is_kind(edges, kinds(Kind.NATIVE))
    silent = graph.is_kind(edges, NAMESPACES) | heap.memory.is_storage(targets)
    silent |= graph.has_trait(targets, Trait.PLUMBING) & ~graph.is_kind(edges, ENTRIES)
    silent |= graph.is_kind(edges, kinds(Kind.ITEM)) & in_namespace
    silent |= graph.has_trait(targets, Trait.AUTOGRAD) & graph.has_trait(sources, ARRAYS)
    silent |= in_cpp & graph.has_trait(sources, Trait.AUTOGRAD | ARRAYS)
    result[silent] = SILENT
    return result


def _root_token(heap: Heap, node: int) -> int:
    """Hash a path's start by its module's or function's name, or else by its type's."""
    graph, root = heap.graph, heap.root[node]
    is_variable = graph.has_trait(node, Trait.NATIVE_HOLDER) and graph.label(node)
    if Root.NONE < root < Root.INTERPRETER or is_variable:
        text = graph.label(node)
        if root in FRAMES and (at := graph.position(node)).label == text and at.line >= 0:
            text = f"{at.function} ({at.file}"  # its line would differ between snapshots
    else:
        text = f"{min(root, Root.INTERPRETER)}{graph.type_name(node)}"
    return zlib.crc32(text.encode("utf-8", "surrogatepass")) << 8 | 1


def tree_tokens(heap: Heap, tree: Tree, *, name_tops: bool = True) -> Array:
    """Compute the token of each position of a path tree. Roots are SILENT unless `name_tops`."""
    result = np.zeros(len(tree.nodes), np.uint64)
    inner = tree.parents >= 0
    result[inner] = tokens(heap, tree.via[inner])
    if name_tops:
        tops = tree.nodes[~inner]
        alike = heap.graph.descriptor[tops].astype(np.int64) * (ROOT_MASK + 1) + heap.root[tops]
        _, first, which = np.unique(alike, return_index=True, return_inverse=True)
        named = np.array([_root_token(heap, node) for node in tops[first].tolist()], np.uint64)
        result[~inner] = named[which]
    return result


def _hash_down(heap: Heap, parents: Array, via: Array, steps: Array) -> Array:
    """Hash the tokens `steps` down a tree, giving the fingerprint of the path to each position."""
    graph, owners = heap.graph, np.zeros(len(parents), np.uint64)
    heard = (parents >= 0) & (steps != SILENT)
    owners[heard] = layouts(graph.indptr, graph.names, heap.sources[via[heard]], OWN_NAMES)
    return path_fingerprints(parents, steps, owners)


def of_tree(heap: Heap, tree: Tree, steps: Array | None = None) -> Array:
    """Fingerprint the path to each position of a tree. `steps` are its tokens, if already known."""
    steps = tree_tokens(heap, tree) if steps is None else steps
    return _hash_down(heap, tree.parents, tree.via, steps)


def of_path(heap: Heap, root: int, edges: Array) -> int:
    """Compute the fingerprint of one path."""
    steps = np.concatenate([np.array([_root_token(heap, root)], np.uint64), tokens(heap, edges)])
    parents = np.arange(-1, len(edges), dtype=np.int32)
    return int(_hash_down(heap, parents, appended(-1, edges), steps)[-1])
