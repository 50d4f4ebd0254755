"""Joins storages to the blocks of CUDA's caching allocator."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from heapgraph.capture.findings import Memory
from heapgraph.capture.pytorch.allocations import MOST_FRAMES, format_frame
from heapgraph.capture.pytorch.api import Api

Segment = dict[str, Any]


def is_initialized(api: Api) -> bool:
    """Almost any other question to torch.cuda would initialise it."""
    return bool(api.call("cuda.is_initialized")())


def read_segments(api: Api) -> list[Segment]:
    if not is_initialized(api):
        return []
    memory_snapshot = api.call("cuda.memory_snapshot")
    try:
        segments: list[Segment] = memory_snapshot(include_traces=False)
    except TypeError:  # older releases take no such argument
        segments = memory_snapshot()
    return segments


@dataclass
class _Block:
    address: int
    requested: int
    frames: list[dict[str, Any]]
    ranges: list[tuple[int, int]] = field(default_factory=list)

    def held(self) -> int:
        """The bytes under storages, which may overlap."""
        total, reach = 0, self.address
        for start, end in sorted(self.ranges):
            end = min(end, self.address + self.requested)
            total += max(0, end - max(start, reach))
            reach = max(reach, end)
        return total

    def stack(self) -> str:
        """The allocator lists the innermost frame first, and mixes in C++ frames."""
        python = [f for f in self.frames if f["filename"].endswith((".py", ">"))][:MOST_FRAMES]
        return "\n".join(format_frame(f["filename"], f["line"], f["name"]) for f in python[::-1])


def join(segments: list[Segment], memories: list[Memory]) -> dict[str, dict[str, int]]:
    """Give storages their allocation stacks, and split each device's reserved bytes by use."""
    parts = ("reserved", "tensors", "unattributed", "rounding", "awaiting_free", "cached")
    totals: dict[str, dict[str, int]] = defaultdict(lambda: dict.fromkeys(parts, 0))
    active: dict[str, list[_Block]] = defaultdict(list)
    for segment in sorted(segments, key=lambda segment: segment["address"]):
        device, address = f"cuda:{segment['device']}", segment["address"]
        totals[device]["reserved"] += segment["total_size"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                requested = block["requested_size"]
                totals[device]["rounding"] += block["size"] - requested
                start = block.get("address", address)
                active[device].append(_Block(start, requested, block.get("frames", [])))
            else:
                part = "cached" if block["state"] == "inactive" else "awaiting_free"
                totals[device][part] += block["size"]
            address += block["size"]

    for memory in memories:
        blocks = active.get(memory.device, [])
        at = bisect_right(blocks, memory.address, key=lambda block: block.address) - 1
        if at >= 0 and memory.address < blocks[at].address + blocks[at].requested:
            blocks[at].ranges.append((memory.address, memory.address + memory.nbytes))
            memory.stack = memory.stack or blocks[at].stack()
    for device, blocks in active.items():
        held = totals[device]["tensors"] = sum(block.held() for block in blocks)
        totals[device]["unattributed"] = sum(block.requested for block in blocks) - held
    return dict(totals)
