"""Decides where a capture reads the libraries' objects, and whether it searches native memory.

docs/how-it-works.md has the table of modes, and tests/capture/test_plan.py tests each of its rows.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from heapgraph.graph.parts import MIN_NATIVE_GROWTH


class Mode(Enum):
    """Where the libraries' objects are read, which decides how much of them can be."""

    IN_PROCESS = auto()  # by the process's only thread, which can read all that is there
    FALLBACK = auto()  # the same, but what needs a child is left out, since there can be none
    BESIDE_THREADS = auto()  # in the process, so only what no other thread can be changing
    CHILD = auto()  # in a forked child, where reading may leave traces, and may crash
    SEARCH = auto()  # the same, and native memory is searched as well

    @property
    def is_forked(self) -> bool:
        return self in (Mode.CHILD, Mode.SEARCH)


@dataclass(frozen=True)
class Situation:
    """What the choice of a mode depends on. A capture learns more of it as it goes."""

    native: bool | None  # the argument of `snapshot`
    is_forked: bool = False  # this is a child already
    has_other_threads: bool = False
    needs_child: bool = False  # for a reader or an allocator, or to be safe from other threads
    uses_gpu: bool = False  # whose driver only a child can ask
    has_evidence: bool = False  # that a search would find something
    searched_excess: int | None = None  # `malloc_excess` at an earlier search that may be reused
    malloc_excess: int | None = None  # as it was measured before a search explained any of it
    fork_obstacle: str = ""  # why there can be no child
    search_obstacle: str = ""  # why there can be no search, even in a child

    @property
    def looks_for_evidence(self) -> bool:
        """Whether finding evidence could still lead to a search, or to a note on its absence."""
        return self.native is None and not self.has_evidence and not self.fork_obstacle


class Plan(NamedTuple):
    """A mode, and the reasons if it is less than what was wanted."""

    mode: Mode
    why_no_child: str = ""
    why_no_search: str = ""


def is_malloc_evidence(excess: int | None, growth: int) -> bool:
    """Tell whether malloc has unusually much that nothing explains, or has gained much of it.

    Growth counts from the last search, so a process that has stopped growing pays for no more.
    """
    return excess is not None and (excess > 0 or growth >= MIN_NATIVE_GROWTH)


def choose_plan(situation: Situation) -> Plan:
    """Choose the cheapest mode that reads all that is wanted, or else the best that is possible."""
    wants_search = situation.has_evidence if situation.native is None else situation.native
    why_no_child = "" if situation.is_forked else situation.fork_obstacle
    why_no_search = (situation.search_obstacle or why_no_child) if wants_search else ""
    wants_child = situation.is_forked or situation.needs_child or situation.native
    if wants_search and not why_no_search:
        mode = Mode.SEARCH
    elif wants_child and not why_no_child:
        mode = Mode.CHILD
    elif situation.has_other_threads:
        mode = Mode.BESIDE_THREADS
    else:
        mode = Mode.FALLBACK if why_no_child else Mode.IN_PROCESS
    return Plan(mode, why_no_child, why_no_search)
