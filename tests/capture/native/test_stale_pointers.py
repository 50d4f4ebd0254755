"""Old words beside true pointers, in a heap that is laid out word by word."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from heapgraph.capture.findings import Findings
from heapgraph.capture.native.ownership import Ownership, RootGraph, Trust
from heapgraph.capture.native.pointers import leading_to
from heapgraph.capture.native.root_kind import RootKind
from heapgraph.capture.native.roots import RootColumn, SearchRoots
from heapgraph.capture.native.weights import add_weights
from heapgraph.capture.resident.baseline import BASELINE
from heapgraph.system.cxx.block_types import BlockTypes
from heapgraph.system.elf.loaded import constants, loaded_libraries
from heapgraph.system.memory import WORD, word_at
from heapgraph.system.structs import pybind

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


class Heap:
    """Blocks and roots in an array, which lead to one target."""

    def __init__(self):
        self.words, self.blocks, self.roots, self.used = np.zeros(1024, np.int64), [], [], 0
        self.target = self.put(0)

    def put(self, *words):
        start = self.words.ctypes.data + self.used * WORD
        self.words[self.used : self.used + len(words)] = words
        self.used += len(words) + 8
        return start

    def block(self, *words):
        self.blocks.append((self.put(*words), len(words) * WORD))
        return self.blocks[-1][0]

    def counted(self, count, *words):
        tensor = torch.ones(1)
        return self.block(word_at(tensor._cdata), count, *words)

    def root(self, origin, *words):
        start = self.put(*words)
        self.roots.append((start, start + len(words) * WORD, origin, 0))

    def pointers(self):
        roots = SearchRoots(loaded_libraries(), np.array(self.roots))
        return leading_to(np.array([self.target]), np.array(self.blocks), roots)

    def owners(self, address, known):
        """The confirmed owners of an address: a block's address, or a root's number."""
        found, origins = self.pointers(), np.array(self.roots)[:, RootColumn.KIND]
        numbers = np.where(found.sources < 0, -1 - found.sources, -1)
        roots = RootGraph(numbers, origins, np.full(len(origins), Trust.UNKNOWN))
        types = BlockTypes(found.starts, 1, constants(loaded_libraries()))
        ownership = Ownership(found, np.array([1]), roots, types, np.isin(found.starts, known))
        hops = ownership.confirmed_holds(found.starts.tolist().index(address), False)
        names = [*found.starts.tolist(), *range(len(origins))]
        return [names[hop.owner] for hop in hops or ()]


def plain(heap):
    return heap.block(0, 0, heap.target)


def counted(heap):
    return heap.counted(1, heap.target)


def wrapped(heap):
    heap.root(RootKind.OWNING_NODE, block := plain(heap))
    return block


def shared(heap):
    graph = torch._C.Graph()
    count = word_at(id(graph) + pybind.VALUE + 2 * WORD)  # the second word of its shared_ptr
    heap.root(RootKind.STATIC, heap.block(word_at(count), 1, block := plain(heap)))
    return block


def keep_alive_entry(heap):
    flags = [0] * ((pybind.FLAGS - pybind.VALUE) // WORD) + [pybind.HAS_PATIENTS]
    nurse, items = heap.put(1, id(object), *flags), heap.block(heap.target)
    return heap.block(0, nurse, items, items + WORD, items + WORD)


@pytest.mark.parametrize("make", [plain, counted, wrapped, shared, keep_alive_entry])
def test_an_empty_vector_hides_the_words_of_its_block_unless_that_is_an_object(make):
    heap = Heap()
    block = make(heap)
    heap.root(RootKind.STATIC, block, block, block + dict(heap.blocks)[block])
    found = heap.pointers()
    assert (block in found.starts[found.sources[found.sources >= 0]]) == (make is not plain)
    assert not found.of_container[found.starts[found.targets] == block].any()


@pytest.mark.parametrize("make", [plain, counted, wrapped])
def test_an_empty_vector_hides_a_weight_unless_its_block_is_an_object(make):
    heap = Heap()
    heap.target = heap.block(*[0] * 500)
    block = make(heap)
    size = dict(heap.blocks)[block]
    heap.root(
        RootKind.OWNING_NODE if make is wrapped else RootKind.NODE, block, block, block + size
    )
    roots, findings = SearchRoots(loaded_libraries(), np.array(heap.roots[-1:])), Findings(1)
    graph = SimpleNamespace(object_count=1, size_of=np.zeros_like)
    add_weights(graph, findings, roots, np.array(heap.blocks), BASELINE.new_memory(None))
    assert findings.rows("weights").tolist() == ([] if make is plain else [[0, size + 500 * WORD]])


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_item_that_others_lead_to_yields_to_one_that_a_known_holder_alone_has(is_shared):
    heap = Heap()
    own, other = heap.block(heap.target), heap.block(heap.target)
    holder = heap.counted(1, own, own + WORD, own + WORD)
    record = heap.block(other, other + WORD, other + WORD)
    rival = heap.counted(1, record)
    heap.root(RootKind.STATIC, holder, 0, rival, 0, record * is_shared)
    assert heap.owners(heap.target, known=[holder, rival]) == [holder] * is_shared


@pytest.mark.parametrize("has_handle", [False, True])
def test_a_plain_block_of_a_known_holder_yields_to_an_instances_handle(has_handle):
    heap = Heap()
    held = heap.counted(1, heap.target)
    known = heap.counted(1, heap.block(0, held))
    heap.root(RootKind.STATIC, known)
    heap.root(RootKind.OWNING_NODE, heap.block(0, 0, 0, held * has_handle))
    assert heap.owners(held, known=[known]) == [1 if has_handle else known]
