"""What the readers tell a search of native memory."""

from dataclasses import dataclass, field
from enum import IntEnum

from heapgraph.graph.schema import Array


class KnownColumn(IntEnum):
    """The columns of `KnownObjects.objects`."""

    ADDRESS = 0
    NODE = 1  # -1 if it has none
    MISSING = 2  # how many of its users were not found
    ANNEX = 3  # the address of a separate block that is part of it, or 0
    HAS_WEAK_USERS = 4  # whose pointers look like those of its users


class PartColumn(IntEnum):
    """The columns of `KnownObjects.parts`."""

    NODE = 0
    ADDRESS = 1
    NBYTES = 2  # 0 for the rest of its block


@dataclass(eq=False, repr=False)
class KnownObjects:
    """The native objects that have been read exactly, so that a search need not guess at them."""

    objects: list[Array] = field(default_factory=list)  # tables with the columns of KnownColumn
    parts: list[Array] = field(default_factory=list)  # tables of parts that were not understood
