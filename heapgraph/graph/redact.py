"""Removes the names that are data, such as dict keys, from a graph."""

from dataclasses import replace

import numpy as np

from heapgraph.graph.arrays import Graph, rows_of
from heapgraph.graph.layout import TABLES, Holds
from heapgraph.graph.schema import (
    DROPPABLE,
    KIND_BITS,
    KIND_MASK,
    NAMESPACES,
    WITH_TEXT,
    Action,
    Array,
    Flag,
    InstructionColumn,
    Kind,
    ResidencyColumn,
    StoreSiteColumn,
    Trait,
    kinds,
)
from heapgraph.graph.sets import appended, distinct, is_among, positions_in

REDACTED = b"<redacted>"
NAMED_BY_CODE = Trait.MODULE | Trait.CLASS | Trait.FUNCTION | Trait.FRAME


def _edge_sources(graph: Graph, edges: Array) -> Array:
    sources: Array = np.searchsorted(graph.indptr, edges.astype(np.int32), side="right") - 1
    return sources


def _attributes_that_are_data(graph: Graph, attributes: Array, keys: Array) -> Array:
    """Return the attribute edges whose names are data, and so must be redacted.

    A name is data if code could not spell it, if the instance's `__dict__` is used as a dict too,
    or if the instance is a dict that has the same key.
    """
    inbound = np.flatnonzero((graph.flags & Flag.NAMESPACE != 0)[graph.indices])
    links = inbound[graph.is_kind(inbound, NAMESPACES)]
    links = links[np.argsort(graph.indices[links], kind="stable")]
    namespaces, owners = graph.indices[links], _edge_sources(graph, links)
    of_parts = namespaces[graph.is_kind(links, kinds(Kind.PARTS))]
    of_code = namespaces[graph.has_trait(owners, NAMED_BY_CODE)]
    as_values = graph.indices[inbound[graph.is_kind(inbound, DROPPABLE | kinds(Kind.ITEM))]]

    holders, texts = _edge_sources(graph, attributes), graph.names[attributes] >> KIND_BITS
    odd = [text for text in distinct(texts).tolist() if not graph.string(text).isidentifier()]
    is_dict = is_among(holders, np.concatenate([as_values, namespaces[namespaces == owners]]))
    at = positions_in(namespaces, holders)
    instances = np.where(at >= 0, appended(owners, 0)[at], holders)
    entries = _edge_sources(graph, keys) << 32 | graph.names[keys] >> KIND_BITS

    is_data = is_among(texts, odd) | is_among(instances << 32 | texts, entries)
    is_data |= is_dict & ~is_among(holders, of_code)
    found: Array = attributes[is_data & ~is_among(holders, of_parts)]
    return found


def _data_edges(graph: Graph) -> Array:
    """Return the edges whose names are the program's data, such as dict keys."""
    everything = slice(None)
    keyed = np.flatnonzero(graph.is_kind(everything, kinds(Kind.KEY, Kind.KEY_LITERAL)))
    is_name = graph.flags[_edge_sources(graph, keyed)] & Flag.NAMESPACE != 0
    is_name &= graph.is_kind(keyed, kinds(Kind.KEY))
    inline = np.flatnonzero(graph.is_kind(everything, kinds(Kind.ATTRIBUTE)))
    keys, attributes = keyed[~is_name], np.concatenate([keyed[is_name], inline])
    return np.concatenate([keys, _attributes_that_are_data(graph, attributes, keys)])


def redact(graph: Graph) -> Graph:
    """Return a copy of a graph with no trace of its dict keys, but with the names from code."""
    data = _data_edges(graph)
    names = graph.names.copy()
    names[data] = Kind.KEY_LITERAL
    worded = graph.is_kind(slice(None), WITH_TEXT)
    tables = {name: getattr(graph, name).copy() for name in TABLES}
    tables["store_sites"][:, StoreSiteColumn.KEYS] = 0
    is_constant = graph.instructions[:, InstructionColumn.ACTION] == Action.CONSTANT
    for column in (InstructionColumn.ARGUMENT, InstructionColumn.NAME):
        tables["instructions"][is_constant, column] = 0
    tables["residency"][:, ResidencyColumn.FILE] = 0
    text_columns = {name: table.columns_of(Holds.TEXT) for name, table in TABLES.items()}
    used = np.zeros(len(graph.text_ends) - 1, bool)
    used[0] = True
    used[names[worded] >> KIND_BITS] = True
    for name, columns in text_columns.items():
        used[tables[name][:, columns]] = True

    kept = np.flatnonzero(used)
    new_id = (np.cumsum(used) - 1).astype(np.uint32)
    names[worded] = new_id[names[worded] >> KIND_BITS] << KIND_BITS | names[worded] & KIND_MASK
    names[data] = len(kept) << KIND_BITS | Kind.KEY_LITERAL
    for name, columns in text_columns.items():
        tables[name][:, columns] = new_id[tables[name][:, columns]]
    text = graph.text[rows_of(graph.text_ends, kept)]
    lengths = np.concatenate([[0], np.diff(graph.text_ends)[kept], [len(REDACTED)]])
    peaks = [  # a reference to drop is spelled with its keys
        replace(peak, idle=[replace(each, to_drop=["the marked references"]) for each in peak.idle])
        for peak in graph.facts.peaks
    ]
    return replace(
        graph,
        names=names,
        text=np.concatenate([text, np.frombuffer(REDACTED, np.uint8)]),
        text_ends=np.cumsum(lengths, dtype=np.int64),
        facts=replace(graph.facts, redacted=True, peaks=peaks, folders=[]),
        **tables,
    ).seal()
