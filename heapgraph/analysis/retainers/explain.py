"""Works out what keeps a target alive.

1. Cut the target off from the roots, by the cheapest references.
2. If cycles would still hold it, break those too.
3. Collect the paths that lead through the cut.

The cut is enough if anything is, and its effect is simulated rather than assumed. It is the
cheapest only among the references near the target: see `cuts.choice`.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from heapgraph.analysis.cuts import loops
from heapgraph.analysis.cuts.choice import choose_cut, fixed_holders, without_needless
from heapgraph.analysis.cuts.costs import DropCosts
from heapgraph.analysis.cuts.level import cut_from_roots
from heapgraph.analysis.index.authorship import is_library_frame
from heapgraph.analysis.index.dropping import AfterDrop, drop
from heapgraph.analysis.index.heap import FRAMES, Heap
from heapgraph.analysis.index.steps import banned_mask, one_per_entry, step_ending_in
from heapgraph.analysis.index.temporaries import copied_references, copying_statement
from heapgraph.analysis.index.weak import instead_of_bookkeeping, with_expired_entries
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.analysis.retainers import survivors
from heapgraph.analysis.retainers.answer import retention, verdict_of, with_notes
from heapgraph.analysis.retainers.competing import PathCollector
from heapgraph.analysis.retainers.contents import RowContents
from heapgraph.analysis.retainers.like_cycles import one_in_each_cycle
from heapgraph.analysis.retainers.order import in_order, size_ranks
from heapgraph.analysis.retainers.question import RetainersQuestion
from heapgraph.analysis.retainers.targets import memory_of
from heapgraph.graph.schema import Array, Kind, kinds
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct, is_among
from heapgraph.results.base import details_of
from heapgraph.results.retention import Retention, Survivors
from heapgraph.results.verdict import Verdict

MAX_LOOPS = 16


class BrokenLoop(NamedTuple):
    """A loop that would keep a target alive, and the references chosen to break it."""

    cycles: loops.KeepingCycles
    loop: Array
    mark: int | None  # the reference of the loop to drop, if any can be
    edges: Array  # all in those cycles that are like that one


def retainers(heap: Heap, nodes: Array, graphs: int = 0, in_use: Array | None = None) -> Retention:
    """Explain what keeps some nodes alive, and what to drop. A tensor stands for its storage.

    `graphs` is the number of autograd graphs that the nodes are known to be in, for the headline.
    `in_use` has objects that should stay.
    """
    nodes = instead_of_bookkeeping(heap, nodes)
    return explain(RetainersQuestion(heap, nodes, memory_of(heap, nodes), graphs), in_use)


def explain(question: RetainersQuestion, in_use: Array | None = None) -> Retention:
    """Answer a question whose targets have been found. `in_use` has objects that should stay."""
    heap, nodes, targets, _, row = question
    costs, verdict = DropCosts(heap, in_use), verdict_of(question)
    if (is_root := heap.hubs[nodes] & (heap.root[nodes] != 0)).any():  # or immortal
        reader = PathReader(heap, Path(int(nodes[is_root][0]), ids()))
        return retention(question, [reader], None, _survivors)
    contents = RowContents(heap, row.objects) if row and len(row.objects) else None

    fixed = fixed_holders(heap, targets[heap.is_rooted[targets]], heap.is_rooted)
    uprooted = cut_from_roots(heap, costs, fixed)
    # A collection frees garbage anyway; its cut is what would free it without one.
    collections = 0 if verdict == Verdict.GARBAGE else 1
    broken = _break_loops(uprooted, costs, targets, collections)
    after = drop(heap, _whole_cut(uprooted, broken, targets, collections), uprooted)

    if broken and heap.is_unrooted[targets].all() and not after.frees(targets, collections).all():
        cut, paths = _cut_below_cycles(heap, costs, targets, broken[0].loop)
        readers = [contents.reader(p) if contents else PathReader(heap, p) for p in paths]
        return retention(question, readers, drop(heap, cut), _survivors)

    sources = heap.sources[after.dropped]
    from_root = heap.is_rooted[sources] & ~after.is_unrooted[sources]
    toward = heap.search(targets, heap.is_rooted, backward=True, banned=after.banned)
    cut = after.dropped[from_root & ~is_among(after.dropped, copied_references(heap))]
    cut = contents.typical_first(cut) if contents else cut
    collector = PathCollector(after, cut, toward, after.banned)
    collector.add_through_cut()
    collector.add_converging()
    collector.add_undroppable(fixed)
    ranks = size_ranks(heap, toward, cut, collector.holders)
    paths = collector.paths + _loop_paths(uprooted, broken, after.dropped[~from_root], targets)
    paths = paths or [Path(*heap.path_to(int(targets[0])))]
    paths, after = _without_variables_in_use(paths, after)
    left_out = collector.left_out, collector.routes_left_out
    readers = in_order(heap, paths, ranks)
    if contents:
        readers = [contents.reader(reader.path) for reader in readers]
    after, notes = _without_copies(with_expired_entries(after))
    return with_notes(retention(question, readers, after, _survivors, left_out), notes)


def _survivors(after: AfterDrop, targets: Array) -> Survivors | None:
    """Explain why some of the targets' own tensors would outlive the cut; None if none would."""
    if not len(storages := survivors.surviving_storages(after, targets)):
        return None
    owners, _ = after.heap.path_tree(after.heap.sources[after.dropped])
    answer = retainers(survivors.heap_after(after), storages, in_use=owners.nodes)
    details = details_of(answer)
    details = replace(details, outcome=replace(details.outcome, other_garbage={}))
    kinds = survivors.kinds_among(after.heap, storages)
    return Survivors(replace(answer, _details_=details), kinds)


def _without_variables_in_use(paths: list[Path], after: AfterDrop) -> tuple[list[Path], AfterDrop]:
    """Take the variables of libraries' running functions out of a cut. No user can drop those."""
    heap, cut = after.heap, after.dropped
    owners = heap.sources[cut]
    for at in np.flatnonzero(heap.graph.is_kind(cut, kinds(Kind.CLOSURE))).tolist():
        owners[at] = heap.sources[step_ending_in(heap, int(cut[at]))[0]]
    running = distinct(owners[is_among(heap.root[owners], FRAMES)]).tolist()
    if not (is_in_use := is_among(owners, [n for n in running if is_library_frame(heap, n)])).any():
        return paths, after
    in_use = set(cut[is_in_use].tolist())
    paths = [replace(path, mark=None) if path.mark in in_use else path for path in paths]
    return paths, drop(heap, cut[~is_in_use])


def _without_copies(after: AfterDrop) -> tuple[AfterDrop, list[str]]:
    """Take running statements' copies out of a cut, but not out of its effect, and note that."""
    is_copy = is_among(after.dropped, copied_references(after.heap))
    if not is_copy.any():
        return after, []
    at = copying_statement(after.heap, int(after.dropped[is_copy][0]))
    user = "An iterator, probably a running loop's,"
    user = f"The statement that is running at {at.file}:{at.line} in {at.function}" if at else user
    note = f"{user} has a temporary copy of such references. What that holds is freed when it ends."
    return replace(after, dropped=after.dropped[~is_copy]), [] if is_copy.all() else [note]


def _break_loops(
    after: AfterDrop, costs: DropCosts, targets: Array, collections: int
) -> list[BrokenLoop]:
    """Break the loops that hold the targets once no root does, the nearest first."""
    found: list[BrokenLoop] = []
    while len(found) < MAX_LOOPS:
        cycles = loops.KeepingCycles(after, targets[after.is_unrooted[targets]], collections)
        if not len(cycles.nodes):
            break
        nearest = int(cycles.nodes[0])
        loop = cycles.around(nearest).loop_near(nearest)
        mark = costs.cheapest_in_loop(loop)
        alike = ids() if mark is None else cycles.edges_like(mark)
        found.append(BrokenLoop(cycles, loop, mark, alike))
        if mark is None:
            break
        after = drop(after.heap, np.concatenate([after.dropped, found[-1].edges]))
    return found


def _whole_cut(
    uprooted: AfterDrop, broken: list[BrokenLoop], targets: Array, collections: int
) -> Array:
    """Join the cut from the roots with the cuts in loops, less any references made needless."""
    heap, from_roots = uprooted.heap, uprooted.dropped
    in_loops = one_in_each_cycle(uprooted, [b.edges for b in broken], targets, collections)
    cut = one_per_entry(heap.graph, np.concatenate([from_roots, in_loops]))
    if broken:
        roots_last = np.concatenate([cut[~is_among(cut, from_roots)], from_roots])
        return without_needless(heap, roots_last, lambda it: it.frees(targets, collections).all())
    return cut


def _cut_below_cycles(
    heap: Heap, costs: DropCosts, targets: Array, first_loop: Array
) -> tuple[Array, list[Path]]:
    """Cut the targets off from cycles that cannot be broken, such as a class's."""
    fixed, region = fixed_holders(heap, targets, heap.is_unrooted), heap.unrooted
    in_cycle = np.zeros(heap.graph.node_count, bool)
    in_cycle[region.nodes[region.sources[region.in_cycle]]] = True
    in_cycle[heap.cycle_roots] = True
    if in_cycle[fixed.nodes].any():
        return ids(), [loops.loop_path(heap, first_loop, fixed, None)]
    cut = choose_cut(heap, costs, fixed, heap.is_unrooted, in_cycle)
    banned = banned_mask(heap.graph, cut)
    toward = heap.search(targets, heap.is_unrooted, backward=True, banned=banned)
    collector = PathCollector(drop(heap, ids()), cut, toward, banned)
    collector.add_through_cut()
    return cut, [loops.with_loop(heap, path) for path in collector.paths]


def _loop_paths(
    uprooted: AfterDrop, broken: list[BrokenLoop], cut: Array, targets: Array
) -> list[Path]:
    """Build a path for each loop that the cut breaks, and for one that cannot be broken."""
    if not broken:
        return []
    heap, paths = uprooted.heap, []
    toward = heap.search(targets, uprooted.is_unrooted, backward=True)
    for cycles, loop, mark, edges in broken:
        kept = edges[is_among(edges, cut)]
        if mark is not None and len(kept) and mark not in kept:
            mark = int(kept[0])
            cycle = cycles.around(int(heap.sources[mark]))
            loop = cycle.loop_through_edge(mark, int(heap.sources[loop[0]]))
        if mark is None or len(kept):
            paths.append(loops.loop_path(heap, loop, toward, mark, max(len(kept), 1)))
    return paths
