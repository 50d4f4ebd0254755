"""The adapter for TensorFlow: its eager tensors, and the variables behind their handles."""

import re
from collections import Counter

import numpy as np

from heapgraph.capture.findings import Findings, MemoryRange, TensorRecord
from heapgraph.capture.protocol import Adapter, Reader
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.tables import InspectColumn
from heapgraph.capture.walked import TraitRule, WalkedHeap
from heapgraph.graph.labels import TensorType
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.sets import groups
from heapgraph.system.cxx.objects import use_counts
from heapgraph.system.introspect import builtin_attribute, member, member_type
from heapgraph.system.memory import fields
from heapgraph.system.structs import tensorflow

FRAMEWORK = "tensorflow.python.framework"
VARIABLES = "tensorflow.python.ops.resource_variable_ops"
ITEM_BYTES = {"bool": 1, "string": 24}  # the others are in the name, or else are not counted
BITS, DEVICE = re.compile(r"\d+"), re.compile(r"device:(\w+):(\d+)$")
DEVICE_TYPES = {"GPU": "cuda", "XLA_GPU": "cuda"}


def _bytes_per_element(dtype: str) -> int:
    bits = BITS.search(dtype)
    return -(-int(bits[0]) // 8) if bits else ITEM_BYTES.get(dtype, 0)


def _device_name(full: str) -> str:
    """Turn a full TensorFlow device name into heapgraph's, such as "cuda:0"."""
    found = DEVICE.search(full)
    if found is None or found[1].endswith("CPU"):
        return "cpu"
    return f"{DEVICE_TYPES.get(found[1], found[1].lower())}:{found[2]}"


class TensorFlowReader(Reader):
    name = "tensorflow"

    def __init__(self, tensor: type) -> None:
        self._tensor = tensor
        self._variable = member_type(VARIABLES, "BaseResourceVariable")
        self._dtypes: dict[int, str] = member(f"{FRAMEWORK}.dtypes", "_TYPE_TO_STRING") or {}
        self.version = str(member(f"{FRAMEWORK}.versions", "__version__") or "")

    def rules(self) -> list[TraitRule]:
        """Mark eager tensors for reading. A variable is read through its handle, which is one."""
        variables = [TraitRule(self._variable, Trait.TENSOR)] if self._variable else []
        return [TraitRule(self._tensor, Trait.TENSOR | Trait.INSPECT), *variables]

    def read(self, walked: WalkedHeap, findings: Findings, references: PythonReferences) -> None:
        """Add each eager tensor or variable's value, and its memory, to the findings."""
        rows = walked.rows_with(Trait.TENSOR)
        nodes = rows[:, InspectColumn.NODE]
        handles = tensorflow.handles_of(rows[:, InspectColumn.ADDRESS])
        found = tensorflow.tensors_in(handles, are_handles=True)
        is_resource = found.dtypes == tensorflow.RESOURCE
        owners = handles.copy()
        owners[is_resource] = tensorflow.variables_of(found.buffers[is_resource])
        of_variables = tensorflow.tensors_in(owners[is_resource], are_handles=False)
        for column, values in zip(found, of_variables, strict=True):
            column[is_resource] = values
        if unknown := int((handles == 0).sum()):
            error = TypeError("its layout is not one that heapgraph knows")
            findings.count_unreadable("TensorFlow tensor", error, unknown)

        whole = tensorflow.whole_buffers(found.buffers)
        is_shared = _have_other_holders(found, owners, whole)
        is_shared |= _have_more_references(handles, Counter(handles.tolist()))
        data, whole_data = (fields(each, tensorflow.DATA)[0] for each in (found.buffers, whole))
        dtypes, eager = found.dtypes.tolist(), walked.objects_with(Trait.TENSOR)
        for at in np.flatnonzero(found.buffers).tolist():
            node, count = int(nodes[at]), int(found.elements[at])
            sizes = tuple(tensorflow.sizes_of(found.shapes[at]))
            kind = TensorType(self._dtypes.get(dtypes[at], "?"), sizes)
            item_bytes = _bytes_per_element(kind.dtype)
            # Neither getter waits, for a tensor that has its buffer.
            getter = "device" if is_resource[at] else "backing_device"
            device = _device_name(builtin_attribute(eager[at], self._tensor, getter))
            is_view = bool(whole[at] != found.buffers[at])
            findings.tensors.append(TensorRecord(node, device, kind, item_bytes * count, is_view))
            memory = MemoryRange(device, int(data[at]), item_bytes * count, [node])
            memory.unexplained = bool(is_shared[at])
            if is_view and (extent := tensorflow.bytes_of_whole_buffer(int(whole[at]), item_bytes)):
                memory.address, memory.nbytes = int(whole_data[at]), extent
            else:
                memory.borrowed = is_view
            if memory.address and memory.nbytes:
                findings.memories.append(memory)
            if kind.dtype == "string" and memory.address and not memory.borrowed:
                text = tensorflow.text_bytes(memory.address, memory.nbytes // item_bytes)
                if text > 0:
                    strings = MemoryRange(device, int(whole[at]), text, [node], is_handle=True)
                    strings.unexplained = memory.unexplained
                    findings.memories.append(strings)


def _first_of_each_key(keys: Array) -> Array:
    order, bounds = groups(keys)
    firsts: Array = order[bounds[:-1]]
    return firsts


def _have_more_references(objects: Array, known: Counter[int]) -> Array:
    """Return whether each handle or buffer has more references than are `known` for its address."""
    found: Array = use_counts(objects) > [known[each] for each in objects.tolist()]
    return found


def _have_other_holders(found: tensorflow.TensorFields, owners: Array, whole: Array) -> Array:
    """Return whether each buffer has references beyond those of its tensors and its slices."""
    known, once = Counter[int](), _first_of_each_key(owners)
    for buffer, uses in zip(found.buffers[once].tolist(), found.uses[once].tolist(), strict=True):
        known[buffer] += uses
    once = _first_of_each_key(found.buffers)
    known.update(whole[once][whole[once] != found.buffers[once]].tolist())
    return _have_more_references(found.buffers, known) | _have_more_references(whole, known)


class TensorFlowAdapter(Adapter):
    module = "tensorflow"

    def reader(self) -> Reader | None:
        tensor = member_type(f"{FRAMEWORK}.ops", "EagerTensor")
        return None if tensor is None else TensorFlowReader(tensor)
