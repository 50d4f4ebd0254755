"""Reads a graph's table of store sites."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Base, StoreSiteColumn, Storing
from heapgraph.graph.sets import distinct, is_among

STEP = re.compile(r"\[\]|\.[^.\[]*")
ANY_ATTRIBUTE = "*"  # set by a name that is not a literal


class PlaceStep(NamedTuple):
    is_entry: bool
    name: str  # of the attribute; or the entry's key, if that is a literal string


class Site(NamedTuple):
    """One row. `schema.StoreSiteColumn` describes the fields."""

    start: str  # the name that the place starts with
    steps: list[PlaceStep]
    value: str
    file: str
    function: str
    module: str
    scope: str
    base: int
    how: int
    line: int
    loop_line: int
    has_run: int


class Sites(Hidden):
    """The store sites, by what they have in common with a reference."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._rows = graph, graph.store_sites
        self._texts: dict[StoreSiteColumn, dict[str, list[int]]] = {}

    def _having(self, column: StoreSiteColumn, text: str) -> np.ndarray:
        if column not in self._texts:
            by_string = self._texts[column] = defaultdict(list)
            for number in distinct(self._rows[:, column]).tolist():
                by_string[self._graph.string(number)].append(number)
        return is_among(self._rows[:, column], self._texts[column].get(text, []))

    def _read(self, is_wanted: np.ndarray) -> list[Site]:
        found = []
        for row in self._rows[is_wanted].tolist():
            _, place, keys, *texts = map(self._graph.string, row[: StoreSiteColumn.BASE])
            parts, literals = STEP.findall(place), iter(keys.split("\n"))
            steps = [
                PlaceStep(True, next(literals, "")) if part == "[]" else PlaceStep(False, part[1:])
                for part in parts
            ]
            start = place.removesuffix("".join(parts))
            found.append(Site._make((start, steps, *texts, *row[StoreSiteColumn.BASE :])))
        return found

    def named(self, name: str) -> list[Site]:
        """Those whose place has this name last."""
        is_store = self._rows[:, StoreSiteColumn.HOW] != Storing.CALL
        return self._read(self._having(StoreSiteColumn.NAME, name) & is_store)

    def into_parameters(self, function: str) -> list[Site]:
        """Those of a function that start from one of its parameters."""
        is_parameter = self._rows[:, StoreSiteColumn.BASE] == Base.PARAMETER
        return self._read(self._having(StoreSiteColumn.SCOPE, function) & is_parameter)

    def calls(self, function: str) -> list[Site]:
        """The calls of a library's function that keeps something."""
        is_call = self._rows[:, StoreSiteColumn.HOW] == Storing.CALL
        return self._read(self._having(StoreSiteColumn.VALUE, function) & is_call)
