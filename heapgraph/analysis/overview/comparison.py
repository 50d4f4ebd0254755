"""Compares the processes of a job by small digests of their snapshots."""

from collections.abc import Iterable, Iterator
from itertools import compress
from statistics import median_low

from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.listing import holders
from heapgraph.analysis.host.ledger import parts_of
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.overview.summary import origin
from heapgraph.analysis.paths.blind_spots import snapshot_notes
from heapgraph.analysis.paths.running import is_inside_pass
from heapgraph.results.base import details_of
from heapgraph.results.comparison import (
    Comparison,
    ComparisonDetails,
    Digest,
    HolderDigest,
    MergedHolder,
    Outlier,
)
from heapgraph.results.holder import Holder, total_bytes

MAX_HOLDERS = 200
MIN_EXCESS_BYTES = 2**20
MIN_EXCESS_SHARE = 0.1


def digest(attribution: Attribution, file: str | None, device: str | None = None) -> Digest:
    """Reduce a snapshot to its totals and its largest holders."""
    heap, found = attribution.heap, holders(attribution, device)
    process = origin(heap.graph)
    return Digest(
        rank=process.rank,
        pid=process.pid,
        file=file,
        bytes_by_device=heap.memory.bytes_of(heap.memory.storages(device)),
        holders={h.fingerprint: _holder_digest(heap, h) for h in found[:MAX_HOLDERS]},
        ceiling=total_bytes(found[MAX_HOLDERS]) if len(found) > MAX_HOLDERS else 0,
        notes=snapshot_notes(heap),
        name=process.name or None,
        parent=process.parent,
        lineage=heap.graph.facts.lineage,
        resident=parts_of(heap).total() or None,
    )


def _holder_digest(heap: Heap, holder: Holder) -> HolderDigest:
    """Reduce a holder to the few fields that a comparison of processes needs."""
    path, storages = details_of(holder.path), holder.storages
    is_temporary = is_inside_pass(heap, holder.path.root.id)
    nbytes, largest = total_bytes(holder), storages[0].id
    is_pattern = path.entries() is not None and not path.is_abridged()
    return HolderDigest(
        path.expression(), holder.role, nbytes, largest, len(storages), is_temporary, is_pattern
    )


def _as_tree(digests: list[Digest]) -> tuple[list[Digest], list[int]]:
    """Sort processes by rank and pid, each before its descendants. Also returns their depths."""
    present = {each.lineage[0]: each for each in digests if each.lineage}

    def place(process: Digest) -> list[tuple[bool, int, int]]:
        above = [present[entry] for entry in process.lineage[1:] if entry in present]
        return [(each.rank is None, each.rank or 0, each.pid) for each in (*above[::-1], process)]

    ordered = sorted(digests, key=place)
    return ordered, [len(place(each)) - 1 for each in ordered]


def _roles(processes: list[Digest]) -> list[tuple[bool, int]]:
    """Return a value for each process that is equal for peers: ranks, or workers at one depth."""
    present = {each.lineage[0]: each for each in processes if each.lineage}
    roles = []
    for process in processes:
        above = [present[entry] for entry in process.lineage[1:] if entry in present]
        roles.append((process.rank is None, sum(each.rank == process.rank for each in above)))
    return roles


def compare(digests: Iterable[Digest]) -> Comparison:
    """Merge the processes' holders by fingerprint, and find those that stand out."""
    processes, depths = _as_tree(list(digests))
    found = [item for process in processes for item in process.holders.items()]
    largest: dict[str, HolderDigest] = {}
    for fingerprint, holder in sorted(found, key=lambda item: -item[1].nbytes):
        largest.setdefault(fingerprint, holder)
    merged = [
        MergedHolder(fingerprint, holder, [_size(process, fingerprint) for process in processes])
        for fingerprint, holder in largest.items()
    ]
    roles = _roles(processes)
    outliers = [
        outlier
        for holder in merged
        for role in dict.fromkeys(roles)
        for outlier in _outliers(processes, holder, [each == role for each in roles])
    ]
    outliers.sort(key=lambda outlier: -outlier.excess)
    notes = list(dict.fromkeys(note for process in processes for note in process.notes))
    if any(process.ceiling for process in processes):
        notes.append(f"Only the {MAX_HOLDERS} largest holders of each were compared.")
    return Comparison(ComparisonDetails(processes, depths, merged, outliers, notes))


def _size(process: Digest, fingerprint: str) -> int | None:
    """Return a holder's bytes in one process, or None if its digest is missing or was cut short."""
    if fingerprint in process.holders:
        return process.holders[fingerprint].nbytes
    return None if process.ceiling or process.bytes_by_device is None else 0


def _outliers(
    processes: list[Digest], holder: MergedHolder, is_peer: list[bool]
) -> Iterator[Outlier]:
    """Yield those of some peers in which a holder is well above its median size among them.

    An unknown size counts as the most that it can be.
    """
    pairs = compress(zip(processes, holder.sizes, strict=True), is_peer)
    sizes = [(process, size) for process, size in pairs if process.bytes_by_device is not None]
    if not sizes:
        return
    usual = median_low(process.ceiling if size is None else size for process, size in sizes)
    if holder.largest.is_temporary and not usual:  # the others were caught at another moment
        return
    for process, size in sizes:
        if size and size - usual >= max(MIN_EXCESS_BYTES, MIN_EXCESS_SHARE * usual):
            yield Outlier(process, holder.fingerprint, size - usual)
