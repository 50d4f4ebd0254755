"""Lists the largest modules, with a question about the memory of each in each role."""

import numpy as np

from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.modules.by_module import by_module
from heapgraph.analysis.modules.shares import shares
from heapgraph.analysis.modules.tree import ModuleTree
from heapgraph.analysis.report.questions import QuestionQueue
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended
from heapgraph.libraries.table import Role
from heapgraph.results.base import details_of
from heapgraph.results.modules import OTHER, ModuleRow
from heapgraph.results.report import ModuleTable

MAX_ROWS = 150
FIRST_PLACE, PLACES_PER_ROW = 10, 4  # in the queue of questions
ROLES = {role.title or OTHER: role for role in Role}


def module_table(
    attribution: Attribution, questions: QuestionQueue, share: float
) -> ModuleTable | None:
    """Build the report's table of the largest modules, or give None if no model holds memory.

    It queues a question for each cell. `share` scales the limit on rows, and a row's parent is a
    position among those that are kept.
    """
    heap, parts = attribution.heap, shares(attribution)
    if not (modules := by_module(heap, parts)):
        return None
    details, parents = details_of(modules), np.array(heap.derived(ModuleTree).parents, np.int32)

    def ask(name: str, is_inside: Array, roles: dict[str, int], rank: int) -> dict[str, str]:
        """Queue a question about a row's storages in each role, and return the keys by role."""
        keys, place = {}, FIRST_PLACE + PLACES_PER_ROW * rank
        for role in roles:
            storages = parts.storages[is_inside & (parts.roles == ROLES[role])]
            keys[role] = questions.about_storages(storages, f"{name}: {role}", place)
        return keys

    every = details.rows()
    largest = sorted(range(len(every)), key=lambda at: -every[at].nbytes)  # a parent comes first
    largest = [at for at in largest[: max(int(MAX_ROWS * share), 1)] if every[at].nbytes]
    rows: list[tuple[ModuleRow, dict[str, str]]] = []
    positions = {-1: -1}
    for at in sorted(largest):
        row, is_member = every[at], np.zeros(len(parents), bool)
        is_member[list(row.members)] = True
        is_below = appended(marked_ancestors(parents, is_member, False) >= 0, False)
        keys = ask(row.name, is_below[parts.modules], row.bytes_by_role, largest.index(at))
        positions[at] = len(rows)
        rows.append((row._replace(parent=positions[row.parent]), keys))
    return ModuleTable(modules, rows, ask("In no module", parts.modules < 0, details.outside, 0))
