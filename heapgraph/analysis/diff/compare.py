"""Compares two snapshots of one process."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from heapgraph._devices import device_matches
from heapgraph._wording import PYTHON
from heapgraph.analysis.diff.bounded import held_only_so
from heapgraph.analysis.diff.comparable import left_out_notes, unseen_by
from heapgraph.analysis.diff.new_objects import LEAST_BYTES, NewObjects, ObjectGroup
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.query import make_holder
from heapgraph.analysis.holders.sharing import object_sharing, sharing
from heapgraph.analysis.host.query import resident_change
from heapgraph.analysis.index import fingerprints
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.paths.blind_spots import capture_notes
from heapgraph.analysis.paths.path import Path, path_for_all
from heapgraph.graph.schema import Array
from heapgraph.graph.search import ids
from heapgraph.graph.sets import combined, group_sums, groups, positions_in
from heapgraph.libraries.table import Role
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.diff import Diff, DiffDetails
from heapgraph.results.holder import Holder, HolderList, Sharing, total_bytes

LEAST_BYTES_BESIDE = (
    2**20
)  # for objects or autograd nodes to get a row beside those of tensor memory
SIDES: tuple[Literal["left"], Literal["right"]] = ("left", "right")
FEWEST_OBJECTS = 4  # for growth outside a container to be worth a row


class Row(NamedTuple):
    """A holder that grew. Few of many are ever shown, so it is made when it is asked for."""

    nbytes: int
    holder: Lazy[Holder]


def _row(holder: Holder) -> Row:
    return Row(total_bytes(holder), Lazy(lambda: holder))


def diff(
    later: Attribution, earlier: Attribution, *, in_shell: bool = False, for_check: bool = False
) -> Diff:
    """What grew. `in_shell` leaves out what a notebook's kernel has made in the meantime.

    `for_check` leaves out what a library bounds, or a test runner records.
    """
    added, lacking = unseen_by(later.heap, earlier.heap), unseen_by(earlier.heap, later.heap)
    notes = left_out_notes(later.heap, added, "later") + left_out_notes(
        earlier.heap, lacking, "earlier"
    )
    if for_check:
        added = np.concatenate([added, held_only_so(later.heap)])
        lacking = np.concatenate([lacking, held_only_so(earlier.heap)])
    whole, later, earlier = later, later.without(added), earlier.without(lacking)
    new = NewObjects(later.heap, earlier.heap, added, in_shell)
    gone = NewObjects(earlier.heap, later.heap, lacking, in_shell)
    grown = _grown_memory(later, earlier)
    objects = _grown_objects(later, new, gone, bool(grown))
    objects += [
        _grown_in_place(later, *each) for each in new.grown_in_place(earlier.heap, in_shell)
    ]
    grown = sorted(grown, key=lambda row: -row.nbytes)
    grown += map(_row, sorted(objects, key=lambda holder: -total_bytes(holder)))
    now, then = (each.heap.memory.bytes_of(each.storages) for each in (later, earlier))
    counts = _minus(new.counts_by_type(), gone.counts_by_type())
    resident = resident_change(whole, earlier.heap, new.weights - gone.weights)
    return Diff(
        grown=_growth_list(grown),
        bytes_by_device=_minus(now, then),
        counts_by_type=dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))),
        notes=_notes(later.heap, earlier.heap) + notes,
        _details_=DiffDetails(resident, new.nbytes - gone.nbytes + int(new.size_changes.sum())),
    )


def on_device(change: Diff, device: str | None) -> Diff:
    """A diff with only the growth on one device."""
    if device is None:
        return change

    def here(by_device: dict[str, int]) -> dict[str, int]:
        return {name: n for name, n in by_device.items() if device_matches(name, device)}

    grown = [replace(holder, retained_bytes=here(holder.retained_bytes)) for holder in change.grown]
    rows = [_row(holder) for holder in grown if holder.retained_bytes]
    totals = here(change.bytes_by_device)
    if device == PYTHON:
        totals = {PYTHON: details_of(change).object_bytes}
    change = replace(change, grown=_growth_list(rows), bytes_by_device=totals)
    is_host = device == PYTHON or device_matches("cpu", device)
    return (
        change if is_host else replace(change, _details_=replace(details_of(change), resident=None))
    )


def _growth_list(rows: list[Row]) -> HolderList:
    sizes = np.array([row.nbytes for row in rows], np.int64)
    return HolderList(sizes, lambda at: rows[at].holder(), is_growth=True)


def _notes(later: Heap, earlier: Heap) -> list[str]:
    notes = capture_notes(later, earlier)
    if later.graph.facts.pid != earlier.graph.facts.pid:
        notes.append("These snapshots are of different processes.")
    elif later.graph.facts.created < earlier.graph.facts.created:
        notes.append("The snapshots are in reverse order, so what shrank shows as grown.")
    return notes


def _minus(later: dict[str, int], earlier: dict[str, int]) -> dict[str, int]:
    change = {name: later.get(name, 0) - earlier.get(name, 0) for name in later | earlier}
    return {name: amount for name, amount in change.items() if amount}


def _bytes_by_holder(attribution: Attribution) -> Counter[tuple[int, str]]:
    """By fingerprint and device."""
    memory, storages, keys = attribution.heap.memory, attribution.storages, attribution.fingerprints
    numbers, devices = memory.device_numbers(storages), attribution.heap.graph.facts.devices
    order, bounds = groups(combined(keys, numbers))
    firsts, sums = order[bounds[:-1]], group_sums(memory.nbytes(storages[order]), bounds)
    names = zip(
        keys[firsts].tolist(), map(devices.__getitem__, numbers[firsts].tolist()), strict=True
    )
    return Counter(dict(zip(names, sums.tolist(), strict=True)))


def _member_finder(attribution: Attribution) -> Callable[[int], Array]:
    """Gives the members of the holder with a fingerprint."""
    order = np.argsort(attribution.fingerprints, kind="stable")
    keys = attribution.fingerprints[order]
    return lambda key: order[slice(*(keys.searchsorted(np.uint64(key), s) for s in SIDES))]


def _in_both(later: Attribution, earlier: Attribution) -> tuple[Array, Array]:
    """The storages with the same address and size in both snapshots: their positions in each."""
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
    """The bytes of the storages that changed holders: by old holder, new holder and device."""
    memory, differ = later.heap.memory, later.fingerprints[new] != earlier.fingerprints[old]
    storages, devices = later.storages[new[differ]], later.heap.graph.facts.devices
    moved: Counter[tuple[int, int, str]] = Counter()
    for source, target, device, nbytes in zip(
        earlier.fingerprints[old[differ]].tolist(),
        later.fingerprints[new[differ]].tolist(),
        memory.device_numbers(storages).tolist(),
        memory.nbytes(storages).tolist(),
        strict=True,
    ):
        moved[source, target, devices[device]] += nbytes
    return moved


def _grown_memory(later: Attribution, earlier: Attribution) -> list[Row]:
    """The holders with a net gain. A tensor that is replaced, or only gains a name, is none."""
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
    now, then = _member_finder(later), _member_finder(earlier)
    # The earlier heap is not kept for the rows that are made later.
    counts = {key: earlier.count(then(key)) for key in gains.keys() & earlier.fingerprints.tolist()}

    def holder(key: int) -> Holder:
        members, gain = now(key), gains[key]
        # The path shown leads to something that was added.
        shown = members[is_new[members]] if is_new[members].any() else members
        return make_holder(
            later.heap,
            later.path(later.heads[shown]),
            count=max(later.count(members) - counts.get(key, 0), 0),
            nbytes=gain,
            fingerprint=key,
            role=Role(later.roles[shown].max()),
            storages=later.storages[shown],
            shared=Lazy(partial(_shared_part, partial(sharing, later, shown), gain)),
        )

    return [Row(sum(gain.values()), Lazy(partial(holder, key))) for key, gain in gains.items()]


def _shared_part(find: Callable[[], Sharing], gain: dict[str, int]) -> Sharing:
    """What a holder shares of what it has newly got. Its net gain may be less than that."""
    found = find()
    return replace(found, nbytes={d: min(n, gain[d]) for d, n in found.nbytes.items() if d in gain})


def _grown_in_place(later: Attribution, node: int, nbytes: int) -> Holder:
    path = Path(*later.heap.path_to(node))
    return make_holder(
        later.heap,
        path,
        count=0,
        nbytes={PYTHON: nbytes},
        fingerprint=fingerprints.of_path(later.heap, path.root, path.edges),
        role=Role.PLAIN,
        storages=ids(),
        objects=ids(node),
    )


def _grown_graph(
    heap: Heap, key: int, group: ObjectGroup, old: ObjectGroup | None, memory_grew: bool
) -> Holder | None:
    """A row for the host memory of autograd nodes, which stay after backward() with no tensors."""
    count = len(group.functions) - (len(old.functions) if old else 0)
    nbytes = group.nbytes - (old.nbytes if old else 0)
    if count < FEWEST_OBJECTS or nbytes < (LEAST_BYTES_BESIDE if memory_grew else 1):
        return None
    root, edges = heap.path_to(int(group.functions[0]))
    _, sibling = heap.path_to(int(group.heads[-1]))
    holder = make_holder(
        heap,
        Path(
            root, edges, count=len(group.heads), sibling=sibling if len(group.heads) > 1 else None
        ),
        count=count,
        nbytes={PYTHON: nbytes},
        fingerprint=key,
        role=Role.PLAIN,
        storages=ids(),
        objects=group.heads,
    )
    return replace(holder, _details_=replace(details_of(holder), unit="autograd node"))


def _grown_objects(
    later: Attribution, new: NewObjects, gone: NewObjects, memory_grew: bool
) -> list[Holder]:
    """The holders that gained Python objects.

    Tensors are left to the rows of memory, unless they bring none, as views of one do, or come
    with large objects.
    """
    # Without any more of them, tensors have only come to be reached by another path.
    more_tensors = not memory_grew and new.array_count > gone.array_count
    heap, grown = new.heap, []
    found = new.by_fingerprint(0 if more_tensors else LEAST_BYTES_BESIDE)
    before = gone.by_fingerprint(wanted=np.array(list(found), np.uint64))
    for key, group in found.items():
        old = before.get(key)
        if new.function_count > gone.function_count and (
            row := _grown_graph(heap, key, group, old, memory_grew)
        ):
            grown.append(row)
            continue
        is_heavy = group.plain_bytes - (old.plain_bytes if old else 0) >= LEAST_BYTES_BESIDE
        if group.has_arrays and not is_heavy and not (more_tensors and group.is_entry):
            continue
        count = len(group.heads) - (len(old.heads) if old else 0)
        objects = group.objects - (old.objects if old else 0)
        nbytes = group.nbytes - (old.nbytes if old else 0)
        is_much = objects >= FEWEST_OBJECTS or nbytes >= LEAST_BYTES
        if nbytes > 0 and ((count > 0 and group.is_entry) or is_much):
            shared = partial(object_sharing, later, group.nodes, group.scopes)
            holder = make_holder(
                heap,
                path_for_all(heap, group.heads, heap.via),
                count=max(count, 0),
                nbytes={PYTHON: nbytes},
                fingerprint=key,
                role=Role.PLAIN,
                storages=ids(),
                objects=group.heads,
                shared=Lazy(partial(_shared_part, shared, {PYTHON: nbytes})),
            )
            grown.append(holder)
    return grown
