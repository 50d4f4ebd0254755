"""Runs the traversal, and gives its results as arrays."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np

from heapgraph.adapters.torch.direct._pinning import pin_storages
from heapgraph.adapters.torch.direct._traversal import Traversal
from heapgraph.adapters.torch.direct.kinds import Sort, TypeClassifier
from heapgraph.adapters.torch.direct.layout import TorchLayout
from heapgraph.adapters.torch.shared import type_and_bytes
from heapgraph.capture.plan import Mode
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.labels import TensorType
from heapgraph.graph.schema import Array, Trait
from heapgraph.system.address_map import readable_heap


class ObjectColumn(IntEnum):
    """The columns of the table of tensors, storages and autograd nodes."""

    ADDRESS = 0
    SORT = 1
    KIND = 2  # a position in `TypeClassifier.names`, or -1
    USES = 3
    SIZE = 4
    DEVICE = 5
    STORAGE = 6  # of a tensor: a row, or -1
    SHAPE = 7  # of a tensor: a position in `ObjectTables.shapes`, or -1
    BASE = 8  # of a view: a row, or -1
    IS_REPLAYED = 9
    DATA = 10  # this and the rest are a storage's
    NBYTES = 11
    IS_RESIZABLE = 12


class LinkColumn(IntEnum):
    """The columns of a table of pointers that torch's objects have."""

    SOURCE = 0
    TARGET = 1
    LABEL = 2  # a position in `TypeClassifier.labels`
    POSITION = 3  # in a list, or -1


class UnreadPartColumn(IntEnum):
    """The columns of the table of the parts of objects whose layout is not known."""

    OWNER = 0
    ADDRESS = 1
    NBYTES = 2


@dataclass(frozen=True, eq=False, repr=False)
class ObjectTables:
    """What a traversal has read. An object is known by its row in `objects`."""

    objects: Array  # ObjectColumn. In each table, a column is contiguous
    links: Array  # LinkColumn; each is one use of its target
    references: Array  # LinkColumn, but the target is the address of a Python object
    parts: Array  # UnreadPartColumn
    shapes: list[tuple[TensorType, int]]  # the type and the bytes of each


def _as_dict(layout: TorchLayout) -> dict[str, Any]:
    """Flatten a layout and its offsets into one dict, for the compiled modules."""
    return vars(layout) | vars(layout.at)


class ObjectReader:
    """One traversal. Use it in a `with` block. Only a lone thread may read `in_place`."""

    def __init__(self, layout: TorchLayout, mode: Mode, *, in_place: bool = False) -> None:
        self._layout, self.kinds = layout, TypeClassifier(layout)
        heap = readable_heap() if in_place else (0, 0)
        self.traversal = Traversal(_as_dict(layout), self.kinds.classify, mode.is_forked, heap)

    def __enter__(self) -> Self:
        self.traversal.__enter__()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.traversal.__exit__(kind, error, traceback)

    def add(self, addresses: Array, sort: Sort) -> Array:
        """Queue the live objects of a sort at these addresses, and return their rows, or -1."""
        rows = np.empty(len(addresses), np.int64)
        self.traversal.add(np.ascontiguousarray(addresses, np.int64), sort, rows)
        return rows

    def read_owned(self, addresses: Array, sort: Sort) -> Array:
        """Read the objects that these owning pointers lead to, and return their rows, or -1."""
        # Pointers that own nothing must have been added before.
        rows = np.empty(len(addresses), np.int64)
        self.traversal.read_owned(addresses, sort, rows)
        return rows

    def read(self) -> ObjectTables:
        """Read all that has been added, and all that it leads to."""
        self.traversal.read()
        raw = self.traversal.tables()
        shapes = self._shapes(raw.pop("shapes")[0].tolist())
        return ObjectTables(**{name: cells.T for name, cells in raw.items()}, shapes=shapes)

    def _shapes(self, words: list[int]) -> list[tuple[TensorType, int]]:
        """Decode the traversal's list of dtypes, ranks and sizes into tensor types and bytes."""
        shapes, at = [], 0
        while at < len(words):
            code, rank = words[at : at + 2]
            sizes = words[at + 2 : at + 2 + rank] if rank >= 0 else None
            shapes.append(type_and_bytes(*self._layout.dtypes.get(code, ("?", 0)), sizes))
            at += 2 + max(rank, 0)
        return shapes


def pin_named_storages(layout: TorchLayout, walked: WalkedHeap) -> Array:
    """Pin the storages of the tensors that have a Python object, even beside other threads.

    torch lets go of the GIL while it frees a gradient, so only a lone thread pins those too.
    """
    tensors, is_alone = walked.objects_with(Trait.TENSOR), walked.mode is not Mode.BESIDE_THREADS
    pinned = pin_storages(_as_dict(layout), tensors, is_alone)
    found: Array = pinned[pinned != 0]
    return found
