"""Chooses the boxes of the icicles: the largest there are, so what is left out is small."""

import heapq
from dataclasses import replace
from itertools import count

import numpy as np

from heapgraph._wording import PYTHON, printable
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.objects import under_large_roots
from heapgraph.analysis.report.owner_tree import BoxMembers, OwnerTree
from heapgraph.analysis.report.questions import NEVER, QuestionQueue
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph.schema import Array
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct
from heapgraph.results.report import Cell, Icicle

MAX_CELLS = 2000  # over all devices
MAX_CELLS_EACH = 600
MAX_DEPTH = 24
MIN_SHARE = 1e-4
FIRST_PLACE = 10  # of a box in the queue of questions
MIN_ANSWERED_BYTES = 2**20  # bytes of Python objects; any import makes hundreds of smaller boxes
MAX_ANSWERED = 5000  # objects in a box that is no holder's row; more can take a minute


def tree_of_objects(attribution: Attribution) -> OwnerTree:
    """Build the tree for the icicle of Python objects, in passes over the whole heap."""
    objects = under_large_roots(attribution.heap)
    return OwnerTree(attribution, PYTHON, objects, attribution.heap.graph.size_of(objects))


def icicles(
    attribution: Attribution, objects: OwnerTree, questions: QuestionQueue, share: float
) -> tuple[list[Icicle], Array]:
    """Build an icicle chart for each device with memory, largest first, and one for Python objects.

    Also returns the innermost box that each storage is in, or -1.
    """
    heap, storages = attribution.heap, attribution.storages
    devices, sizes = heap.memory.device_numbers(storages), heap.memory.nbytes(storages)
    numbers = distinct(devices[sizes > 0]).tolist()
    numbers.sort(key=lambda n: -sizes[devices == n].sum())
    max_cells = int(min(MAX_CELLS // (len(numbers) + 1), MAX_CELLS_EACH) * share)
    found, homes = [], np.full(len(storages), -1)
    for number in numbers:
        here, name = devices == number, printable(heap.graph.facts.devices[number])
        tree = OwnerTree(attribution, name, storages[here], sizes[here])
        cells, groups = _cells(tree, Cell(-1, tree.total, f"All on {name}"), max_cells)
        homes[here] = _innermost(tree, groups)
        found.append(Icicle(name, _ask_by_storages(cells, storages[here], homes[here], questions)))

    cells, groups = _cells(objects, Cell(-1, objects.total, "All Python objects"), max_cells)
    for at, cell in enumerate(cells):
        nodes = objects.nodes[groups[at].members]
        if cell.expression and not heap.hubs[nodes].any():  # nothing would free a module
            is_worth_it = cell.nbytes >= MIN_ANSWERED_BYTES and len(nodes) <= MAX_ANSWERED
            place = FIRST_PLACE + at if is_worth_it else NEVER
            key = questions.about_nodes(nodes, cell.expression, place)
            cells[at] = replace(cell, key=key)
    return [*found, Icicle(PYTHON, cells)], homes


def _cells(tree: OwnerTree, top: Cell, max_cells: int) -> tuple[list[Cell], list[BoxMembers]]:
    """Choose an icicle's largest boxes and their members, plus a box for each parent's rest."""
    cells, groups, others = [top], [BoxMembers(ids())], list[list[Array]]()
    waiting: list[tuple[int, int, int, int, BoxMembers]] = []
    order = count()

    def open_last(group: BoxMembers | None, depth: int) -> None:
        """Queue the children of the box that was added last."""
        found, rest = tree.split(group) if depth < MAX_DEPTH else ([], ids())
        others.append([rest])
        for each in found:
            entry = -tree.nbytes(each.members), next(order), len(cells) - 1, depth + 1, each
            heapq.heappush(waiting, entry)

    open_last(None, 0)
    while waiting and len(cells) < max_cells and -waiting[0][0] > top.nbytes * MIN_SHARE:
        *_, parent, depth, group = heapq.heappop(waiting)
        cells.append(tree.cell(parent, group))
        groups.append(group)
        open_last(group, depth)
    for *_, parent, _, group in waiting:
        others[parent].append(group.members)
    for parent in sorted({cell.parent for cell in cells[1:]}):
        if tree.nbytes(members := np.concatenate(others[parent])):
            cells.append(tree.rest(parent, members))
            groups.append(BoxMembers(members))
    return cells, groups


def _innermost(tree: OwnerTree, groups: list[BoxMembers]) -> Array:
    """Return the innermost box that contains each of the nodes that the tree weighs."""
    boxes = np.zeros(len(tree.nodes) + 1, np.int32)
    for at, group in enumerate(groups):
        boxes[group.members] = at
    return boxes[marked_ancestors(tree.parents, boxes[:-1] > 0, False)[tree.weighed]]


def _ask_by_storages(
    cells: list[Cell], storages: Array, homes: Array, questions: QuestionQueue
) -> list[Cell]:
    """Queue a question about the storages in each box, and return the boxes with its key."""
    is_within = np.eye(len(cells), dtype=bool)  # by the inner box, and then the outer one
    for at, cell in enumerate(cells[1:], 1):
        is_within[at] |= is_within[cell.parent]
    asked = cells[:1]
    for at, cell in enumerate(cells[1:], 1):
        inside, title = storages[is_within[homes, at]], cell.expression or cell.name
        asked.append(replace(cell, key=questions.about_nodes(inside, title, FIRST_PLACE + at)))
    return asked
