"""Reduces a snapshot to a sample, and follows each holder from sample to sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from heapgraph._wording import PYTHON
from heapgraph.analysis.gpu.causes import count_of
from heapgraph.analysis.gpu.ledger import ledgers
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.listing import holders
from heapgraph.analysis.holders.objects import ObjectAttribution, shared_entries, under_large_roots
from heapgraph.analysis.host.causes import copied_dataset
from heapgraph.analysis.host.ledger import bytes_in_children, children_of, left_free, parts_of
from heapgraph.analysis.index.heap import VERDICTS, Heap
from heapgraph.analysis.paths.running import is_inside_pass
from heapgraph.analysis.timeline.bounds import bound_of
from heapgraph.graph.arrays import Graph
from heapgraph.graph.gpu_record import GpuCount
from heapgraph.graph.schema import WEIGHED, Array, HostFigure, Trait
from heapgraph.graph.search import ids
from heapgraph.results.base import details_of
from heapgraph.results.holder import Holder, HolderList, total_bytes
from heapgraph.results.nodes import Syntax
from heapgraph.results.timeline import Point
from heapgraph.results.verdict import Verdict

MAX_HOLDERS = 64  # of storages, and as many of objects
MIN_BYTES = 2**12
MIN_LIBRARY_BYTES = 2**20  # of objects; an import makes hundreds of smaller rows
PILE_UP = 3  # times the free space that one snapshot leaves; many have left a little over 2


@dataclass(frozen=True)
class Sample:
    """What a timeline needs of one snapshot. Its dicts of holders are keyed by `key_of`.

    The fields are the keys of a saved digest, so each needs a default.
    """

    created: float = 0.0
    limit: int = 0
    was_searched: bool = False
    parts: dict[str, int] = field(default_factory=dict)  # of resident memory
    in_children: int = 0  # their private memory
    has_saving_children: bool = False  # so that figure is too low
    children: dict[str, int] = field(default_factory=dict)  # the resident memory of each, by pid
    copied: int = 0  # by a forked worker, of the job's container of which it has copied most
    left_free: int = 0  # the most free space that taking such snapshots leaves with malloc
    sizes: dict[str, int] = field(default_factory=dict)  # of the largest holders
    names: dict[str, str] = field(default_factory=dict)  # as printed: the path, and the role
    anchors: dict[str, list[str]] = field(default_factory=dict)  # see `_anchors`
    ceilings: dict[str, int] = field(default_factory=dict)  # the most that any other has, by kind
    temporaries: list[str] = field(default_factory=list)  # the holders in a pass that was running
    devices: dict[str, str] = field(default_factory=dict)  # where each has the most bytes
    roles: dict[str, str] = field(default_factory=dict)  # of those that have one
    expressions: dict[str, str] = field(default_factory=dict)  # the bare paths of the same
    counts: dict[str, int] = field(default_factory=dict)  # of each one's entries or graphs
    lengths: dict[str, int] = field(default_factory=dict)  # of the bounded container, if in one
    garbage: int = 0  # the bytes of the storages that only collectable cycles hold
    has_failed: bool = False  # it was taken at an out-of-memory error
    gpus: dict[str, dict[str, int]] = field(default_factory=dict)  # the parts of each
    unread_gpu_sources: list[str] = field(default_factory=list)
    gpu_free: dict[str, int] = field(default_factory=dict)  # by the driver, if it has answered
    plans: dict[str, int] = field(default_factory=dict)  # how many cuFFT has on each

    def lists_all(self, device: str) -> bool:
        """Tell whether the sample lists every holder on a device that has more than a trifle."""
        return not self.ceilings.get(PYTHON if device == PYTHON else "storages")


def _main_device(holder: Holder) -> str:
    return max(holder.retained_bytes, key=holder.retained_bytes.__getitem__)


def key_of(holder: Holder) -> str:
    """Return the key of a holder in a sample: its main device and its fingerprint."""
    return f"{_main_device(holder)} {holder.fingerprint}"


def _anchors(graph: Graph, holder: Holder) -> list[str]:
    """Identify the objects, by address and type, by which a holder is recognised under a new path.

    A running job is caught in another function each time, so one list may be `self.seen` in one
    snapshot and `dataset.seen` in the next.
    """
    path = details_of(holder.path)
    if entries := path.entries():
        found = [(entries.source.id, "")]
    else:
        last = path.steps()[1:][-1:]
        found = [
            (s.reference.source.id, "" if s.syntax is Syntax.SUBSCRIPT else s.name) for s in last
        ]
        if not graph.has_trait(path.end.id, Trait.TENSOR):
            found.append((path.end.id, ""))
    return [
        f"{address:x} {graph.type_name(node)}{name} {holder.role}".rstrip()
        for node, name in found
        if (address := int(graph.addresses(ids(node))[0]))
    ]


def _listings(attribution: Attribution) -> Iterator[tuple[str, HolderList]]:
    """Yield the list of the storages' holders, and that of the notable Python objects' holders."""
    yield "storages", holders(attribution)
    nodes = under_large_roots(attribution.heap, MIN_BYTES, MIN_LIBRARY_BYTES)
    objects = ObjectAttribution(attribution, nodes)
    is_wanted = objects.is_users | (objects.sizes >= MIN_LIBRARY_BYTES)
    yield PYTHON, objects.listing(is_wanted.nonzero()[0])


def _largest(listing: HolderList) -> Sequence[Holder]:
    """Keep the first MAX_HOLDERS holders, without those under MIN_BYTES."""
    return listing[: min(MAX_HOLDERS, int((details_of(listing).sizes >= MIN_BYTES).sum()))]


def holders_by_key(attribution: Attribution) -> dict[str, Holder]:
    """Map the key of each holder that a snapshot's sample lists to that holder."""
    return {key_of(each): each for _, found in _listings(attribution) for each in _largest(found)}


def garbage_storages(heap: Heap, device: str | None = None) -> Array:
    """Return the storages that the next collection would free."""
    storages = heap.memory.storages(device)
    found: Array = storages[heap.verdicts(storages) == VERDICTS.index(Verdict.GARBAGE)]
    return found


def _copied_from_parent(attribution: Attribution) -> int:
    is_known = HostFigure.COPIED_FROM_PARENT in attribution.heap.graph.facts.host
    found = copied_dataset(attribution) if is_known else None
    return 0 if found is None else found.nbytes


def sample_of(attribution: Attribution) -> Sample:
    """Reduce a snapshot to its largest holders and the parts of its resident memory."""
    heap, facts = attribution.heap, attribution.heap.graph.facts
    sample = Sample(
        created=facts.created,
        limit=facts.host.get(HostFigure.LIMIT, 0),
        was_searched=facts.search in WEIGHED,
        parts={str(name): nbytes for name, nbytes in parts_of(heap).items()},
        in_children=bytes_in_children(heap),
        has_saving_children=HostFigure.SAVING_CHILDREN in facts.host,
        children={str(child.pid): child.resident for child in children_of(heap)},
        copied=_copied_from_parent(attribution),
        has_failed=bool(facts.failed_requests),
        gpus=ledgers(heap.graph),
        unread_gpu_sources=facts.unread_gpu_sources,
        gpu_free={each.device: max(each.free, 0) for each in facts.gpus},
        plans={name: count_of(heap.graph, name, GpuCount.PLANS) for name in facts.gpu_counts},
        left_free=PILE_UP * left_free(heap),
        garbage=int(heap.memory.nbytes(garbage_storages(heap)).sum()),
    )
    for kind, listing in _listings(attribution):
        for holder in _largest(listing):
            key, path = key_of(holder), details_of(holder.path).expression()
            sample.sizes[key], sample.devices[key] = total_bytes(holder), _main_device(holder)
            sample.names[key] = f"{path} ({holder.role})" if holder.role else path
            sample.anchors[key] = _anchors(heap.graph, holder)
            sample.counts[key] = shared_entries(heap, holder) or holder.count
            if (bound := bound_of(heap, holder)) is not None:
                sample.lengths[key] = bound.length
            if holder.role:
                sample.roles[key], sample.expressions[key] = holder.role, path
            if is_inside_pass(heap, holder.path.root.id):
                sample.temporaries.append(key)
        rest = details_of(listing).sizes[MAX_HOLDERS:]
        if len(rest) and rest[0] >= MIN_BYTES:
            sample.ceilings[kind] = int(rest[0])
    return sample


@dataclass(eq=False)
class HolderTrack:
    """One holder's sizes across samples. Its key and its name are the latest that it had."""

    device: str
    key: str = ""
    name: str = ""
    expression: str = ""  # its name without its role
    role: str = ""
    sizes: dict[int, int] = field(default_factory=dict)  # by the number of the sample
    counts: dict[int, int] = field(default_factory=dict)  # the same; older digests have none
    lengths: list[int] = field(default_factory=list)  # of its bounded container, if it has one

    def has_absorbed(self, gone: "HolderTrack", number: int) -> bool:
        """Tell whether this gained, in one sample, most of what a holder that then vanished had."""
        gained = self.sizes[number] - self.sizes.get(number - 1, 0)
        return 2 * gained > gone.sizes[number - 1]

    def absorb(self, gone: "HolderTrack") -> None:
        """Add another holder's past to this one's."""
        for number, nbytes in gone.sizes.items():
            self.sizes[number] = self.sizes.get(number, 0) + nbytes
        self.sizes = dict(sorted(self.sizes.items()))
        self.counts = dict(sorted((gone.counts | self.counts).items()))


def tracks_in(samples: Sequence[Sample]) -> list[HolderTrack]:
    """Follow each holder through the samples.

    A new path continues a holder of the sample before, if that is gone and shares an anchor. An old
    path does too if it has taken over its memory, as when the rows of a growing container merge.
    """
    tracks: list[HolderTrack] = []
    by_key: dict[str, HolderTrack] = {}
    by_anchor: dict[tuple[str, str], HolderTrack] = {}
    earlier: list[tuple[tuple[str, str], str]] = []  # the anchors and keys of the sample before
    for number, sample in enumerate(samples):
        devices = {key: sample.devices.get(key, "") for key in sample.sizes}
        anchors = {key: [(devices[key], a) for a in sample.anchors.get(key, [])] for key in devices}
        for key in sorted(sample.sizes, key=lambda key: key not in by_key):
            if key not in by_key:
                before = filter(None, map(by_anchor.get, anchors[key]))
                track = next((each for each in before if number not in each.sizes), None)
                if track is None:
                    tracks.append(track := HolderTrack(devices[key]))
                by_key[key] = track
            track = by_key[key]
            if number not in track.sizes:  # the larger part comes first, and names it
                track.key, track.name = key, sample.names.get(key, "?")
                track.expression = sample.expressions.get(key, track.name)
                track.role = sample.roles.get(key, "")
            track.sizes[number] = track.sizes.get(number, 0) + sample.sizes[key]
            if key in sample.counts:
                track.counts[number] = track.counts.get(number, 0) + sample.counts[key]
            if key in sample.lengths:
                track.lengths.append(sample.lengths[key])
        by_anchor = {anchor: by_key[key] for key in reversed(anchors) for anchor in anchors[key]}
        for anchor, key in earlier:
            gone, heir = by_key[key], by_anchor.get(anchor)
            if heir and number not in gone.sizes and heir.has_absorbed(gone, number):
                heir.absorb(gone)
                tracks.remove(gone)
                by_key = {name: heir if each is gone else each for name, each in by_key.items()}
        earlier = [(anchor, key) for key in anchors for anchor in anchors[key]]
    return tracks


def points_of(track: HolderTrack, samples: Sequence[Sample]) -> list[Point]:
    """Return a holder's size over time, skipping the samples whose truncated list omits it."""
    return [
        Point(sample.created, track.sizes.get(number, 0))
        for number, sample in enumerate(samples)
        if number in track.sizes or sample.lists_all(track.device)
    ]
