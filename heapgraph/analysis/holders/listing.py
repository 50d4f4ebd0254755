"""Lists the holders of a heap's storages."""

import numpy as np

from heapgraph.analysis.holders.attribution import COLLECTION_ROLES, Attribution
from heapgraph.analysis.holders.sharing import sharing
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.paths.bulk import bulk_of
from heapgraph.analysis.paths.nodes import storage_listing
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.analysis.paths.remedies import remedy
from heapgraph.graph.schema import Array, Root
from heapgraph.graph.search import ids
from heapgraph.graph.sets import is_among
from heapgraph.libraries.table import Role
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.holder import Holder, HolderDetails, HolderList, Sharing
from heapgraph.results.path import RetainingPath

MIN_LIBRARY_BYTES = 2**12  # less, of a library's own, is taken for a constant
CONSTANTS_SHARE = 0.001
NOT_USERS = (Root.LIBRARY_MODULE, Root.INTERPRETER, Root.NATIVE)
AUTOGRAD_NODE = "autograd node"
UNITS = {Role.PLAIN: None, Role.ACTIVATIONS: "graph"}  # of the other roles, tensors are counted


def holders(attribution: Attribution, device: str | None = None) -> HolderList:
    """List the holders of the storages on a device, or on all, largest first."""
    memory = attribution.heap.memory
    chosen = np.flatnonzero(memory.on_device(memory.device_numbers(attribution.storages), device))
    grouped, bounds, sizes = attribution.grouped(chosen)
    ranked = np.lexsort((attribution.roles[grouped[bounds[:-1]]], -sizes))

    def make(at: int) -> Holder:
        return holder_of(attribution, grouped[bounds[ranked[at]] : bounds[ranked[at] + 1]])

    is_plain = attribution.roles[grouped[bounds[ranked]]] == Role.PLAIN
    is_minor = is_plain & (sizes[ranked] < MIN_LIBRARY_BYTES)
    heads = attribution.heads[grouped[bounds[ranked[is_minor]]]]
    is_minor[is_minor] = _are_libraries(attribution, heads)
    return HolderList(sizes[ranked], make, is_growth=False, is_minor=is_minor)


def _are_libraries(attribution: Attribution, nodes: Array) -> Array:
    """Tell for each node whether its path starts in a library, the interpreter or native code."""
    tree, at = attribution.heap.path_tree(nodes, attribution.via)
    return is_among(attribution.heap.root[tree.nodes[tree.tops()[at]]], NOT_USERS)


def without_constants(attribution: Attribution, storages: Array) -> Array:
    """Leave out libraries' small constants, if that makes no difference to the total as printed."""
    nbytes = attribution.heap.memory.nbytes(storages)
    is_constant = nbytes < MIN_LIBRARY_BYTES
    is_constant[is_constant] = _are_libraries(attribution, storages[is_constant])
    is_trifle = nbytes[is_constant].sum() < CONSTANTS_SHARE * nbytes.sum()
    return storages[~is_constant] if is_trifle else storages


def holder_of(attribution: Attribution, members: Array, path: Path | None = None) -> Holder:
    """Build the `Holder` of some storages that are held alike. `path` replaces their own path."""
    return make_holder(
        attribution.heap,
        path or attribution.path(attribution.heads[members]),
        count=attribution.count(members),
        nbytes=attribution.heap.memory.bytes_of(attribution.storages[members]),
        fingerprint=int(attribution.fingerprints[members[0]]),
        role=Role(attribution.roles[members].max()),
        storages=attribution.storages[members],
        shared=Lazy(lambda: sharing(attribution, members)),
    )


def make_holder(
    heap: Heap,
    path: Path,
    *,
    count: int,
    nbytes: dict[str, int],
    fingerprint: int,
    role: Role = Role.PLAIN,
    storages: Array | None = None,
    objects: Array | None = None,
    charged: Lazy[Array] | None = None,
    shared: Lazy[Sharing] | None = None,
    unit: str | None = None,
) -> Holder:
    """Build the public `Holder` from a path and its figures."""
    shown, storages = PathReader(heap, path).result(), ids() if storages is None else storages
    details = HolderDetails(
        unit=unit or UNITS.get(role, "tensor"),
        storage_ids=storages,
        object_ids=ids() if objects is None else objects,
        charged_ids=charged,
        sharing=shared or Lazy(Sharing),
        remedy=Lazy(lambda: _remedy(heap, shown, count, role, storages)),
    )
    listing = storage_listing(heap, storages)
    return Holder(shown, count, nbytes, f"{fingerprint:016x}", role.title, listing, details)


def _remedy(heap: Heap, path: RetainingPath, count: int, role: Role, storages: Array) -> str | None:
    """Return advice for a holder that looks like a leak. A graph in a variable does not."""
    if role not in COLLECTION_ROLES:
        return None
    is_variable = count == 1 and details_of(path).step_count <= 1
    if is_variable or not len(storages):
        return path.remedy
    return path.remedy or remedy(heap, Path(*heap.path_to(int(bulk_of(heap, storages)[0]))))
