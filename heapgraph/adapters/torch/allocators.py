"""Reads the devices' caching allocators, and joins storages to their blocks."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from heapgraph._devices import PINNED
from heapgraph._failures import MAX_REASON_CHARACTERS, explain
from heapgraph.adapters.torch.api import Api, Unavailable
from heapgraph.adapters.torch.pools import abandoned_notes, add_pools, find_owners
from heapgraph.adapters.torch.recording.sites import MAX_FRAMES, format_frame
from heapgraph.adapters.torch.segments import (
    DEFAULT_POOL,
    IN_USE,
    Pool,
    Segment,
    block_rows,
    pool_id_of,
)
from heapgraph.adapters.torch.unmapped import add_sleeping, known_states, unmapping_notes
from heapgraph.adapters.torch.workspaces import count_plans, count_workspaces, read_workspaces
from heapgraph.capture.findings import Findings, MemoryRange
from heapgraph.capture.plan import Mode
from heapgraph.capture.tables import MemoryColumn
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.gpu_record import GpuCount
from heapgraph.graph.schema import AbsentColumn
from heapgraph.system.structs.cuda import Workspace

BACKENDS = ("cuda", "xpu")
PARTS = ("reserved", "tensors", "unattributed", "rounding", "awaiting_free", "cached")

Totals = dict[str, dict[str, int]]  # by device, then by part


@contextmanager
def _without_inductor(api: Api) -> Iterator[None]:
    """Hide `torch._inductor` in the block, or naming the history's frames would import it."""
    namespace = vars(api.torch)
    is_absent = namespace.setdefault("_inductor", None) is None
    try:
        yield
    finally:
        if is_absent:
            del namespace["_inductor"]


class Allocators:
    """The state of the devices' allocators. Asking takes their locks, with the GIL held."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._segments: dict[str, list[Segment]] = {}
        self._counters: dict[str, dict[str, Any]] = {}  # by device, where there are no segments
        self._pinned: Totals = {}
        self._workspaces: list[Workspace] = []
        self._plans: dict[str, int] = {}  # of cuFFT, by device
        self._is_async = False  # the allocator is cudaMallocAsync
        self.notes: list[str] = []

    def initialized_backends(self) -> list[str]:
        # Almost any other question to a backend would initialise it.
        return [n for n in BACKENDS if (ask := self._api.find(f"{n}.is_initialized")) and ask()]

    def read(self, mode: Mode, briefly: bool) -> None:
        """Ask each initialised backend for its blocks, or `briefly` for its totals alone."""
        if mode.is_forked:  # C++ frames are left out anyway, and other programs would name them
            os.putenv("TORCH_SYMBOLIZE_MODE", "dladdr")
        for backend in self.initialized_backends():
            with suppress(Unavailable):  # one note names all the calls that are missing
                self._read_pinned(backend)
                self._read_device(backend, briefly)
                if backend == "cuda":
                    self._read_library_caches()

    def _read_library_caches(self) -> None:
        """Read what torch keeps for cuBLAS and cuFFT."""
        self._workspaces = read_workspaces(self._api)
        indices = range(self._api.call("_C._cuda_getDeviceCount")())
        self._plans = {f"cuda:{at}": n for at in indices if (n := count_plans(self._api, at))}

    def _read_device(self, backend: str, briefly: bool) -> None:
        """Read one backend's segments. Failing that, note why and read its counters."""
        ask_kind = self._api.find(f"{backend}.get_allocator_backend")
        if ask_kind and (kind := ask_kind()) != "native":
            self._is_async = kind == "cudaMallocAsync"
            what = "stacks and private pools are" if self._is_async else "own figures are"
            self.notes.append(f"The allocator {kind} lists no blocks, so its {what} missing.")
            return
        reason = "it took too long"
        if not briefly:
            try:
                self._segments[backend] = self._read_segments(backend)
                return
            except Unavailable:
                raise
            except RuntimeError as error:
                reason = explain(error)[:MAX_REASON_CHARACTERS]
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
        """Read how much page-locked host memory a backend has reserved, and how much is in use."""
        ask = self._api.find(f"_C._{backend}_hostMemoryStats")
        stats = ask() if ask else {}
        # Releases without "active_bytes" mean by "allocated" what is in use.
        keys = ("allocated_bytes", "active_bytes")
        keys = keys if "active_bytes" in stats else ("reserved_bytes", "allocated_bytes")
        reserved, initialized_backends = (stats.get(key, {}).get("current", 0) for key in keys)
        if reserved:
            cached = reserved - initialized_backends
            self._pinned[PINNED] = {
                "reserved": reserved,
                "in_use": initialized_backends,
                "cached": cached,
            }

    def unexplained_blocks(self, findings: Findings) -> list[MemoryRange]:
        """List the blocks in use that are neither a storage's nor a workspace."""
        if not self._segments:
            return []
        memories, unexplained = findings.memories + _table_ranges(findings), []
        workspaces = {each.address for each in self._workspaces}
        for backend, segments in self._segments.items():
            for device, blocks in _blocks_in_use(backend, segments, memories).items():
                unexplained += [
                    MemoryRange(device, block.address, block.requested, stack=block.stack())
                    for block in blocks
                    if not block.ranges and block.address not in workspaces
                ]
        return unexplained

    def account(self, walked: WalkedHeap, findings: Findings) -> None:
        """Split each allocator's reserved bytes by use, and give storages their stacks."""
        pools = walked.gpus.pools if walked.gpus and self._is_async else {}
        memories = _table_ranges(findings) if self._segments or self._counters or pools else []
        for device, counters in self._counters.items():
            if parts := _split_by_counters(counters, [m for m in memories if m.device == device]):
                findings.allocators[device] = parts
        absent = set(findings.rows("absent")[:, AbsentColumn.NODE].tolist())
        for index, (reserved, used) in pools.items():
            here = [
                m
                for at, m in enumerate(memories)
                if m.device == f"cuda:{index}" and at not in absent
            ]
            if reserved:
                findings.allocators[f"cuda:{index}"] = _split_async_pool(reserved, used, here)
        for backend, segments in self._segments.items():
            self._account_segments(walked, findings, backend, segments, memories)
        findings.allocators |= self._pinned
        self._add_workspaces(findings)
        for device, count in self._plans.items():
            findings.gpu_counts.setdefault(device, {})[GpuCount.PLANS.value] = count
        if memories:
            stacks = findings.rows("ranges")[: len(memories), MemoryColumn.STACK]
            stacks[stacks == 0] = np.array([findings.text(m.stack) for m in memories])[stacks == 0]

    def _account_segments(
        self,
        walked: WalkedHeap,
        findings: Findings,
        backend: str,
        segments: list[Segment],
        memories: list[MemoryRange],
    ) -> None:
        """Add one backend's totals, its blocks and its private pools, less what is asleep."""
        states, owners = known_states(), find_owners(self._api, walked, segments)
        findings.notes += unmapping_notes(self._api, walked, segments, states)
        awake = [each for each in segments if not states.get(each["address"])]
        findings.allocators |= split_reserved_bytes(backend, awake, memories, owners.abandoned)
        findings.notes += abandoned_notes(awake, owners.abandoned)
        add_sleeping(findings, backend, [each for each in segments if states.get(each["address"])])
        rows = [
            (findings.text(f"{backend}:{segment['device']}"), *row)
            for segment in awake
            for row in block_rows(segment, owners.abandoned)
        ]
        findings.add_table("blocks", rows)
        add_pools(self._api, findings, backend, awake, owners, self._workspaces)

    def _add_workspaces(self, findings: Findings) -> None:
        """Add the bytes and the number of each device's workspaces."""
        segments = self._segments.get("cuda", [])
        sizes = {b.get("address"): b["requested_size"] for s in segments for b in s["blocks"]}
        by_device = defaultdict[str, list[Workspace]](list)
        for each in self._workspaces:
            by_device[f"cuda:{each.device}"].append(each)
        for device, workspaces in by_device.items():
            nbytes = sum(sizes.get(each.address, each.nbytes) for each in workspaces)
            # Another thread may have made one that the allocator's figures do not have.
            room = findings.allocators.get(device, {}).get("unattributed", 0)
            if nbytes := min(nbytes, room):
                findings.workspaces[device] = nbytes
                findings.gpu_counts[device] = count_workspaces(workspaces)


def _owned_bytes(memories: list[MemoryRange]) -> int:
    return sum({m.address: m.nbytes for m in memories if not m.borrowed}.values())


def _split_async_pool(reserved: int, used: int, memories: list[MemoryRange]) -> dict[str, int]:
    """Split what the driver's pool has reserved by use, from its two counters alone."""
    held = min(_owned_bytes(memories), used)
    return dict(zip(PARTS, (reserved, held, used - held, 0, 0, reserved - used), strict=True))


def _table_ranges(findings: Findings) -> list[MemoryRange]:
    """Return a `MemoryRange` for each row of the findings' table of ranges."""
    texts = list(findings.texts)
    extent = MemoryColumn.ADDRESS, MemoryColumn.NBYTES
    columns = [MemoryColumn.DEVICE, *extent, MemoryColumn.IS_BORROWED]
    return [
        MemoryRange(texts[device], address, nbytes, borrowed=bool(is_borrowed))
        for device, address, nbytes, is_borrowed in findings.rows("ranges")[:, columns].tolist()
    ]


def _split_by_counters(counters: dict[str, Any], memories: list[MemoryRange]) -> dict[str, int]:
    """Split a device's reserved bytes by use, from its allocator's counters alone."""
    names = ("reserved", "active", "allocated", "requested")
    reserved, active, allocated, requested = (
        counters[f"{n}_bytes"]["all"]["current"] for n in names
    )
    held = min(_owned_bytes(memories), requested)
    sizes = (held, requested - held, allocated - requested, active - allocated, reserved - active)
    return dict(zip(PARTS, (reserved, *sizes), strict=True)) if reserved else {}


@dataclass
class _AllocatedBlock:
    """An allocation that is in use, and the ranges of the storages inside it."""

    address: int
    requested: int
    frames: list[dict[str, Any]]
    ranges: list[tuple[int, int]] = field(default_factory=list)

    def bytes_in_storages(self) -> int:
        """Count the block's bytes that lie in any storage, once though storages overlap."""
        total, reach = 0, self.address
        for start, end in sorted(self.ranges):
            end = min(end, self.address + self.requested)
            total += max(0, end - max(start, reach))
            reach = max(reach, end)
        return total

    def stack(self) -> str:
        """Format the Python frames that allocated the block, outermost first."""
        # The allocator lists the innermost frame first, and mixes in C++ frames.
        python = [f for f in self.frames if f["filename"].endswith((".py", ">"))][:MAX_FRAMES]
        return "\n".join(format_frame(f["filename"], f["line"], f["name"]) for f in python[::-1])


def _blocks_in_use(
    backend: str, segments: list[Segment], memories: list[MemoryRange]
) -> dict[str, list[_AllocatedBlock]]:
    """List each device's allocated blocks with the storages in them, which get their stacks."""
    active: dict[str, list[_AllocatedBlock]] = defaultdict(list)
    for segment in sorted(segments, key=lambda segment: segment["address"]):
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == IN_USE:
                start, frames = block.get("address", address), block.get("frames", [])
                found = _AllocatedBlock(start, block["requested_size"], frames)
                active[f"{backend}:{segment['device']}"].append(found)
            address += block["size"]
    for memory in memories:
        blocks = active.get(memory.device, [])
        at = bisect_right(blocks, memory.address, key=lambda block: block.address) - 1
        if at >= 0 and memory.address < blocks[at].address + blocks[at].requested:
            blocks[at].ranges.append((memory.address, memory.address + memory.nbytes))
            memory.stack = memory.stack or blocks[at].stack()
    return active


def split_reserved_bytes(
    backend: str, segments: list[Segment], memories: list[MemoryRange], abandoned: set[Pool]
) -> Totals:
    """Give storages their allocation stacks, and split each device's reserved bytes by use."""
    totals: Totals = defaultdict(lambda: dict.fromkeys(PARTS, 0))
    for segment in segments:
        parts = totals[f"{backend}:{segment['device']}"]
        parts["reserved"] += segment["total_size"]
        # A CUDA graph replays into its own pool, so no other request can have what is free there.
        is_private = (pool := pool_id_of(segment)) != DEFAULT_POOL and pool not in abandoned
        free = "private_pools" if is_private else "cached"
        for block in segment["blocks"]:
            if block["state"] == IN_USE:
                parts["rounding"] += block["size"] - block["requested_size"]
            else:
                part = free if block["state"] == "inactive" else "awaiting_free"
                parts[part] = parts.get(part, 0) + block["size"]

    for device, blocks in _blocks_in_use(backend, segments, memories).items():
        held = totals[device]["tensors"] = sum(block.bytes_in_storages() for block in blocks)
        totals[device]["unattributed"] = sum(block.requested for block in blocks) - held
    return dict(totals)
