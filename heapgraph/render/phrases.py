"""The wording that printed answers, pages and drawings share."""

import re
import shlex
import time
from collections.abc import Sequence

from heapgraph._devices import PINNED
from heapgraph._wording import counted, format_bytes, format_changes, format_size, listed, printable
from heapgraph.graph.search import ids
from heapgraph.results.base import details_of
from heapgraph.results.cycle import Cycle, CycleKind
from heapgraph.results.diff import Diff
from heapgraph.results.fragmentation import Cause, OutOfMemory
from heapgraph.results.holder import Holder
from heapgraph.results.host import Child, HostMemory, Mapped
from heapgraph.results.nodes import Node, Storage, description_of, mapped_parts
from heapgraph.results.path import Gap

DOT = " \N{MIDDLE DOT} "  # between the facts of one line
INSTALLED = re.compile(r"^.*(site|dist)-packages[/\\]")  # the start of a library's file name
EXPANDABLE = "expandable_segments:True"
OLD_EXPANDABLE = re.compile(r"(^|,)\s*expandable_segments\s*:[^,]*")
LONGEST_SETTING = 1000  # characters
LEAST_RESIDENT_GROWTH = 2**23  # bytes, for a diff's headline
ALLOCATOR_PARTS = {
    "in_use": "in use",
    "tensors": "held by tensors",
    "unattributed": "allocated but unattributed",
    "rounding": "rounding",
    "awaiting_free": "freed, awaiting a stream",
    "private_pools": "free in private pools, such as CUDA graphs'",
    "cached": "cached free",
}


def allocator_parts(sizes: dict[str, int], workspaces: int) -> dict[str, tuple[str, int]]:
    """The words and the bytes of each part of an allocator's reserved memory that it has."""
    words = dict(ALLOCATOR_PARTS)
    if workspaces:
        share = "all" if workspaces == sizes.get("unattributed") else format_size(workspaces)
        words["unattributed"] += f", {share} of it cuBLAS's workspaces"
    return {key: (text, sizes[key]) for key, text in words.items() if sizes.get(key)}


def allocator_title(name: str) -> str:
    return "Pinned host memory" if name == PINNED else printable(name)


def _expandable_advice(failure: OutOfMemory) -> str:
    """Spell the job's own variable with its other settings, since torch reads only one."""
    if not failure.variable:
        return (
            f"Add {EXPANDABLE} to the job's PYTORCH_CUDA_ALLOC_CONF, or to PYTORCH_ALLOC_CONF if "
            "it sets only that, which lets torch reuse it."
        )
    others = "".join(OLD_EXPANDABLE.sub("", failure.settings).split()).strip(",")
    value = shlex.quote(f"{others},{EXPANDABLE}" if others else EXPANDABLE)
    setting = printable(f"{failure.variable}={value}", LONGEST_SETTING)
    return f"Set {setting}, which lets torch reuse it."


def failure_sentences(failure: OutOfMemory) -> tuple[str, list[str], str]:
    """What has failed, why, and any remedy."""
    capacity, held, free = map(format_size, (failure.capacity, failure.held, failure.free))
    what = f"A request for {format_size(failure.nbytes)} on {printable(failure.device)} failed"
    if failure.cause is Cause.TOO_LARGE:
        why = [f"The process can have {capacity} there in all."]
        return f"{what}: it could never fit.", why, "Make that one tensor smaller, or split it."
    if failure.cause is Cause.FRAGMENTATION:
        why = [f"{free} is free, but not in one piece. Tensors hold {held}."]
        remedy = _expandable_advice(failure) if failure.expandable_would_help else ""
        return f"{what} through fragmentation.", why, remedy
    if failure.device == "cpu":  # whose other users, and whose limit, are not known
        return f"{what}.", [f"Tensors hold {held} there."], ""
    whole = f" of {capacity}" if failure.capacity else ""
    why = [f"Tensors hold {held}{whole}, and {free} is free."]
    if failure.elsewhere > failure.held:
        others = f"{format_size(failure.elsewhere)} is in use outside torch's allocator"
        why.append(f"{others}, by other processes or by libraries such as NCCL.")
        return f"{what}: the memory is held, mostly not by tensors.", why, ""
    return f"{what}: the memory is held by tensors.", why, ""


def utc(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


def node_text(node: Node) -> str:
    """A node on one line. A storage is told by its size and its first tensor."""
    if not isinstance(node, Storage):
        return str(description_of(node))
    tensors = node.tensors
    parts = [node.label, *(tensor.label for tensor in tensors[:1])]
    return ", ".join(parts + list(map(backing_text, mapped_parts(node, ids(node.id)))))


def backing_text(mapped: Mapped) -> str:
    place = "in shared memory" if mapped.file is None else f"mapped from {mapped.file}"
    return f"{place}, {format_size(mapped.resident)} of it resident"


def mapped_text(mapped: Mapped) -> str:
    return f"{format_size(mapped.nbytes)} {backing_text(mapped)}"


def resident_title(host: HostMemory) -> str:
    details = details_of(host)
    limit = f" of the cgroup's {format_size(details.limit)}" * bool(details.limit)
    swapped = f", and {format_size(details.swapped)} in swap" * bool(details.swapped)
    return f"Resident memory: {format_size(host.resident)}{limit}{swapped}"


def children_text(children: Sequence[Child]) -> str:
    private = format_size(sum(child.private or 0 for child in children))
    bound = "at least " * any(child.private is None for child in children)
    who = "1 child process has" if len(children) == 1 else f"{len(children):,} child processes have"
    return f"Besides, {who} {bound}{private} of private memory."


def diff_headline(change: Diff) -> str:
    """The change of each device; and that of resident memory, if it grew by more."""
    headline, resident = format_changes(change.bytes_by_device), details_of(change).resident
    if resident is None:
        return headline
    in_storages = max(change.bytes_by_device.get("cpu", 0), 0)
    least = max(LEAST_RESIDENT_GROWTH, in_storages // 4)
    grown = [f"resident memory grew by {format_size(resident.nbytes)}"]
    grown *= resident.by_program - in_storages >= least
    if resident.in_children >= LEAST_RESIDENT_GROWTH:
        grown.append(f"child processes grew by {format_size(resident.in_children)}")
    joint = "; " if any(n > 0 for n in change.bytes_by_device.values()) else ", but "
    return joint.join([headline, listed(grown)]) if grown else headline


def gap_text(gap: Gap) -> str:
    return counted(gap.length, "autograd node" if gap.is_autograd else "more reference")


def held_by_cycle(cycle: Cycle) -> str:
    nbytes = cycle.retained_bytes
    return format_bytes(nbytes) if nbytes else "tensors whose memory is in use"


def cycles_alike(kind: CycleKind) -> str:
    """Nothing for a cycle that is the only one of its kind."""
    total = f", which hold {format_bytes(kind.nbytes)} in all" * bool(kind.nbytes)
    return f"It is the largest of {kind.cycles:,} like it{total}." * (kind.cycles > 1)


def contents_of(holder: Holder) -> str:
    """What a holder has."""
    details, path = details_of(holder), details_of(holder.path)
    if not holder.count:  # only in a diff
        has_entries = "[*]" in path.expression() or details.unit is not None
        contents = "no more entries, but larger" if has_entries else f"{path.end.type_name}, larger"
    elif details.unit is not None:
        contents = counted(holder.count, details.unit)
    elif holder.count == 1:
        contents = node_text(path.end)
    else:
        types = {end.type_name for end in (path.end, path.other_end) if end is not None}
        contents = f"{holder.count:,} x {types.pop() if len(types) == 1 else 'object'}"
    return contents


def holder_contents(holder: Holder) -> str:
    """What a holder has, and what of that it shares."""
    contents, sharing = contents_of(holder), details_of(holder).sharing()
    mapped = mapped_parts(holder.path.root, details_of(holder).storage_ids)
    contents = "; ".join([contents, *map(mapped_text, mapped[:1])])
    contents += f"; and {counted(len(mapped) - 1, 'more mapping')}" * (len(mapped) > 1)
    if not sharing.nbytes:
        return contents
    is_all = sharing.nbytes == holder.retained_bytes
    amount = "" if is_all else f"{format_size(sum(sharing.nbytes.values()))} "
    return f"{contents}, {amount}shared with {sharing.other_holder or 'other holders'}"


def process_title(name: str, pid: int, rank: int | None) -> str:
    """Such as "train.py, rank 3, pid 4121"."""
    return ", ".join(filter(None, [name, "" if rank is None else f"rank {rank}", f"pid {pid}"]))
