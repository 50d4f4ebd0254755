"""The arrays of a graph: their types, their columns, and what each column refers to.

Saving, checking and redacting all follow these declarations. So a new optional table needs only an
entry in TABLES, and no new version of the format: a file that lacks it has it empty, and a release
that does not know it passes it over.
"""

from enum import Enum, IntEnum, auto
from typing import NamedTuple

from heapgraph.graph.schema import (
    AbsentColumn,
    AmountColumn,
    BlockColumn,
    BoundColumn,
    ChildColumn,
    DescriptorColumn,
    FrameColumn,
    FunctionColumn,
    HostMemoryColumn,
    InstructionColumn,
    ModuleColumn,
    NodeFlagColumn,
    OriginColumn,
    PositionColumn,
    PossibleEdgeColumn,
    ResidencyColumn,
    RunColumn,
    ShapeColumn,
    StorageColumn,
    StoreSiteColumn,
    TensorColumn,
    TypeColumn,
    WeakReferenceColumn,
)


class Holds(Enum):
    """What the values of a column are."""

    COUNT = auto()  # of bytes or items, so not negative
    NODE = auto()
    TEXT = auto()
    DEVICE = auto()
    TYPE = auto()  # a row of `types`
    MODULE = auto()  # a row of `modules`, or -1


class Table(NamedTuple):
    """A matrix of int64. The columns that `holds` leaves out are plain numbers."""

    columns: type[IntEnum]
    holds: dict[str, Holds]
    is_optional: bool = True

    def columns_of(self, kind: Holds) -> list[int]:
        """Return the columns whose values are of one kind, such as text ids."""
        return [self.columns[name] for name, holds in self.holds.items() if holds is kind]


NODE, TEXT, DEVICE, COUNT = Holds.NODE, Holds.TEXT, Holds.DEVICE, Holds.COUNT

VECTORS = {
    "indptr": "<i4",
    "indices": "<i4",
    "names": "<u4",
    "descriptor": "<i4",
    "flags": "|u1",
    "address_low": "<u2",
    "text": "|u1",
    "text_ends": "<i8",
}
TABLES = {
    "address_runs": Table(RunColumn, {}, is_optional=False),
    "descriptors": Table(
        DescriptorColumn, {"TYPE": Holds.TYPE, "LABEL": TEXT, "SIZE": COUNT}, is_optional=False
    ),
    "types": Table(TypeColumn, {"NAME": TEXT, "MODULE": TEXT}, is_optional=False),
    "tensors": Table(TensorColumn, {"NODE": NODE, "DEVICE": DEVICE}),
    "storages": Table(StorageColumn, {"DEVICE": DEVICE, "NBYTES": COUNT, "STACK": TEXT}),
    "frames": Table(FrameColumn, {"NODE": NODE, "THREAD": TEXT}),
    "positions": Table(PositionColumn, {"LABEL": TEXT, "FUNCTION": TEXT, "FILE": TEXT}),
    "shapes": Table(ShapeColumn, {"LABEL": TEXT, "DTYPE": TEXT}),
    "node_flags": Table(NodeFlagColumn, {"NODE": NODE}),
    "possible_edges": Table(PossibleEdgeColumn, {"SOURCE": NODE, "TARGET": NODE, "TYPES": TEXT}),
    "functions": Table(
        FunctionColumn, {"FILE": TEXT, "MODULE": TEXT, "NAME": TEXT, "START": COUNT}
    ),
    "instructions": Table(InstructionColumn, {"NAME": TEXT}),
    "store_sites": Table(
        StoreSiteColumn,
        {
            column.name: TEXT if column < StoreSiteColumn.BASE else COUNT
            for column in StoreSiteColumn
        },
    ),
    "bounds": Table(BoundColumn, {"NODE": NODE, "LENGTH": COUNT, "MAX_LENGTH": COUNT}),
    "modules": Table(ModuleColumn, {"PARENT": Holds.MODULE, "NAME": TEXT, "TYPE_NAME": TEXT}),
    "origins": Table(
        OriginColumn, {"NODE": NODE, "MODULE": Holds.MODULE, "OPERATOR": TEXT, "PHASE": TEXT}
    ),
    "blocks": Table(
        BlockColumn, {"DEVICE": DEVICE, "NBYTES": COUNT, "RELEASABLE": COUNT, "WHOLE_PAGES": COUNT}
    ),
    "host_memory": Table(HostMemoryColumn, {"PART": TEXT, "NBYTES": COUNT}),
    "children": Table(ChildColumn, {"NAME": TEXT, "RESIDENT": COUNT}),
    "weak_references": Table(WeakReferenceColumn, {"NODE": NODE, "REFERENT": NODE}),
    "copies": Table(AmountColumn, {"NODE": NODE, "NBYTES": COUNT}),
    "residency": Table(ResidencyColumn, {"NODE": NODE, "RESIDENT": COUNT, "FILE": TEXT}),
    "absent": Table(AbsentColumn, {"NODE": NODE}),
    "weights": Table(AmountColumn, {"NODE": NODE, "NBYTES": COUNT}),
    "gains": Table(AmountColumn, {"NODE": NODE, "NBYTES": COUNT}),
    "possible_gains": Table(AmountColumn, {"NODE": NODE, "NBYTES": COUNT}),
}

# Each array's dtype and number of columns, which is 0 for a vector.
SHAPES = {name: (dtype, 0) for name, dtype in VECTORS.items()} | {
    name: ("<i8", len(table.columns)) for name, table in TABLES.items()
}
REQUIRED = [*VECTORS, *(name for name, table in TABLES.items() if not table.is_optional)]
MAX_ROWS = 2**31 - 2**16
