"""Starts the traversal from torch's Python objects, each of which wraps a C++ object."""

from dataclasses import dataclass, replace

import numpy as np

from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.direct.kinds import CONTEXT_SAVED, Sort
from heapgraph.adapters.torch.direct.layout import TorchLayout
from heapgraph.adapters.torch.direct.tables import ObjectColumn, ObjectReader
from heapgraph.capture.tables import InspectColumn
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.schema import Array, Trait
from heapgraph.system._memory import fields_at, words_at
from heapgraph.system.introspect import is_a
from heapgraph.system.structs import dlpack, pybind
from heapgraph.system.structs.torch import are_borrowed, exported_tensor


@dataclass(frozen=True, eq=False, repr=False)
class Wrappers:
    """The Python objects that wrap one sort of C++ object, in parallel arrays."""

    nodes: Array
    addresses: Array
    counts: Array  # their reference counts
    rows: Array  # of what they wrap
    owns: Array  # whether each is one of that object's users
    is_kept: Array  # whether that object keeps it while it has other users

    def are_kept_now(self, objects: Array) -> Array:
        """Return whether C++ has a reference to each wrapper, given a table of `ObjectColumn`."""
        found: Array = self.is_kept & (objects[:, ObjectColumn.USES][self.rows] > self.owns)
        return found


def _keep_live(
    inspected: Array, rows: Array, owns: Array | bool, is_kept: Array | bool
) -> Wrappers:
    """Collect those of some inspected Python objects that wrap a live C++ object."""
    columns = [InspectColumn.NODE, InspectColumn.ADDRESS, InspectColumn.REFERENCE_COUNT]
    arrays = np.broadcast_arrays(*(inspected[:, at] for at in columns), rows, owns, is_kept)
    is_live = rows >= 0
    return Wrappers(*(arrays if is_live.all() else (array[is_live] for array in arrays)))


def tensors(objects: ObjectReader, layout: TorchLayout, walked: WalkedHeap) -> Wrappers:
    """Read the TensorImpl of each Python tensor. The other sorts must have been queued first."""
    inspected = walked.rows_with(Trait.TENSOR)
    addresses = fields_at(inspected[:, InspectColumn.ADDRESS] + layout.at.tensor_wrapper)
    return _keep_live(inspected, objects.read_owned(addresses, Sort.TENSOR), True, True)


def storages(objects: ObjectReader, layout: TorchLayout, walked: WalkedHeap) -> Wrappers:
    """Queue the StorageImpl of each Python storage for the traversal."""
    # Before torch 2.10, a storage either owns its Python object or is owned by it.
    inspected = walked.rows_with(Trait.STORAGE_HANDLE)
    fields = inspected[:, InspectColumn.ADDRESS] + layout.at.storage_wrapper
    rows = objects.add(fields_at(fields), Sort.STORAGE)
    if not layout.storage_may_be_borrowed:
        return _keep_live(inspected, rows, True, True)
    is_borrowed = are_borrowed(fields)
    return _keep_live(inspected, rows, ~is_borrowed, is_borrowed)


def nodes(objects: ObjectReader, api: Api, layout: TorchLayout, walked: WalkedHeap) -> Wrappers:
    """Queue the C++ node of each Python autograd node for the traversal."""
    # Before torch 2.13, a custom function's context outlives its node, with what it saved.
    at, inspected = layout.at, walked.rows_with(Trait.AUTOGRAD)
    wrappers, things = inspected[:, InspectColumn.ADDRESS], walked.objects_with(Trait.AUTOGRAD)
    types = walked.graph.type_of(inspected[:, InspectColumn.NODE])
    _, firsts, which = np.unique(types, return_index=True, return_inverse=True)
    is_context = np.array([is_a(things[n], api.function_base) for n in firsts], bool)[which]
    addresses = words_at(wrappers + np.where(is_context, at.context_node, at.node_wrapper))
    addresses[is_context & (words_at(addresses + at.function_context) != wrappers)] = 0
    rows = objects.add(addresses, Sort.NODE)
    is_orphan = is_context & (rows < 0)
    label, orphans = objects.kinds.label(CONTEXT_SAVED), wrappers[is_orphan].tolist()
    rows[is_orphan] = [objects.traversal.add_context(each, label) for each in orphans]
    owns = (~is_context | layout.context_owns_node) & ~is_orphan
    return _keep_live(inspected, rows, owns, is_context | layout.keeps_node_wrappers)


def saved_tensors(objects: ObjectReader, walked: WalkedHeap) -> Wrappers:
    """Read the SavedTensors that own their data. The others point into a node that may be gone."""
    inspected = walked.rows_with(Trait.SAVED_TENSOR)
    inspected = inspected[pybind.own_values(inspected[:, InspectColumn.ADDRESS])]
    values = words_at(inspected[:, InspectColumn.ADDRESS] + pybind.VALUE)
    rows = np.array([objects.traversal.add_saved(value) for value in values.tolist()], np.int64)
    return _keep_live(inspected, rows, False, False)


def exported_tensors(walked: WalkedHeap) -> list[int]:
    """Return the address of the TensorImpl that each DLPack capsule keeps, or 0."""
    capsules = replace(walked, readers=-1).objects_with(Trait.CAPSULE)
    return [exported_tensor(dlpack.export_in(capsule)) for capsule in capsules]
