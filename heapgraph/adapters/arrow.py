"""The adapter for Arrow. Its buffers are storages, as numpy's are.

Unknown holders of a nested array's buffers are not detected.
"""

from typing import Any

import numpy as np

from heapgraph._wording import format_size
from heapgraph.capture.findings import Findings, MemoryRange
from heapgraph.capture.protocol import NOTHING, Adapter, Reader, UpperBound
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.tables import InspectColumn
from heapgraph.capture.walked import TraitRule, WalkedHeap
from heapgraph.graph.schema import Array, Trait, TypeColumn
from heapgraph.graph.sets import distinct, groups, is_among
from heapgraph.graph.tables import columns_of
from heapgraph.system._memory import object_at
from heapgraph.system.introspect import is_a, member, member_type
from heapgraph.system.memory import fields
from heapgraph.system.pyobjects import CAPSULE_TYPE
from heapgraph.system.structs import arrow
from heapgraph.system.structs.arrow import ArrowKind

LIBRARY = "pyarrow.lib"
CLASSES = {
    "Table": ArrowKind.TABLE,
    "RecordBatch": ArrowKind.BATCH,
    "ChunkedArray": ArrowKind.COLUMN,
    "Array": ArrowKind.ARRAY,
    "Buffer": ArrowKind.BUFFER,
}
MIN_MISSING_BYTES = 2**20  # of Arrow's pool, for a note


def _imported_classes() -> dict[type, ArrowKind]:
    found = {member_type(LIBRARY, name): kind for name, kind in CLASSES.items()}
    return {each: kind for each, kind in found.items() if each is not None}


class ArrowReader(Reader):
    """Reads C++ objects directly, since Arrow's API runs the code of the user's extension types."""

    name = "pyarrow"

    def __init__(self, classes: dict[type, ArrowKind]) -> None:
        self._classes, self.version = classes, str(member("pyarrow", "__version__") or "")

    def rules(self) -> list[TraitRule]:
        capsules = TraitRule(CAPSULE_TYPE, Trait.CAPSULE | Trait.INSPECT)
        return [capsules, *(TraitRule(each, Trait.ARRAY | Trait.INSPECT) for each in self._classes)]

    def _kinds(self, walked: WalkedHeap, nodes: Array) -> Array:
        """Return the `ArrowKind` of each of some nodes, from its Python class."""
        types = walked.graph.type_of(nodes)
        kinds = np.zeros(len(walked.graph.types), np.int64)
        for at in distinct(types).tolist():
            subclass = object_at(int(walked.graph.types[at, TypeColumn.ADDRESS]))
            bases = self._classes.items()
            kinds[at] = next(kind for base, kind in bases if type.__subclasscheck__(base, subclass))
        found: Array = kinds[types]
        return found

    def read(self, walked: WalkedHeap, findings: Findings, references: PythonReferences) -> None:
        """Add the buffers under all of Arrow's objects to the findings, each with its users."""
        columns = InspectColumn.NODE, InspectColumn.ADDRESS
        nodes, objects = columns_of(walked.rows_with(Trait.ARRAY), *columns)
        starts = [nodes, objects + arrow.PYTHON_POINTER, self._kinds(walked, nodes)]
        capsules = columns_of(walked.rows_with(Trait.CAPSULE), *columns)
        pointers = [np.column_stack(starts), *arrow.pointers_in_capsules(*capsules)]
        nodes, places, kinds = np.concatenate(pointers).T
        found = arrow.find_buffers(places, kinds)
        if found.failures:
            error = TypeError("its layout is not one that heapgraph knows")
            findings.count_unreadable("Arrow object", error, found.failures)
        order, bounds = groups(found.buffers)
        users, buffers = nodes[found.starts[order]], found.buffers[order[bounds[:-1]]]
        data, nbytes, is_pooled, is_owned = arrow.buffer_extents(buffers)
        is_shared = is_among(buffers, found.shared)

        owned, first = np.flatnonzero(is_owned & (nbytes > 0)), len(findings.rows("ranges"))
        rows = np.full(len(buffers), -1)
        rows[owned] = first + np.arange(len(owned))
        cpu, used = findings.text("cpu"), np.repeat(rows, np.diff(bounds))
        findings.add_rows("ranges", cpu, data[owned], nbytes[owned], 0, 0, 0, 0, is_shared[owned])
        findings.add_rows("plain", rows[owned])
        findings.add_rows("uses", users[used >= 0], used[used >= 0])

        borrowed = np.flatnonzero(~is_owned & (nbytes > 0))
        all_lenders = fields(buffers[borrowed], arrow.LENDERS, 2).T.tolist()
        for at, lenders in zip(borrowed.tolist(), all_lenders, strict=True):
            memory = MemoryRange("cpu", int(data[at]), int(nbytes[at]), lenders=tuple(lenders))
            memory.users = users[bounds[at] : bounds[at + 1]].tolist()
            memory.borrowed, memory.is_plain, memory.unexplained = True, True, bool(is_shared[at])
            findings.memories.append(memory)
        _note_missing(findings, int(nbytes[is_pooled].sum()))


def _note_missing(findings: Findings, found: int) -> None:
    """Add a note if Arrow's pool has allocated much more than the `found` bytes."""
    total = member(LIBRARY, "total_allocated_bytes")
    if total is not None and (missing := total() - found) >= MIN_MISSING_BYTES:
        findings.notes.append(
            f"{format_size(missing)} of Arrow's pool is in no table or array that Python has, and "
            "is not counted. A dataset, a reader, a scalar or another library may hold it."
        )


class ArrowAdapter(Adapter):
    module = "pyarrow"

    def reader(self) -> Reader | None:
        classes = _imported_classes()
        return ArrowReader(classes) if len(classes) == len(CLASSES) else None

    def bound_freed(self, objects: list[Any]) -> dict[int, UpperBound]:
        """Say that Arrow's objects free nothing, since the cycle watcher is only for tensors."""
        classes = _imported_classes()
        places = enumerate(objects if classes else ())
        return {at: NOTHING for at, thing in places if any(is_a(thing, each) for each in classes)}
