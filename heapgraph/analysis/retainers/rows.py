"""Asks what keeps all the memory of a row alive."""

from collections.abc import Sequence

import numpy as np

from heapgraph._wording import PYTHON, format_size, listed
from heapgraph.analysis.index import fingerprints, naming
from heapgraph.analysis.index.dropping import drop
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.subtrees import objects_charged_to
from heapgraph.analysis.index.weak import instead_of_bookkeeping
from heapgraph.analysis.retainers.explain import explain
from heapgraph.analysis.retainers.question import RetainersQuestion, RowMemory
from heapgraph.analysis.retainers.targets import MAX_COMMON_BYTES, memory_of, without_shared_atoms
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph.schema import ALL_KINDS, DROPPABLE, Array, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct, is_among
from heapgraph.results.base import details_of
from heapgraph.results.holder import Holder, graph_count, total_bytes
from heapgraph.results.retention import MAX_STAYING_SHARE, Retention

MIN_PART_SHARE = 0.02  # of a row, for objects that are held alike to be followed to other holders
MIN_COLLECTION_SHARE = 0.5  # of a row, for its collection to be dropped rather than the entries
MAX_MORE_HOLDERS = 8  # beyond which what stays is common property, such as names


def row_retainers(heap: Heap, rows: Sequence[Holder], others: Array | None = None) -> Retention:
    """Explain what keeps the memory of some rows alive, along with that of the nodes `others`."""
    others = ids() if others is None else others
    nodes = np.concatenate([others, *(_storages_of(heap, row) for row in rows)]).astype(np.int32)
    of_objects = [row for row in rows if not row.storages]
    targets = memory_of(heap, nodes)
    heads = distinct(ids(), *(details_of(row).object_ids for row in of_objects)).astype(np.int32)
    parts = [_objects_of(heap, row) for row in of_objects]
    objects = parts[0] if len(parts) == 1 else distinct(ids(), *parts)
    is_one = len(rows) == 1 and not len(others)
    nbytes = rows[0].retained_bytes if is_one else _bytes_of(heap, targets, objects)
    label = _object_label(heap, heads) if not len(nodes) else _role_label(rows)
    if len(nodes) and len(heads):
        label = f"in {len(targets) + len(heads):,} storages and objects"
    graphs = graph_count(rows[0]) if is_one else 0
    heads = instead_of_bookkeeping(heap, heads[~is_among(heads, targets)])
    heads = without_shared_atoms(heap, heads)
    nodes, targets = np.concatenate([nodes, heads]), np.concatenate([targets, heads])
    memory = RowMemory(nbytes, label, objects)
    return _explain_all(RetainersQuestion(heap, nodes, targets, graphs, memory))


def object_retainers(heap: Heap, heads: Array) -> Retention:
    """Explain what keeps some objects alive, as if they and what is below them were a row."""
    objects = objects_charged_to(heap, heads)
    memory = RowMemory(_bytes_of(heap, ids(), objects), _object_label(heap, heads), objects)
    heads = without_shared_atoms(heap, instead_of_bookkeeping(heap, heads))
    return _explain_all(RetainersQuestion(heap, heads, heads, row=memory))


def _storages_of(heap: Heap, row: Holder) -> Array:
    """Return a row's storages, less those on a device that the row has been narrowed to omit."""
    storages = details_of(row).storage_ids
    is_counted = np.array([name in row.retained_bytes for name in heap.graph.facts.devices], bool)
    counted: Array = storages[is_counted[heap.memory.device_numbers(storages)]]
    return counted if len(counted) else storages


def _objects_of(heap: Heap, row: Holder) -> Array:
    """Return all the Python objects that a row of them counts."""
    details = details_of(row)
    if details.charged_ids is not None:
        return details.charged_ids()
    return objects_charged_to(heap, details.object_ids)


def _bytes_of(heap: Heap, targets: Array, objects: Array) -> dict[str, int]:
    """Sum the storages among `targets` by device, and the sizes of `objects`."""
    in_objects = {PYTHON: int(heap.graph.size_of(objects).sum())} if len(objects) else {}
    return heap.memory.bytes_of(targets) | in_objects


def _object_label(heap: Heap, heads: Array) -> str:
    """Say what a row's outermost objects are, as in "in 300 x dict"."""
    if len(heads) == 1:
        return f"in {naming.describe(heap, int(heads[0]))}"
    if 2 * heap.graph.has_trait(heads, Trait.AUTOGRAD).sum() > len(heads):
        return "in autograd nodes"
    is_one_type = len(distinct(heap.graph.type_of(heads))) == 1
    kind = f"x {naming.type_name(heap, int(heads[0]))}" if is_one_type else "objects"
    return f"in {len(heads):,} {kind}"


def _role_label(rows: Sequence[Holder]) -> str:
    """Give the figure of each of several rows that differ in role, as a model's do; else ""."""
    if len(rows) < 2 or len({row.role for row in rows}) < len(rows):
        return ""
    return listed([f"{format_size(total_bytes(r))} of {r.role or 'other tensors'}" for r in rows])


def _explain_all(question: RetainersQuestion) -> Retention:
    """Answer a question about a row. If much of it would stay, ask about the parts that do.

    Those have other holders too, or are inside objects that nothing can free.
    """
    heap, targets, row = question.heap, question.targets, question.row
    assert row is not None
    answer = explain(question)
    details = details_of(answer)
    limit = max(MAX_COMMON_BYTES, MAX_STAYING_SHARE * row.nbytes.get(PYTHON, 0))
    if details.outcome.staying <= limit or heap.hubs[targets].any():
        return answer
    is_unrooted = drop(heap, details.cut_edges).is_unrooted
    is_fixed = ~is_unrooted[targets] & ~heap.memory.is_storage(targets)
    stays = np.zeros(heap.graph.node_count, bool)
    stays[row.objects] = ~is_unrooted[row.objects]
    stays[heap.search(targets[is_fixed], stays, along=ALL_KINDS - DROPPABLE).nodes] = False
    staying = row.objects[stays[row.objects]]
    if not len(parts := _heavy_parts(heap, staying, row.nbytes[PYTHON], details.cut_edges)):
        return answer
    wider = explain(question._replace(targets=np.concatenate([targets[~is_fixed], parts])))
    found = details_of(wider)
    is_better = found.outcome.frees_target and found.outcome.staying < details.outcome.staying
    more_holders = len(found.holders) + found.holders_left_out - len(details.holders)
    return wider if is_better and more_holders <= MAX_MORE_HOLDERS else answer


def _heavy_parts(heap: Heap, staying: Array, in_row: int, cut: Array) -> Array:
    """Find the outermost of a row's objects that a cut leaves alive, of the kinds that weigh."""
    staying = staying[~heap.hubs[staying] & (heap.root[staying] == 0)]
    tree, at = heap.path_tree(staying)
    stays = np.zeros(len(tree.nodes), bool)
    stays[at] = True
    is_collection = is_among(tree.nodes, heap.sources[cut])
    is_top = stays & ((tree.parents < 0) | (is_collection | ~stays)[tree.parents])
    tops = marked_ancestors(tree.parents, is_top, False)[at]
    _, kinds = np.unique(fingerprints.of_tree(heap, tree)[tops], return_inverse=True)
    shares = np.bincount(kinds, heap.graph.size_of(staying))[kinds] / in_row
    is_heavy = shares >= np.where(is_collection[tops], MIN_COLLECTION_SHARE, MIN_PART_SHARE)
    return distinct(tree.nodes[tops[is_heavy]])
