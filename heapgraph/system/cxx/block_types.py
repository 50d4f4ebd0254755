"""Tells the C++ types of blocks of memory, and which of them have a use count."""

from collections.abc import Callable

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended, distinct, positions_in
from heapgraph.system._memory import words_at
from heapgraph.system.cxx import rtti

INTRUSIVE = "N3c1020intrusive_ptr_targetE"
SHARED = "St16_Sp_counted_base"  # what a std::shared_ptr counts in
SHARED_APART = ("St15_Sp_counted_ptrI", "St19_Sp_counted_deleter")  # the object is another block


class BlockTypes:
    """Looks up the C++ type of each block from its vtable.

    The first `skipped` entries are search targets, and get none.
    """

    def __init__(self, starts: Array, skipped: int, constants: Array) -> None:
        vtables = rtti.only_vtables(words_at(starts), constants)
        vtables[:skipped] = 0
        present = distinct(appended(vtables, 0))
        self._ancestries = [rtti.ancestry(vtable) if vtable else [] for vtable in present.tolist()]
        self._which = positions_in(present, vtables)

    def name(self, block: int) -> str:
        """Return a block's mangled type, which is empty if it has no vtable or is out of range."""
        return (self._ancestries[self._which[block]] or [""])[0] if block < len(self._which) else ""

    def where(self, test: Callable[[str], bool], *, or_base: bool = False) -> Array:
        """Return a mask of the blocks whose mangled type passes a test."""
        passed = [any(map(test, names if or_base else names[:1])) for names in self._ancestries]
        mask: Array = np.array(passed)[self._which]
        return mask

    def are_counted(self) -> Array:
        """Return a mask of the blocks that have a use count."""
        return self.where(lambda name: name == INTRUSIVE or name.startswith(SHARED), or_base=True)

    def are_separate_counts(self) -> Array:
        """Return a mask of the `shared_ptr` control blocks whose object is another block."""
        return self.where(lambda name: name.startswith(SHARED_APART))
