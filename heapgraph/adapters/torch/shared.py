"""What the direct reader and the fallback both need to know of tensors and storages."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from heapgraph.adapters.torch.api import Api
from heapgraph.capture.findings import MemoryRange
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.labels import TensorType
from heapgraph.graph.schema import Array, Kind, Trait, kinds

TENSOR_TRAITS = Trait.TENSOR | Trait.INSPECT
AUTOGRAD_TRAITS = Trait.AUTOGRAD | Trait.INSPECT
RAW_SAVED = "_raw_saved_"  # starts the name of each getter of an autograd node's saved tensors
HANDLE_DEVICES = ("mps",)  # where a data pointer names a buffer, and is no address of its bytes


def type_and_bytes(
    dtype: str, itemsize: int, sizes: Sequence[int] | None
) -> tuple[TensorType, int]:
    """Return a tensor's type, and the bytes of its elements. `sizes` is None if not known."""
    if sizes is None:
        return TensorType(dtype, None), 0
    return TensorType(dtype, tuple(sizes)), min(math.prod(sizes) * itemsize, 2**62)


def mkldnn_memory(api: Api, tensor: Any, node: int) -> MemoryRange:
    """Describe the memory of an MKL-DNN tensor, which has no storage."""
    address, nbytes = (api.operator("mkldnn", name)(tensor) for name in ("data_ptr", "_nbytes"))
    return MemoryRange("cpu", address, nbytes, [node])


def living_handles(api: Api, walked: WalkedHeap) -> list[tuple[Any, int, int]]:
    """List the Python objects of live storages, each with its node and reference count."""
    # Before torch 2.10, one outlives a storage that is weakly held.
    return [
        handle
        for handle in walked.with_trait(Trait.STORAGE_HANDLE)
        if api.is_supported or api.storage_use_count(api.storage_identity(handle[0]))
    ]


def stateful_handles(walked: WalkedHeap, nodes: Array | list[int]) -> frozenset[int]:
    """Return the nodes of these storage objects that have attributes, and all with finalizers."""
    graph, handles = walked.graph, np.asarray(nodes, np.int64)
    owners = np.repeat(handles, graph.indptr[handles + 1] - graph.indptr[handles])
    edges = graph.edges_of(handles)
    is_filled = graph.length_of(graph.indices[edges]) > 0
    is_dict = graph.is_kind(edges, kinds(Kind.NAMESPACE)) & is_filled
    is_attribute = graph.is_kind(edges, kinds(Kind.ATTRIBUTE))
    return walked.finalized | frozenset(owners[is_dict | is_attribute].tolist())
