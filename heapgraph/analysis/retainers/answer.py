"""Assembles a `Retention` from a cut and its paths."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from heapgraph.analysis.index import naming
from heapgraph.analysis.index.authorship import is_library_frame, is_users
from heapgraph.analysis.index.dropping import AfterDrop
from heapgraph.analysis.index.heap import USERS_ROOTS, Heap
from heapgraph.analysis.index.plumbing import enters_plumbing
from heapgraph.analysis.index.steps import are_entries, step_ending_in
from heapgraph.analysis.index.tensors import HAS_MEMORY
from heapgraph.analysis.modules.makers import maker_of
from heapgraph.analysis.paths import blind_spots
from heapgraph.analysis.paths.nodes import make_node, reference_ending_in
from heapgraph.analysis.paths.pictures import picture
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.analysis.paths.running import is_part_of_step
from heapgraph.analysis.retainers.outcome import outcome_of
from heapgraph.analysis.retainers.question import RetainersQuestion
from heapgraph.analysis.retainers.subject import target_memory, target_stack
from heapgraph.analysis.source.missing import missing_line_notes
from heapgraph.graph.places import NAMED
from heapgraph.graph.schema import Array, Kind, Root, SearchOutcome, Trait, kinds
from heapgraph.graph.search import ids
from heapgraph.graph.sets import is_among
from heapgraph.results.base import Lazy, Listing, details_of
from heapgraph.results.nodes import Reference
from heapgraph.results.path import RetainingPath
from heapgraph.results.retention import (
    HoldingPath,
    Join,
    Obstacle,
    Outcome,
    Retention,
    RetentionDetails,
    Survivors,
)
from heapgraph.results.verdict import Verdict

MAX_COMPARED = 50  # edges of a path, for whether the user could write it
MADE_BY_LIBRARY = Trait.TENSOR | Trait.TENSOR_MEMORY | Trait.AUTOGRAD | Trait.NATIVE_HOLDER
SEARCH_WOULD_HELP = "Native memory was not searched. snapshot(native=True) may name the holder."


def retention(
    question: RetainersQuestion,
    readers: list[PathReader],
    after: AfterDrop | None,
    find_survivors: Callable[[AfterDrop, Array], Survivors | None],
    left_out: tuple[int, int] = (0, 0),
) -> Retention:
    """Build the `Retention`. `after` is the heap without the cut, or None if the target is a root.

    `left_out` counts the holders, and the further paths to holders, that were not followed.
    """
    heap, is_storage = question.heap, question.heap.memory.is_storage(question.targets)
    cut = ids() if after is None else after.dropped
    outcome, affected = (Outcome(), ids()) if after is None else outcome_of(after, question)
    unknowns = blind_spots.more_may_be_held(heap, affected)
    unknowns += blind_spots.finalizers_run(heap, affected)
    if not is_storage[0]:
        unknowns += blind_spots.unweighed_notes(heap, affected)
    unknowns += blind_spots.possibly_freed(heap, affected)
    unknowns += blind_spots.pool_notes(heap, affected[~is_among(affected, question.targets)])
    paths = [reader.result() for reader in readers]
    marked = {r.path.mark: path.marked for r, path in zip(readers[::-1], paths[::-1], strict=True)}

    def reference(at: int) -> Reference:
        """Return a reference of the cut, named as the first path through it names it."""
        return marked.get(int(cut[at])) or reference_ending_in(heap, int(cut[at]))

    objects = question.targets[~heap.graph.has_trait(question.targets, HAS_MEMORY)]
    objects = objects[~heap.memory.is_storage(objects)]
    survivors: Lazy[Survivors | None] = Lazy(lambda: None)
    if after is not None and len(objects) and outcome.frees_target:
        survivors = Lazy(partial(find_survivors, after, objects))

    holders = _holding_paths(heap, readers, paths)
    # Who holds the start of a further path to a marked reference is beside the point.
    shown = {id(holder.path) for holder in holders}
    pairs = zip(readers, paths, strict=True)
    starts = [r.path.root for r, path in pairs if path.marked is None or id(path) in shown]

    def notes() -> list[str]:
        general = blind_spots.capture_notes(heap) + blind_spots.mapped_notes(heap, question.targets)
        general += blind_spots.absent_notes(heap, question.targets)
        marks = [reader.path.mark for reader in readers[:1] if reader.path.mark is not None]
        missing = [note for mark in marks for note in missing_line_notes(heap.original, mark)]
        return general + unknowns + _suspects(heap, starts, readers) + missing

    details = RetentionDetails(
        holders=holders,
        holders_left_out=left_out[0],
        routes_left_out=left_out[1],
        object_count=len(objects) + int(heap.graph.has_trait(question.targets, HAS_MEMORY).sum()),
        counts_objects=question.row is not None or not is_storage.all(),
        cuts_entries=bool(are_entries(heap, cut).all()),
        survivors=survivors,
        cut_edges=cut,
        outcome=outcome,
        obstacle=_obstacle(question, readers),
        memory=Lazy(lambda: target_memory(question)),
        stack=Lazy(lambda: target_stack(question)),
        maker=Lazy(lambda: maker_of(heap.original, int(question.targets[0]))),
        notes=Lazy(notes),
        picture=Lazy(lambda: picture(heap, readers)),
    )
    return Retention(
        make_node(heap, int(question.targets[0])),
        verdict_of(question),
        Listing(len(paths), paths.__getitem__, "path"),
        Listing(len(cut), reference, "reference"),
        details,
    )


def verdict_of(question: RetainersQuestion) -> Verdict:
    """Return the verdict of the target that the best kind of root holds."""
    heap, targets = question.heap, question.targets
    return heap.verdict(int(targets[np.argmin(heap.tier[targets])]))


def _is_in_use(heap: Heap, root: int, readers: list[PathReader]) -> bool:
    """Tell whether a root is a library's running function, or an argument that one passed on."""
    if heap.root[root] != Root.NATIVE:
        return is_library_frame(heap, root)
    has_callers = any(is_library_frame(heap, reader.path.root) for reader in readers)
    return has_callers and is_part_of_step(heap, root)


def _obstacle(question: RetainersQuestion, readers: list[PathReader]) -> Obstacle:
    """Classify what would keep the target alive even after the cut is dropped."""
    heap = question.heap
    starts = [reader.path.root for reader in readers if reader.path.mark is None]
    roots = {heap.root[node] for node in starts}
    is_hub = heap.hubs[question.nodes].any()
    if not is_hub and starts and all(_is_in_use(heap, node, readers) for node in starts):
        return Obstacle.RUNNING_CALL
    if is_hub or roots - {Root.NATIVE, Root.NONE}:
        return Obstacle.FIXED_REFERENCES
    if Root.NATIVE in roots:
        is_named = all(naming.is_named_root(heap, n) for n in starts if heap.root[n] == Root.NATIVE)
        return Obstacle.NATIVE_VARIABLE if is_named else Obstacle.NATIVE_CODE
    return Obstacle.UNBREAKABLE_CYCLE


def _suspects(heap: Heap, starts: list[int], readers: list[PathReader]) -> list[str]:
    """Write notes on what could hold those of `starts` whose native holder is unknown."""
    roots = [root for root in starts if heap.root[root] == Root.NATIVE]
    roots = [root for root in roots if not _is_in_use(heap, root, readers)]
    held = ids(*(root for root in roots if not naming.is_named_root(heap, root)))
    if notes := blind_spots.possible_holders(heap, held):
        return notes
    if not heap.graph.has_trait(held, MADE_BY_LIBRARY).any():
        return []
    is_omitted = heap.graph.facts.search == SearchOutcome.OMITTED and not heap.graph.facts.notes
    return blind_spots.suspects(heap) + ([SEARCH_WOULD_HELP] if is_omitted else [])


def with_notes(answer: Retention, notes: list[str]) -> Retention:
    """Return a copy of an answer that has some more notes, before its own."""
    details = details_of(answer)
    return replace(answer, _details_=replace(details, notes=Lazy(lambda: notes + details.notes())))


def _holding_paths(
    heap: Heap, readers: list[PathReader], paths: list[RetainingPath]
) -> list[HoldingPath]:
    """Group paths into one holder for each marked place, with the other paths as its aliases.

    The variables of libraries' running functions are one holder, however deep the calls.
    """
    by_holder: dict[object, list[int]] = defaultdict(list)
    for at, reader in enumerate(readers):
        is_in_use = reader.path.mark is None and _is_in_use(heap, reader.path.root, readers)
        key = reader if reader.path.holder is None else reader.path.holder
        by_holder["in use" if is_in_use else key].append(at)
    holders, kept = [], list[PathReader]()
    for members in by_holder.values():
        plain = [at for at in members if len(members) > 1 and _is_plain(readers[at])]
        first = (plain or members)[0]
        others = [readers[at] for at in plain if at != first]
        aliases = [Lazy(partial(r.expression, (r.marked_step or 0) + 1)) for r in others]
        join, repeats = partial(_join, kept, len(kept)), partial(_repeats_mark, kept, len(kept))
        holders.append(HoldingPath(paths[first], Lazy(join), Lazy(repeats), aliases))
        kept.append(readers[first])
    return holders


def _is_plain(reader: PathReader) -> bool:
    """Tell whether a path leads from the user's code to its mark by names the user could write."""
    heap, graph, path = reader.heap, reader.heap.graph, reader.path
    if path.mark is None or heap.root[path.root] not in USERS_ROOTS:
        return False
    edges = path.edges[: min(int(np.argmax(path.edges == path.mark)), MAX_COMPARED)]
    if (graph.is_kind(edges, kinds(Kind.INTERNAL)) & ~enters_plumbing(graph, edges)).any():
        return False
    for edge in edges[graph.is_kind(edges, NAMED)].tolist():
        name, owner = naming.edge_text(heap, edge), int(heap.sources[step_ending_in(heap, edge)[0]])
        is_own = graph.has_trait(owner, Trait.MODULE) or is_users(heap, owner)
        if name.startswith("__" if is_own else "_") and name not in ("__class__", "__self__"):
            return False
    return True


def _join(readers: list[PathReader], at: int) -> Join | None:
    """Find where path number `at` joins the earlier path that shares its longest ending."""
    edges, longest, holder = readers[at].path.edges, 0, 0
    for number, earlier in enumerate(readers[:at]):
        length = min(len(edges), len(earlier.path.edges))
        same = edges[::-1][:length] == earlier.path.edges[::-1][:length]
        shared = length if same.all() else int(np.argmin(same))
        if shared > longest:
            longest, holder = shared, number
    return Join(readers[at].step_at(len(edges) - longest), holder) if longest > 1 else None


def _repeats_mark(readers: list[PathReader], at: int) -> bool:
    """Tell whether the marked reference of path number `at` also lies on an earlier path."""
    mark = readers[at].path.mark
    return mark is not None and any(mark in earlier.path.edges for earlier in readers[:at])
