"""Reads a path of edges as the steps that a user would write, and picks those worth showing."""

from collections.abc import Iterable

import numpy as np

from heapgraph._wording import shorten
from heapgraph.analysis.index import fingerprints, naming
from heapgraph.analysis.index.heap import FRAMES, MODULES, Heap
from heapgraph.analysis.index.plumbing import enters_plumbing
from heapgraph.analysis.index.steps import principal_edge
from heapgraph.analysis.paths.nodes import make_node, make_reference
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.paths.remedies import remedy
from heapgraph.graph.schema import CPP_REFERENCE, KIND_BITS, Array, Kind, Root, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, distinct, is_among
from heapgraph.results.base import Lazy, Listing
from heapgraph.results.nodes import Reference
from heapgraph.results.path import Gap, PathDetails, RetainingPath, Step
from heapgraph.results.verdict import Verdict

MOST_STEPS = 16  # in an outline
KEPT_AT_ENDS = 6
EXPRESSION_WIDTH = 110
CYCLE_TITLES = {Verdict.GARBAGE: "a garbage cycle", Verdict.UNCOLLECTABLE: "an uncollectable cycle"}


class PathReader:
    """One path, with its steps numbered from 0."""

    length: int  # all of its steps
    step_count: int  # those that are worth showing
    loop_steps: int  # those that lead back to the root
    lap_steps: int  # those after the loop that only go round a part of it again
    marked_step: int | None
    end: int  # its last node

    def __init__(self, heap: Heap, path: Path) -> None:
        self.heap, self.path = heap, path
        edges = path.edges
        ends_step = ~enters_plumbing(heap.graph, edges)
        ends_step[-1:] = True
        if path.loop_length:
            ends_step[path.loop_length - 1] = True
        # Step i is made of the edges from bounds[i] up to bounds[i + 1].
        self._bounds = appended(0, np.flatnonzero(ends_step) + 1)
        self.length = len(self._bounds) - 1
        self.end = int(heap.graph.indices[edges[-1]]) if len(edges) else path.root
        self.loop_steps = self.step_at(path.loop_length)
        again = edges[path.loop_length : 2 * path.loop_length]
        self.lap_steps = self.step_at(int(appended(again != edges[: len(again)], True).argmax()))
        self.step_count = self._count_steps()
        self.marked_step = None
        if path.mark is not None:
            self.marked_step = self.step_at(int(np.argmax(edges == path.mark)))

    def _count_steps(self) -> int:
        """The last step from a tensor to its storage goes without saying, as does a second lap."""
        edges, loop_length = self.path.edges, self.path.loop_length
        implied = bool(len(edges) and self.heap.memory.is_storage(self.end))
        after_loop = edges[loop_length : len(edges) - implied]
        if loop_length and np.array_equal(after_loop, edges[: len(after_loop)]):
            return self.loop_steps  # the target is on the loop
        return self.length - implied

    def step_at(self, position: int) -> int:
        """The step that the edge at this position belongs to."""
        return int(np.searchsorted(self._bounds, position, side="right")) - 1

    def _edges(self, step: int) -> list[int]:
        edges: list[int] = self.path.edges[self._bounds[step] : self._bounds[step + 1]].tolist()
        return edges

    def _last_edges(self, start: int, end: int) -> Array:
        edges: Array = self.path.edges[self._bounds[start + 1 : end + 1] - 1]
        return edges

    def reference(self, step: int) -> Reference:
        return make_reference(self.heap, self._edges(step))

    def name(self, step: int) -> str:
        """A step's name. An index or key that differs among the merged paths is written `[*]`."""
        graph, edges, sibling = self.heap.graph, self._edges(step), self.path.sibling
        name, edge = naming.step_name(self.heap, edges), principal_edge(graph, edges)
        if sibling is None or edge in sibling or not name.startswith("["):
            return name
        same_key = graph.kind(edge) == Kind.KEY and graph.names[edge] in graph.names[sibling]
        is_entry = fingerprints.are_entries(fingerprints.tokens(self.heap, ids(edge)))[0]
        return "[*]" if is_entry and not same_key else name

    def title(self) -> str:
        """What the root is."""
        heap, root = self.heap, self.path.root
        if heap.is_unrooted[root] or self.path.loop_length:
            cycle = CYCLE_TITLES.get(heap.verdict(root), "a cycle")
            return f"{cycle} through {naming.describe(heap, root)}"
        return naming.root_title(heap, root)

    def _shown_steps(self, end: int) -> list[int]:
        """Which of the first steps to show.

        Runs of autograd nodes and of one repeated name are left out, and then the middle.
        """
        graph, last_edges = self.heap.graph, self._last_edges(0, end)
        inside = graph.has_trait(graph.indices[last_edges], Trait.AUTOGRAD)
        inside &= graph.has_trait(self.heap.sources[last_edges], Trait.AUTOGRAD)
        names = graph.names[last_edges]
        # A node that has another inside it is shown with that one, since neither makes sense alone.
        texts = [
            text
            for text in distinct(names[inside] >> KIND_BITS)
            if graph.string(text) in self.heap.rules.inner_nodes
        ]
        is_inner = inside & is_among(names >> KIND_BITS, texts)
        inside &= ~is_inner & ~appended(is_inner[1:], False)[:end]
        repeats = np.zeros(end, bool)
        repeats[1:-1] = (names[1:-1] == names[:-2]) & (names[1:-1] == names[2:])
        repeats &= ~graph.has_trait(graph.indices[last_edges], Trait.NATIVE_HOLDER)
        shown = ~inside & ~repeats
        shown[-1:] = True
        at = np.flatnonzero(shown)
        if len(at) > MOST_STEPS:
            shown[at[KEPT_AT_ENDS:-KEPT_AT_ENDS]] = False
        for step in (self.marked_step, self.loop_steps - 1, self.loop_steps):
            if step is not None and 0 <= step < end:
                shown[step] = True
        shown[1:-1] |= shown[:-2] & shown[2:]  # saying that one line is left out takes a line
        steps: list[int] = np.flatnonzero(shown).tolist()
        return steps

    def outline(self, end: int, also: Iterable[int] = ()) -> list[Step | Gap]:
        """The first steps, with a gap for each run that is left out, which none of `also` is in.

        A second lap is left out without a gap.
        """
        graph = self.heap.graph
        items: list[Step | Gap] = []
        following, lap = 0, range(self.loop_steps, self.loop_steps + self.lap_steps)
        shown = {*self._shown_steps(end), *also, *[self.lap_steps - 1, lap.stop] * bool(lap)}
        for step in sorted(step for step in shown if 0 <= step < end and step not in lap):
            if step > following and step != lap.stop:
                skipped = graph.indices[self._last_edges(following, step)]
                items.append(
                    Gap(len(skipped), bool(graph.has_trait(skipped, Trait.AUTOGRAD).all()))
                )
            items.append(self._step(step))
            following = step + 1
        return items

    def _step(self, step: int) -> Step:
        graph, reference = self.heap.graph, self.reference(step)
        is_cell = graph.kind(principal_edge(graph, self._edges(step))) == Kind.CLOSURE
        leaves_loop = bool(self.loop_steps) and step == self.loop_steps + self.lap_steps
        return Step(
            reference,
            reference.name if self.path.sibling is None else self.name(step),
            is_marked=step == self.marked_step,
            in_closure=is_cell and bool(graph.has_trait(reference.source.id, Trait.FUNCTION)),
            closes_loop=step == self.loop_steps - 1,
            leaves_loop=leaves_loop,
            lap=self._spelled(0, self.lap_steps) if leaves_loop else "",
        )

    def _spelled(self, start: int, end: int) -> str:
        """Some steps on one line."""
        heap, text, previous = self.heap, "", start - 1
        for step in self._shown_steps(end):
            if step > previous:
                name = self.name(step)
                if name == CPP_REFERENCE:
                    name = naming.type_name(heap, self.reference(step).target.id)
                joint = " ... " if step > previous + 1 else "" if name[:1] in ".[" else " > "
                text, previous = text + joint + name, step
        return text

    def expression(self, end: int | None = None) -> str:
        """The path, or its first steps, on one line and as near to Python as can be."""
        heap, root = self.heap, self.path.root
        text = self._spelled(self.loop_steps, self.step_count if end is None else end)
        if heap.root[root] in MODULES:
            text = naming.label(heap, root) + text
        elif heap.root[root] in FRAMES:
            text = f"{text.removeprefix(' > ')} in {naming.label(heap, root)}"
        elif naming.is_named_root(heap, root):
            known = naming.known_holder(heap, naming.native_name(heap, root))
            text = f"<{known.words if known else naming.label(heap, root)}>{text}"
        else:
            verdict = heap.verdict(root) if heap.root[root] != Root.INTERPRETER else ""
            text = f"<{f'{verdict} {naming.type_name(heap, root)}'.strip()}>{text}"
        return shorten(naming.without_locals(text), EXPRESSION_WIDTH)

    def _marked_expression(self) -> str:
        if (step := self.marked_step) is None:
            return ""
        if step >= self.loop_steps:
            return self.expression(step + 1)
        name, owner = self.name(step), self.reference(step).source.type_name
        return owner + (name if name[:1] in ".[" else f" > {name}")

    def result(self) -> RetainingPath:
        """The path as users get it."""
        heap, path = self.heap, self.path
        other_end = None
        if path.sibling is not None and len(path.sibling):
            other_end = make_node(heap, int(heap.graph.indices[path.sibling[-1]]))
        details = PathDetails(
            step_count=self.step_count,
            loop_steps=self.loop_steps,
            marks_many=path.marks > 1
            or (path.sibling is not None and path.mark not in path.sibling),
            end=make_node(heap, self.end),
            other_end=other_end,
            outline=self.outline,
            title=Lazy(self.title),
            expression=Lazy(self.expression),
            marked_expression=Lazy(self._marked_expression),
            remedy=Lazy(lambda: remedy(heap, path)),
        )
        references = Listing(self.length, self.reference, "reference")
        marked = None if self.marked_step is None else self.reference(self.marked_step)
        return RetainingPath(make_node(heap, path.root), references, marked, path.count, details)
