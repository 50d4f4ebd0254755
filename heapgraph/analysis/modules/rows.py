"""Builds the rows of the table of modules, in which like layers share one."""

from collections import defaultdict
from itertools import groupby

import numpy as np

from heapgraph.analysis.index import naming
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.modules.shares import by_role
from heapgraph.analysis.modules.tree import ModuleTree
from heapgraph.graph._labels import subtree_sums
from heapgraph.graph.schema import Array
from heapgraph.results.modules import ModuleRow

MAX_DIFFERENCE = 0.1  # between like layers, in any of their parts, as a share of the larger layer
MAX_LISTED_NUMBERS = 3


def merged_rows(heap: Heap, sizes: Array, models: list[int]) -> list[ModuleRow]:
    """Build one row for each module, or for numbered siblings that are alike in parts and memory.

    So the members of a row have the same children, and its name stands for exactly those members.
    """
    tree, rows = heap.derived(ModuleTree), list[ModuleRow]()
    likeness = _Likeness(heap, tree, sizes)
    waiting = [([model], -1, "", tree.name(heap, model)) for model in reversed(models)]
    while waiting:
        members, parent, above, own_name = waiting.pop()
        kind = naming.type_name(heap, tree.nodes[members[0]])
        nbytes = by_role(sizes[members].sum(axis=0))
        rows.append(ModuleRow(above + own_name, own_name, kind, parent, tuple(members), nbytes))

        below = np.array([tree.children[member] for member in members], np.int64).T
        for group in reversed(likeness.grouped(below)):
            keys = [tree.keys[tree.children[members[0]][at]] for at in group]
            step = _child_step(keys, is_all=len(group) == len(below), is_first=parent < 0)
            children = sorted(below[group].reshape(-1).tolist())
            waiting.append((children, len(rows) - 1, "" if parent < 0 else rows[-1].name, step))
    return rows


class _Likeness:
    """Compares modules by their submodules, and by the memory of each of those."""

    def __init__(self, heap: Heap, tree: ModuleTree, sizes: Array) -> None:
        self._keys, self._sizes = tree.keys, sizes
        self._counts = subtree_sums(np.array(tree.parents, np.int32), np.ones(len(sizes), np.int64))
        types = heap.graph.type_of(np.array(tree.nodes, np.int32)).tolist()
        numbers: dict[object, int] = {}
        self._layouts = [0] * len(types)  # equal for modules whose trees have equal types and keys
        for module in reversed(range(len(types))):
            parts = tuple((tree.keys[at], self._layouts[at]) for at in tree.children[module])
            self._layouts[module] = numbers.setdefault((types[module], parts), len(numbers))

    def grouped(self, children: Array) -> list[list[int]]:
        """Group the rows of a matrix that has each child of like parents, in a column for each."""
        found: list[list[int]] = []
        by_layout: dict[int | str, list[list[int]]] = defaultdict(list)
        for at, modules in enumerate(children):
            key = self._keys[modules[0]]
            candidates = by_layout[self._layouts[modules[0]] if _is_number(key) else key]
            group = next((g for g in candidates if self._are_near(children[g[0]], modules)), None)
            if group is None:
                candidates.append(group := [])
                found.append(group)
            group.append(at)
        return found

    def _are_near(self, firsts: Array, seconds: Array) -> bool:
        """Tell whether the parts of each pair of like modules have much the same memory."""
        parts = np.arange(self._counts[firsts[0]])  # a module's parts follow it
        first, second = (self._sizes[each[:, None] + parts] for each in (firsts, seconds))
        larger = np.maximum(first[:, :1].sum(axis=2), second[:, :1].sum(axis=2))
        return bool((abs(first - second).sum(axis=2) <= MAX_DIFFERENCE * larger).all())


def _is_number(key: str) -> bool:
    """Tell whether a child's key is an index, as a list would spell it."""
    return key.isascii() and key.isdecimal() and (key == "0" or not key.startswith("0"))


def _child_step(keys: list[str], *, is_all: bool, is_first: bool) -> str:
    """Spell how code reaches some children of a module: `.name`, `[0, 2-5]` or `[*]`."""
    if not _is_number(keys[0]):
        return keys[0] if is_first else f".{keys[0]}"
    if is_all and len(keys) > 1:
        return "[*]"
    numbers = sorted(map(int, keys))
    steps = set(np.diff(numbers).tolist())
    if len(numbers) > MAX_LISTED_NUMBERS + 1 and len(steps) == 1 and steps != {1}:
        return f"[{numbers[0]}, {numbers[1]}, ..., {numbers[-1]}]"
    texts: list[str] = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        texts += run if len(run) <= MAX_LISTED_NUMBERS else [f"{run[0]}-{run[-1]}"]
    return f"[{', '.join(texts)}]"
