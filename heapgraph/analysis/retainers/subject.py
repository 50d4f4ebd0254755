"""Describes the memory that an answer is about: its size, its form, and where it was allocated."""

import numpy as np

from heapgraph._wording import PYTHON, counted
from heapgraph.analysis.index import naming
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.analysis.index.tensors import storages_of
from heapgraph.analysis.paths.nodes import allocation_stack, make_node
from heapgraph.analysis.retainers.question import RetainersQuestion
from heapgraph.graph.schema import Array, StorageColumn, Trait
from heapgraph.graph.sets import distinct, group_sums, groups
from heapgraph.results.nodes import Storage
from heapgraph.results.retention import CommonStack, TargetMemory

MAX_COMPARED = 50  # tensors of one storage, for the one that describes it
MIN_GROWN_SHARE = 0.95  # of the targets, for a diff's row to count as all of them


def target_memory(question: RetainersQuestion) -> TargetMemory | None:
    """Describe the targets for the headline; None if they are neither storages nor a row."""
    heap, targets, row = question.heap, question.targets, question.row
    storages = targets[heap.memory.is_storage(targets)]
    if row is None or not row.nbytes:
        return _storage_memory(question, storages) if len(storages) else None
    whole = heap.memory.bytes_of(storages)
    if len(row.objects):
        whole[PYTHON] = int(heap.graph.size_of(row.objects).sum())
    found = TargetMemory(whole, row.label) if row.label else _storage_memory(question, storages)
    is_part = sum(row.nbytes.values()) < MIN_GROWN_SHARE * sum(whole.values())
    nbytes, growth = (whole, row.nbytes) if is_part else (row.nbytes, {})
    return TargetMemory(nbytes, found.label, found.shared_by, len(storages), growth)


def _storage_memory(question: RetainersQuestion, storages: Array) -> TargetMemory:
    """Describe some storages by their graphs or their number, or one by its largest tensor."""
    heap, nodes = question.heap, question.nodes
    nbytes, count = heap.memory.bytes_of(storages), len(storages)
    if question.graphs:
        label = f"in {counted(question.graphs, 'autograd graph')}"
        return TargetMemory(nbytes, label, storages=count)
    if heap.graph.has_trait(storages, Trait.POOL).all():
        return TargetMemory(nbytes, "in private pools", storages=count)
    if count > 1:
        label = naming.label(heap, nodes[0]) if len(nodes) == 1 else f"in {count:,} storages"
        return TargetMemory(nbytes, label, storages=count)
    target = make_node(heap, int(storages[0]))
    assert isinstance(target, Storage)
    tensors = target.tensors
    rows = {tensor: heap.memory.tensor(tensor.id) for tensor in tensors[:MAX_COMPARED]}
    sizes = {tensor: -1 if row is None else row.nbytes for tensor, row in rows.items()}
    largest = max(sizes, key=sizes.__getitem__, default=None)
    if largest is None:
        return TargetMemory(nbytes)
    if len(tensors) > 1 and 0 <= sizes[largest] < target.nbytes // 2:
        return TargetMemory(nbytes, shared_by=len(tensors))
    return TargetMemory(nbytes, largest.label)


def target_stack(question: RetainersQuestion) -> CommonStack | None:
    """Find the commonest allocation stack of the targets, or of the tensors in a row's objects."""
    heap, targets = question.heap, question.targets
    if not heap.graph.storages[:, StorageColumn.STACK].any():
        return None
    storages = targets[heap.memory.is_storage(targets)]
    if question.row is not None and len(objects := question.row.objects):
        tensors = objects[heap.graph.has_trait(objects, ARRAYS)]
        storages = distinct(storages, storages_of(heap, tensors))
    return commonest_stack(heap, storages)


def commonest_stack(heap: Heap, storages: Array) -> CommonStack | None:
    """Find the recorded stack that most of some storages have; of equals, the heaviest."""
    stacks = heap.graph.storages[storages - heap.graph.first_storage, StorageColumn.STACK]
    recorded, stacks = storages[stacks != 0], stacks[stacks != 0]
    if not len(recorded):
        return None
    order, bounds = groups(stacks)
    counts, sizes = np.diff(bounds), group_sums(heap.memory.nbytes(recorded[order]), bounds)
    best = np.lexsort((-sizes, -counts))[0]
    lines = allocation_stack(heap, int(recorded[order[bounds[best]]]))
    return CommonStack(lines, int(counts[best]), len(storages)) if lines else None
