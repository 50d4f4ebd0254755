"""The Snapshot: the one place where a capture, its questions and its files meet.

Each question imports its own code, so that a job which only takes snapshots never loads it.
"""

from __future__ import annotations

import gc
import warnings
import weakref
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from heapgraph import render  # noqa: F401  # which lets results print
from heapgraph._devices import device_in, normalise_device
from heapgraph._guard import Hidden, guarded
from heapgraph._wording import PYTHON, counted
from heapgraph.adapters.registry import readers
from heapgraph.capture.process import Capture, capture
from heapgraph.graph import file, packing
from heapgraph.graph.arrays import Graph
from heapgraph.graph.atomic import PathLike, replacing
from heapgraph.graph.errors import NotInSnapshotError
from heapgraph.graph.peak_record import PeakRecord
from heapgraph.graph.redact import redact as redacted
from heapgraph.graph.schema import TypeColumn
from heapgraph.graph.search import ids
from heapgraph.results.base import Lazy, Listing, Result, details_of
from heapgraph.system import _process
from heapgraph.system.introspect import builtin_attribute, is_a

if TYPE_CHECKING:
    import networkx as nx

    from heapgraph.analysis.holders.attribution import Attribution
    from heapgraph.analysis.index.heap import Heap
    from heapgraph.results.cycle import Cycle
    from heapgraph.results.diagnosis import Diagnosis
    from heapgraph.results.diff import Diff
    from heapgraph.results.fragmentation import Fragmentation
    from heapgraph.results.gpu import GpuMemory
    from heapgraph.results.holder import Holder
    from heapgraph.results.host import HostMemory
    from heapgraph.results.modules import ModuleMemory
    from heapgraph.results.nodes import Node, Storage
    from heapgraph.results.retention import Retention

MAY_BE_NEWER = (
    "This {} was not found where the snapshot saw one at its address. Either it has moved, or it "
    "is newer and this answer is about a dead object. Take a new snapshot."
)
MANY_MAY_BE_NEWER = (
    "{:,} of these objects were not found where the snapshot saw one at their address. Either they "
    "have moved, or they are newer and this answer is about dead objects. Take a new snapshot."
)


def _collections() -> list[int]:
    """Count the garbage collections that have run so far, by generation."""
    return [generation["collections"] for generation in gc.get_stats()]


def _referent(target: object) -> object:
    """Return the object of a weak reference, or else the target itself."""
    if not is_a(target, weakref.ref):
        return target
    reference: Any = target
    if (found := weakref.ref.__call__(reference)) is None:
        raise NotInSnapshotError("the weak reference is dead: its object has been freed")
    return found


class SnapshotDetails(Hidden):
    """A snapshot's graph, and the indexes over it, each built when a query first needs it."""

    def __init__(self, graph: Graph, live: Capture | None) -> None:
        self.graph = graph
        self.live = live  # what finds live objects in the graph; None if that came from a file
        self.collections = _collections()
        self._attribution: Attribution | None = None

    @cached_property
    def heap(self) -> Heap:
        from heapgraph.analysis.index.heap import Heap

        return Heap(self.graph)

    def attribution(self) -> Attribution:
        """Return the index that assigns each storage to a holder, building it on first use."""
        from heapgraph.analysis.holders.attribution import Attribution

        if self._attribution is None:
            self._attribution = Attribution(self.heap)
        return self._attribution


class Snapshot(Result):
    """The heap at one moment. It keeps no object alive. Made by `snapshot()` or `load()`."""

    def __init__(self, graph: Graph, live: Capture | None = None) -> None:
        self._graph, self._details_ = graph, SnapshotDetails(graph, live)
        self._peak: Lazy[PeakRecord] | None = None  # see `taken_at_peak`

    @property
    def graph(self) -> Graph:
        """The read-only arrays: `.indptr`, `.indices`, and the others of docs/file-format.md."""
        return self._graph

    @property
    def host(self) -> HostMemory | None:
        """Where the process's resident memory was; None for a file that has no record of it."""
        from heapgraph.analysis.host.resident import host_memory

        return host_memory(self._details_.attribution())

    @property
    def gpus(self) -> Sequence[GpuMemory]:
        """Where the memory was on each GPU with a context of the process's, if that is known."""
        from heapgraph.analysis.gpu.memory import gpu_memories

        return gpu_memories(self._graph)

    @property
    def _heap(self) -> Heap:
        return self._details_.heap

    def _peak_records(self) -> list[PeakRecord]:
        return self._graph.facts.peaks if self._peak is None else [self._peak()]

    def _device(self, device: object) -> str | None:
        """Normalise a `device` argument, and warn if it can match no device."""
        return device_in(device, self._graph.facts.devices)

    def _node_id(self, target: object) -> int:
        """Return the node id of a live object, of a weak reference's referent, or of a `Node`."""
        from heapgraph.analysis.paths.nodes import belongs_to
        from heapgraph.capture.whereabouts import is_plainly_newer
        from heapgraph.results.nodes import Node

        if is_a(target, Node):
            assert isinstance(target, Node)
            if not belongs_to(target, self._heap):
                raise NotInSnapshotError(f"{target!r} is a node of another snapshot")
            return target.id
        if self._details_.live is None:
            raise NotInSnapshotError(
                "a loaded snapshot takes only its own nodes: pick one with at(), storages(), "
                "tensors() or find()"
            )
        target = _referent(target)
        node = self._details_.live.node_of(target)
        if node < 0 or not self._heap.visible[node] or is_plainly_newer(self._graph, target, node):
            kind = builtin_attribute(type(target), type, "__name__")
            raise NotInSnapshotError(
                f"this {kind} is not in the snapshot: it was made afterwards, or the collector "
                "does not track it and only native code held it"
            )
        return node

    def node(self, id: int) -> Node:
        """Return the node with this id. Ids are the same in a snapshot and in its file."""
        from heapgraph.analysis.paths.nodes import make_node

        if not 0 <= id < self._graph.node_count or not self._heap.visible[id]:
            raise NotInSnapshotError(f"the snapshot has no node with id {id}")
        return make_node(self._heap, id)

    def at(self, expression: str) -> Node:
        """Return the node at a path, written as answers print it: "__main__.trainer.history[3]".

        Of the entries that `[*]` stands for, it is the one that holds the most memory.
        """
        from heapgraph.analysis.holders.printed import nodes_printed_as
        from heapgraph.analysis.paths.nodes import make_node
        from heapgraph.analysis.retainers.targets import by_memory_held

        if not isinstance(expression, str):
            raise TypeError(f"at() takes a path as a string, not a {type(expression).__name__}")
        nodes = nodes_printed_as(self._details_.attribution, self._heap, expression)
        if len(nodes) > 1:
            nodes = by_memory_held(self._heap, nodes, None)
        return make_node(self._heap, int(nodes[0]))

    def _doubts(self, targets: Sequence[object], nodes: Sequence[int]) -> list[str]:
        """Write a note if some live targets may be newer than the nodes at their addresses."""
        from heapgraph.analysis.index.holding import telling_references
        from heapgraph.analysis.index.naming import type_name
        from heapgraph.capture.whereabouts import LiveHeap
        from heapgraph.results.nodes import Node
        from heapgraph.results.verdict import Verdict

        if (live := self._details_.live) is None:
            return []
        heap, names = self._heap, []
        whereabouts = LiveHeap(self._graph, heap.via, heap.sources)
        try:
            for target, node in zip(targets, nodes, strict=True):
                thing = _referent(target)
                if is_a(target, Node) or any(f.find(thing) is not None for f in live.finders):
                    continue
                is_collected = heap.verdict(node) == Verdict.GARBAGE and self._has_collected(target)
                edges = telling_references(heap, node)
                if is_collected or not whereabouts.is_in_place(thing, node, edges):
                    names.append(type_name(heap, node))
        finally:
            whereabouts.release()
        if len(names) > 1:
            return [MANY_MAY_BE_NEWER.format(len(names))]
        return [MAY_BE_NEWER.format(name) for name in names]

    def _has_collected(self, target: object) -> bool:
        """Tell whether a collection may have freed the garbage that was at a target's address.

        Garbage is mostly asked about by a weak reference. Then only a full collection counts.
        """
        pairs = zip(_collections(), self._details_.collections, strict=True)
        has_run = [now > then for now, then in pairs]
        return has_run[-1] if is_a(target, weakref.ref) else any(has_run)

    def _checked_ids(self, targets: Sequence[object]) -> list[int]:
        """Return the node ids of some targets, with a warning if any may be a newer object."""
        nodes = [self._node_id(target) for target in targets]
        for doubt in self._doubts(targets, nodes):
            warnings.warn(f"heapgraph: {doubt}", stacklevel=3)
        return nodes

    def retainers(self, target: object, *more: object) -> Retention:
        """Find what keeps the targets alive, and which references to drop to free them.

        Each target is a live object, a weak reference to one, or a node or a holder of this
        snapshot. For a tensor or an array, the answer is about its storage.
        """
        from heapgraph.analysis.paths.nodes import belongs_to
        from heapgraph.analysis.retainers.answer import with_notes
        from heapgraph.analysis.retainers.explain import retainers
        from heapgraph.analysis.retainers.rows import row_retainers
        from heapgraph.results.holder import Holder

        rows: list[Any] = [each for each in (target, *more) if is_a(each, Holder)]
        if foreign := [row for row in rows if not belongs_to(row.path.root, self._heap)]:
            raise NotInSnapshotError(f"{foreign[0]!r} is a holder of another snapshot")
        others = [each for each in (target, *more) if not is_a(each, Holder)]
        nodes = [self._node_id(each) for each in others]
        doubts = self._doubts(others, nodes)
        if rows:
            answer = row_retainers(self._heap, rows, ids(*nodes))
        else:
            answer = retainers(self._heap, ids(*nodes))
        return with_notes(answer, doubts) if doubts else answer

    def retained(self, target: object) -> dict[str, int]:
        """Return the bytes, by device, that are reachable only through the target."""
        dominance = self._details_.attribution().dominance
        nodes = dominance.retained_nodes(self._checked_ids([target])[0])
        return self._heap.memory.bytes_of(nodes, python=True)

    def storages(self, device: object = None) -> Sequence[Storage]:
        """List the buffers of tensors and arrays, each once, largest first."""
        from heapgraph.analysis.paths.nodes import storage_listing

        return storage_listing(self._heap, self._heap.memory.storages(self._device(device)))

    def tensors(self, device: object = None) -> Sequence[Node]:
        """List every tensor, largest first, including those that exist only in C++."""
        from heapgraph.analysis.paths.nodes import node_listing

        return node_listing(self._heap, self._heap.memory.tensors(self._device(device)), "tensor")

    def find(self, type_or_name: type | str) -> Sequence[Node]:
        """List the instances of exactly this type, or of types with this bare or dotted name."""
        from heapgraph.analysis.paths.nodes import node_listing

        graph = self._graph
        if isinstance(type_or_name, str):
            chosen = graph.types_named(type_or_name)
        elif isinstance(type_or_name, type):
            chosen = graph.types_named(f"{type_or_name.__module__}.{type_or_name.__qualname__}")
            if self._details_.live is not None:
                chosen = graph.types_named(type_or_name.__name__) | chosen
                chosen &= graph.types[:, TypeColumn.ADDRESS] == id(type_or_name)
        else:
            raise TypeError(f"find() takes a type or its name, not a {type(type_or_name).__name__}")
        nodes = graph.nodes_of_types(chosen)
        return node_listing(self._heap, nodes[self._heap.visible[nodes]], "object")

    def holders(self, device: object = None) -> Sequence[Holder]:
        """List the places that hold memory, largest first. They add up to the total.

        Pass the device "python" to list the holders of the Python objects themselves instead.
        """
        from heapgraph.analysis.holders.listing import holders
        from heapgraph.analysis.holders.objects import ObjectAttribution

        attribution = self._details_.attribution()
        if normalise_device(device) == PYTHON:
            return ObjectAttribution(attribution).listing()
        return holders(attribution, self._device(device))

    def by_module(self, device: object = None) -> Sequence[ModuleMemory]:
        """List each module's memory by role, in `named_modules()` order, largest model first."""
        from heapgraph.analysis.modules.by_module import by_module, shares_on

        return by_module(self._heap, shares_on(self._details_.attribution(), self._device(device)))

    def fragmentation(self, device: object = None) -> Sequence[Fragmentation]:
        """Describe each caching allocator's free memory, and who keeps it from being released."""
        from heapgraph.analysis.fragmentation.free_blocks import fragmentation

        return fragmentation(self._details_.attribution(), self._device(device))

    def cycles(self, device: object = None, *, include_all: bool = False) -> Sequence[Cycle]:
        """List the unreachable cycles that hold tensors; with `include_all`, the others too."""
        from heapgraph.analysis.cycles.listing import cycles

        return cycles(self._heap, self._device(device), include_all)

    def diff(self, earlier: Snapshot) -> Diff:
        """Find what has grown since an earlier snapshot of the same process."""
        from heapgraph.analysis.diff.compare import diff

        if not isinstance(earlier, Snapshot):
            raise TypeError(f"diff() takes a Snapshot, not a {type(earlier).__name__}; see load()")
        return diff(self._details_.attribution(), details_of(earlier).attribution())

    def to_networkx(self, target: object, max_nodes: int = 10_000) -> nx.MultiDiGraph[int]:
        """Return a graph of the paths to the target, and of its nearest referrers.

        The target may also be a list of nodes. At most `max_nodes` nodes are included.
        """
        from heapgraph.export.networkx import to_networkx
        from heapgraph.results.nodes import Node

        if max_nodes < 1:
            raise ValueError(f"max_nodes must be at least 1, not {max_nodes}")
        many: Any = target
        is_many = type(target) is Listing or (type(target) in (list, tuple) and len(many) > 0)
        is_many = is_many and all(is_a(item, Node) for item in many)
        nodes = self._checked_ids(many if is_many else [target])
        return to_networkx(self._heap, nodes, max_nodes)

    def save(self, path: PathLike, *, compress: bool = False) -> None:
        """Write a file that `load()` opens anywhere. A compressed one cannot be memory-mapped."""
        facts = replace(self._graph.facts, peaks=self._peak_records())
        file.save(replace(self._graph, facts=facts), path, level=packing.SMALL if compress else 0)

    def to_html(self, path: PathLike, *, earlier: Snapshot | None = None) -> None:
        """Write an HTML report that works offline. With `earlier`, it also shows what grew."""
        from heapgraph.analysis.report.sections import ReportSources, report
        from heapgraph.render.html.report import report_page

        if earlier is not None and not isinstance(earlier, Snapshot):
            raise TypeError(f"earlier is a Snapshot, not a {type(earlier).__name__}; see load()")
        with replacing(path) as stream:
            attribution = self._details_.attribution()
            before = None if earlier is None else details_of(earlier).attribution()
            diagnosis = diagnosis_for_report(attribution, before)
            sources = ReportSources(attribution, diagnosis, None, self._peak_records(), before)
            stream.write(report_page(partial(report, sources)).encode())

    def to_dot(self, target: object, max_nodes: int = 200) -> str:
        """Return the graph that `to_networkx` gives, in Graphviz's DOT language."""
        from heapgraph.export.dot import to_dot
        from heapgraph.export.networkx import picture_of

        return to_dot(picture_of(self._heap, self.to_networkx(target, max_nodes)))

    def to_heapsnapshot(self, path: PathLike) -> None:
        """Write the whole heap for the Memory panel of Chrome's DevTools, or for memlab."""
        from heapgraph.export.heapsnapshot import write_heapsnapshot

        with replacing(path) as stream:
            write_heapsnapshot(self._heap, stream)

    def __str__(self) -> str:
        from heapgraph.analysis.overview.summary import overview
        from heapgraph.render.text.dispatch import text_of

        return text_of(overview(self._details_.attribution()))

    def __repr__(self) -> str:
        nodes, storages = self._graph.node_count, len(self._graph.storages)
        return f"<Snapshot of {counted(nodes, 'node')} and {counted(storages, 'storage')}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the overview, with the 100 largest holders, ready for `json.dumps`."""
        from heapgraph.analysis.overview.summary import overview

        return overview(self._details_.attribution()).to_dict()


def taken_at_peak(snapshot: Snapshot, record: Lazy[PeakRecord]) -> Snapshot:
    """Return a copy of a snapshot that includes a peak's record when it is saved or reported."""
    twin = copy(snapshot)
    twin._peak = record  # noqa: SLF001
    return twin


def diagnosis_for_report(attribution: Attribution, earlier: Attribution | None) -> Diagnosis:
    """Diagnose a snapshot that is not part of a job's directory, with the text of its lines."""
    from heapgraph._source_text import add_source_text
    from heapgraph.analysis.diagnosis.problems import SnapshotEvidence
    from heapgraph.analysis.diagnosis.single import diagnose_moment

    before = None if earlier is None else earlier.heap.graph.facts
    diagnosis = diagnose_moment(SnapshotEvidence(attribution), None, before)
    add_source_text([*diagnosis.problems, *diagnosis.savings], attribution.heap.graph.facts)
    return diagnosis


def opened(path: PathLike, *, redact: bool) -> Snapshot:
    """Load a saved snapshot; with `redact`, without the dict keys that are data."""
    graph = file.load(path)
    return Snapshot(redacted(graph) if redact else graph)


def _capture(options: tuple[bool, bool | None, bool]) -> Snapshot:
    redact, native, with_code = options
    live = capture(readers(), native, with_code=with_code)
    if redact:
        live = replace(live, graph=redacted(live.graph))
    return Snapshot(live.graph, live)


@guarded
def snapshot(*, redact: bool = False, native: bool | None = None) -> Snapshot:
    """Capture the heap. With `redact`, dict keys that are data are left out.

    `native` says whether to search C++ memory for tensors and their holders, which takes a few
    times as long. By default that is done when there is evidence that it will find something.
    """
    if native is not None and type(native) is not bool:
        raise TypeError(f"native must be True, False or None, not a {type(native).__name__}")
    return _process.paused(_capture, (redact, native, True))


def snapshot_without_code() -> Snapshot:
    """Capture the heap for a comparison that nobody will see, and so needs no lines."""
    return _process.paused(_capture, (False, None, False))


@guarded
def load(path: PathLike) -> Snapshot:
    """Open a saved snapshot. It needs no torch, and gives the same answers as the live one."""
    return opened(path, redact=False)
