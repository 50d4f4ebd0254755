"""Tells the C++ types of blocks of memory, and which of them have a use count."""

from collections.abc import Callable

import numpy as np

from heapgraph.capture.native import rtti
from heapgraph.capture.native._scan import words_at
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended, distinct, positions_in

INTRUSIVE = "N3c1020intrusive_ptr_targetE"
SHARED = "St16_Sp_counted_base"  # what a std::shared_ptr counts in
SHARED_APART = ("St15_Sp_counted_ptrI", "St19_Sp_counted_deleter")  # the object is another block
COUNT, SHARED_OBJECT = 8, 16  # the offset of either count, and of the pointer to that object


class BlockTypes:
    """The C++ types of some places, of which the first so many are not asked."""

    def __init__(self, starts: Array, skipped: int, constants: Array) -> None:
        vtables = rtti.only_vtables(words_at(starts), constants)
        vtables[:skipped] = 0
        present = distinct(appended(vtables, 0))
        self._ancestries = [rtti.ancestry(vtable) if vtable else [] for vtable in present.tolist()]
        self._which = positions_in(present, vtables)

    def name(self, place: int) -> str:
        """Mangled; nothing for a block without virtual functions, and for a root."""
        return (self._ancestries[self._which[place]] or [""])[0] if place < len(self._which) else ""

    def where(self, test: Callable[[str], bool], *, or_base: bool = False) -> Array:
        """A mask of the places whose type's mangled name passes a test."""
        passed = [any(map(test, names if or_base else names[:1])) for names in self._ancestries]
        mask: Array = np.array(passed)[self._which]
        return mask

    def are_counted(self) -> Array:
        """A mask of the places that have a use count, at `COUNT`."""
        return self.where(lambda name: name == INTRUSIVE or name.startswith(SHARED), or_base=True)

    def count_other_blocks(self) -> Array:
        """A mask of the places that have the count of the block at their `SHARED_OBJECT`."""
        return self.where(lambda name: name.startswith(SHARED_APART))
