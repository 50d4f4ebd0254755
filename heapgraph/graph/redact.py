"""Removes the dict keys that are data from a graph."""

from dataclasses import replace

import numpy as np

from heapgraph.graph.arrays import Graph, rows_of
from heapgraph.graph.schema import KIND_BITS, KIND_MASK, WITH_TEXT, Flag, Kind, kinds

REDACTED = b"<redacted>"


def redact(graph: Graph) -> Graph:
    """Keep the keys that name attributes and variables; no trace of the others stays."""
    everything = slice(None)
    keyed = np.flatnonzero(graph.is_kind(everything, kinds(Kind.KEY, Kind.KEY_LITERAL)))
    sources = np.searchsorted(graph.indptr, keyed.astype(np.int32), side="right") - 1
    is_name = (graph.flags[sources] & Flag.NAMESPACE != 0) & graph.is_kind(keyed, kinds(Kind.KEY))
    data = keyed[~is_name]

    names = graph.names.copy()
    names[data] = Kind.KEY_LITERAL
    worded = graph.is_kind(everything, WITH_TEXT)
    tables = {
        "descriptors": (graph.descriptors.copy(), [1]),
        "types": (graph.types.copy(), [0, 1]),
        "storages": (graph.storages.copy(), [3]),
        "frames": (graph.frames.copy(), [1]),
    }
    used = np.zeros(len(graph.text_ends) - 1, bool)
    used[0] = True
    used[names[worded] >> KIND_BITS] = True
    for table, columns in tables.values():
        used[table[:, columns]] = True

    kept = np.flatnonzero(used)
    new_id = (np.cumsum(used) - 1).astype(np.uint32)
    names[worded] = new_id[names[worded] >> KIND_BITS] << KIND_BITS | names[worded] & KIND_MASK
    names[data] = len(kept) << KIND_BITS | Kind.KEY_LITERAL
    for table, columns in tables.values():
        table[:, columns] = new_id[table[:, columns]]
    text = graph.text[rows_of(graph.text_ends, kept)]
    lengths = np.concatenate([[0], np.diff(graph.text_ends)[kept], [len(REDACTED)]])
    return replace(
        graph,
        names=names,
        text=np.concatenate([text, np.frombuffer(REDACTED, np.uint8)]),
        text_ends=np.cumsum(lengths, dtype=np.int64),
        descriptors=tables["descriptors"][0],
        types=tables["types"][0],
        storages=tables["storages"][0],
        frames=tables["frames"][0],
        facts=replace(graph.facts, redacted=True),
    ).seal()
