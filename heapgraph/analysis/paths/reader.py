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
from heapgraph.graph._labels import ANY_ENTRY
from heapgraph.graph.places import called
from heapgraph.graph.schema import (
    ALL_KINDS,
    CPP_REFERENCE,
    Array,
    Kind,
    Root,
    Trait,
    kinds,
)
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, is_among
from heapgraph.results.base import Lazy, Listing
from heapgraph.results.nodes import Reference, Syntax
from heapgraph.results.path import Gap, PathDetails, RetainingPath, Step
from heapgraph.results.verdict import Verdict

MAX_STEPS = 16  # in an outline
KEPT_AT_ENDS = 6
EXPRESSION_WIDTH = 110
BEFORE_NAME, AFTER_GAP = Syntax.NONE.separator, " ... "
CYCLE_TITLES = {Verdict.GARBAGE: "a garbage cycle", Verdict.UNCOLLECTABLE: "an uncollectable cycle"}


def _joined(steps: list[tuple[str, str]], *, starts_line: bool = False) -> str:
    """Join (separator, name) pairs into text. A line does not start with BEFORE_NAME."""
    if starts_line and steps and steps[0][0] == BEFORE_NAME:
        steps = [("", steps[0][1]), *steps[1:]]
    return "".join(joint + name for joint, name in steps)


def expression_of(heap: Heap, node: int) -> str:
    """Spell the shortest path from a root to a node, such as `__main__.trainer.history[3]`."""
    return PathReader(heap, Path(*heap.path_to(node))).expression()


class PathReader:
    """Groups a path's edges into steps, numbered from 0, and names them."""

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
        """Count the steps worth showing: not one from a tensor to its storage, nor a second lap."""
        edges, loop_length = self.path.edges, self.path.loop_length
        implied = 1 if len(edges) and self.heap.memory.is_storage(self.end) else 0
        after_loop = edges[loop_length : len(edges) - implied]
        if loop_length and np.array_equal(after_loop, edges[: len(after_loop)]):
            return self.loop_steps  # the target is on the loop
        return self.length - implied

    def step_at(self, position: int) -> int:
        """Return the number of the step that contains the path's edge at `position`."""
        return int(np.searchsorted(self._bounds, position, side="right")) - 1

    def _edges(self, step: int) -> list[int]:
        """Return the edges that make up one step."""
        edges: list[int] = self.path.edges[self._bounds[step] : self._bounds[step + 1]].tolist()
        return edges

    def _last_edges(self, start: int, end: int) -> Array:
        """Return the last edge of each step from `start` up to `end`."""
        edges: Array = self.path.edges[self._bounds[start + 1 : end + 1] - 1]
        return edges

    def reference(self, step: int) -> Reference:
        return make_reference(self.heap, self._edges(step))

    def _is_wildcard(self, step: int) -> bool:
        """Tell whether a step is an index or a key that differs among the merged paths."""
        graph, edges, sibling = self.heap.graph, self._edges(step), self.path.sibling
        edge = principal_edge(graph, edges)
        if sibling is None or edge in sibling:
            return False
        if naming.step_name(self.heap, edges).syntax is not Syntax.SUBSCRIPT:
            return False
        # Of a context, which has its entries in plumbing, the key is a variable's name.
        is_named = graph.kind(edge) == Kind.KEY or (
            graph.kind(edge) == Kind.KEY_LITERAL and len(edges) > 1
        )
        same_key = is_named and graph.names[edge] in graph.names[sibling]
        return not same_key and bool(fingerprints.tokens(self.heap, ids(edge))[0] == ANY_ENTRY)

    def name(self, step: int) -> naming.StepName:
        """Spell one step. An index or key that differs among the merged paths is written `[*]`."""
        if self._is_wildcard(step):
            return naming.StepName("[*]", Syntax.SUBSCRIPT)
        return naming.step_name(self.heap, self._edges(step))

    def title(self) -> str:
        """Return the path's heading, which says what its root is, such as "module train"."""
        heap, root = self.heap, self.path.root
        if heap.is_unrooted[root] or self.path.loop_length:
            cycle = CYCLE_TITLES.get(heap.verdict(root), "a cycle")
            return f"{cycle} through {naming.describe(heap, root)}"
        return naming.root_title(heap, root)

    def _shown_steps(self, end: int) -> list[int]:
        """Choose which of the first `end` steps to print.

        Runs of autograd nodes and of one repeated name are left out, and then the middle.
        """
        graph, last_edges = self.heap.graph, self._last_edges(0, end)
        inside = graph.has_trait(graph.indices[last_edges], Trait.AUTOGRAD)
        inside &= graph.has_trait(self.heap.sources[last_edges], Trait.AUTOGRAD)
        names = graph.names[last_edges]
        # A node that has another inside it is shown with that one, since neither makes sense alone.
        inner = called(graph, last_edges[inside], self.heap.rules.inner_nodes, ALL_KINDS)
        is_inner = is_among(last_edges, inner)
        inside &= ~is_inner & ~appended(is_inner[1:], False)[:end]
        repeats = np.zeros(end, bool)
        repeats[1:-1] = (names[1:-1] == names[:-2]) & (names[1:-1] == names[2:])
        repeats &= ~graph.has_trait(graph.indices[last_edges], Trait.NATIVE_HOLDER)
        shown = ~inside & ~repeats
        shown[-1:] = True
        at = np.flatnonzero(shown)
        if len(at) > MAX_STEPS:
            shown[at[KEPT_AT_ENDS:-KEPT_AT_ENDS]] = False
        for step in (self.marked_step, self.loop_steps - 1, self.loop_steps):
            if step is not None and 0 <= step < end:
                shown[step] = True
        shown[1:-1] |= shown[:-2] & shown[2:]  # saying that one line is left out takes a line
        return np.flatnonzero(shown).tolist()

    def outline(self, end: int, also: Iterable[int] = ()) -> list[Step | Gap]:
        """List the first `end` steps for print, with a `Gap` per run left out. `also` are kept.

        A second lap is left out without a gap.
        """
        graph = self.heap.graph
        items: list[Step | Gap] = []
        following, lap = 0, range(self.loop_steps, self.loop_steps + self.lap_steps)
        shown = {*self._shown_steps(end), *also, *([self.lap_steps - 1, lap.stop] if lap else [])}
        for step in sorted(step for step in shown if 0 <= step < end and step not in lap):
            if step > following and step != lap.stop:
                skipped = graph.indices[self._last_edges(following, step)]
                is_autograd = bool(graph.has_trait(skipped, Trait.AUTOGRAD).all())
                items.append(Gap(len(skipped), is_autograd))
            items.append(self._step(step))
            following = step + 1
        return items

    def _step(self, step: int) -> Step:
        """Build the printable `Step` with this number."""
        graph, reference = self.heap.graph, self.reference(step)
        is_cell = graph.kind(principal_edge(graph, self._edges(step))) == Kind.CLOSURE
        leaves_loop = bool(self.loop_steps) and step == self.loop_steps + self.lap_steps
        is_wildcard = self._is_wildcard(step)
        return Step(
            reference,
            self.name(step).text if is_wildcard else reference.name,
            is_wildcard=is_wildcard,
            is_marked=step == self.marked_step,
            in_closure=is_cell and bool(graph.has_trait(reference.source.id, Trait.FUNCTION)),
            closes_loop=step == self.loop_steps - 1,
            leaves_loop=leaves_loop,
            lap=_joined(self._spelled(0, self.lap_steps)) if leaves_loop else "",
        )

    def _spelled(self, start: int, end: int) -> list[tuple[str, str]]:
        """Return a (separator, name) pair for each shown step from `start` up to `end`."""
        heap, found, previous = self.heap, [], start - 1
        for step in self._shown_steps(end):
            if step > previous:
                name, syntax = self.name(step)
                if name == CPP_REFERENCE:
                    name = naming.type_name(heap, self.reference(step).target.id)
                found.append((AFTER_GAP if step > previous + 1 else syntax.separator, name))
                previous = step
        return found

    def expression(self, end: int | None = None) -> str:
        """Spell the path, or its first `end` steps, on one line and as near to Python as can be."""
        return shorten(self._long_expression(end), EXPRESSION_WIDTH)

    def _is_abridged(self) -> bool:
        """Tell whether `expression` leaves out any part of the path."""
        joints = [joint for joint, _ in self._spelled(self.loop_steps, self.step_count)]
        return AFTER_GAP in joints or len(self._long_expression(None)) > EXPRESSION_WIDTH

    def _long_expression(self, end: int | None) -> str:
        """Spell the path as `expression` does, at any width."""
        heap, root = self.heap, self.path.root
        steps = self._spelled(self.loop_steps, self.step_count if end is None else end)
        text = _joined(steps, starts_line=heap.root[root] in FRAMES)
        if heap.root[root] in MODULES:
            text = naming.label(heap, root) + text
        elif heap.root[root] in FRAMES:
            text = f"{text} in {naming.label(heap, root)}"
        elif naming.is_named_root(heap, root):
            known = naming.known_holder(heap, naming.native_name(heap, root))
            text = f"<{known.words if known else naming.label(heap, root)}>{text}"
        else:
            verdict = heap.verdict(root) if heap.root[root] != Root.INTERPRETER else ""
            text = f"<{f'{verdict} {naming.type_name(heap, root)}'.strip()}>{text}"
        return naming.without_locals(text)

    def short_expression(self) -> str:
        """Spell the path without a frame's function, and from a closure's last variable on."""
        steps = self._spelled(self.loop_steps, self.step_count)
        names = [at for at, (joint, _) in enumerate(steps) if joint == BEFORE_NAME]
        if names and self.heap.graph.is_kind(self.path.edges, kinds(Kind.CLOSURE)).any():
            steps = steps[names[-1] :]
        elif self.heap.root[self.path.root] not in FRAMES:
            return self.expression()
        return shorten(naming.without_locals(_joined(steps, starts_line=True)), EXPRESSION_WIDTH)

    def _marked_expression(self) -> str:
        """Spell the path up to the reference to drop, or return "" if none is marked."""
        if (step := self.marked_step) is None:
            return ""
        if step >= self.loop_steps:
            return self.expression(step + 1)
        return self._expression_in_loop(step)

    def _expression_in_loop(self, marked: int) -> str:
        """Spell a step of the loop from its owner, as in `Node.children[0]`.

        The owner is the source of the nearest step that is no subscript, or else the root.
        """
        before = [(marked - back) % self.loop_steps for back in range(self.loop_steps)[:MAX_STEPS]]
        named = (
            at for at, step in enumerate(before) if self.name(step).syntax is not Syntax.SUBSCRIPT
        )
        steps = before[next(named, marked) :: -1]
        text = "".join(syntax.separator + name for name, syntax in map(self.name, steps))
        return shorten(self.reference(steps[0]).source.type_name + text, EXPRESSION_WIDTH)

    def result(self) -> RetainingPath:
        """Build the public `RetainingPath`."""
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
            is_abridged=Lazy(self._is_abridged),
            marked_expression=Lazy(self._marked_expression),
            remedy=Lazy(lambda: remedy(heap, path)),
        )
        references = Listing(self.length, self.reference, "reference")
        marked = None if self.marked_step is None else self.reference(self.marked_step)
        return RetainingPath(make_node(heap, path.root), references, marked, path.count, details)
