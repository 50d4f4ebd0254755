"""TensorFlow's side of the adapter seam: eager tensors, and the variables behind their handles."""

import re
from collections import Counter
from typing import Any

import numpy as np

from heapgraph.adapters.cpp import fields
from heapgraph.adapters.imported import member, member_type
from heapgraph.adapters.tensorflow import tensors
from heapgraph.capture.findings import Findings, Memory, TensorRecord
from heapgraph.capture.protocol import Adapter, Reader
from heapgraph.capture.untracked import PythonReferences
from heapgraph.capture.walked import InspectColumn, TraitRule, Walked
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.sets import groups

FRAMEWORK = "tensorflow.python.framework"
RESOURCE = 20  # a dtype
ITEM_BYTES = {"bool": 1, "string": 24}  # the others are in the name, or else are not counted
BITS, DEVICE = re.compile(r"\d+"), re.compile(r"device:(\w+):(\d+)$")
DEVICE_TYPES = {"GPU": "cuda", "XLA_GPU": "cuda"}


def _item_bytes(dtype: str) -> int:
    bits = BITS.search(dtype)
    return -(-int(bits[0]) // 8) if bits else ITEM_BYTES.get(dtype, 0)


def _device_name(full: str) -> str:
    found = DEVICE.search(full)
    if found is None or found[1].endswith("CPU"):
        return "cpu"
    return f"{DEVICE_TYPES.get(found[1], found[1].lower())}:{found[2]}"


class TensorFlowReader(Reader):
    name = "tensorflow"

    def __init__(self, tensor: type) -> None:
        self._tensor = tensor
        self._variable = member_type(
            "tensorflow.python.ops.resource_variable_ops", "BaseResourceVariable"
        )
        self._dtypes: dict[int, str] = member(f"{FRAMEWORK}.dtypes", "_TYPE_TO_STRING") or {}
        self.version = str(member(f"{FRAMEWORK}.versions", "__version__") or "")

    def rules(self) -> list[TraitRule]:
        """A variable is a wrapper of its handle, which stands for the value."""
        variables = [TraitRule(self._variable, Trait.TENSOR)] if self._variable else []
        return [TraitRule(self._tensor, Trait.TENSOR | Trait.INSPECT), *variables]

    def read(self, walked: Walked, findings: Findings, references: PythonReferences) -> None:
        nodes, objects = walked.rows_with(Trait.TENSOR).T[
            [InspectColumn.NODE, InspectColumn.ADDRESS]
        ]
        handles = tensors.handles_of(objects)
        found = tensors.tensors_in(handles, are_handles=True)
        is_resource = found.dtypes == RESOURCE
        owners = handles.copy()
        owners[is_resource] = tensors.variables_of(found.buffers[is_resource])
        for column, values in zip(
            found, tensors.tensors_in(owners[is_resource], are_handles=False), strict=True
        ):
            column[is_resource] = values
        if unknown := int((handles == 0).sum()):
            error = TypeError("its layout is not one that heapgraph knows")
            findings.count_unreadable("TensorFlow tensor", error, unknown)

        whole = tensors.whole_buffers(found.buffers)
        is_shared = _have_other_holders(found, owners, whole) | _are_kept(handles)
        data, whole_data = (fields(each, tensors.DATA)[0] for each in (found.buffers, whole))
        labels, eager = self._labels(found), walked.objects_with(Trait.TENSOR)
        for at in np.flatnonzero(found.buffers).tolist():
            node, (label, item_bytes), count = int(nodes[at]), labels[at], int(found.elements[at])
            device = self._device(eager[at], "device" if is_resource[at] else "backing_device")
            is_view = bool(whole[at] != found.buffers[at])
            findings.tensors.append(TensorRecord(node, device, label, item_bytes * count, is_view))
            memory = Memory(
                device, int(data[at]), item_bytes * count, [node], unexplained=bool(is_shared[at])
            )
            if is_view and (extent := tensors.extent_of_slice(int(whole[at]), item_bytes)):
                memory.address, memory.nbytes = int(whole_data[at]), extent
            else:
                memory.borrowed = is_view
            if memory.address and memory.nbytes:
                findings.memories.append(memory)
            if label.startswith("string[") and memory.address and not memory.borrowed:
                text = tensors.text_bytes(memory.address, memory.nbytes // item_bytes)
                findings.memories += [
                    Memory(
                        device,
                        int(whole[at]),
                        text,
                        [node],
                        is_handle=True,
                        unexplained=memory.unexplained,
                    )
                ] * (text > 0)

    def _device(self, tensor: Any, name: str) -> str:
        """The getter does not wait, for a tensor that has its buffer."""
        return _device_name(vars(self._tensor)[name].__get__(tensor))

    def _labels(self, found: tensors.Tensors) -> list[tuple[str, int]]:
        """The label of each, and the bytes of one of its elements."""
        labels = []
        for shape, number in zip(found.shapes, found.dtypes.tolist(), strict=True):
            dtype = self._dtypes.get(number, "?")
            labels.append(
                (f"{dtype}[{', '.join(map(str, tensors.sizes_of(shape)))}]", _item_bytes(dtype))
            )
        return labels


def _firsts(keys: Array) -> Array:
    order, bounds = groups(keys)
    firsts: Array = order[bounds[:-1]]
    return firsts


def _are_kept(handles: Array) -> Array:
    """Whether each handle has more references than eager tensors."""
    found = Counter(handles.tolist())
    kept: Array = tensors.reference_counts(handles) > [found[each] for each in handles.tolist()]
    return kept


def _have_other_holders(found: tensors.Tensors, owners: Array, whole: Array) -> Array:
    """Whether each buffer has references beyond those of these handles, variables and slices."""
    known, once = Counter[int](), _firsts(owners)
    for buffer, uses in zip(found.buffers[once].tolist(), found.uses[once].tolist(), strict=True):
        known[buffer] += uses
    once = _firsts(found.buffers)
    known.update(whole[once][whole[once] != found.buffers[once]].tolist())
    lacking: Array = np.any(
        [
            tensors.reference_counts(each) > [known[b] for b in each.tolist()]
            for each in (found.buffers, whole)
        ],
        axis=0,
    )
    return lacking


class TensorFlowAdapter(Adapter):
    module = "tensorflow"

    def reader(self) -> Reader | None:
        tensor = member_type(f"{FRAMEWORK}.ops", "EagerTensor")
        return None if tensor is None else TensorFlowReader(tensor)
