"""Reads the table `store_sites`, which a file of format 2 has in place of the code itself."""

import re

from heapgraph.analysis.source.places import Place, PlaceStep, SiteValue, StoredFunction, StoreSite
from heapgraph.graph.arrays import Graph
from heapgraph.graph.places import is_text
from heapgraph.graph.schema import Array, Base, StoreSiteColumn, Storing
from heapgraph.graph.sets import is_among

STEP = re.compile(r"\[\]|\.[^.\[]*")


class SavedSites:
    """The store sites that a capture had worked out, with the look-ups of `StoreSiteIndex`."""

    def __init__(self, graph: Graph) -> None:
        rows = graph.store_sites
        is_valid = is_among(rows[:, StoreSiteColumn.BASE], list(Base))
        is_valid &= is_among(rows[:, StoreSiteColumn.HOW], list(Storing))
        self._graph, self._rows = graph, rows[is_valid]
        self._is_call = self._rows[:, StoreSiteColumn.HOW] == Storing.CALL

    def _decode(self, row: list[int]) -> StoreSite:
        texts = map(self._graph.string, row[: StoreSiteColumn.BASE])
        _, place, keys, kind, file, function, module, scope = texts
        base, how, line, loop_line, has_run = row[StoreSiteColumn.BASE :]
        parts, literals = STEP.findall(place), iter(keys.split("\n"))
        steps = [
            PlaceStep(True, next(literals, "")) if part == "[]" else PlaceStep(False, part[1:])
            for part in parts
        ]
        is_call = how == Storing.CALL or kind.endswith("()")
        return StoreSite(
            Place(Base(base), place.removesuffix("".join(parts)), tuple(steps)),
            Storing(how),
            SiteValue(called=kind.removesuffix("()")) if is_call else SiteValue(kind=kind),
            line,
            StoredFunction(-1, file, module, function, bool(has_run)),
            StoredFunction(-1, file, module, scope, bool(has_run)),
            loop_line,
        )

    def _having(self, column: StoreSiteColumn, text: str, is_wanted: Array) -> list[StoreSite]:
        rows = self._rows[is_wanted & is_text(self._graph, self._rows[:, column], text)]
        return list(map(self._decode, rows.tolist()))

    def named(self, name: str) -> list[StoreSite]:
        return self._having(StoreSiteColumn.NAME, name, ~self._is_call)

    def into_parameters(self, function: str) -> list[StoreSite]:
        is_parameter = self._rows[:, StoreSiteColumn.BASE] == Base.PARAMETER
        return self._having(StoreSiteColumn.SCOPE, function, is_parameter)

    def calls(self, name: str) -> list[StoreSite]:
        return self._having(StoreSiteColumn.VALUE, name, self._is_call)
