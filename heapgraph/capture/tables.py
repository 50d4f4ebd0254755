"""The columns of the tables that exist only during a capture. graph/schema.py has a file's.

In the tables of `Findings`, a *text* is a number from `Findings.text`.
"""

from enum import IntEnum

from heapgraph.graph.schema import (
    AbsentColumn,
    AmountColumn,
    BlockColumn,
    PositionColumn,
    PossibleEdgeColumn,
    ShapeColumn,
)


class InspectColumn(IntEnum):
    """The columns of the walker's table of the objects that have Trait.INSPECT."""

    NODE = 0
    TRAITS = 1
    ADDRESS = 2
    REFERENCE_COUNT = 3


class ArrayColumn(IntEnum):
    """The columns of the walker's table of numpy arrays."""

    NODE = 0
    ADDRESS = 1
    NBYTES = 2
    OWNS_DATA = 3


class RunningColumn(IntEnum):
    """The columns of the walker's table of running frames and of threads."""

    NODE = 0
    THREAD = 1  # its ident
    GLOBALS = 2  # their address; 0 for a thread


class EdgeColumn(IntEnum):
    """The columns of a table of new edges."""

    SOURCE = 0
    TARGET = 1
    KIND = 2
    NAME = 3  # a text


class RenamedColumn(IntEnum):
    """The columns of the table of edges that the walk found without a name."""

    EDGE = 0
    KIND = 1
    NAME = 2  # a text


class MovedColumn(IntEnum):
    """The columns of the table of edges that should start from another node than the walk found."""

    EDGE = 0
    SOURCE = 1
    NAME = 2  # a text


class TensorRecordColumn(IntEnum):
    """The columns of the table of `TensorRecord`s."""

    NODE = 0
    DEVICE = 1  # a text
    LABEL = 2  # a text from `Findings.tensor_label`
    NBYTES = 3
    IS_VIEW = 4


class MemoryColumn(IntEnum):
    """The columns of the table of `MemoryRange`s."""

    DEVICE = 0  # a text
    ADDRESS = 1
    NBYTES = 2
    KEY = 3
    STACK = 4  # a text
    IS_HANDLE = 5
    IS_BORROWED = 6
    IS_UNEXPLAINED = 7


class UseColumn(IntEnum):
    """The columns of the table of which nodes use which memory."""

    NODE = 0
    RANGE = 1  # a row of "ranges"


class LoanColumn(IntEnum):
    """The columns of the table of the pointers that may lead from borrowed memory to its lender."""

    LOAN = 0  # any number that tells this memory from others
    ADDRESS = 1
    NBYTES = 2
    POINTER = 3


class BorrowerColumn(IntEnum):
    """The columns of the table of which nodes use which borrowed memory."""

    NODE = 0
    LOAN = 1


class IdColumn(IntEnum):
    """The one column of a table that lists nodes, or rows of another table."""

    ID = 0


class LabelColumn(IntEnum):
    """The columns of the table of labels for nodes that are no tensors."""

    NODE = 0
    LABEL = 1  # a text


class ClaimColumn(IntEnum):
    """The columns of the table of references that readers have found, and the walk had not."""

    NODE = 0
    COUNT = 1


class ModuleCallColumn(IntEnum):
    """The columns of the table of the recorded calls of modules."""

    CALLER = 0  # another row, or -1
    NODE = 1


class RangeOriginColumn(IntEnum):
    """The columns of the table of what was recorded when a range of memory was allocated."""

    RANGE = 0  # a row of "ranges"
    MODULE = 1  # a row of "modules", or -1
    OPERATOR = 2  # a text
    PHASE = 3  # a text


FINDINGS_TABLES: dict[str, type[IntEnum]] = {
    "edges": EdgeColumn,
    "renamed": RenamedColumn,
    "moved": MovedColumn,
    "possible": PossibleEdgeColumn,
    "claimed": ClaimColumn,
    "counted": IdColumn,  # the target of each row of "edges" that explains one of its references
    "loans": LoanColumn,
    "borrowers": BorrowerColumn,
    "tensors": TensorRecordColumn,
    "ranges": MemoryColumn,
    "uses": UseColumn,
    "plain": IdColumn,  # the ranges that are no tensor's
    "pooled": IdColumn,  # the ranges that are the free memory of a private pool
    "absent": AbsentColumn,  # with a row of "ranges" for the node
    "searched": IdColumn,  # the nodes that only a search of native memory finds
    "labels": LabelColumn,
    "positions": PositionColumn,
    "shapes": ShapeColumn,
    "sizes": AmountColumn,  # bytes to add to a node's size, or to take from it
    "weights": AmountColumn,  # the same, for the malloc blocks that a search has charged to it
    "gains": AmountColumn,  # the part of a weight that the last unweighed snapshot did not have
    "possible_gains": AmountColumn,  # new blocks that others lead to too, but from further away
    "modules": ModuleCallColumn,
    "origins": RangeOriginColumn,
    "blocks": BlockColumn,  # with a text for the device
}
