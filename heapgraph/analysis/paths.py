"""A chain of references from a root, and how it is printed."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from heapgraph.analysis import naming, remedies
from heapgraph.analysis.heap import MODULES, Heap, Verdict
from heapgraph.analysis.nodes import Node, Reference, make_node
from heapgraph.analysis.results import Listing, Result
from heapgraph.analysis.shapes import ANY_ENTRY, tokens
from heapgraph.analysis.text import counted, shorten
from heapgraph.graph.schema import Array, Kind, Root, Trait

MARK = "<- drop this"
MOST_STEPS = 16  # printed for one path
KEPT_AT_ENDS = 6
NAME_COLUMN = 44
MOST_IN_DICT = 1000

Row = tuple[str, str, str]  # a name, what it leads to, and the mark; or one line of prose


class RetainingPath(Result):
    """How a root holds something. `count` paths have this shape; this is the first of them."""

    count: int

    def __init__(
        self,
        heap: Heap,
        root: int,
        edges: Array,
        *,
        count: int = 1,
        mark: int | None = None,
        loop_length: int = 0,
        sibling: Array | None = None,
    ) -> None:
        """The first `loop_length` edges lead back to the root. `sibling` has this shape too."""
        self._heap, self._root, self._edges = heap, root, edges
        self._mark, self._loop_length, self._sibling = mark, loop_length, sibling
        self.count = count

    @property
    def root(self) -> Node:
        return make_node(self._heap, self._root)

    @property
    def references(self) -> Sequence[Reference]:
        heap, edges, bounds = self._heap, self._edges, self._bounds
        return Listing(
            len(bounds) - 1,
            lambda at: Reference(heap, edges[bounds[at] : bounds[at + 1]].tolist()),
            "reference",
        )

    @property
    def marked(self) -> Reference | None:
        """The reference to drop, if there is one."""
        return None if self._marked_step is None else self.references[self._marked_step]

    @cached_property
    def remedy(self) -> str | None:
        """One line of advice, if this is a known kind of leak."""
        return remedies.remedy(self._heap, self._root, self._edges, self._mark)

    @cached_property
    def _bounds(self) -> Array:
        """Step i is made of the edges from bounds[i] up to bounds[i + 1]."""
        ends = ~self._heap.passes_through(self._edges)
        ends[-1:] = True
        if self._loop_length:
            ends[self._loop_length - 1] = True
        return np.append(0, np.flatnonzero(ends) + 1)

    def _step_at(self, position: int) -> int:
        return int(np.searchsorted(self._bounds, position, side="right")) - 1

    @cached_property
    def _marked_step(self) -> int | None:
        if self._mark is None:
            return None
        return self._step_at(int(np.argmax(self._edges == self._mark)))

    @property
    def _loop_steps(self) -> int:
        return self._step_at(self._loop_length)

    @cached_property
    def _step_count(self) -> int:
        """Without the last step from a tensor to its storage, which goes without saying."""
        heap, edges = self._heap, self._edges
        implied = len(edges) and heap.is_storage(heap.graph.indices[edges[-1]])
        way = edges[self._loop_length : len(edges) - bool(implied)]
        if self._loop_length and np.array_equal(way, edges[: len(way)]):
            return self._loop_steps  # the target is on the loop
        return len(self._bounds) - 1 - bool(implied)

    def _name(self, step: int) -> str:
        """An index or key that differs among the merged paths is written `[*]`."""
        reference, graph = self.references[step], self._heap.graph
        edge, sibling = reference._edge, self._sibling
        if sibling is None or edge in sibling or not reference.name.startswith("["):
            return reference.name
        same_key = graph.kind(edge) == Kind.KEY and graph.names[edge] in graph.names[sibling]
        is_entry = tokens(self._heap, np.array([edge]))[0] == ANY_ENTRY
        return "[*]" if is_entry and not same_key else reference.name

    @property
    def _end(self) -> Node:
        return self.references[-1].target if self.references else self.root

    def _end_type(self) -> str:
        """The type at the end of all the merged paths, as far as two of them can tell."""
        last = self._edges[:0] if self._sibling is None else self._sibling[-1:]
        others = self._heap.graph.indices[last].tolist()
        name = self._end.type_name
        return name if all(naming.type_name(self._heap, n) == name for n in others) else "object"

    def _title(self) -> str:
        heap = self._heap
        title = naming.root_title(heap, self._root)
        if heap.is_unrooted[self._root] or self._loop_length:
            kind = {Verdict.GARBAGE: "a garbage", Verdict.UNCOLLECTABLE: "an uncollectable"}
            title = naming.describe(heap, self._root)
            return f"{kind.get(heap.verdict(self._root), 'a')} cycle through {title}"
        return title

    def _shown_steps(self, end: int) -> Array:
        """Runs of autograd nodes and of one repeated name are elided, then the middle."""
        heap, graph = self._heap, self._heap.graph
        last_edges = self._edges[self._bounds[1 : end + 1] - 1]
        inside = graph.has_trait(graph.indices[last_edges], Trait.AUTOGRAD)
        inside &= graph.has_trait(heap.sources[last_edges], Trait.AUTOGRAD)
        names = graph.names[last_edges]
        repeats = np.zeros(end, bool)
        repeats[1:-1] = (names[1:-1] == names[:-2]) & (names[1:-1] == names[2:])
        shown = ~inside & ~repeats
        shown[-1:] = True
        at = np.flatnonzero(shown)
        if len(at) > MOST_STEPS:
            shown[at[KEPT_AT_ENDS:-KEPT_AT_ENDS]] = False
        for step in (self._marked_step, self._loop_steps - 1, self._loop_steps):
            if step is not None and 0 <= step < end:
                shown[step] = True
        shown[1:-1] |= shown[:-2] & shown[2:]  # saying that one line is left out takes a line
        return np.flatnonzero(shown)

    def _gap(self, start: int, end: int) -> str:
        targets = self._heap.graph.indices[self._edges[self._bounds[start + 1 : end + 1] - 1]]
        if self._heap.graph.has_trait(targets, Trait.AUTOGRAD).all():
            return f"... {counted(end - start, 'autograd node')} ..."
        return f"... {counted(end - start, 'more reference')} ..."

    def _rows(self, end: int) -> list[Row]:
        rows: list[Row] = []
        previous = -1
        for step in self._shown_steps(end).tolist():
            if step > previous + 1:
                rows.append((self._gap(previous + 1, step), "", ""))
            previous = step
            reference = self.references[step]
            target = naming.describe(self._heap, reference.target.id)
            source = self._heap.sources[reference._step[0]]
            name = self._name(step)
            if self._heap.graph.kind(reference._edge) == Kind.CLOSURE:
                in_closure = self._heap.graph.has_trait(source, Trait.FUNCTION)
                name += " (closure)" if in_closure else ""
            if self._loop_length and step == self._loop_steps - 1:
                target = f"back to {target}"
            elif self._loop_length and step == self._loop_steps:
                rows.append(("which also holds", "", ""))
            rows.append((name, shorten(target, 100), MARK if step == self._marked_step else ""))
        return rows

    def _lines(self, joins: tuple[int, int] | None = None) -> list[str]:
        """`joins`: the position from which this path runs as an earlier one, and its number."""
        end = self._step_count if joins is None else max(1, self._step_at(joins[0]))
        end = min(end, self._step_count)
        rows = self._rows(end)
        if joins is not None and end < self._step_count:
            rows.append((f"... then as in {joins[1]}", "", ""))
        steps = [row for row in rows if row[1]]
        names = min(max((len(row[0]) for row in steps), default=0), NAME_COLUMN)
        targets = max((len(row[1]) for row in steps if len(row[1]) < 60), default=0)
        lines = [self._title() + (f", {self.count:,} times" if self.count > 1 else "")]
        return lines + [f"  {a:{names}}  {b:{targets}}  {c}".rstrip() for a, b, c in rows]

    def _expression(self) -> str:
        """The path on one line, as near to Python as it can be written."""
        heap, root = self._heap, self._root
        text, previous = "", self._loop_steps - 1
        for step in self._shown_steps(self._step_count).tolist():
            if step > previous:
                name = self._name(step)
                joint = " ... " if step > previous + 1 else "" if name[:1] in ".[" else " > "
                text, previous = text + joint + name, step
        if heap.root[root] in MODULES:
            text = naming.label(heap, root) + text
        elif heap.root[root] in (Root.USER_FRAME, Root.LIBRARY_FRAME):
            text = f"{text.removeprefix(' > ')} in {naming.label(heap, root)}"
        else:
            place = heap.verdict(root) if heap.root[root] != Root.INTERPRETER else ""
            text = f"<{f'{place} {naming.type_name(heap, root)}'.strip()}>{text}"
        return shorten(text.replace(".<locals>.", "."), 110)

    def __str__(self) -> str:
        return "\n".join(self._lines() + ([self.remedy] if self.remedy else []))

    def __repr__(self) -> str:
        return f"<RetainingPath {shorten(self._expression(), 80)}>"

    def to_dict(self) -> dict[str, Any]:
        """A path of more than 1,000 references lists its two ends."""
        references, marked = self.references, self.marked
        half = MOST_IN_DICT // 2
        listed = (
            references
            if len(references) <= MOST_IN_DICT
            else [*references[:half], *references[-half:]]
        )
        return {
            "root": Node.to_dict(self.root),
            "title": self._title(),
            "expression": self._expression(),
            "count": self.count,
            "length": len(references),
            "references": [reference.to_dict() for reference in listed],
            "marked": None if marked is None else marked.to_dict(),
            "remedy": self.remedy,
        }
