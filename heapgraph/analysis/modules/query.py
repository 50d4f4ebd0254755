"""Lists the modules with their memory, and merges like layers for print."""

from collections import defaultdict

import numpy as np

from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.index import naming
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.models.tree import ModuleTree, model_name
from heapgraph.analysis.modules.shares import Shares, shares
from heapgraph.graph._labels import subtree_sums
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended
from heapgraph.libraries.table import Role
from heapgraph.results.base import Lazy
from heapgraph.results.modules import OTHER, ModuleList, ModuleMemory, ModuleRow

ROLES = (Role.PARAMETERS, Role.BUFFERS, Role.GRADIENTS, Role.OPTIMIZER_STATE, Role.ACTIVATIONS)
MOST_LISTED_NUMBERS = 3


def by_role(sizes: Array) -> dict[str, int]:
    """A row of bytes that is indexed by `Role`, as a dict without zeros."""
    return {role.title or OTHER: int(sizes[role]) for role in (*ROLES, Role.PLAIN) if sizes[role]}


def role_totals(rows: Shares) -> Array:
    totals = np.zeros(len(Role), np.int64)
    np.add.at(totals, rows.roles, rows.nbytes)
    return totals


def shares_on(attribution: Attribution, device: str | None) -> Shares:
    rows, memory = shares(attribution), attribution.heap.memory
    return rows.where(memory.on_device(memory.device_numbers(rows.storages), device))


def by_module(heap: Heap, rows: Shares) -> ModuleList:
    """Every module of each model that has any of these bytes, the largest model first."""
    tree, inside = heap.derived(ModuleTree), rows.where(rows.modules >= 0)
    own = np.zeros((len(Role) + 1, len(tree.nodes)), np.int64)  # and last, the inferred bytes
    np.add.at(own, (inside.roles, inside.modules), inside.nbytes)
    np.add.at(own[-1], inside.modules, inside.nbytes * inside.is_inferred)
    parents = np.array(tree.parents, np.int32)
    *sums, inferred = (subtree_sums(parents, each) for each in own)
    sizes = np.column_stack(sums)

    starts = np.flatnonzero(parents < 0)
    ends, totals = appended(starts[1:], len(parents)), sizes[starts].sum(axis=1)
    ranked = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
    modules = [at for model in ranked for at in range(starts[model], ends[model])]
    models: list[int] = starts[ranked].tolist()
    names: dict[int, str] = {}

    def name(module: int) -> str:
        model, *inner = tree.lineage(module)
        if model not in names:
            names[model] = model_name(heap, tree.nodes[model])
        return ".".join([names[model], *(tree.keys[at] for at in inner)])

    def make(at: int) -> ModuleMemory:
        module = modules[at]
        kind = naming.type_name(heap, tree.nodes[module])
        return ModuleMemory(name(module), kind, by_role(sizes[module]), bool(inferred[module]))

    return ModuleList(
        len(modules),
        make,
        rows=Lazy(lambda: _merged(heap, sizes, models)),
        outside=by_role(role_totals(rows.where(rows.modules < 0))),
        is_inferred=bool(inside.is_inferred.any()),
    )


def _merged(heap: Heap, sizes: Array, models: list[int]) -> list[ModuleRow]:
    """A row for each module, or for all the numbered ones that have one type and one size."""
    tree, rows = heap.derived(ModuleTree), list[ModuleRow]()
    waiting = [([model], -1, "") for model in reversed(models)]
    while waiting:
        members, parent, name = waiting.pop()
        kind = naming.type_name(heap, node := tree.nodes[members[0]])
        name = model_name(heap, node) if parent < 0 else name
        rows.append(
            ModuleRow(name, kind, parent, tuple(members), by_role(sizes[members].sum(axis=0)))
        )

        alike: dict[object, list[int]] = defaultdict(list)
        below = [child for member in members for child in tree.children[member]]
        for child in below:
            likeness = heap.graph.type_of(tree.nodes[child]), sizes[child, Role.PARAMETERS]
            alike[likeness if tree.keys[child].isdecimal() else tree.keys[child]].append(child)
        for group in reversed(alike.values()):
            keys = list(dict.fromkeys(tree.keys[child] for child in group))
            step = _step(keys, is_all=len(group) == len(below))
            path = step.removeprefix(".") if parent < 0 else name + step
            waiting.append((group, len(rows) - 1, path))
    return rows


def _step(keys: list[str], *, is_all: bool) -> str:
    """How code would reach these children of a module."""
    if not keys[0].isdecimal():
        return f".{keys[0]}"
    if is_all and len(keys) > 1:
        return "[*]"
    listed = keys if len(keys) <= MOST_LISTED_NUMBERS else [*keys[:2], "...", keys[-1]]
    return f"[{', '.join(listed)}]"
