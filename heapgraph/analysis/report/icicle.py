"""Chooses the boxes of the icicles: the largest there are, so what is left out is small."""

import heapq
from dataclasses import replace
from itertools import count

import numpy as np

from heapgraph._wording import PYTHON, printable
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.report.owner_tree import Group, OwnerTree
from heapgraph.analysis.report.questions import NEVER, Questions
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph.schema import Array
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct
from heapgraph.results.report import Cell, Icicle

MOST_CELLS = 2000  # over all devices
MOST_CELLS_EACH = 600
MOST_DEPTH = 24
SMALLEST_SHARE = 1e-4
FIRST_PLACE = 10  # of a box in the queue of questions
LEAST_ANSWERED = 2**20  # bytes of Python objects; any import makes hundreds of smaller boxes
MOST_ANSWERED = 5000  # objects in a box that is no holder's row; more can take a minute


def icicles(
    attribution: Attribution, questions: Questions, share: float
) -> tuple[list[Icicle], Array]:
    """An icicle for each device that has memory, largest first, and one for the Python objects.

    Also, for each storage, the innermost box that it is in, or -1.
    """
    heap, storages = attribution.heap, attribution.storages
    devices, sizes = heap.memory.device_numbers(storages), heap.memory.nbytes(storages)
    numbers = sorted(
        distinct(devices[sizes > 0]).tolist(), key=lambda n: -sizes[devices == n].sum()
    )
    most = int(min(MOST_CELLS // (len(numbers) + 1), MOST_CELLS_EACH) * share)
    found, homes = [], np.full(len(storages), -1)
    for number in numbers:
        here, name = devices == number, printable(heap.graph.facts.devices[number])
        tree = OwnerTree(attribution, name, storages[here], sizes[here])
        cells, groups = _cells(tree, Cell(-1, int(sizes[here].sum()), f"All on {name}"), most)
        homes[here] = _innermost(tree, groups)
        found.append(Icicle(name, _ask_by_storages(cells, storages[here], homes[here], questions)))

    objects = np.flatnonzero(heap.visible[: heap.graph.first_storage]).astype(np.int32)
    sizes = heap.graph.size_of(objects)
    tree = OwnerTree(attribution, PYTHON, objects, sizes)
    cells, groups = _cells(tree, Cell(-1, int(sizes.sum()), "All Python objects"), most)
    for at, cell in enumerate(cells):
        nodes = tree.nodes[groups[at].members]
        if cell.expression and not heap.hubs[nodes].any():  # nothing would free a module
            is_worth_it = cell.nbytes >= LEAST_ANSWERED and len(nodes) <= MOST_ANSWERED
            place = FIRST_PLACE + at if is_worth_it else NEVER
            key = questions.about_nodes(nodes, cell.expression, place)
            cells[at] = replace(cell, key=key)
    return [*found, Icicle(PYTHON, cells)], homes


def _cells(tree: OwnerTree, top: Cell, most: int) -> tuple[list[Cell], list[Group]]:
    """The largest boxes, and their members. After them comes a box for what each has besides."""
    cells, groups, others = [top], [Group(ids())], list[list[Array]]()
    waiting: list[tuple[int, int, int, int, Group]] = []
    order = count()

    def open_last(group: Group | None, depth: int) -> None:
        found, rest = tree.split(group) if depth < MOST_DEPTH else ([], ids())
        others.append([rest])
        for each in found:
            entry = -tree.nbytes(each.members), next(order), len(cells) - 1, depth + 1, each
            heapq.heappush(waiting, entry)

    open_last(None, 0)
    while waiting and len(cells) < most and -waiting[0][0] > top.nbytes * SMALLEST_SHARE:
        *_, parent, depth, group = heapq.heappop(waiting)
        cells.append(tree.cell(parent, group))
        groups.append(group)
        open_last(group, depth)
    for *_, parent, _, group in waiting:
        others[parent].append(group.members)
    for parent in sorted({cell.parent for cell in cells[1:]}):
        if tree.nbytes(members := np.concatenate(others[parent])):
            cells.append(tree.rest(parent, members))
            groups.append(Group(members))
    return cells, groups


def _innermost(tree: OwnerTree, groups: list[Group]) -> Array:
    """For each node that the tree weighs, the innermost box that it is in."""
    boxes = np.zeros(len(tree.nodes) + 1, np.int32)
    for at, group in enumerate(groups):
        boxes[group.members] = at
    found: Array = boxes[marked_ancestors(tree.parents, boxes[:-1] > 0, False)[tree.weighed]]
    return found


def _ask_by_storages(
    cells: list[Cell], storages: Array, homes: Array, questions: Questions
) -> list[Cell]:
    """The boxes, each with the key of the question about all the storages in it."""
    is_within = np.eye(len(cells), dtype=bool)  # by the inner box, and then the outer one
    for at, cell in enumerate(cells[1:], 1):
        is_within[at] |= is_within[cell.parent]
    asked = cells[:1]
    for at, cell in enumerate(cells[1:], 1):
        inside, title = storages[is_within[homes, at]], cell.expression or cell.name
        asked.append(replace(cell, key=questions.about_nodes(inside, title, FIRST_PLACE + at)))
    return asked
