"""A walk with a helper thread gives the same graph as one without, on a heap of every family."""

import array
import asyncio
import collections
import functools
import gc
import sys

import numpy as np

from heapgraph.capture import _walker, process
from heapgraph.capture.builder import GraphBuilder
from heapgraph.graph.schema import KIND_BITS, WITH_TEXT, DescriptorColumn, Trait


class Record:
    def __init__(self, number):
        self.number, self.text = number, str(number)


@functools.lru_cache(maxsize=10**5)
def cached(number):
    return [number]


def generate(number):
    yield number


def varied(n):
    objects = np.empty((1, 2), object)
    objects[0, 1] = Record(n)
    return [
        *(Record(n), {n: n, (n, "key"): 1.5, f"word{n}": b"x" * n}, {n, -n}, lambda: n, cached(n)),
        *(collections.OrderedDict.fromkeys(range(n % 40)), collections.deque([n] * (n % 40))),
        *(generate(n), array.array("d", [n]), objects, functools.partial(print, n)),
        *(asyncio.Lock(), ValueError(n)),
    ]


def labels_among(table, descriptors, texts):
    """The labels of these descriptors that have rows in a table, which some must."""
    labels = np.intersect1d(table[:, 0], descriptors[:, DescriptorColumn.LABEL])
    assert len(labels)
    return np.sort(texts[labels])


def contents(buffers, stable):
    """Of some objects, by address: all that the walk says, with its own numbers spelled out."""
    builder = GraphBuilder(buffers)
    graph = builder.view()
    nodes = graph.nodes_at(stable.tolist())
    texts = np.array([hash(graph.string(at)) for at in range(len(graph.text_ends) - 1)])
    edges = graph.edges_of(nodes)
    payloads = (graph.names[edges] >> KIND_BITS).astype(np.int64)
    has_text = graph.is_kind(edges, WITH_TEXT)
    payloads[has_text] = texts[payloads[has_text]]
    rows = graph.descriptors[graph.descriptor[nodes]]
    is_shared = ~graph.has_trait(nodes, Trait.CODE)  # and the functions here share theirs
    assert len(np.unique(rows[is_shared], axis=0)) == len(set(graph.descriptor[nodes[is_shared]]))
    return {
        "degrees": np.diff(graph.indptr)[nodes],
        "targets": graph.addresses(graph.indices[edges]),
        "kinds": graph.names[edges] & 15,
        "names": payloads,
        "types": graph.types[rows[:, DescriptorColumn.TYPE], -1],
        "labels": texts[rows[:, DescriptorColumn.LABEL]],
        "sizes": rows[:, DescriptorColumn.SIZE :],
        "positions": labels_among(builder["positions"], rows, texts),
        "shapes": labels_among(builder["shapes"], rows, texts),
        "flags": graph.flags[nodes],
        "external": builder["external"][nodes],
        "arrays": builder["arrays"][:, 1:],
        "ascending": [(np.diff(builder[name][:, 0]) > 0).all() for name in ("arrays", "inspect")],
    }


heap = [varied(n) for n in range(3000)]
gc.collect()
gc.disable()
stable = np.array(
    [id(each) for row in heap for each in row]
    + [id(each) for each in gc.get_objects() if isinstance(each, type)]
    + [id(each.__code__) for each in vars(asyncio.Task).values() if hasattr(each, "__code__")]
)
walks = [
    _walker.walk(process.RULES, np.ndarray, process.IS_NUMPY_2, sys.modules, 2**30, False, n, b"/")[
        0
    ]
    for n in (2**30, 0, 0, 0)
]
alone, *helped = (contents(buffers, stable) for buffers in walks)
assert all(alone["ascending"]) and len(alone["targets"]) > 10**5
for other in helped:
    for name, values in alone.items():
        assert np.array_equal(values, other[name]), name
