"""The fields of the Python objects that extensions define, from which a search starts."""

from typing import Any

import numpy as np

from heapgraph.capture.native.root_kind import RootKind
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, Flag, Trait, TypeColumn
from heapgraph.system import cpython, pyobjects
from heapgraph.system._memory import object_at
from heapgraph.system.elf.loaded import LoadedLibrary
from heapgraph.system.introspect import builtin_attribute
from heapgraph.system.pyobjects import CAPSULE_TYPE
from heapgraph.system.structs import pybind

# The types whose fields the walk or a reader has read already.
ARE_READ = Trait.TENSOR | Trait.AUTOGRAD | Trait.STORAGE_HANDLE | Trait.SAVED_TENSOR
ARE_READ |= Trait.ARRAY | Trait.GREENLET | Trait.HIDDEN | Trait.CLASS


def fields_of_objects(graph: Graph, understood: list[LoadedLibrary]) -> Array:
    """Return a row of node, start, end and `RootKind` for the C fields of each extension object.

    The types of the `understood` libraries are left out.
    """
    types, traits = graph.types[:, TypeColumn.ADDRESS], graph.types[:, TypeColumn.TRAITS]
    is_type = pyobjects.are_live_objects(types)  # another thread may have freed one since the walk
    type_bytes, type_origins = np.zeros((2, len(types)), np.int64)
    for at in np.flatnonzero(is_type & (traits & ARE_READ == 0)).tolist():
        type_bytes[at], type_origins[at] = _native_fields(object_at(int(types[at])), understood)
    nodes = graph.nodes_of_types(type_bytes > 0)
    nodes = nodes[(nodes < graph.object_count) & (graph.flags[nodes] & Flag.HIDDEN == 0)]
    addresses, kinds = graph.addresses(nodes).view(np.int64), graph.type_of(nodes)
    starts, origins = addresses + cpython.HEADER, type_origins[kinds]
    is_owner = (origins != RootKind.OWNING_NODE) | pybind.own_values(addresses)
    is_capsule = types[kinds] == id(CAPSULE_TYPE)
    is_owner[is_capsule] = pyobjects.have_destructors(addresses[is_capsule])
    found: Array = np.column_stack([nodes, starts, starts + type_bytes[kinds], origins])[is_owner]
    return found


def _native_fields(kind: Any, understood: list[LoadedLibrary]) -> tuple[int, RootKind]:
    """Return how many bytes of a type's instances an extension defines, and their kind of root."""
    bases = builtin_attribute(kind, type, "__mro__") or ()
    if kind is CAPSULE_TYPE:
        return cpython.CAPSULE_DESTRUCTOR - cpython.HEADER, RootKind.NODE
    if any(builtin_attribute(base, type, "__name__") == pybind.BASE_TYPE for base in bases):
        return pybind.VALUE_BYTES, RootKind.OWNING_NODE
    for base in bases[:-1]:
        deallocator = pyobjects.deallocator_of(base)
        if not any(each.has_code_at(deallocator) for each in understood):
            origin = RootKind.TRAVERSED_NODE if pyobjects.has_traverse(base) else RootKind.NODE
            return pyobjects.instance_bytes(base) - cpython.HEADER, origin
    return 0, RootKind.NODE
