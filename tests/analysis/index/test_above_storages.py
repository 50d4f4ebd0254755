"""What is worked out over the storages' ancestors alone is what the whole heap gives."""

import random

import numpy as np
import pytest
from support import Box

import heapgraph
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.listing import holders
from heapgraph.analysis.index.dominance import Dominance, dominates_by_dropping
from heapgraph.analysis.index.dropping import held_only_by
from heapgraph.analysis.index.heap import MODULES, Heap
from heapgraph.graph.sets import is_among
from heapgraph.results.base import details_of

KEPT = []


@pytest.fixture(scope="module")
def heap():
    choose = random.Random(0)
    boxes = [Box(data=np.ones(8) if choose.random() < 0.3 else None) for _ in range(300)]
    for box in boxes:
        box.links = choose.sample(boxes, choose.choice([0, 1, 1, 2]))
    KEPT[:], local = boxes[:20], boxes[20:40]  # noqa: F841
    del boxes, box
    yield details_of(heapgraph.snapshot(native=False)).heap
    KEPT.clear()


def test_dominators(heap):
    """Of all but the modules' namespaces, to which their functions lead too."""
    part = heap.above_storages[heap.visible[heap.above_storages]]
    part = part[~is_among(heap.sources[heap.via[part].clip(0)], heap.roots_of(*MODULES))]
    confined, whole = Dominance(heap, heap.above_storages), Dominance(heap)
    assert 100 < len(confined.nodes) < len(whole.nodes) / 4
    assert np.array_equal(confined.immediate(part), whole.immediate(part))


def test_paths_that_defer_some_edges(heap):
    deferred = (np.random.default_rng(0).random(heap.graph.edge_count) < 0.2).view(np.uint8)
    part = heap.above_storages[heap.is_rooted[heap.above_storages]]
    confined, whole = heap.grow_forest(deferred, heap.above_storages), heap.grow_forest(deferred)
    assert np.array_equal(confined.via[part], whole.via[part])
    assert (whole.via[part] != heap.via[part]).any()


def test_what_one_node_alone_holds(heap):
    whole = Dominance(heap)
    part = heap.above_storages[heap.is_rooted[heap.above_storages]]
    for node in [*part[:300].tolist(), *heap.roots_of(*MODULES)[:20].tolist()]:
        dominated = whole.retained_nodes(node)
        assert set(held_only_by(heap, node)) == set(dominated[heap.is_rooted[dominated]])


def test_a_few_pairs_need_no_tree_unless_their_uppers_hold_much(heap, monkeypatch):
    storages = heap.memory.storages()
    lowers = storages[heap.is_rooted[storages] & (heap.memory.nbytes(storages) == 64)][:40]
    uppers = np.array([heap.sources[heap.path_to(node)[1][-3]] for node in lowers], np.int32)
    uppers[::2] = uppers[1]
    expected = Dominance(heap).dominates(uppers, lowers)
    assert expected.any() and not expected.all()
    assert np.array_equal(dominates_by_dropping(heap, uppers, lowers), expected)
    work = sum(len(held_only_by(heap, upper)) for upper in set(uppers.tolist()))
    assert work > len(lowers) + 1
    share = (work - 1) / heap.graph.node_count
    monkeypatch.setattr("heapgraph.analysis.index.dominance.MAX_OF_HEAP", share)
    assert dominates_by_dropping(heap, uppers, lowers) is None


def test_a_heap_that_mostly_leads_to_a_storage_has_the_same_holders(heap, monkeypatch):
    def rows():
        found = holders(Attribution(Heap(heap.graph)))
        return [(h.fingerprint, h.retained_bytes, details_of(h).sharing().nbytes) for h in found]

    confined = rows()
    monkeypatch.setattr("heapgraph.analysis.index.heap.MAX_OF_HEAP", 0)
    assert Heap(heap.graph).above_storages is None and rows() == confined


def test_the_start_of_every_path(heap):
    tree, at = heap.path_tree(np.arange(heap.graph.node_count, dtype=np.int32))
    assert np.array_equal(heap.links.tops(heap.via), tree.nodes[tree.tops()[at]])
