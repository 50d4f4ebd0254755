"""Reads the devices' caching allocators, and joins storages to their blocks."""

import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from heapgraph._devices import PINNED
from heapgraph._failures import LONGEST_REASON, explain
from heapgraph.adapters.torch.api import Api, Unavailable
from heapgraph.adapters.torch.recording.sites import MOST_FRAMES, format_frame
from heapgraph.adapters.torch.segments import (
    DEFAULT_POOL,
    Segment,
    abandoned_pools,
    block_rows,
    pool_of,
)
from heapgraph.capture.findings import Findings, Memory, RangeColumn, table
from heapgraph.graph.schema import BlockColumn

BACKENDS = ("cuda", "xpu")
PARTS = ("reserved", "tensors", "unattributed", "rounding", "awaiting_free", "cached")
WORKSPACE_HOLDER = re.compile(r"blas\w*workspace", re.I)  # the name of torch's variable
WORKSPACES: set[tuple[int, int]] = set()  # the address and size of each that a search has found

Totals = dict[str, dict[str, int]]  # by device, then by part


def is_initialized(api: Api, backend: str) -> bool:
    """Almost any other question to the backend would initialise it."""
    ask = api.find(f"{backend}.is_initialized")
    return ask is not None and bool(ask())


@contextmanager
def _without_inductor(api: Api) -> Iterator[None]:
    """To name the frames of its history, torch looks up `torch._inductor`, which imports it."""
    namespace = vars(api.torch)
    is_absent = namespace.setdefault("_inductor", None) is None
    try:
        yield
    finally:
        if is_absent:
            del namespace["_inductor"]


class Allocators:
    """What the allocators said. Asking takes their locks, and holds the GIL while it waits."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._segments: dict[str, list[Segment]] = {}
        self._counters: dict[str, dict[str, Any]] = {}  # by device, where there are no segments
        self._pinned: Totals = {}
        self.notes: list[str] = []

    def in_use(self) -> list[str]:
        return [backend for backend in BACKENDS if is_initialized(self._api, backend)]

    def read(self, in_child: bool, briefly: bool) -> None:
        if in_child:  # C++ frames are left out anyway, and by default other programs name them
            os.putenv("TORCH_SYMBOLIZE_MODE", "dladdr")
        for backend in self.in_use():
            with suppress(Unavailable):  # one note names all the calls that are missing
                self._read_pinned(backend)
                self._read_device(backend, briefly)

    def _read_device(self, backend: str, briefly: bool) -> None:
        ask_kind = self._api.find(f"{backend}.get_allocator_backend")
        if ask_kind and (kind := ask_kind()) != "native":
            self.notes.append(f"The allocator {kind} lists no blocks, so it is not itemised.")
            return
        reason = "it took too long"
        if not briefly:
            try:
                self._segments[backend] = self._read_segments(backend)
                return
            except Unavailable:
                raise
            except RuntimeError as error:
                reason = explain(error)[:LONGEST_REASON]
        # torch fixes its way of naming C++ frames on first use, and a child cannot share addr2line.
        self.notes.append(
            f"{backend.upper()}'s allocator could not list its blocks ({reason}), so its stacks "
            "are missing. If its history has C++ frames, record it with stacks='python'."
        )
        count, ask = (
            self._api.call(f"_C._{backend}_{n}") for n in ("getDeviceCount", "memoryStats")
        )
        self._counters |= {f"{backend}:{index}": ask(index) for index in range(count())}

    def _read_segments(self, backend: str) -> list[Segment]:
        memory_snapshot = self._api.call(f"{backend}.memory_snapshot")
        with _without_inductor(self._api):
            try:
                return list(memory_snapshot(include_traces=False))
            except TypeError:  # older releases take no such argument
                return list(memory_snapshot())

    def _read_pinned(self, backend: str) -> None:
        ask = self._api.find(f"_C._{backend}_hostMemoryStats")
        stats = ask() if ask else {}
        # Releases without "active_bytes" mean by "allocated" what is in use.
        keys = ("allocated_bytes", "active_bytes")
        keys = keys if "active_bytes" in stats else ("reserved_bytes", "allocated_bytes")
        reserved, in_use = (stats.get(key, {}).get("current", 0) for key in keys)
        if reserved:
            self._pinned[PINNED] = {
                "reserved": reserved,
                "in_use": in_use,
                "cached": reserved - in_use,
            }

    def unexplained_blocks(self, findings: Findings) -> list[int]:
        """The addresses of the blocks in use that are no storage's, and no known workspace."""
        if not self._segments:
            return []
        memories, unexplained = findings.memories + _tabulated(findings), []
        for backend, segments in self._segments.items():
            for blocks in _blocks_in_use(backend, segments, memories).values():
                unexplained += [b.address for b in blocks if not b.ranges and not b.is_workspace()]
        return unexplained

    def account(self, findings: Findings, holders: dict[int, str]) -> None:
        """Split each allocator's reserved bytes by use, and give storages their stacks.

        `holders` has the names of the variables that hold some of the unexplained blocks.
        """
        memories = _tabulated(findings) if self._segments or self._counters else []
        for segments in self._segments.values():
            for block in (block for segment in segments for block in segment["blocks"]):
                if WORKSPACE_HOLDER.search(holders.get(block.get("address"), "")):
                    WORKSPACES.add((block["address"], block["requested_size"]))
        findings.allocators |= self._totals(memories)
        for backend, segments in self._segments.items():
            for device, blocks in _blocks_in_use(backend, segments, memories).items():
                if nbytes := sum(block.requested for block in blocks if block.is_workspace()):
                    findings.workspaces[device] = nbytes
            self._add_blocks(findings, backend, segments)
        findings.identities[__name__] = table(list(WORKSPACES), 2)
        if memories:
            stacks = findings.rows("ranges")[:, RangeColumn.STACK]
            stacks[stacks == 0] = np.array([findings.text(m.stack) for m in memories])[stacks == 0]

    def _add_blocks(self, findings: Findings, backend: str, segments: list[Segment]) -> None:
        abandoned = abandoned_pools(self._api, segments)
        rows = [
            (findings.text(f"{backend}:{segment['device']}"), *row)
            for segment in segments
            for row in block_rows(segment, abandoned)
        ]
        findings.add_rows("blocks", *table(rows, len(BlockColumn)).T)

    def remember(self, findings: Findings) -> None:
        """In the user's process: keep what a child has learned, so that one search is enough."""
        WORKSPACES.update(map(tuple, findings.identities[__name__].tolist()))

    def _totals(self, memories: list[Memory]) -> Totals:
        totals: Totals = {}
        for backend, segments in self._segments.items():
            totals |= join(backend, segments, memories)
        for device, counters in self._counters.items():
            if parts := _from_counters(counters, [m for m in memories if m.device == device]):
                totals[device] = parts
        return totals | self._pinned


def _tabulated(findings: Findings) -> list[Memory]:
    """A memory for each of the findings' ranges."""
    texts = list(findings.texts)
    columns = [RangeColumn.DEVICE, RangeColumn.ADDRESS, RangeColumn.NBYTES, RangeColumn.IS_BORROWED]
    return [
        Memory(texts[device], address, nbytes, borrowed=bool(is_borrowed))
        for device, address, nbytes, is_borrowed in findings.rows("ranges")[:, columns].tolist()
    ]


def _from_counters(counters: dict[str, Any], memories: list[Memory]) -> dict[str, int]:
    """The same split as `join` gives, from an allocator's running totals; empty if it has none."""
    names = ("reserved", "active", "allocated", "requested")
    reserved, active, allocated, requested = (
        counters[f"{n}_bytes"]["all"]["current"] for n in names
    )
    held = min(sum({m.address: m.nbytes for m in memories if not m.borrowed}.values()), requested)
    sizes = (held, requested - held, allocated - requested, active - allocated, reserved - active)
    return dict(zip(PARTS, (reserved, *sizes), strict=True)) if reserved else {}


@dataclass
class _Block:
    """An allocation that is in use, and the ranges of the storages inside it."""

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

    def is_workspace(self) -> bool:
        return not self.ranges and (self.address, self.requested) in WORKSPACES

    def stack(self) -> str:
        """The allocator lists the innermost frame first, and mixes in C++ frames."""
        python = [f for f in self.frames if f["filename"].endswith((".py", ">"))][:MOST_FRAMES]
        return "\n".join(format_frame(f["filename"], f["line"], f["name"]) for f in python[::-1])


def _blocks_in_use(
    backend: str, segments: list[Segment], memories: list[Memory]
) -> dict[str, list[_Block]]:
    """Each device's blocks, with the storages in them. Also gives those their stacks."""
    active: dict[str, list[_Block]] = defaultdict(list)
    for segment in sorted(segments, key=lambda segment: segment["address"]):
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                start, frames = block.get("address", address), block.get("frames", [])
                found = _Block(start, block["requested_size"], frames)
                active[f"{backend}:{segment['device']}"].append(found)
            address += block["size"]
    for memory in memories:
        blocks = active.get(memory.device, [])
        at = bisect_right(blocks, memory.address, key=lambda block: block.address) - 1
        if at >= 0 and memory.address < blocks[at].address + blocks[at].requested:
            blocks[at].ranges.append((memory.address, memory.address + memory.nbytes))
            memory.stack = memory.stack or blocks[at].stack()
    return active


def join(backend: str, segments: list[Segment], memories: list[Memory]) -> Totals:
    """Give storages their allocation stacks, and split each device's reserved bytes by use."""
    totals: Totals = defaultdict(lambda: dict.fromkeys(PARTS, 0))
    for segment in segments:
        parts = totals[f"{backend}:{segment['device']}"]
        parts["reserved"] += segment["total_size"]
        # A CUDA graph replays into its own pool, so no other request can have what is free there.
        is_private = pool_of(segment) != DEFAULT_POOL
        free = "private_pools" if is_private else "cached"
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                parts["rounding"] += block["size"] - block["requested_size"]
            else:
                part = free if block["state"] == "inactive" else "awaiting_free"
                parts[part] = parts.get(part, 0) + block["size"]

    for device, blocks in _blocks_in_use(backend, segments, memories).items():
        held = totals[device]["tensors"] = sum(block.held() for block in blocks)
        totals[device]["unattributed"] = sum(block.requested for block in blocks) - held
    return dict(totals)
