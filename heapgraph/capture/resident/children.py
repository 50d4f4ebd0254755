"""Describes a process's descendants, and the pages of its objects that forks have copied."""

from typing import NamedTuple

from heapgraph.graph.schema import AmountColumn, Array, HostFigure
from heapgraph.graph.tables import table
from heapgraph.system.family import MeasuredDescendants
from heapgraph.system.fork import Attempt


class Descendant(NamedTuple):
    """A child process, or one below it."""

    pid: int
    name: str
    resident: int
    private: int  # -1 if it is not known


class Descendants(NamedTuple):
    """A process's descendants, and what they have copied from it, or it from its parent."""

    children: list[Descendant]
    pages: Array  # the copied ones in a sample, by address
    copied: Array  # for each of those, the bytes that it stands for
    figures: dict[str, int]  # by `HostFigure`


def read_family(pid: int, attempt: Attempt | None) -> Descendants:
    """Describe a process's descendants, and which of its pages are copies or have been copied.

    A child, which passes its attempt, describes its parent as it was at the fork.
    """
    measured = MeasuredDescendants(pid) if attempt is None else attempt.look_at_parent().descendants
    own = [] if attempt is None else attempt.copied_pages.copies_of(pid)
    pages, copied = table(own + measured.copies, AmountColumn).T
    figures: dict[str, int] = {HostFigure.SAVING_CHILDREN: 1} if measured.are_saving else {}
    if own:
        figures[HostFigure.COPIED_FROM_PARENT] = sum(nbytes for _, nbytes in own)
    found = [Descendant(each, stat.name, stat.resident, n) for each, stat, n in measured.processes]
    return Descendants(found, pages, copied, figures)
