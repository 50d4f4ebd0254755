"""Arrow's side of the adapter seam. Its buffers are storages, as numpy's are."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from heapgraph._wording import format_size
from heapgraph.adapters.arrow.structure import Kind, read_structure
from heapgraph.adapters.cpp import fields, have_type
from heapgraph.adapters.imported import member, member_type
from heapgraph.capture._walker import object_at
from heapgraph.capture.dlpack import CAPSULE_TYPE
from heapgraph.capture.findings import Findings, Memory
from heapgraph.capture.native.rtti import bytes_at
from heapgraph.capture.protocol import NOTHING, Adapter, Reader, UpperBound
from heapgraph.capture.untracked import PythonReferences
from heapgraph.capture.walked import InspectColumn, TraitRule, Walked, is_a
from heapgraph.graph.schema import Array, Trait, TypeColumn
from heapgraph.graph.sets import distinct, groups, is_among

LIBRARY = "pyarrow.lib"
CLASSES = {
    "Table": Kind.TABLE,
    "RecordBatch": Kind.BATCH,
    "ChunkedArray": Kind.COLUMN,
    "Array": Kind.ARRAY,
    "Buffer": Kind.BUFFER,
}
CAPSULES = {b"arrow::Buffer": Kind.BUFFER, b"arrow::Array": Kind.ARRAY}
POINTER = object.__basicsize__ + 16  # in each: after its weak references and Cython's methods
IS_CPU, DATA, LENDERS = 8, 16, 80  # in a buffer: a flag in the second byte; data, size, capacity
POOLED, OWNING = "N5arrow10PoolBufferE", ("StlStringBuffer", "MemoryMap6Region")
LEAST_MISSING = 2**20  # bytes of Arrow's pool, for a note


def _classes() -> dict[type, Kind]:
    found = {member_type(LIBRARY, name): kind for name, kind in CLASSES.items()}
    return {each: kind for each, kind in found.items() if each is not None}


def _capsules(walked: Walked) -> Iterator[Array]:
    """Rows of node, shared pointer and kind for the capsules that pandas' columns have as bases."""
    nodes, capsules = walked.rows_with(Trait.CAPSULE).T[[InspectColumn.NODE, InspectColumn.ADDRESS]]
    pointers, names = fields(capsules, object.__basicsize__, 2)
    for name in distinct(names).tolist():
        if (kind := CAPSULES.get(bytes_at(name, 2).partition(b"\0")[0])) is not None:
            yield np.column_stack([nodes, pointers, np.full_like(nodes, kind)])[names == name]


class ArrowReader(Reader):
    """Reads C++ objects directly, since Arrow's API runs the code of the user's extension types."""

    name = "pyarrow"

    def __init__(self, classes: dict[type, Kind]) -> None:
        self._classes, self.version = classes, str(member("pyarrow", "__version__") or "")

    def rules(self) -> list[TraitRule]:
        capsules = TraitRule(CAPSULE_TYPE, Trait.CAPSULE | Trait.INSPECT)
        return [capsules, *(TraitRule(each, Trait.ARRAY | Trait.INSPECT) for each in self._classes)]

    def _kinds(self, walked: Walked, nodes: Array) -> Array:
        types = walked.graph.type_of(nodes)
        kinds = np.zeros(len(walked.graph.types), np.int64)
        for at in distinct(types).tolist():
            subclass = object_at(int(walked.graph.types[at, TypeColumn.ADDRESS]))
            bases = self._classes.items()
            kinds[at] = next(kind for base, kind in bases if type.__subclasscheck__(base, subclass))
        found: Array = kinds[types]
        return found

    def read(self, walked: Walked, findings: Findings, references: PythonReferences) -> None:
        nodes, objects = walked.rows_with(Trait.ARRAY).T[
            [InspectColumn.NODE, InspectColumn.ADDRESS]
        ]
        starts = np.column_stack([nodes, objects + POINTER, self._kinds(walked, nodes)])
        nodes, places, kinds = np.concatenate([starts, *_capsules(walked)]).T
        found = read_structure(places, kinds)
        if found.failures:
            error = TypeError("its layout is not one that heapgraph knows")
            findings.count_unreadable("Arrow object", error, found.failures)
        order, bounds = groups(found.buffers)
        users, buffers = nodes[found.starts[order]], found.buffers[order[bounds[:-1]]]
        flags, data, size, capacity = fields(buffers, IS_CPU, 4)
        is_pooled, is_shared = have_type(buffers, POOLED.__eq__), is_among(buffers, found.shared)
        nbytes = np.where(is_pooled, capacity, size) * (flags >> 8 & 1)
        is_owned = is_pooled | have_type(buffers, lambda name: any(n in name for n in OWNING))

        owned, first = np.flatnonzero(is_owned & (nbytes > 0)), len(findings.rows("ranges"))
        rows = np.full(len(buffers), -1)
        rows[owned] = first + np.arange(len(owned))
        cpu, used = findings.text("cpu"), np.repeat(rows, np.diff(bounds))
        findings.add_rows("ranges", cpu, data[owned], nbytes[owned], 0, 0, 0, 0, is_shared[owned])
        findings.add_rows("plain", rows[owned])
        findings.add_rows("uses", users[used >= 0], used[used >= 0])

        borrowed = np.flatnonzero(~is_owned & (nbytes > 0))
        for at, lenders in zip(
            borrowed.tolist(), fields(buffers[borrowed], LENDERS, 2).T.tolist(), strict=True
        ):
            memory = Memory("cpu", int(data[at]), int(nbytes[at]), borrowed=True, is_plain=True)
            memory.users, memory.lenders = (
                users[bounds[at] : bounds[at + 1]].tolist(),
                tuple(lenders),
            )
            memory.unexplained = bool(is_shared[at])
            findings.memories.append(memory)
        _note_missing(findings, int(nbytes[is_pooled].sum()))


def _note_missing(findings: Findings, found: int) -> None:
    total = member(LIBRARY, "total_allocated_bytes")
    if total is not None and (missing := total() - found) >= LEAST_MISSING:
        findings.notes.append(
            f"{format_size(missing)} of Arrow's pool is in no table or array that Python has, and "
            "is not counted. A dataset, a reader, a scalar or another library may hold it."
        )


class ArrowAdapter(Adapter):
    module = "pyarrow"

    def reader(self) -> Reader | None:
        classes = _classes()
        return ArrowReader(classes) if len(classes) == len(CLASSES) else None

    def bound_freed(self, objects: list[Any]) -> dict[int, UpperBound]:
        """The watcher is for tensors."""
        classes = _classes()
        places = enumerate(objects if classes else ())
        return {at: NOTHING for at, thing in places if any(is_a(thing, each) for each in classes)}
