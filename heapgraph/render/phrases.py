"""The wording that printed answers, pages and drawings share."""

import re
import time
from collections.abc import Sequence

from heapgraph._devices import PINNED
from heapgraph._wording import counted, format_bytes, format_changes, format_size, listed, printable
from heapgraph.graph.search import ids
from heapgraph.results.base import details_of
from heapgraph.results.cycle import CycleKind
from heapgraph.results.diff import Diff
from heapgraph.results.gpu import GpuMemory
from heapgraph.results.holder import Holder
from heapgraph.results.host import Child, HostMemory, Mapped
from heapgraph.results.nodes import Node, Storage, description_of
from heapgraph.results.path import Gap
from heapgraph.results.retention import CommonStack

DOT = " \N{MIDDLE DOT} "  # between the facts of one line
INSTALLED = re.compile(r"^.*(site|dist)-packages[/\\]")  # the start of a library's file name
MIN_RESIDENT_GROWTH_BYTES = 2**23  # for a diff's headline to mention it
ALLOCATOR_PARTS = {
    "in_use": "in use",
    "tensors": "held by tensors",
    "unattributed": "allocated but unattributed",
    "rounding": "rounding",
    "awaiting_free": "freed, awaiting a stream",
    "private_pools": "free in private pools, such as CUDA graphs'",
    "cached": "cached free",
    "unmapped": "unmapped, as in a sleep mode",
}


def allocator_parts(sizes: dict[str, int], workspaces: int) -> dict[str, tuple[str, int]]:
    """Return the label and the bytes of each non-empty part of an allocator's reserved memory."""
    words = dict(ALLOCATOR_PARTS)
    if workspaces:
        share = "all" if workspaces == sizes.get("unattributed") else format_size(workspaces)
        words["unattributed"] += f", {share} of it cuBLAS's workspaces"
    return {key: (text, sizes[key]) for key, text in words.items() if sizes.get(key)}


def allocator_title(name: str) -> str:
    return "Pinned host memory" if name == PINNED else printable(name)


def utc(seconds: float) -> str:
    """Format a Unix time as a date and a time in UTC."""
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


def node_text(node: Node) -> str:
    """Describe a node on one line; a storage by its size and its first tensor."""
    if not isinstance(node, Storage):
        return str(description_of(node))
    tensors = node.tensors
    parts = [node.label, *(tensor.label for tensor in tensors[:1])]
    return ", ".join(parts + list(map(backing_text, details_of(node).mapped(ids(node.id)))))


def backing_text(mapped: Mapped) -> str:
    """Say which file, or shared memory, backs some storages, and how much of it is resident."""
    place = "in shared memory" if mapped.file is None else f"mapped from {mapped.file}"
    return f"{place}, {format_size(mapped.resident)} of it resident"


def mapped_text(mapped: Mapped) -> str:
    """Give the size of some mapped storages, and say what backs them."""
    return f"{format_size(mapped.nbytes)} {backing_text(mapped)}"


def resident_title(host: HostMemory) -> str:
    details = details_of(host)
    limit = f" of the cgroup's {format_size(details.limit)}" if details.limit else ""
    swapped = f", and {format_size(details.swapped)} in swap" if details.swapped else ""
    return f"Resident memory: {format_size(host.resident)}{limit}{swapped}"


def gpu_title(gpu: GpuMemory) -> str:
    """Say how much of a GPU is in use, and how much of that this process has."""
    title = f"In use on {gpu.device}: {format_size(gpu.used)} of {format_size(gpu.total)}"
    if gpu.process is not None:
        is_all = gpu.process == gpu.used
        title += f", {'all' if is_all else format_size(gpu.process)} by this process"
    return title + ("; it has a context there, but no tensor" if details_of(gpu).is_idle else "")


def child_memory_sentence(children: Sequence[Child]) -> str:
    private = format_size(sum(child.private or 0 for child in children))
    bound = "at least " if any(child.private is None for child in children) else ""
    who = "1 child process has" if len(children) == 1 else f"{len(children):,} child processes have"
    return f"Besides, {who} {bound}{private} of private memory."


def diff_headline(change: Diff) -> str:
    """Say how each device's tensors changed, and what else grew on a GPU or in resident memory."""
    headline, resident = format_changes(change.bytes_by_device), details_of(change).resident
    in_storages = max(change.bytes_by_device.get("cpu", 0), 0)
    grown = [
        f"{each.device} gained {format_size(each.nbytes)} in {each.part}"
        for each in details_of(change).gpu_growth[:1]
        if each.nbytes >= max(change.bytes_by_device.get(each.device, 0) // 4, 0)
    ]
    min_bytes = max(MIN_RESIDENT_GROWTH_BYTES, in_storages // 4)
    if resident is not None and resident.by_program - in_storages >= min_bytes:
        grown.append(f"resident memory grew by {format_size(resident.nbytes)}")
    if resident is not None and resident.in_children >= MIN_RESIDENT_GROWTH_BYTES:
        grown.append(f"child processes grew by {format_size(resident.in_children)}")
    joint = "; " if any(n > 0 for n in change.bytes_by_device.values()) else ", but "
    return joint.join([headline, listed(grown)]) if grown else headline


def gap_text(gap: Gap) -> str:
    """Say how many references or autograd nodes a shortened path leaves out."""
    return counted(gap.length, "autograd node" if gap.is_autograd else "more reference")


def stack_title(stack: CommonStack) -> str:
    """Say how many of an answer's storages were allocated at a stack, as the title above it."""
    if stack.out_of == 1:
        return "Allocated at"
    which = (
        "all" if stack.storages == stack.out_of else f"the commonest stack, {stack.storages:,} of"
    )
    return f"Allocated at ({which} {stack.out_of:,} storages)"


def held_by_cycle(nbytes: dict[str, int]) -> str:
    """Format the bytes that a cycle holds; if none, say that its tensors' memory is in use."""
    return format_bytes(nbytes) if nbytes else "tensors whose memory is in use"


def cycles_alike(kind: CycleKind) -> str:
    """Say how many cycles are of this kind, and what they hold; return "" if there is only one."""
    total = f", which hold {format_bytes(kind.nbytes)} in all" if kind.nbytes else ""
    return f"It is the largest of {kind.cycles:,} like it{total}." if kind.cycles > 1 else ""


def of_role(holder: Holder) -> str:
    """Return the words that follow a holder's size, as in " of gradients"; "" without a role."""
    return f" of {holder.role}" if holder.role else ""


def contents_of(holder: Holder) -> str:
    """Describe what a holder has, as in "300 x Tensor"."""
    details, path = details_of(holder), details_of(holder.path)
    if not holder.count:  # only in a diff
        has_entries = path.entries() is not None or details.unit is not None
        return "no more entries, but larger" if has_entries else f"{path.end.type_name}, larger"
    if details.unit is not None:
        return counted(holder.count, details.unit)
    if holder.count == 1:
        return node_text(path.end)
    types = {end.type_name for end in (path.end, path.other_end) if end is not None}
    return f"{holder.count:,} x {types.pop()}" if len(types) == 1 else f"{holder.count:,} objects"


def contents_and_sharing(holder: Holder) -> str:
    """Describe what a holder has, which files back it, and who else holds some of it."""
    contents, sharing = contents_of(holder), details_of(holder).sharing()
    mapped = details_of(holder.path.root).mapped(details_of(holder).storage_ids)
    contents = "; ".join([contents, *map(mapped_text, mapped[:1])])
    contents += f"; and {counted(len(mapped) - 1, 'more mapping')}" if len(mapped) > 1 else ""
    if not sharing.nbytes:
        return contents
    is_all = sharing.nbytes == holder.retained_bytes
    amount = "" if is_all else f"{format_size(sum(sharing.nbytes.values()))} "
    return f"{contents}, {amount}shared with {sharing.other_holder or 'other holders'}"


def process_title(name: str, pid: int, rank: int | None) -> str:
    """Name a process, as in "train.py, rank 3, pid 4121"."""
    return ", ".join(filter(None, [name, "" if rank is None else f"rank {rank}", f"pid {pid}"]))
