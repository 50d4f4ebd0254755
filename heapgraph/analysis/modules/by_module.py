"""Lists the modules with their memory."""

import numpy as np

from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.index import naming
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.modules.rows import merged_rows
from heapgraph.analysis.modules.shares import StorageShares, by_role, shares
from heapgraph.analysis.modules.tree import ModuleTree
from heapgraph.graph._labels import subtree_sums
from heapgraph.graph.sets import appended
from heapgraph.libraries.table import Role
from heapgraph.results.base import Lazy
from heapgraph.results.modules import ModuleList, ModuleMemory


def shares_on(attribution: Attribution, device: str | None) -> StorageShares:
    """Split the bytes of the storages on a device by role and by module."""
    rows, memory = shares(attribution), attribution.heap.memory
    return rows.where(memory.on_device(memory.device_numbers(rows.storages), device))


def by_module(heap: Heap, rows: StorageShares) -> ModuleList:
    """Total the rows' bytes for every module of each model that has any, largest model first."""
    tree, inside = heap.derived(ModuleTree), rows.where(rows.modules >= 0)
    own = np.zeros((len(Role) + 1, len(tree.nodes)), np.int64)  # and last, the inferred bytes
    np.add.at(own, (inside.roles, inside.modules), inside.nbytes)
    np.add.at(own[-1], inside.modules, np.where(inside.is_inferred, inside.nbytes, 0))
    parents = np.array(tree.parents, np.int32)
    *sums, inferred = (subtree_sums(parents, each) for each in own)
    sizes = np.column_stack(sums)

    starts = np.flatnonzero(parents < 0)
    ends, totals = appended(starts[1:], len(parents)), sizes[starts].sum(axis=1)
    ranked = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
    modules = [at for model in ranked for at in range(starts[model], ends[model])]
    models: list[int] = starts[ranked].tolist()

    def make(at: int) -> ModuleMemory:
        module = modules[at]
        name, kind = tree.name(heap, module), naming.type_name(heap, tree.nodes[module])
        return ModuleMemory(name, kind, by_role(sizes[module]), bool(inferred[module]))

    outside = np.zeros(len(Role), np.int64)
    np.add.at(outside, rows.roles[rows.modules < 0], rows.nbytes[rows.modules < 0])
    return ModuleList(
        len(modules),
        make,
        rows=Lazy(lambda: merged_rows(heap, sizes, models)),
        outside=by_role(outside),
        is_inferred=bool(rows.is_inferred.any()),
        has_recording=bool(len(heap.graph.origins)),
    )
