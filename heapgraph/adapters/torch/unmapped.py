"""Finds the memory that a custom allocator has unmapped beneath torch, as in a sleep mode."""

import sys

import numpy as np

from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.segments import DEFAULT_POOL, Segment, pool_id_of, ranges_inside
from heapgraph.capture.findings import Findings
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.schema import AbsentReason, TypeColumn
from heapgraph.graph.sets import is_among
from heapgraph.system.introspect import member, stored_attribute

CUSTOM_ALLOCATORS = ("cuda.memory.CUDAPluggableAllocator", "_C._cuda_CUDAAllocator")
UNMAPPING_PACKAGES = ("torch_memory_saver",)
MAY_BE_UNMAPPED = (
    "A custom allocator is in use, which can unmap a private pool's memory unknown to torch. "
    "Tensors in such a pool are counted as held even then."
)


def known_states() -> dict[int, bool]:
    """Tell for each allocation of vLLM's allocator, by its address, whether it is asleep."""
    records = member("vllm.device_allocator.cumem", "CuMemAllocator", "instance", "pointer_to_data")
    if type(records) is not dict:
        return {}
    states = ((at, stored_attribute(record, "is_asleep")) for at, record in records.items())
    return {at: state for at, state in states if type(at) is int and type(state) is bool}


def unmapping_notes(
    api: Api, walked: WalkedHeap, segments: list[Segment], states: dict[int, bool]
) -> list[str]:
    """Write a note if some custom pool may be asleep, and `states` has nothing on it."""
    graph = walked.graph
    private = [each for each in segments if pool_id_of(each) != DEFAULT_POOL]
    # Where vLLM tells of its own, the other pools are those of its graphs.
    if states or not private:
        return []
    kinds = [id(kind) for kind in map(api.find, CUSTOM_ALLOCATORS) if kind is not None]
    allocators = graph.nodes_of_types(is_among(graph.types[:, TypeColumn.ADDRESS], kinds))
    has_custom = len(allocators) or any(name in sys.modules for name in UNMAPPING_PACKAGES)
    return [MAY_BE_UNMAPPED] if has_custom else []


def add_sleeping(findings: Findings, backend: str, segments: list[Segment]) -> None:
    """Count the segments that are unmapped as a part of their own, and their storages as absent."""
    for index in {each["device"] for each in segments}:
        device = f"{backend}:{index}"
        extents = [(s["address"], s["total_size"]) for s in segments if s["device"] == index]
        starts, sizes = np.array(extents).T
        parts = findings.allocators.setdefault(device, {})
        parts["unmapped"] = int(sizes.sum())
        parts["reserved"] = parts.get("reserved", 0) + parts["unmapped"]
        rows, _ = ranges_inside(findings, device, starts, sizes)
        findings.add_rows("absent", rows, AbsentReason.UNMAPPED)
