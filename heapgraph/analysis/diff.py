"""Answers "what grew between two snapshots?"."""

from collections import Counter
from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from heapgraph.analysis import shapes
from heapgraph.analysis.holders import Holder, Places, table
from heapgraph.analysis.newcomers import Newcomers
from heapgraph.analysis.paths import RetainingPath
from heapgraph.analysis.results import Listing, Result
from heapgraph.analysis.text import PYTHON, columns, counted, format_size, printable
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import positions_in

MOST_TYPES = 8
FEWEST_OBJECTS = 4  # for growth outside a container to be worth a row


def _signed(nbytes: int) -> str:
    return f"{'+' * (nbytes > 0)}{format_size(nbytes)}"


def _minus(later: dict[str, int], earlier: dict[str, int]) -> dict[str, int]:
    change = {name: later.get(name, 0) - earlier.get(name, 0) for name in later | earlier}
    return {name: amount for name, amount in change.items() if amount}


class Growth(Holder):
    """A holder whose `count` and `retained_bytes` are what it has gained."""

    def _details(self) -> str:
        return super()._details() if self.count else "no more entries, but larger"


def _members(places: Places) -> dict[int, Array]:
    order, bounds = shapes.groups(places.fingerprints)
    return {
        int(places.fingerprints[part[0]]): part
        for part in np.split(order, bounds[1:-1])
        if len(part)
    }


def _common(later: Places, earlier: Places) -> tuple[Array, Array]:
    """The storages with the same address and size in both: their positions in each."""
    now, then = (p.heap.storage_rows(p.storages) for p in (later, earlier))
    keys, old_keys = (shapes.combined(rows[:, 1], rows[:, 2]) for rows in (now, then))
    order = np.argsort(old_keys)
    at = positions_in(old_keys[order], keys)
    return np.flatnonzero(at >= 0), order[at[at >= 0]]


def _moved_bytes(
    later: Places, earlier: Places, new: Array, old: Array
) -> Counter[tuple[int, int, str]]:
    """The bytes of storages that both have, under another holder: by from, to and device."""
    now = later.heap.storage_rows(later.storages)
    differ = later.fingerprints[new] != earlier.fingerprints[old]
    moved: Counter[tuple[int, int, str]] = Counter()
    for a, b in zip(old[differ].tolist(), new[differ].tolist(), strict=True):
        device = later.heap.graph.facts.devices[now[b, 0]]
        moved[int(earlier.fingerprints[a]), int(later.fingerprints[b]), device] += int(now[b, 2])
    return moved


def _grown_memory(later: Places, earlier: Places) -> list[Holder]:
    """Net growth, so that a tensor which is replaced, or only gains a name, does not count."""
    now, then = _members(later), _members(earlier)
    none = np.empty(0, int)
    change = {
        key: _minus(
            later.heap.bytes_of(later.storages[now.get(key, none)]),
            earlier.heap.bytes_of(earlier.storages[then.get(key, none)]),
        )
        for key in now | then
    }
    kept, were = _common(later, earlier)
    for (source, target, device), nbytes in _moved_bytes(later, earlier, kept, were).items():
        cancelled = min(nbytes, -change[source].get(device, 0), change[target].get(device, 0))
        if cancelled > 0:
            change[source][device] += cancelled
            change[target][device] -= cancelled

    grown: list[Holder] = []
    is_new = np.ones(len(later.storages), bool)
    is_new[kept] = False
    for key, members in now.items():
        if gain := {device: nbytes for device, nbytes in change[key].items() if nbytes > 0}:
            # The path shown leads to something that was added.
            holder = later.holder(members[is_new[members]] if is_new[members].any() else members)
            added = later.count(members) - (earlier.count(then[key]) if key in then else 0)
            grown.append(
                Growth(
                    holder.path, max(added, 0), gain, key, holder.role, holder._storages, _unshared
                )
            )
    return grown


def _unshared() -> tuple[dict[str, int], None]:
    return {}, None


def _grown_objects(new: Newcomers, gone: Newcomers, memory_grew: bool) -> list[Holder]:
    """Tensors are left to the rows of memory, unless they bring none, as views of one do."""
    heap, before = new.heap, gone.by_place()
    # Without any more of them, tensors have only come to be reached by another way.
    more_tensors = not memory_grew and new.array_count > gone.array_count
    grown: list[Holder] = []
    for key, place in new.by_place().items():
        if place.has_arrays and not (more_tensors and place.is_entry):
            continue
        old = before.get(key)
        count = len(place.heads) - (len(old.heads) if old else 0)
        objects = place.objects - (old.objects if old else 0)
        nbytes = place.nbytes - (old.nbytes if old else 0)
        if nbytes > 0 and ((count > 0 and place.is_entry) or objects >= FEWEST_OBJECTS):
            root, edges = heap.way_to(int(place.heads[0]))
            sibling = heap.way_to(int(place.heads[-1]))[1]
            path = RetainingPath(heap, root, edges, count=len(place.heads), sibling=sibling)
            grown.append(
                Growth(path, max(count, 0), {PYTHON: nbytes}, key, "", edges[:0], _unshared)
            )
    return grown


class Diff(Result):
    """What changed from an earlier snapshot to a later one."""

    grown: Sequence[Holder]  # each one's `count` and `retained_bytes` are its growth
    bytes_by_device: dict[str, int]
    counts_by_type: dict[str, int]
    notes: list[str]  # what could not be seen, or casts doubt on the comparison

    def __init__(self, later: Places, earlier: Places, host: Set[str] = frozenset()) -> None:
        new = Newcomers(later.heap, earlier.heap, host)
        gone = Newcomers(earlier.heap, later.heap, host)
        grown = _grown_memory(later, earlier)
        grown += _grown_objects(new, gone, bool(grown))
        grown.sort(key=lambda h: (PYTHON in h.retained_bytes, -sum(h.retained_bytes.values())))
        sizes = np.array([sum(holder.retained_bytes.values()) for holder in grown], np.int64)
        self.grown = Listing(
            len(grown), grown.__getitem__, "holder", lambda holders: table(holders, sizes, "+")
        )
        self.bytes_by_device = _minus(*(p.heap.bytes_of(p.storages) for p in (later, earlier)))
        counts = _minus(new.counts_by_type(), gone.counts_by_type())
        self.counts_by_type = dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
        facts, old_facts = later.heap.graph.facts, earlier.heap.graph.facts
        self.notes = [
            printable(note, 1000) for note in dict.fromkeys(facts.notes + old_facts.notes)
        ]
        if facts.pid != old_facts.pid:
            self.notes.append("These snapshots are of different processes.")
        elif facts.created < old_facts.created:
            self.notes.append("The snapshots are in reverse order, so what shrank shows as grown.")

    def _headline(self) -> str:
        changes = [f"{_signed(n)} on {printable(d)}" for d, n in self.bytes_by_device.items()]
        return ", ".join(changes) or "No change in tensor memory"

    def __str__(self) -> str:
        lines = [self._headline()]
        if self.grown:
            lines += ["", "Grown", str(self.grown)]
        if self.counts_by_type:
            largest = sorted(self.counts_by_type.items(), key=lambda item: -abs(item[1]))
            rows = [(f"{change:+,}", name) for name, change in largest[:MOST_TYPES]]
            if len(largest) > MOST_TYPES:
                rows.append(("", f"... and {counted(len(largest) - MOST_TYPES, 'more type')}"))
            lines += ["", "Instances", *columns(rows, right=[0], indent=2)]
        notes = [f"Note: {note}" for note in self.notes]
        return "\n".join(lines + [""] * bool(notes) + notes)

    def __repr__(self) -> str:
        return f"<Diff: {self._headline()}, {counted(len(self.grown), 'holder')} grew>"

    def to_dict(self) -> dict[str, Any]:
        return {
            "bytes_by_device": self.bytes_by_device,
            "grown": [holder.to_dict() for holder in self.grown],
            "counts_by_type": self.counts_by_type,
            "notes": self.notes,
        }
