"""Checks a graph from a file, so that no kernel can be led outside an array."""

import math
import re
from dataclasses import is_dataclass
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from heapgraph.graph.arrays import Graph, Metadata
from heapgraph.graph.layout import MAX_ROWS, TABLES, Holds
from heapgraph.graph.schema import (
    KIND_BITS,
    ROOT_MASK,
    WITH_TEXT,
    AbsentColumn,
    Array,
    DescriptorColumn,
    FunctionColumn,
    PositionColumn,
    ResidencyColumn,
    Root,
    RunColumn,
    ShapeColumn,
    StorageColumn,
    TensorColumn,
)

MAX_BYTES = 2**56  # in one object, and in all together
MAX_TEXT_BYTES = 2**20
CHUNK = 2**20
LINEAGE = re.compile(r"[0-9]{1,10}:[0-9]{1,20}")

T = TypeVar("T")


class Damage(Exception):
    """What is wrong with a file's content."""


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise Damage(problem)


def _require_within(values: Array, end: int, name: str, start: int = 0) -> None:
    """Raise Damage unless all values are at least `start` and below `end`."""
    ok = not values.size or (int(values.min()) >= start and int(values.max()) < end)
    _require(ok, f"{name} is out of range")


def _require_offsets(values: Array, total: int, name: str) -> None:
    """Raise Damage unless some offsets rise from 0 to `total`."""
    spans = len(values) > 1 and values[0] == 0 and values[-1] == total
    _require(spans and (values[1:] >= values[:-1]).all(), f"{name} does not span its array")


def _has_type(value: Any, hint: Any) -> bool:
    """Return whether a value from JSON is valid for a type annotation."""
    if get_origin(hint) is list:
        return isinstance(value, list) and all(_has_type(v, get_args(hint)[0]) for v in value)
    if get_origin(hint) is dict:
        inner = get_args(hint)[1]
        return isinstance(value, dict) and all(_has_type(v, inner) for v in value.values())
    if is_dataclass(hint):
        return isinstance(value, dict)
    if hint is float:
        return type(value) is float and math.isfinite(value)
    return type(value) is hint and (hint is not int or abs(value) < 2**63)


def read_fields(kind: type[T], stored: Any, whose: str) -> T:
    """Build a dataclass from JSON. Missing fields get their defaults; unknown ones are skipped."""
    _require(isinstance(stored, dict), f"{whose} has no facts")
    hints = {name: hint for name, hint in get_type_hints(kind).items() if name in stored}
    values = {name: stored[name] for name in hints}
    for name, hint in hints.items():
        _require(_has_type(stored[name], hint), f"{whose}'s {name!r} is invalid")
        inner: Any = get_args(hint)[0] if get_origin(hint) is list else None
        if isinstance(inner, type) and is_dataclass(inner):
            values[name] = [read_fields(inner, each, whose) for each in stored[name]]
    return kind(**values)


def read_metadata(stored: Any) -> Metadata:
    """Check the facts from a manifest, and build the `Metadata`. Raises Damage."""
    facts = read_fields(Metadata, stored, "the manifest")
    is_well_formed = all(LINEAGE.fullmatch(entry) for entry in facts.lineage)
    _require(is_well_formed, "the manifest's 'lineage' is invalid")
    return facts


def _validate_tables(graph: Graph) -> None:
    """Raise Damage if any table refers to a node, text or row that is not there."""
    ranges = {
        Holds.COUNT: range(MAX_BYTES),
        Holds.NODE: range(graph.node_count),
        Holds.TEXT: range(len(graph.text_ends) - 1),
        Holds.DEVICE: range(len(graph.facts.devices)),
        Holds.TYPE: range(len(graph.types)),
        Holds.MODULE: range(-1, len(graph.modules)),
    }
    for name, table in TABLES.items():
        for column, holds in table.holds.items():
            values, valid = getattr(graph, name)[:, table.columns[column]], ranges[holds]
            _require_within(
                values, valid.stop, f"the column {column.lower()} of {name}", valid.start
            )


def validate(graph: Graph) -> None:
    """Raise Damage unless every index is in range, and every order that is relied on holds."""
    nodes, edges, texts = graph.node_count, graph.edge_count, len(graph.text_ends) - 1
    _require(max(nodes, edges, texts) <= MAX_ROWS, "it has more rows than the format allows")
    _require_offsets(graph.indptr, edges, "indptr")
    _require_offsets(graph.text_ends, len(graph.text), "text_ends")
    _require_within(np.diff(graph.text_ends), MAX_TEXT_BYTES, "a text's length")
    _require(len(graph.names) == edges, "names and indices differ in length")
    _require(len(graph.descriptor) == len(graph.flags) == nodes, "node arrays differ in length")
    _require(len(graph.address_low) <= graph.first_storage, "it has more objects than nodes")
    _require_within(graph.indices, nodes, "an edge's target")
    _require_within(graph.descriptor, len(graph.descriptors), "a node's descriptor")
    _require_within(graph.flags & ROOT_MASK, max(Root) + 1, "a node's kind of root")
    for start in range(0, edges, CHUNK):
        chunk = slice(start, start + CHUNK)
        worded = graph.names[chunk][graph.is_kind(chunk, WITH_TEXT)]
        _require_within(worded >> KIND_BITS, texts, "an edge's name")

    _validate_tables(graph)
    _require_within(graph.descriptors[:, DescriptorColumn.LENGTH], MAX_BYTES, "a length", start=-1)
    tensors = graph.tensors[:, TensorColumn.NODE]
    _require_within(tensors, graph.first_storage, "a tensor's node")
    _require((np.diff(tensors) > 0).all(), "tensors are out of order")
    _require_within(graph.tensors[:, TensorColumn.NBYTES], 2**63, "a tensor's size")
    for labels in (graph.positions[:, PositionColumn.LABEL], graph.shapes[:, ShapeColumn.LABEL]):
        _require((np.diff(labels) >= 0).all(), "labels are out of order")
    starts = graph.functions[:, FunctionColumn.START]
    _require((np.diff(starts) >= 0).all(), "functions are out of order")
    total = graph.storages[:, StorageColumn.NBYTES].sum(dtype=float)
    _require(total < MAX_BYTES, "the storages are too large")
    mapped = graph.residency[:, ResidencyColumn.NODE]
    _require_within(mapped, nodes, "a mapped storage", start=graph.first_storage)
    _require((np.diff(mapped) > 0).all(), "mapped storages are out of order")
    absent = graph.absent[:, AbsentColumn.NODE]
    _require_within(absent, nodes, "an absent storage", start=graph.first_storage)
    _require(graph.indptr[graph.first_storage] == edges, "a storage has references")
    _require(-1 <= graph.facts.caller < nodes, "the calling frame is out of range")

    firsts = graph.address_runs[:, RunColumn.FIRST]
    _require_within(graph.address_runs[:, RunColumn.HIGH], 2**47, "an address")
    _require_within(firsts, len(graph.address_low) + 1, "a run of addresses")
    covered = firsts[0] == 0 if len(firsts) else not len(graph.address_low)
    _require(covered and (np.diff(firsts) >= 0).all(), "runs of addresses are out of order")
