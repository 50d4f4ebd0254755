"""Brings a graph from a file of an earlier format up to the present one."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from heapgraph.graph.arrays import Graph
from heapgraph.graph.labels import TensorType
from heapgraph.graph.schema import (
    DescriptorColumn,
    PositionColumn,
    PossibleEdgeColumn,
    ShapeColumn,
    Trait,
    TypeColumn,
)
from heapgraph.graph.sets import distinct
from heapgraph.graph.tables import table

VERSION = 3
BUFFER_IN_VERSION_1 = 1 << 21
# Up to version 2, positions and shapes were stored only as these labels.
FRAME_LABEL = re.compile(r"(.*?) \((.*):([0-9]{1,9})\)", re.DOTALL)
TENSOR_LABEL = re.compile(r"([^\[]*)\[(.*)\]", re.DOTALL)
SIZES = re.compile(r"([0-9]{1,19}(, |$))*")
MAX_LABEL_BYTES = 4096  # no release wrote longer ones, and matching them could be slow


def _from_version_1(graph: Graph) -> Graph:
    """Clear the one trait that version 2 has retired. The arrays are otherwise the same."""
    types = graph.types.copy()
    traits = types[:, TypeColumn.TRAITS]
    traits[traits & BUFFER_IN_VERSION_1 != 0] &= ~(BUFFER_IN_VERSION_1 | Trait.INSPECT)
    return replace(graph, types=types)


def _matching_labels(graph: Graph, pattern: re.Pattern[str], last: str) -> Iterator[Any]:
    """Yield the id and the groups of each label that ends in `last` and matches the pattern."""
    labels = distinct(graph.descriptors[:, DescriptorColumn.LABEL])
    lengths = graph.text_ends[labels + 1] - graph.text_ends[labels]
    labels = labels[(lengths > 0) & (lengths <= MAX_LABEL_BYTES)]
    for label in labels[graph.text[graph.text_ends[labels + 1] - 1] == ord(last)].tolist():
        if match := pattern.fullmatch(graph.string(label)):
            yield label, *match.groups()


def _from_version_2(graph: Graph) -> Graph:
    """Make tables of what version 2 had only as text for display."""
    added: dict[str, int] = {}

    def text(words: str) -> int:
        return added.setdefault(words, len(graph.text_ends) - 1 + len(added))

    positions = [
        (label, text(function), text(file), int(line))
        for label, function, file, line in _matching_labels(graph, FRAME_LABEL, ")")
    ]
    shapes = []
    for label, dtype, sizes in _matching_labels(graph, TENSOR_LABEL, "]"):
        shape = tuple(map(int, sizes.replace(",", "").split())) if SIZES.fullmatch(sizes) else None
        shapes += [(label, text(dtype), *axis) for axis in TensorType(dtype, shape).axes()]
    guesses = graph.possible_edges.copy()
    guesses[:, PossibleEdgeColumn.TYPES] = [
        text(graph.string(types).replace(" > ", "\n"))
        for types in guesses[:, PossibleEdgeColumn.TYPES].tolist()
    ]
    encoded = [words.encode("utf-8", "surrogatepass") for words in added]
    ends = len(graph.text) + np.cumsum([len(each) for each in encoded], dtype=np.int64)
    return replace(
        graph,
        positions=table(positions, PositionColumn),
        shapes=table(shapes, ShapeColumn),
        possible_edges=guesses,
        text=np.concatenate([graph.text, np.frombuffer(b"".join(encoded), np.uint8)]),
        text_ends=np.concatenate([graph.text_ends, ends]),
    )


# Each step leads from its version to the next.
STEPS: dict[int, Callable[[Graph], Graph]] = {1: _from_version_1, 2: _from_version_2}


def migrate(graph: Graph, version: int) -> Graph:
    """Convert a graph that was saved in an earlier format version to the present one."""
    for step in range(version, VERSION):
        graph = STEPS[step](graph)
    return graph
