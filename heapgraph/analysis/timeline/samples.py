"""Reduces a snapshot to a sample: the few numbers that a timeline needs of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from heapgraph._wording import PYTHON
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.objects import ObjectAttribution, under_large_roots
from heapgraph.analysis.holders.query import holders
from heapgraph.analysis.host.ledger import children_of, left_free, parts_of
from heapgraph.analysis.paths.running import is_inside_pass
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import HostFigure, Search, Trait
from heapgraph.graph.search import ids
from heapgraph.libraries.table import Role
from heapgraph.results.base import details_of
from heapgraph.results.holder import Holder, HolderList, total_bytes

MOST_HOLDERS = 64  # of storages, and as many of objects
LEAST_BYTES = 2**12
LEAST_LIBRARY_BYTES = 2**20  # of objects; an import makes hundreds of smaller rows
PILE_UP = 3  # times the free space that one snapshot leaves; many have left a little over 2


@dataclass(frozen=True)
class Sample:
    """Its fields are the keys of a digest, so each needs a default. Holders go by `key_of`."""

    created: float = 0.0
    limit: int = 0
    was_searched: bool = False
    parts: dict[str, int] = field(default_factory=dict)  # of resident memory
    in_children: int = 0  # their private memory
    left_free: int = 0  # the most free space that taking such snapshots leaves with malloc
    sizes: dict[str, int] = field(default_factory=dict)  # of the largest holders
    names: dict[str, str] = field(default_factory=dict)
    anchors: dict[str, list[str]] = field(default_factory=dict)  # see `_anchors`
    ceilings: dict[str, int] = field(default_factory=dict)  # the most that any other has, by kind
    temporaries: list[str] = field(default_factory=list)  # the holders in a pass that was running

    def lists_all(self, device: str) -> bool:
        """Whether a holder on this device that it lacks had next to nothing."""
        return not self.ceilings.get(PYTHON if device == PYTHON else "storages")


def key_of(holder: Holder) -> str:
    """Its fingerprint, after the device that it has the most on."""
    nbytes = holder.retained_bytes
    return f"{max(nbytes, key=nbytes.__getitem__)} {holder.fingerprint}"


def device_in(key: str) -> str:
    return key.rpartition(" ")[0]


def expression_in(name: str) -> str:
    """A holder's path, without the role that follows it in a sample's name for it."""
    expression, _, role = name.removesuffix(")").rpartition(" (")
    return expression if any(role == each.title for each in Role) and expression else name


def _anchors(graph: Graph, holder: Holder) -> list[str]:
    """The objects by which a holder can be recognised under another path.

    A running job is caught in another function each time, so one list may be `self.seen` in one
    snapshot and `dataset.seen` in the next.
    """
    path = details_of(holder.path)
    if entries := path.entries():
        found = [(entries.source.id, "")]
    else:
        last = path.steps()[1:][-1:]
        found = [(s.reference.source.id, "" if s.name[:1] == "[" else s.name) for s in last]
        found += [(path.end.id, "")] * (not graph.has_trait(path.end.id, Trait.TENSOR))
    return [
        f"{address:x} {graph.type_name(node)}{name} {holder.role}".rstrip()
        for node, name in found
        if (address := int(graph.addresses(ids(node))[0]))
    ]


def _listings(attribution: Attribution) -> Iterator[tuple[str, HolderList]]:
    yield "storages", holders(attribution)
    objects = ObjectAttribution(
        attribution, under_large_roots(attribution.heap, LEAST_BYTES, LEAST_LIBRARY_BYTES)
    )
    is_wanted = objects.is_users | (objects.sizes >= LEAST_LIBRARY_BYTES)
    yield PYTHON, objects.listing(is_wanted.nonzero()[0])


def _largest(listing: HolderList) -> Sequence[Holder]:
    return listing[: min(MOST_HOLDERS, int((details_of(listing).sizes >= LEAST_BYTES).sum()))]


def holders_by_key(attribution: Attribution) -> dict[str, Holder]:
    """The holders that a sample has."""
    return {key_of(each): each for _, found in _listings(attribution) for each in _largest(found)}


def sample_of(attribution: Attribution) -> Sample:
    heap, facts = attribution.heap, attribution.heap.graph.facts
    sample = Sample(
        created=facts.created,
        limit=facts.host.get(HostFigure.LIMIT, 0),
        was_searched=facts.search == Search.DONE,
        parts={str(name): nbytes for name, nbytes in parts_of(heap).items()},
        in_children=sum(child.private or 0 for child in children_of(heap)),
        left_free=PILE_UP * left_free(heap),
    )
    for kind, listing in _listings(attribution):
        for holder in _largest(listing):
            role = f" ({holder.role})" if holder.role else ""
            sample.sizes[key_of(holder)] = total_bytes(holder)
            sample.names[key_of(holder)] = details_of(holder.path).expression() + role
            sample.anchors[key_of(holder)] = _anchors(heap.graph, holder)
            if is_inside_pass(heap, holder.path.root.id):
                sample.temporaries.append(key_of(holder))
        rest = details_of(listing).sizes[MOST_HOLDERS:]
        if len(rest) and rest[0] >= LEAST_BYTES:
            sample.ceilings[kind] = int(rest[0])
    return sample
