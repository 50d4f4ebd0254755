"""Compares two snapshots of one process."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from heapgraph._devices import device_matches
from heapgraph._wording import PYTHON
from heapgraph.analysis.diff.comparable import left_out_notes, unseen_by
from heapgraph.analysis.diff.native import OtherGrowth, leading_native_growth
from heapgraph.analysis.diff.new_objects import NewObjects
from heapgraph.analysis.diff.noise import Purpose, held_only_by_bounded
from heapgraph.analysis.diff.object_rows import grown_objects, shared_part
from heapgraph.analysis.gpu.memory import gpu_changes
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.listing import make_holder
from heapgraph.analysis.holders.sharing import sharing
from heapgraph.analysis.host.resident import are_weighed_alike, resident_change
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.paths.blind_spots import capture_notes
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import combined, group_sums, groups, positions_in
from heapgraph.libraries.table import Role
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.diff import Diff, DiffDetails
from heapgraph.results.holder import Holder, HolderList, total_bytes

SIDES: tuple[Literal["left"], Literal["right"]] = ("left", "right")


class _GrownHolder(NamedTuple):
    """A holder that grew. Few of many are ever shown, so it is made when it is asked for."""

    nbytes: int
    holder: Lazy[Holder]


def _as_grown(holder: Holder) -> _GrownHolder:
    """Wrap a holder that is already built as a row of growth."""
    return _GrownHolder(total_bytes(holder), Lazy(lambda: holder))


def diff(
    later: Attribution, earlier: Attribution, *, in_shell: bool = False, for_check: bool = False
) -> Diff:
    """Find what grew between two snapshots. `in_shell` leaves out what a notebook's kernel made.

    `for_check` leaves out what a library bounds, or a test runner records.
    """
    added, lacking = unseen_by(later.heap, earlier.heap), unseen_by(earlier.heap, later.heap)
    notes = left_out_notes(later.heap, added, "later")
    notes += left_out_notes(earlier.heap, lacking, "earlier")
    if for_check:
        added = np.concatenate([added, held_only_by_bounded(later.heap)])
        lacking = np.concatenate([lacking, held_only_by_bounded(earlier.heap)])
    whole, later, earlier = later, later.without(added), earlier.without(lacking)
    purpose = Purpose(in_shell, for_check)
    new = NewObjects(later.heap, earlier.heap, added, purpose)
    gone = NewObjects(earlier.heap, later.heap, lacking, purpose)
    grown = _grown_memory(later, earlier)
    objects = grown_objects(later, new, gone, bool(grown))
    grown += [_as_grown(row.holder) for row in objects]
    now, then = (each.heap.memory.bytes_of(each.storages) for each in (later, earlier))
    by_device = _minus(now, then)
    counts = _minus(new.counts_by_type(), gone.counts_by_type())
    weights = new.weights - gone.weights + new.resized_weights
    plain = new.nbytes - gone.nbytes + new.resized_bytes - weights
    in_rows = sum(row.weights for row in objects)
    if not are_weighed_alike(later.heap, earlier.heap):
        weights = in_rows  # which allow for the objects that were replaced
    others = OtherGrowth(sum(row.nbytes for row in grown) - in_rows, plain, sum(by_device.values()))
    native = leading_native_growth(later.heap, earlier.heap, objects, others)
    grown.sort(key=lambda row: -row.nbytes)
    is_ownerless = native is not None and (native.row is None or 2 * weights < native.nbytes)
    resident = resident_change(whole, earlier.heap, plain, weights, is_native_leading=is_ownerless)
    gpus = gpu_changes(later.heap.graph, earlier.heap.graph)
    return Diff(
        grown=_as_holder_list(grown),
        bytes_by_device=by_device,
        counts_by_type=dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))),
        notes=_notes(later.heap, earlier.heap) + notes,
        _details_=DiffDetails(resident, plain + weights, native, gpus),
    )


def on_device(change: Diff, device: str | None) -> Diff:
    """Narrow a diff to the growth on one device."""
    if device is None:
        return change

    def here(by_device: dict[str, int]) -> dict[str, int]:
        return {name: n for name, n in by_device.items() if device_matches(name, device)}

    grown = [replace(holder, retained_bytes=here(holder.retained_bytes)) for holder in change.grown]
    rows = [_as_grown(holder) for holder in grown if holder.retained_bytes]
    totals = here(change.bytes_by_device)
    if device == PYTHON:
        totals = {PYTHON: details_of(change).object_bytes}
    gpus = [each for each in details_of(change).gpus if device_matches(each.device, device)]
    details = replace(details_of(change), gpus=gpus)
    if device != PYTHON and not device_matches("cpu", device):
        details = replace(details, resident=None, native=None)
    return replace(change, grown=_as_holder_list(rows), bytes_by_device=totals, _details_=details)


def _as_holder_list(rows: list[_GrownHolder]) -> HolderList:
    sizes = np.array([row.nbytes for row in rows], np.int64)
    return HolderList(sizes, lambda at: rows[at].holder(), is_growth=True)


def _notes(later: Heap, earlier: Heap) -> list[str]:
    """Collect the captures' notes, and warn of different processes or of reversed order."""
    notes = capture_notes(later, earlier)
    if later.graph.facts.pid != earlier.graph.facts.pid:
        notes.append("These snapshots are of different processes.")
    elif later.graph.facts.created < earlier.graph.facts.created:
        notes.append("The snapshots are in reverse order, so what shrank shows as grown.")
    return notes


def _minus(later: dict[str, int], earlier: dict[str, int]) -> dict[str, int]:
    """Subtract one dict of counts from another, leaving out the zeros."""
    change = {name: later.get(name, 0) - earlier.get(name, 0) for name in later | earlier}
    return {name: amount for name, amount in change.items() if amount}


def _bytes_by_holder(attribution: Attribution) -> Counter[tuple[int, str]]:
    """Sum the storages' bytes by (holder's fingerprint, device)."""
    memory, storages, keys = attribution.heap.memory, attribution.storages, attribution.fingerprints
    numbers, devices = memory.device_numbers(storages), attribution.heap.graph.facts.devices
    order, bounds = groups(combined(keys, numbers))
    firsts, sums = order[bounds[:-1]], group_sums(memory.nbytes(storages[order]), bounds)
    names = zip(keys[firsts].tolist(), [devices[n] for n in numbers[firsts].tolist()], strict=True)
    return Counter(dict(zip(names, sums.tolist(), strict=True)))


def _member_finder(attribution: Attribution) -> Callable[[int], Array]:
    """Return a function that maps a holder's fingerprint to the indices of its storages."""
    order = np.argsort(attribution.fingerprints, kind="stable")
    keys = attribution.fingerprints[order]
    return lambda key: order[slice(*(keys.searchsorted(np.uint64(key), s) for s in SIDES))]


def _in_both(later: Attribution, earlier: Attribution) -> tuple[Array, Array]:
    """Find the storages with the same address and size in both snapshots, as indices into each."""
    keys, old_keys = (
        combined(each.heap.memory.addresses(each.storages), each.heap.memory.extents(each.storages))
        for each in (later, earlier)
    )
    order = np.argsort(old_keys)
    at = positions_in(old_keys[order], keys)
    return np.flatnonzero(at >= 0), order[at[at >= 0]]


def _moved_bytes(
    later: Attribution, earlier: Attribution, new: Array, old: Array
) -> Counter[tuple[int, int, str]]:
    """Sum the bytes of the storages that changed holders, by (old holder, new holder, device)."""
    memory, differ = later.heap.memory, later.fingerprints[new] != earlier.fingerprints[old]
    storages, names = later.storages[new[differ]], later.heap.graph.facts.devices
    holders = earlier.fingerprints[old[differ]].tolist(), later.fingerprints[new[differ]].tolist()
    columns = *holders, memory.device_numbers(storages).tolist(), memory.nbytes(storages).tolist()
    moved: Counter[tuple[int, int, str]] = Counter()
    for source, target, device, nbytes in zip(*columns, strict=True):
        moved[source, target, names[device]] += nbytes
    return moved


def _grown_memory(later: Attribution, earlier: Attribution) -> list[_GrownHolder]:
    """List the holders with a net gain of storage. A replaced or renamed tensor is no gain."""
    change = _bytes_by_holder(later)
    change.subtract(_bytes_by_holder(earlier))
    kept, were = _in_both(later, earlier)
    for (source, target, device), nbytes in _moved_bytes(later, earlier, kept, were).items():
        cancelled = min(nbytes, -change[source, device], change[target, device])
        if cancelled > 0:
            change[source, device] += cancelled
            change[target, device] -= cancelled
    gains: dict[int, dict[str, int]] = {}
    for (key, device), nbytes in sorted((+change).items()):
        gains.setdefault(key, {})[device] = nbytes

    is_new = np.ones(len(later.storages), bool)
    is_new[kept] = False
    has_moved = np.zeros(len(later.storages), bool)
    has_moved[kept] = later.fingerprints[kept] != earlier.fingerprints[were]
    now, then = _member_finder(later), _member_finder(earlier)
    # The earlier heap is not kept for the rows that are made later.
    counts = {key: earlier.count(then(key)) for key in gains.keys() & earlier.fingerprints.tolist()}

    def holder(key: int) -> Holder:
        """Build the `Holder` that shows the gain of the holder with this fingerprint."""
        members, gain = now(key), gains[key]
        # The path shown leads to something that was added.
        shown = members[is_new[members]]
        if later.heap.memory.nbytes(later.storages[shown]).sum() < sum(gain.values()):
            shown = members[is_new[members] | has_moved[members]]  # or has a freed one's address
        return make_holder(
            later.heap,
            later.path(later.heads[shown]),
            count=max(later.count(members) - counts.get(key, 0), 0),
            nbytes=gain,
            fingerprint=key,
            role=Role(later.roles[shown].max()),
            storages=later.storages[shown],
            shared=Lazy(partial(shared_part, partial(sharing, later, shown), gain)),
        )

    return [_GrownHolder(sum(gains[key].values()), Lazy(partial(holder, key))) for key in gains]
