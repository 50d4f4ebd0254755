"""Assembles a `Retention` from a cut and its paths."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from heapgraph._wording import counted
from heapgraph.analysis.index import naming
from heapgraph.analysis.index.authorship import is_users
from heapgraph.analysis.index.dropping import AfterDrop
from heapgraph.analysis.index.heap import USERS_ROOTS, Heap
from heapgraph.analysis.index.plumbing import enters_plumbing, is_plumbing
from heapgraph.analysis.index.steps import step_ending_in
from heapgraph.analysis.index.tensors import HAS_MEMORY
from heapgraph.analysis.models.makers import maker_of
from heapgraph.analysis.paths import blind_spots, guesses
from heapgraph.analysis.paths.nodes import make_node, reference_ending_in
from heapgraph.analysis.paths.pictures import picture
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.analysis.paths.running import is_part_of_step
from heapgraph.graph.places import NAMED
from heapgraph.graph.schema import ENTRIES, Array, Kind, Root, Search, Trait, kinds
from heapgraph.graph.search import ids
from heapgraph.graph.sets import is_among
from heapgraph.results.base import Lazy, Listing
from heapgraph.results.nodes import Reference, Storage
from heapgraph.results.path import RetainingPath
from heapgraph.results.retention import (
    HoldingPath,
    Join,
    Obstacle,
    Outcome,
    Retention,
    RetentionDetails,
    Survivors,
    TargetMemory,
)
from heapgraph.results.verdict import Verdict

MOST_COMPARED = 50  # tensors of one storage, for the one that describes it
MADE_BY_LIBRARY = Trait.TENSOR | Trait.TENSOR_MEMORY | Trait.AUTOGRAD | Trait.NATIVE_HOLDER
SEARCH_WOULD_HELP = "Native memory was not searched. snapshot(native=True) may name the holder."


class Question(NamedTuple):
    heap: Heap
    nodes: Array  # as they were asked about
    targets: Array  # their storages, largest first, or themselves
    verdict: Verdict
    graphs: int  # the autograd graphs that they are in, if that is known
    find_survivors: Callable[[AfterDrop, Array], Survivors | None]


def retention(
    question: Question,
    readers: list[PathReader],
    after: AfterDrop | None,
    left_out: tuple[int, int] = (0, 0),
) -> Retention:
    """The answer. `after` is the heap without the cut, or None if the target is itself a root.

    `left_out` counts the holders, and the further paths to holders, that were not followed.
    """
    heap = question.heap
    cut = ids() if after is None else after.dropped
    outcome, affected = (Outcome(), ids()) if after is None else _outcome(after, question.targets)
    unknowns = blind_spots.more_may_be_held(heap, affected)
    unknowns += blind_spots.finalizers_run(heap, affected)
    if not heap.memory.is_storage(question.targets[0]):
        unknowns += blind_spots.unweighed_notes(heap, affected)
    unknowns += guesses.possibly_freed(heap, affected)
    paths = [reader.result() for reader in readers]
    marked = {r.path.mark: path.marked for r, path in zip(readers[::-1], paths[::-1], strict=True)}

    def reference(at: int) -> Reference:
        """A reference of the cut, named as the first path through it names it."""
        return marked.get(int(cut[at])) or reference_ending_in(heap, int(cut[at]))

    objects = question.targets[~heap.graph.has_trait(question.targets, HAS_MEMORY)]
    objects = objects[~heap.memory.is_storage(objects)]
    survivors: Lazy[Survivors | None] = Lazy(lambda: None)
    if after is not None and len(objects) and outcome.frees_target:
        survivors = Lazy(partial(question.find_survivors, after, objects))

    holders = _holding_paths(heap, readers, paths)
    # Who holds the start of a further path to a marked reference is beside the point.
    shown = {id(holder.path) for holder in holders}
    pairs = zip(readers, paths, strict=True)
    starts = [r.path.root for r, path in pairs if path.marked is None or id(path) in shown]
    details = RetentionDetails(
        holders=holders,
        holders_left_out=left_out[0],
        routes_left_out=left_out[1],
        object_count=len(objects) + int(heap.graph.has_trait(question.targets, HAS_MEMORY).sum()),
        cuts_entries=bool(
            heap.graph.is_kind(cut, ENTRIES).all()
            and not is_plumbing(heap.graph, heap.sources[cut]).any()
        ),
        survivors=survivors,
        cut_edges=cut,
        outcome=outcome,
        obstacle=_obstacle(question, readers),
        memory=Lazy(lambda: _target_memory(question)),
        maker=Lazy(lambda: maker_of(heap.original, int(question.targets[0]))),
        notes=Lazy(
            lambda: (
                blind_spots.capture_notes(heap)
                + blind_spots.mapped_notes(heap, question.targets)
                + unknowns
                + _suspects(heap, starts, readers)
            )
        ),
        picture=Lazy(lambda: picture(heap, readers)),
    )
    return Retention(
        make_node(heap, int(question.targets[0])),
        question.verdict,
        Listing(len(paths), paths.__getitem__, "path"),
        Listing(len(cut), reference, "reference"),
        details,
    )


def _outcome(after: AfterDrop, targets: Array) -> tuple[Outcome, Array]:
    """What dropping the cut and collecting once would do, and the unrooted nodes it affects."""
    heap, memory, cut = after.heap, after.heap.memory, after.dropped
    seeds = np.concatenate([after.lost, targets, heap.graph.indices[cut], heap.sources[cut]])
    affected = heap.search(seeds[after.is_unrooted[seeds]], after.is_unrooted).nodes
    freed = affected[after.frees(affected, 1)]
    garbage = heap.unrooted.nodes[memory.is_storage(heap.unrooted.nodes)]
    if len(garbage):
        freed_by = heap.unrooted.freed_by[heap.unrooted.local(garbage)]
        garbage = garbage[(freed_by >= 0) & (freed_by <= 1) & ~is_among(garbage, freed)]
    outcome = Outcome(
        freed=memory.bytes_of(freed, python=not memory.is_storage(targets).all()),
        other_garbage=memory.bytes_of(garbage),
        frees_target=bool(after.frees(targets, 1).all()),
        needs_collection=not after.frees(targets, 0).all(),
    )
    return outcome, affected


def _is_in_use(heap: Heap, root: int, readers: list[PathReader]) -> bool:
    """Whether a root is a library's running function, or what one has passed on to the next."""
    if heap.root[root] != Root.NATIVE:
        return bool(heap.root[root] == Root.LIBRARY_FRAME)
    has_callers = any(heap.root[reader.path.root] == Root.LIBRARY_FRAME for reader in readers)
    return has_callers and is_part_of_step(heap, root)


def _obstacle(question: Question, readers: list[PathReader]) -> Obstacle:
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
    """Notes on what could hold those `starts` of the paths whose native holder is unknown."""
    roots = [root for root in starts if heap.root[root] == Root.NATIVE]
    roots = [root for root in roots if not _is_in_use(heap, root, readers)]
    held = ids(*(root for root in roots if not naming.is_named_root(heap, root)))
    if notes := guesses.possible_holders(heap, held):
        return notes
    if not heap.graph.has_trait(held, MADE_BY_LIBRARY).any():
        return []
    is_omitted = heap.graph.facts.search == Search.OMITTED and not heap.graph.facts.notes
    return blind_spots.suspects(heap) + [SEARCH_WOULD_HELP] * is_omitted


def _target_memory(question: Question) -> TargetMemory | None:
    heap, nodes, targets, *_ = question
    target = make_node(heap, int(targets[0]))
    if not isinstance(target, Storage):
        return None
    nbytes, tensors = heap.memory.bytes_of(targets), target.tensors
    storages = int(heap.memory.is_storage(targets).sum())
    if question.graphs:
        return TargetMemory(
            nbytes, f"in {counted(question.graphs, 'autograd graph')}", storages=storages
        )
    if storages > 1:
        label = naming.label(heap, nodes[0]) if len(nodes) == 1 else f"in {storages:,} storages"
        return TargetMemory(nbytes, label, storages=storages)
    rows = {tensor: heap.memory.tensor(tensor.id) for tensor in tensors[:MOST_COMPARED]}
    sizes = {tensor: -1 if row is None else row.nbytes for tensor, row in rows.items()}
    largest = max(sizes, key=sizes.__getitem__, default=None)
    if largest is None:
        return TargetMemory(nbytes)
    if len(tensors) > 1 and 0 <= sizes[largest] < target.nbytes // 2:
        return TargetMemory(nbytes, shared_by=len(tensors))
    return TargetMemory(nbytes, largest.label)


def _holding_paths(
    heap: Heap, readers: list[PathReader], paths: list[RetainingPath]
) -> list[HoldingPath]:
    """One holder for each place that is marked, with the other paths to that place.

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
    """Whether a path leads from the user's code to its mark by names that the user could write."""
    heap, graph, path = reader.heap, reader.heap.graph, reader.path
    if path.mark is None or heap.root[path.root] not in USERS_ROOTS:
        return False
    edges = path.edges[: min(int(np.argmax(path.edges == path.mark)), MOST_COMPARED)]
    if (graph.is_kind(edges, kinds(Kind.INTERNAL)) & ~enters_plumbing(graph, edges)).any():
        return False
    for edge in edges[graph.is_kind(edges, NAMED)].tolist():
        name, owner = naming.edge_text(heap, edge), int(heap.sources[step_ending_in(heap, edge)[0]])
        is_own = graph.has_trait(owner, Trait.MODULE) or is_users(heap, owner)
        if name.startswith("__" if is_own else "_") and name not in ("__class__", "__self__"):
            return False
    return True


def _join(readers: list[PathReader], at: int) -> Join | None:
    """Where one of the paths joins the earlier path with which it shares the longest end."""
    edges, longest, holder = readers[at].path.edges, 0, 0
    for number, earlier in enumerate(readers[:at]):
        length = min(len(edges), len(earlier.path.edges))
        same = edges[::-1][:length] == earlier.path.edges[::-1][:length]
        shared = length if same.all() else int(np.argmin(same))
        if shared > longest:
            longest, holder = shared, number
    return Join(readers[at].step_at(len(edges) - longest), holder) if longest > 1 else None


def _repeats_mark(readers: list[PathReader], at: int) -> bool:
    mark = readers[at].path.mark
    return mark is not None and any(mark in earlier.path.edges for earlier in readers[:at])
