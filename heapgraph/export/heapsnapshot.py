"""Chrome's .heapsnapshot, for DevTools and memlab, in which retained sizes are heapgraph's own.

A size is the object's bytes, or the storage's on whichever device. The file has three synthetic
nodes, then the visible ones, then the parts of those that are too large for one node.
"""

import json
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.export.heapsnapshot_names import EdgeNames, StringTable, node_names
from heapgraph.export.json_stream import number_rows, write_array
from heapgraph.export.stable_ids import identities, unique_ids
from heapgraph.graph.schema import KIND_BITS, KIND_MASK, Array, Kind, Trait
from heapgraph.graph.sets import combined, positions_in

CHUNK = 1 << 16
MAX_NODE_BYTES = 2**31 - 1  # readers keep a size in 32 bits
SYNTHETIC = ("", "(GC roots)", "(unreachable cycles)")

NODE_FIELDS = ["type", "name", "id", "self_size", "edge_count"]
NODE_TYPES = ["hidden", "array", "string", "object", "code", "closure", "regexp", "number"]
NODE_TYPES += ["native", "synthetic", "concatenated string", "sliced string", "symbol", "bigint"]
EDGE_TYPES = ["context", "element", "property", "internal", "hidden", "shortcut", "weak"]
META = {
    "node_fields": NODE_FIELDS,
    "node_types": [NODE_TYPES, "string", "number", "number", "number"],
    "edge_fields": ["type", "name_or_index", "to_node"],
    "edge_types": [EDGE_TYPES, "string_or_number", "node"],
}
OBJECT, CLOSURE, NATIVE = map(NODE_TYPES.index, ("object", "closure", "native"))
ELEMENT, WEAK = EDGE_TYPES.index("element"), EDGE_TYPES.index("weak")


def _edge_type(kind: Kind) -> int:
    if kind in (Kind.INDEX, Kind.ITEM):
        return ELEMENT
    if kind in (Kind.VARIABLE, Kind.CLOSURE, Kind.DEAD_VARIABLE):
        return EDGE_TYPES.index("context")
    return EDGE_TYPES.index("internal" if kind in (Kind.INTERNAL, Kind.NATIVE) else "property")


# Not an array, which the next snapshot would count among the process's memory.
TYPE_OF_KIND = tuple(_edge_type(kind) for kind in Kind)


def _chunk_slices(length: int) -> Iterator[slice]:
    return (slice(start, min(start + CHUNK, length)) for start in range(0, length, CHUNK))


class _HeapsnapshotTables:
    def __init__(self, heap: Heap) -> None:
        self.heap, graph = heap, heap.graph
        self.nodes = np.flatnonzero(heap.visible).astype(np.int32)
        self.positions = np.cumsum(heap.visible, dtype=np.int32) + (len(SYNTHETIC) - 1)
        self.tops = [np.flatnonzero((heap.root != 0) & heap.is_rooted), heap.cycle_roots]
        self.is_kept = heap.visible[heap.sources] & heap.visible[graph.indices]

        self.sizes = graph.size_of(self.nodes).astype(np.int64)
        is_storage = heap.memory.is_storage(self.nodes)
        self.sizes[is_storage] += heap.memory.nbytes(self.nodes[is_storage])
        large = np.flatnonzero(self.sizes > MAX_NODE_BYTES)
        counts = (self.sizes[large] - 1) // MAX_NODE_BYTES
        self.sizes[large] -= counts * MAX_NODE_BYTES
        self.owners = np.repeat(large, counts)  # of the parts, as positions in `nodes`
        self.turns = np.arange(len(self.owners)) - np.searchsorted(self.owners, self.owners)

        dropped = heap.sources[np.flatnonzero(~self.is_kept)]
        self.degrees = np.diff(graph.indptr)[self.nodes]
        np.subtract.at(self.degrees, positions_in(self.nodes, dropped[heap.visible[dropped]]), 1)
        self.degrees[large] += counts

        self.strings = StringTable()
        self.synthetic_names = np.array([self.strings.add(name) for name in SYNTHETIC])
        self.names = node_names(heap, self.nodes, self.strings)
        self.edge_names = EdgeNames(graph, graph.names[self.is_kept], len(self.strings))

    def header(self) -> dict[str, object]:
        """Return the file's "snapshot" object: the layout of its arrays, and their lengths."""
        tops = len(self.tops) + sum(map(len, self.tops))
        return {
            "meta": META,
            "node_count": len(SYNTHETIC) + len(self.nodes) + len(self.owners),
            "edge_count": tops + int(self.degrees.sum()),
            "trace_function_count": 0,
        }

    def node_rows(self) -> Iterator[bytes]:
        """Yield the text of the file's "nodes" array, a chunk at a time."""
        graph, owners = self.heap.graph, self.owners
        keys = identities(self.heap, self.nodes)
        ids = unique_ids(np.concatenate([keys, combined(keys[owners], self.turns)]))
        numbers = np.arange(len(SYNTHETIC))
        types = np.full_like(numbers, NODE_TYPES.index("synthetic"))
        degrees = np.array([len(self.tops), *map(len, self.tops)])
        yield number_rows([types, self.synthetic_names, 2 * numbers + 1, 0 * numbers, degrees])
        for at in _chunk_slices(len(self.nodes)):
            nodes = self.nodes[at]
            types = np.where(graph.has_trait(nodes, Trait.FUNCTION), CLOSURE, OBJECT)
            types[nodes >= graph.object_count] = NATIVE
            yield number_rows([types, self.names[at], ids[at], self.sizes[at], self.degrees[at]])
        types, sizes = np.full_like(owners, NATIVE), np.full_like(owners, MAX_NODE_BYTES)
        yield number_rows([types, self.names[owners], ids[len(keys) :], sizes, 0 * owners])

    def _element_edge_columns(self, numbers: Array, positions: Array) -> list[Array]:
        return [np.full(len(numbers), ELEMENT), numbers, positions * len(NODE_FIELDS)]

    def _edge_rows_between(self, start: int, end: int) -> Iterator[bytes]:
        """Yield the text of the graph's visible edges from `start` to `end`."""
        heap, graph = self.heap, self.heap.graph
        for at in _chunk_slices(end - start):
            edges = np.flatnonzero(self.is_kept[start:end][at]) + (start + at.start)
            names, targets = graph.names[edges], graph.indices[edges]
            types = np.take(TYPE_OF_KIND, names & KIND_MASK)
            # Garbage never keeps a live object, and readers do not follow a weak edge.
            types[heap.is_unrooted[heap.sources[edges]] & heap.is_rooted[targets]] = WEAK
            labels = np.where(
                types == ELEMENT, names >> KIND_BITS, self.edge_names.positions(names)
            )
            yield number_rows([types, labels, self.positions[targets] * np.int64(len(NODE_FIELDS))])

    def edge_rows(self) -> Iterator[bytes]:
        """Yield the text of the file's "edges" array, a chunk at a time."""
        graph = self.heap.graph
        for targets in (np.arange(1, len(SYNTHETIC)), *(self.positions[top] for top in self.tops)):
            yield number_rows(self._element_edge_columns(np.arange(len(targets)), targets))
        start = 0
        first_part = len(SYNTHETIC) + len(self.nodes)
        for part, end in enumerate(graph.indptr[self.nodes[self.owners] + 1].tolist()):
            yield from self._edge_rows_between(start, end)
            turn = self.turns[part : part + 1]
            yield number_rows(self._element_edge_columns(turn, np.array([first_part + part])))
            start = end
        yield from self._edge_rows_between(start, graph.edge_count)

    def string_rows(self) -> Iterator[bytes]:
        yield b"," + json.dumps(list(self.strings))[1:-1].encode()
        for at in _chunk_slices(len(self.edge_names)):
            yield b"," + json.dumps(self.edge_names.texts(at))[1:-1].encode()


def write_heapsnapshot(heap: Heap, stream: BinaryIO) -> None:
    export = _HeapsnapshotTables(heap)
    stream.write(b'{"snapshot":' + json.dumps(export.header(), separators=(",", ":")).encode())
    write_array(stream, "nodes", export.node_rows())
    write_array(stream, "edges", export.edge_rows())
    write_array(stream, "strings", export.string_rows())
    stream.write(b"}\n")
