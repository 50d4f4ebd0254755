"""One capture, from start to finish."""

import _thread
import collections
import os
import signal
import sys
import time
import types
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from heapgraph._failures import clear_our_frames, is_debugging
from heapgraph._guard import Hidden
from heapgraph._version import __version__
from heapgraph.capture import _walker, finalizers, namespaces, reading, roots, storages
from heapgraph.capture.attempts import Attempt, ChildError, Failures
from heapgraph.capture.builder import GraphBuilder
from heapgraph.capture.child import ForkedWork
from heapgraph.capture.dlpack import CAPSULE_TYPE
from heapgraph.capture.findings import Findings, RangeColumn
from heapgraph.capture.host.ledger import add_ledger
from heapgraph.capture.host.residence import Residence, read_residence
from heapgraph.capture.lineage import Process, describe_process
from heapgraph.capture.origins import add_origins
from heapgraph.capture.protocol import Finder, Reader
from heapgraph.capture.roots import Authors
from heapgraph.capture.source.table import add_store_sites, users_code
from heapgraph.capture.walked import FIRST_READER_BIT, TraitRule, Walked, node_of
from heapgraph.graph.arrays import Graph, Metadata
from heapgraph.graph.layout import MOST_ROWS
from heapgraph.graph.schema import Array, Trait, TypeColumn

CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
RULES = [
    TraitRule(Hidden, Trait.HIDDEN),
    TraitRule(types.CellType, Trait.PLUMBING),
    TraitRule(types.FrameType, Trait.FRAME),
    TraitRule(types.ModuleType, Trait.MODULE),
    TraitRule(type, Trait.CLASS),
    TraitRule(types.FunctionType, Trait.FUNCTION),
    TraitRule(BaseException, Trait.EXCEPTION),
    TraitRule(types.TracebackType, Trait.TRACEBACK),
    TraitRule(np.ndarray, Trait.ARRAY),
    TraitRule(vars(_thread)["_local"], Trait.THREAD_LOCAL | Trait.RECORD),
    TraitRule(types.SimpleNamespace, Trait.RECORD),
    *(TraitRule(container, Trait.CONTAINER) for container in CONTAINERS),
    TraitRule(CAPSULE_TYPE, Trait.CAPSULE | Trait.INSPECT),
    TraitRule(types.CodeType, Trait.CODE | Trait.INSPECT),
    finalizers.RULE,
]
# Tracked objects, from which a second thread shares the walk. A forked child never has one.
FEWEST_FOR_HELPER = 100_000
IS_NUMPY_2 = not np.__version__.startswith("1.")
# For each gap that the walker can report, in its order.
GAP_NOTES = (
    "An extension type failed to list its references; some may be missing.",
    "A garbage collection was running, so what it was freeing may be missing or show as held by "
    "native code.",
    "This build of heapgraph is for another patch release of Python, so what atexit callbacks, "
    "at-fork hooks and the interpreter itself hold shows as held by native code. Install heapgraph "
    "from source to name those.",
)


@dataclass(frozen=True)
class Capture(Hidden):
    """A graph, and the means to tell which node a live object is."""

    graph: Graph
    finders: list[Finder]
    keys: Array  # rows of a storage's node and a `Memory.key` of it
    untracked: dict[tuple[int, int], int]  # the objects that the walk missed, by id and type

    def node_of(self, thing: object) -> int:
        """-1, or NotInSnapshotError with a reason, if the object was not captured."""
        for finder in self.finders:
            node = finder.find(thing)
            if node is not None:
                return node
        return self.untracked.get((id(thing), id(type(thing))), node_of(self.graph, thing))


def _ctrl_c_raises_here() -> bool:
    """Only then may the walker take the signal and raise in the handler's place."""
    is_default = roots.get_handler(signal.SIGINT) is signal.default_int_handler
    return _walker.is_main_thread() and is_default


def _walk(
    readers: Sequence[Reader], residence: Residence | None, *, in_child: bool
) -> tuple[GraphBuilder, Walked, Authors, list[str]]:
    """Walk the heap. The `Walked` keeps the libraries' objects alive until its list is cleared."""
    rules = RULES + [
        rule._replace(traits=rule.traits | FIRST_READER_BIT << number)
        for number, reader in enumerate(readers)
        for rule in reader.rules()
    ]
    interruptible = not in_child and _ctrl_c_raises_here()
    fewest, library = (
        MOST_ROWS if in_child else FEWEST_FOR_HELPER,
        os.fsencode(roots.STANDARD_LIBRARY),
    )
    buffers, objects, gaps = _walker.walk(
        rules, np.ndarray, IS_NUMPY_2, sys.modules, MOST_ROWS, interruptible, fewest, library
    )
    builder = GraphBuilder(buffers)
    builder["types"][:, TypeColumn.TRAITS] &= FIRST_READER_BIT - 1
    records, watched = finalizers.find(builder.view())
    finalizers.link_to_watched(builder, records, watched)
    roots.link_signal_handlers(builder)
    authors = roots.mark_modules_and_frames(builder)
    roots.hide_own_imports(builder)
    walked = Walked(
        builder.view(),
        builder["external"],
        objects,
        builder["inspect"],
        storages.owning_arrays(builder),
        finalized=frozenset(watched.tolist()),
        users_packages=authors.users_packages,
        in_child=in_child,
        residence=residence,
        has_other_threads=not in_child and not _walker.is_only_thread(),
    )
    return builder, walked, authors, list(compress(GAP_NOTES, gaps))


def _walk_and_read(
    readers: Sequence[Reader], residence: Residence | None, native: bool | None, failures: Failures
) -> tuple[GraphBuilder, Findings, Authors]:
    """Make one attempt at a live capture. Nothing that is returned refers to any object.

    Other threads wait for as long as their objects are held, since they count on dropping them.
    That is until a child has been forked, so the next child needs a new walk. Raises ChildError.
    """
    read: Findings | ForkedWork[Findings] | None = None
    try:
        with _walker.StoppedThreads() as stopped:
            builder, walked, authors, notes = _walk(readers, residence, in_child=False)
            try:
                if not walked.has_other_threads:
                    stopped.resume()  # so that signals are not held for long
                codes = users_code(walked, authors.users_files)
                read = reading.read(readers, walked, native, failures)
            finally:
                walked.objects.clear()  # a profiler's signal handler may have kept a frame of ours
                for reader in readers:
                    reader.release()
        findings = read if isinstance(read, Findings) else read.result(retries=False)
    finally:
        if read is not None and not isinstance(read, Findings):
            read.cancel()
    add_store_sites(builder, findings, codes)
    findings.notes += notes
    return builder, findings, authors


def _walk_and_read_until_done(
    readers: Sequence[Reader], residence: Residence | None, native: bool | None
) -> tuple[GraphBuilder, Findings, Authors]:
    """Make attempts until one succeeds. The last one does without a child."""
    failures = Failures()
    while True:
        count = len(failures.all)
        try:
            return _walk_and_read(readers, residence, native, failures)
        except ChildError:
            if len(failures.all) == count or (is_debugging() and not failures.allow_retry()):
                raise


def _build(
    builder: GraphBuilder,
    findings: Findings,
    authors: Authors,
    readers: Sequence[Reader],
    process: Process,
    residence: Residence | None,
) -> tuple[Graph, Array]:
    """The graph, and the storage node of each of the findings' ranges."""
    namespaces.mark_thread_locals(builder)
    namespaces.mark_model_parts(builder, [name for r in readers for name in r.part_dicts])
    builder.merge(findings)
    storage_nodes = storages.add_storages(builder, findings)
    add_origins(builder, findings, storage_nodes)
    roots.mark_native_roots(builder)
    add_ledger(builder, residence)
    versions = {"heapgraph": __version__, "python": sys.version.split()[0]}
    metadata = Metadata(
        devices=list(builder.devices),
        libraries=authors.libraries,
        notes=findings.all_notes(),
        allocators=findings.allocators,
        workspaces=findings.workspaces,
        versions=versions | {reader.name: reader.version for reader in readers if reader.name},
        caller=authors.caller,
        created=time.time(),
        pid=process.pid,
        rank=process.rank,
        name=process.name,
        parent=process.parent,
        lineage=process.lineage,
        search=findings.search.value,
        malloc=residence.malloc if residence else "",
        host={str(name): n for name, n in residence.figures.items()} if residence else {},
    )
    return builder.finish(metadata), storage_nodes


def capture(readers: Sequence[Reader], native: bool | None = None) -> Capture:
    """Capture this process for a live snapshot. Call it through `_walker.paused`.

    `native` says whether to search native memory; None does so if there is evidence.
    """
    try:
        residence = read_residence(None)
        for reader in readers:
            reader.begin()
        builder, findings, authors = _walk_and_read_until_done(readers, residence, native)
    except BaseException as error:
        clear_our_frames(error)
        raise
    finally:
        for reader in readers:
            reader.release()
    process = describe_process(readers, in_child=False)
    graph, nodes = _build(builder, findings, authors, readers, process, residence)
    keys = np.column_stack([nodes, findings.rows("ranges")[:, RangeColumn.KEY]])
    keys = keys[findings.rows("ranges")[:, RangeColumn.KEY] != 0]
    return Capture(
        graph, [reader.finder(findings, nodes) for reader in readers], keys, findings.untracked
    )


def capture_in_child(readers: Sequence[Reader], attempt: Attempt, notes: list[str]) -> Graph:
    """Capture the parent as it was at the fork, and add some notes."""
    process = describe_process(readers, in_child=True)
    residence = read_residence(attempt)
    notes = notes + reading.prepare_child(readers, attempt)
    for reader in readers:
        reader.discard_data()
    builder, walked, authors, gaps = _walk(readers, residence, in_child=True)
    findings = reading.read_in_child(readers, walked, True, attempt)
    add_store_sites(builder, findings, users_code(walked, authors.users_files))
    findings.notes += gaps + notes
    graph, _ = _build(builder, findings, authors, readers, process, residence)
    return replace(graph, facts=replace(graph.facts, in_child=True))
