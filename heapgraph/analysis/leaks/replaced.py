"""Tells state that a step replaces from memory that it adds."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from heapgraph.analysis.index import fingerprints
from heapgraph.analysis.index.heap import Heap
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph._reach import UNSEEN
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.sets import appended, combined, is_among, positions_in


class StoragePlaces(NamedTuple):
    """The storages that a non-exempt path holds, and where each is held, as parallel arrays."""

    storages: Array
    heads: Array  # the tensor of each, or the result whose graph has it
    keys: Array  # equal for those in one place, on one device
    nbytes: Array
    extents: Array  # a hash of address and size
    fingerprints: Array  # equal for those in one place
    graph_sizes: Counter[int]  # the autograd nodes under each of those


def places_of(heap: Heap, storages: Array, via: Array) -> StoragePlaces:
    """Work out where each of `storages` is held, by the fingerprint of its path in `via`."""
    memory, storages = heap.memory, storages[via[storages] != UNSEEN]
    functions = heap.graph.nodes_with(Trait.AUTOGRAD)
    tree, at = heap.path_tree(appended(storages, functions[via[functions] != UNSEEN]), via)
    tokens = fingerprints.tree_tokens(heap, tree)
    graphs = marked_ancestors(tree.parents, heap.graph.has_trait(tree.nodes, Trait.AUTOGRAD), True)
    last_named = marked_ancestors(tree.parents, tokens != fingerprints.SILENT, False)
    heads = last_named[np.where(graphs[at] >= 0, graphs[at], at)]
    places, of_graphs = np.split(fingerprints.of_tree(heap, tree, tokens)[heads], [len(storages)])
    devices = np.array(list(map(hash, heap.graph.facts.devices)), np.int64)
    nbytes = memory.nbytes(storages)
    return StoragePlaces(
        storages=storages,
        heads=tree.nodes[heads[: len(storages)]],
        keys=combined(places, devices[memory.device_numbers(storages)]),
        nbytes=nbytes,
        extents=combined(memory.addresses(storages), nbytes),
        fingerprints=places,
        graph_sizes=_totals(of_graphs, np.ones(len(of_graphs))),
    )


def _totals(keys: Array, nbytes: Array) -> Counter[int]:
    """Sum `nbytes` by key."""
    distinct, which = np.unique(keys, return_inverse=True)
    sums = np.bincount(which, nbytes, len(distinct)).astype(np.int64)
    return Counter(dict(zip(distinct.tolist(), sums.tolist(), strict=True)))


def net_growth(now: StoragePlaces, then: StoragePlaces, made: Array) -> Counter[int]:
    """Compute by how many bytes each place's new storages exceed those that they have replaced.

    A storage counts as replaced if it is gone, or has moved to a place that is no fuller for it.
    Nothing does in a place whose autograd graph has grown, as that of `total += loss` does.
    """
    is_new = is_among(now.storages, made)
    before, after = _totals(then.keys, then.nbytes), _totals(now.keys, now.nbytes)
    order = np.argsort(then.extents)
    at = positions_in(then.extents[order], now.extents)
    stayed = np.flatnonzero(~is_new & (at >= 0))
    old_keys = then.keys[order[at[stayed]]]
    fuller = np.array(list(after - before), np.uint64)
    is_in_fuller = positions_in(np.sort(fuller), now.keys[stayed]) >= 0
    is_kept = (old_keys == now.keys[stayed]) | is_in_fuller
    replaced = before - _totals(old_keys[is_kept], now.nbytes[stayed[is_kept]])
    longer = np.array(sorted(now.graph_sizes - then.graph_sizes), np.uint64)
    for key in set(now.keys[positions_in(longer, now.fingerprints) >= 0].tolist()):
        del replaced[key]
    return _totals(now.keys[is_new], now.nbytes[is_new]) - replaced
