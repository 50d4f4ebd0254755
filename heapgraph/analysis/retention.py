"""The answer to `retainers`, and how it is printed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from heapgraph.analysis import naming
from heapgraph.analysis.blind_spots import suspects
from heapgraph.analysis.heap import Heap, Verdict
from heapgraph.analysis.nodes import Node, Reference, Storage, make_node
from heapgraph.analysis.paths import RetainingPath
from heapgraph.analysis.results import Listing, Result
from heapgraph.analysis.text import counted, format_bytes, printable, shorten
from heapgraph.graph.schema import Array, Root, Trait

MOST_PATH_LINES = 36
MOST_BRIEF_PATHS = 6
MOST_STACK_LINES = 4
MOST_COMPARED = 50  # tensors of one storage, for the one that describes it


@dataclass(frozen=True)
class Outcome:
    """What dropping the cut and collecting once would do."""

    freed: dict[str, int]
    other_garbage: dict[str, int]  # which any collection frees
    frees_target: bool
    needs_collection: bool
    notes: list[str]  # on what else may go with it


def stack_lines(storage: Storage) -> list[str]:
    """The innermost frames, and the innermost of the user's own if it is not among them."""
    stack = storage.allocation_stack
    shown = list(stack[-MOST_STACK_LINES:])
    users = [line for line in stack if "site-packages" not in line and "dist-packages" not in line]
    if users and users[-1] not in shown:
        shown[:2] = [users[-1], "..."]
    return ["Allocated at:", *(f"  {shorten(line, 110)}" for line in shown)] if shown else []


class Retention(Result):
    """What keeps something alive, and what to drop to get it back."""

    verdict: Verdict
    paths: Sequence[RetainingPath]

    def __init__(
        self,
        heap: Heap,
        node: int,
        targets: Array,
        verdict: Verdict,
        paths: list[RetainingPath],
        cut: Array,
        outcome: Outcome,
        left_out: int,
    ) -> None:
        self._heap, self._node, self._targets, self._cut = heap, node, targets, cut
        self._outcome, self._left_out = outcome, left_out
        self.verdict = verdict
        self.paths = Listing(len(paths), paths.__getitem__, "path")

    @property
    def target(self) -> Node:
        """What the answer is about: for a tensor, its storage."""
        return make_node(self._heap, int(self._targets[0]))

    @property
    def cut(self) -> Sequence[Reference]:
        """Drop all of these and the memory is free; keep one and it is not."""
        heap, cut = self._heap, self._cut
        shown = {path._mark: path.marked for path in reversed(self.paths[:100])}
        return Listing(
            len(cut),
            lambda at: (
                shown.get(int(cut[at])) or Reference(heap, heap.step_ending_in(int(cut[at])))
            ),
            "reference",
        )

    @property
    def freed_bytes(self) -> dict[str, int]:
        """What dropping the cut and one `gc.collect()` free, by device."""
        freed, other = self._outcome.freed, self._outcome.other_garbage
        return {device: freed.get(device, 0) + other.get(device, 0) for device in freed | other}

    @property
    def notes(self) -> list[str]:
        """What could not be seen."""
        heap = self._heap
        notes = [printable(note, 1000) for note in heap.graph.facts.notes] + self._outcome.notes
        held = [path._root for path in self.paths if heap.root[path._root] == Root.NATIVE]
        in_library = Trait.TENSOR | Trait.TENSOR_MEMORY | Trait.AUTOGRAD
        if any(heap.graph.has_trait(node, in_library) for node in held):
            notes += suspects(heap)
        return notes

    def _subject(self) -> str:
        heap, target = self._heap, self.target
        if not isinstance(target, Storage):
            return str(target)
        size = format_bytes(heap.bytes_of(self._targets))
        if len(self._targets) > 1:
            return f"{size}, {naming.label(heap, self._node)},"
        tensors = target.tensors
        rows = {tensor: heap.tensor_row(tensor.id) for tensor in tensors[:MOST_COMPARED]}
        sizes = {tensor: -1 if row is None else row[2] for tensor, row in rows.items()}
        whole = max(sizes, key=sizes.__getitem__, default=None)
        if whole is not None and len(tensors) > 1 and 0 <= sizes[whole] < target.nbytes // 2:
            return f"{size}, shared by {len(tensors):,} tensors,"
        return f"{size}, {whole.label}," if whole and whole.label else size

    def _headline(self) -> str:
        holders = counted(len(self._worth_showing()) + self._left_out, "holder")
        endings = {
            Verdict.REACHABLE: f"is kept alive by {holders}",
            Verdict.NATIVE: "is kept alive only by native code, which cannot be inspected",
            Verdict.GARBAGE: "is garbage: only a reference cycle holds it",
            Verdict.UNCOLLECTABLE: "is uncollectable: gc.collect() cannot free its cycle",
        }
        return f"{self._subject()} {endings[self.verdict]}"

    def _worth_showing(self) -> list[RetainingPath]:
        """Without the routes from libraries to a reference that an earlier path has marked."""
        marked: set[int | None] = set()
        paths = []
        for path in self.paths:
            is_users = self._heap.root[path._root] in (Root.USER_MODULE, Root.USER_FRAME)
            if is_users or path._mark is None or path._mark not in marked:
                paths.append(path)
            marked.add(path._mark)
        return paths

    def _path_lines(self) -> list[str]:
        """Paths in full while they fit, each only up to where it joins an earlier one."""
        paths = self._worth_showing()
        lines: list[str] = []
        earlier: list[Array] = []
        advised: set[str | None] = {None}
        for number, path in enumerate(paths, 1):
            block = path._lines(_joins(path._edges, earlier))
            # What a route passes on its way to an earlier path's mark is beside the point.
            is_new = path._mark is None or all(path._mark not in edges for edges in earlier)
            if is_new and path.remedy not in advised:
                advised.add(path.remedy)
                block.append(str(path.remedy))
            if lines and len(lines) + len(block) > MOST_PATH_LINES:
                break
            earlier.append(path._edges)
            lines += ["", f"{number}. {block[0]}", *(f"   {line}" for line in block[1:])]

        numbers = list(range(len(earlier), len(paths)))
        brief = numbers[: MOST_BRIEF_PATHS - 1] + numbers[MOST_BRIEF_PATHS - 1 :][-1:]
        rest = []
        for at in brief:
            marked = paths[at].marked
            mark = f"  <- drop {marked.name}" if marked else ""
            rest.append(f"{at + 1}. {paths[at]._expression()}{mark}")
        if more := len(numbers) - len(brief) + self._left_out:
            rest.append(f"... and {counted(more, 'more holder')}")
        if same := len(self.paths) - len(paths):
            routes = counted(same, "more route")
            rest.append(f"... and {routes} to what is marked, from libraries or the interpreter")
        return lines + [""] * bool(rest) + rest

    def _conclusion(self) -> list[str]:
        outcome, size = self._outcome, len(self._cut)
        freed = format_bytes(outcome.freed)
        these = "it" if size == 1 else "both" if size == 2 else f"all {size:,} references"
        if self.verdict == Verdict.GARBAGE:
            when = f"The next gc.collect() frees {freed}."
            lines = [
                when if outcome.frees_target else "It takes gc.collect() more than once to free it."
            ]
            if size:
                marked = "the marked reference" if size == 1 else these
                lines[0] += f" Dropping {marked} frees it without one."
        elif outcome.frees_target:
            when = ", at the next gc.collect()" if outcome.needs_collection else ""
            lines = [f"Dropping {these} frees {freed}{when}."]
        elif size:
            also = f"frees {freed}, but not this memory" if outcome.freed else "will not free it"
            lines = [f"Dropping {these} {also}: {self._obstacle()}."]
        else:
            lines = [f"Nothing here can be dropped from Python: {self._obstacle()}."]
        if outcome.other_garbage:
            lines.append(
                f"A collection also frees {format_bytes(outcome.other_garbage)} of other garbage."
            )
        return lines

    def _obstacle(self) -> str:
        roots = {self._heap.root[path._root] for path in self.paths if path._mark is None}
        if Root.NATIVE in roots:
            return "C or C++ code holds it, or a running function does in a temporary"
        if Root.NONE in roots or not roots:
            return "a cycle that cannot be broken holds it"
        return (
            "a module, a running function or the interpreter holds it by references that are fixed"
        )

    def __str__(self) -> str:
        target = self.target
        stack = stack_lines(target) if isinstance(target, Storage) else []
        ending = self._conclusion() + stack + [f"Note: {note}" for note in self.notes]
        return "\n".join([self._headline(), *self._path_lines(), "", *ending])

    def __repr__(self) -> str:
        paths, freed = counted(len(self.paths), "path"), format_bytes(self.freed_bytes)
        return f"<Retention: {self.verdict}, {paths}, frees {freed}>"

    def to_dict(self) -> dict[str, Any]:
        return {
            "target": self.target.to_dict(),
            "verdict": str(self.verdict),
            "paths": [path.to_dict() for path in self.paths],
            "cut": [reference.to_dict() for reference in self.cut],
            "freed_bytes": self.freed_bytes,
            "notes": self.notes,
        }


def _joins(edges: Array, earlier: list[Array]) -> tuple[int, int] | None:
    """From which position on these edges are the end of an earlier path, and that path's number."""
    best, number = 0, 0
    for at, other in enumerate(earlier, 1):
        length = min(len(edges), len(other))
        same = edges[::-1][:length] == other[::-1][:length]
        shared = length if same.all() else int(np.argmin(same))
        if shared > best:
            best, number = shared, at
    return (len(edges) - best, number) if best > 1 else None
