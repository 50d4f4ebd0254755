"""The Snapshot: the one place where a capture, its questions and its files meet."""

import weakref
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from heapgraph._devices import device_in, normalised
from heapgraph._guard import Hidden, guarded
from heapgraph._wording import PYTHON, counted
from heapgraph.adapters.registry import readers
from heapgraph.analysis.cycles.query import cycles
from heapgraph.analysis.diff.query import diff
from heapgraph.analysis.fragmentation.query import fragmentation
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.objects import ObjectAttribution
from heapgraph.analysis.holders.printed import nodes_printed_as
from heapgraph.analysis.holders.query import holders
from heapgraph.analysis.host.query import host_memory
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.modules.query import by_module, shares_on
from heapgraph.analysis.overview.query import overview
from heapgraph.analysis.paths.nodes import belongs_to, make_node, node_listing, storage_listing
from heapgraph.analysis.retainers.query import retainers
from heapgraph.analysis.retainers.targets import by_memory_held
from heapgraph.capture import _walker
from heapgraph.capture.process import Capture, capture
from heapgraph.capture.walked import is_a
from heapgraph.export.networkx import picture_of, to_networkx
from heapgraph.graph import file
from heapgraph.graph.arrays import Graph
from heapgraph.graph.atomic import PathLike, replacing
from heapgraph.graph.errors import NotInSnapshotError
from heapgraph.graph.peak_record import PeakRecord
from heapgraph.graph.redact import redact as redacted
from heapgraph.graph.schema import Array, TypeColumn
from heapgraph.graph.search import ids
from heapgraph.render.text.dispatch import text_of
from heapgraph.results.base import Lazy, Listing, Result, details_of
from heapgraph.results.cycle import Cycle
from heapgraph.results.diff import Diff
from heapgraph.results.fragmentation import Fragmentation
from heapgraph.results.holder import Holder, graph_count, targets_of
from heapgraph.results.host import HostMemory
from heapgraph.results.modules import ModuleMemory
from heapgraph.results.nodes import Node, Storage
from heapgraph.results.retention import Retention

if TYPE_CHECKING:
    import networkx as nx


class SnapshotDetails(Hidden):
    """A snapshot's graph, and the indexes over it, each made when a question first needs it."""

    def __init__(self, graph: Graph, live: Capture | None) -> None:
        self.graph = graph
        self.live = live  # what finds live objects in the graph; None if that came from a file
        self._attribution: Attribution | None = None

    @cached_property
    def heap(self) -> Heap:
        return Heap(self.graph)

    def attribution(self) -> Attribution:
        """The storages' holders."""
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
        """Where the process's resident memory was. None for a file that has no such record."""
        return host_memory(self._details_.attribution())

    @property
    def _heap(self) -> Heap:
        return self._details_.heap

    def _peaks(self) -> list[PeakRecord]:
        return self._graph.facts.peaks if self._peak is None else [self._peak()]

    def _device(self, device: object) -> str | None:
        return device_in(device, self._graph.facts.devices)

    def _resolve(self, target: object) -> int:
        """The id of a live object, of what a weak reference refers to, or of a node."""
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
        if is_a(target, weakref.ref):
            reference: Any = target
            target = weakref.ref.__call__(reference)
            if target is None:
                raise NotInSnapshotError("the weak reference is dead: its object has been freed")
        node = self._details_.live.node_of(target)
        if node < 0 or not self._heap.visible[node]:
            kind = vars(type)["__name__"].__get__(type(target))
            raise NotInSnapshotError(
                f"this {kind} is not in the snapshot: it was made afterwards, or the collector "
                "does not track it and only native code held it"
            )
        return node

    def node(self, id: int) -> Node:
        """The node with an id that this snapshot, or its file, has given."""
        if not 0 <= id < self._graph.node_count or not self._heap.visible[id]:
            raise NotInSnapshotError(f"the snapshot has no node with id {id}")
        return make_node(self._heap, id)

    def at(self, expression: str) -> Node:
        """The object at a path, written as answers print it: `"__main__.trainer.history[3]"`.

        Of the entries that `[*]` stands for, it is the one that holds the most memory.
        """
        if not isinstance(expression, str):
            raise TypeError(f"at() takes a path as a string, not a {type(expression).__name__}")
        nodes = nodes_printed_as(self._details_.attribution, self._heap, expression)
        if len(nodes) > 1:
            nodes = by_memory_held(self._heap, nodes, None)
        return make_node(self._heap, int(nodes[0]))

    def _nodes_of(self, target: object) -> Array:
        """The ids that one target of `retainers()` stands for."""
        if not is_a(target, Holder):
            return ids(self._resolve(target))
        assert isinstance(target, Holder)
        if not belongs_to(target.path.root, self._heap):
            raise NotInSnapshotError(f"{target!r} is a holder of another snapshot")
        return targets_of(target)

    def retainers(self, target: object, *more: object) -> Retention:
        """What keeps the targets alive, and what to drop. For a tensor, it asks about its storage.

        Each is a live object, a weak reference to one, or a node or a holder of this snapshot.
        """
        nodes = np.concatenate([self._nodes_of(each) for each in (target, *more)])
        holder: Any = target
        graphs = graph_count(holder) if is_a(target, Holder) and not more else 0
        return retainers(self._heap, nodes.astype(np.int32), graphs)

    def retained(self, target: object) -> dict[str, int]:
        """The bytes, by device, that become unreachable without the target itself."""
        dominance = self._details_.attribution().dominance
        return self._heap.memory.bytes_of(
            dominance.retained_nodes(self._resolve(target)), python=True
        )

    def storages(self, device: object = None) -> Sequence[Storage]:
        """Each buffer once, largest first."""
        return storage_listing(self._heap, self._heap.memory.storages(self._device(device)))

    def tensors(self, device: object = None) -> Sequence[Node]:
        """Every tensor, largest first, with those that exist only in C++."""
        return node_listing(self._heap, self._heap.memory.tensors(self._device(device)), "tensor")

    def find(self, type_or_name: type | str) -> Sequence[Node]:
        """The instances of exactly this type, or of the types with this bare or qualified name."""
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
        """Who holds the memory, largest first. The rows add up to the total.

        The device "python" stands for the Python objects themselves, which no other includes.
        """
        attribution = self._details_.attribution()
        if normalised(device) == PYTHON:
            return ObjectAttribution(attribution).listing()
        return holders(attribution, self._device(device))

    def by_module(self, device: object = None) -> Sequence[ModuleMemory]:
        """Each module's memory by role, in the order of `named_modules()`, largest model first."""
        return by_module(self._heap, shares_on(self._details_.attribution(), self._device(device)))

    def fragmentation(self, device: object = None) -> Sequence[Fragmentation]:
        """For each device with a caching allocator: its free memory, and who strands it."""
        return fragmentation(self._details_.attribution(), self._device(device))

    def cycles(self, device: object = None, *, include_all: bool = False) -> Sequence[Cycle]:
        """The unrooted cycles that hold tensors; with `include_all`, the others too."""
        return cycles(self._heap, self._device(device), include_all)

    def diff(self, earlier: "Snapshot") -> Diff:
        """What has grown since an earlier snapshot of the same process."""
        if not isinstance(earlier, Snapshot):
            raise TypeError(f"diff() takes a Snapshot, not a {type(earlier).__name__}; see load()")
        return diff(self._details_.attribution(), details_of(earlier).attribution())

    def to_networkx(self, target: object, max_nodes: int = 10_000) -> "nx.MultiDiGraph[int]":
        """The target's paths, then its nearest referrers. It may also be a list of nodes."""
        if max_nodes < 1:
            raise ValueError(f"max_nodes must be at least 1, not {max_nodes}")
        many: Any = target
        is_many = type(target) is Listing or (type(target) in (list, tuple) and len(many) > 0)
        is_many = is_many and all(is_a(item, Node) for item in many)
        nodes = [self._resolve(item) for item in (many if is_many else [target])]
        return to_networkx(self._heap, nodes, max_nodes)

    def save(self, path: PathLike, *, compress: bool = False) -> None:
        """Write a file that `load()` opens anywhere. A compressed one cannot be memory-mapped."""
        facts = replace(self._graph.facts, peaks=self._peaks())
        file.save(replace(self._graph, facts=facts), path, compress=compress)

    def to_html(self, path: PathLike, *, earlier: "Snapshot | None" = None) -> None:
        """Write the report: one page that works offline. With `earlier`, it shows what grew."""
        from heapgraph.analysis.report.query import Sources, report
        from heapgraph.render.html.report import report_page

        if earlier is not None and not isinstance(earlier, Snapshot):
            raise TypeError(f"earlier is a Snapshot, not a {type(earlier).__name__}; see load()")
        with replacing(path) as stream:
            before = None if earlier is None else details_of(earlier).attribution()
            sources = Sources(self._details_.attribution(), None, self._peaks(), before)
            stream.write(report_page(partial(report, sources)).encode())

    def to_dot(self, target: object, max_nodes: int = 200) -> str:
        """The graph that `to_networkx` gives, in Graphviz's DOT language."""
        from heapgraph.export.dot import to_dot

        return to_dot(picture_of(self._heap, self.to_networkx(target, max_nodes)))

    def to_heapsnapshot(self, path: PathLike) -> None:
        """Write the whole heap for the Memory panel of Chrome's DevTools, or for memlab."""
        from heapgraph.export.heapsnapshot import write_heapsnapshot

        with replacing(path) as stream:
            write_heapsnapshot(self._heap, stream)

    def __str__(self) -> str:
        return text_of(overview(self._details_.attribution()))

    def __repr__(self) -> str:
        nodes, storages = self._graph.node_count, len(self._graph.storages)
        return f"<Snapshot of {counted(nodes, 'node')} and {counted(storages, 'storage')}>"

    def to_dict(self) -> dict[str, Any]:
        """The overview, with the 100 largest holders."""
        return overview(self._details_.attribution()).to_dict()


def taken_at_peak(snapshot: Snapshot, record: Lazy[PeakRecord]) -> Snapshot:
    """The same snapshot with the same indexes, whose file and report also tell of a peak."""
    twin = copy(snapshot)
    twin._peak = record  # noqa: SLF001
    return twin


def opened(path: PathLike, *, redact: bool) -> Snapshot:
    """A saved snapshot, with its keys redacted if that is wanted."""
    graph = file.load(path)
    return Snapshot(redacted(graph) if redact else graph)


def _capture(options: tuple[bool, bool | None]) -> Snapshot:
    redact, native = options
    live = capture(readers(), native)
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
    return _walker.paused(_capture, (redact, native))


@guarded
def load(path: PathLike) -> Snapshot:
    """Open a saved snapshot. It needs no torch, and gives the same answers as the live one."""
    return Snapshot(file.load(path))
