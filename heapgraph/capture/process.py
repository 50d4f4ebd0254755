"""Runs a capture from start to finish: the walk, the readers, and the building of the graph."""

import collections
import itertools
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
from heapgraph.capture import _walker, reading
from heapgraph.capture.buffers import storages
from heapgraph.capture.buffers.origins import add_origins
from heapgraph.capture.builder import GraphBuilder
from heapgraph.capture.code.selection import select_code
from heapgraph.capture.code.table import add_code
from heapgraph.capture.findings import Findings
from heapgraph.capture.gpus import add_gpu_records
from heapgraph.capture.lineage import ProcessIdentity, describe_process
from heapgraph.capture.native.last_search import LastSearch
from heapgraph.capture.plan import Mode, Plan, Situation, choose_plan
from heapgraph.capture.protocol import Finder, Reader
from heapgraph.capture.python import bounds, finalizers, namespaces, roots, weak_references
from heapgraph.capture.python.roots import Authorship
from heapgraph.capture.resident.baseline import BASELINE
from heapgraph.capture.resident.ledger import add_ledger
from heapgraph.capture.resident.residence import ResidentPages, read_residence
from heapgraph.capture.tables import MemoryColumn
from heapgraph.capture.walked import FIRST_READER_BIT, TraitRule, WalkedHeap, node_of
from heapgraph.graph.arrays import Graph, Metadata
from heapgraph.graph.layout import MAX_ROWS
from heapgraph.graph.schema import Array, Trait, TypeColumn
from heapgraph.system import _process, cpython
from heapgraph.system.family import lineage_of
from heapgraph.system.fork import Attempt, ChildError, Failures
from heapgraph.system.forked_work import ForkedWork
from heapgraph.system.procfs import machine_bytes
from heapgraph.system.pyobjects import CAPSULE_TYPE
from heapgraph.system.structs.numpy import IS_NUMPY_2

CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
RULES = [
    *(TraitRule(kind, Trait.HIDDEN) for kind in roots.hidden_classes()),
    TraitRule(types.CellType, Trait.PLUMBING),
    TraitRule(types.FrameType, Trait.FRAME),
    TraitRule(types.ModuleType, Trait.MODULE),
    TraitRule(type, Trait.CLASS),
    TraitRule(types.FunctionType, Trait.FUNCTION),
    TraitRule(BaseException, Trait.EXCEPTION),
    TraitRule(types.TracebackType, Trait.TRACEBACK),
    TraitRule(np.ndarray, Trait.ARRAY),
    TraitRule(cpython.ThreadLocal, Trait.THREAD_LOCAL | Trait.RECORD),
    TraitRule(types.SimpleNamespace, Trait.RECORD),
    *(TraitRule(container, Trait.CONTAINER) for container in CONTAINERS),
    TraitRule(CAPSULE_TYPE, Trait.CAPSULE | Trait.INSPECT),
    TraitRule(types.CodeType, Trait.CODE | Trait.INSPECT),
    finalizers.RULE,
    *bounds.RULES,
]
# Tracked objects, from which a second thread shares the walk. A forked child never has one.
MIN_FOR_HELPER = 100_000
# For each gap that the walker can report, in its order.
CAPTURE_NUMBERS = itertools.count()
GAP_NOTES = (
    "An extension type failed to list its references; some may be missing.",
    "A garbage collection was running, so what it was freeing may be missing or show as held by "
    "native code.",
    "This build of heapgraph is for another patch release of Python, so what atexit callbacks, "
    "at-fork hooks and the interpreter itself hold shows as held by native code. Install heapgraph "
    "from source to name those.",
)


@dataclass(frozen=True, eq=False, repr=False)
class Capture(Hidden):
    """A graph, and the means to tell which node a live object is."""

    graph: Graph
    finders: list[Finder]
    keys: Array  # rows of a storage's node and a `MemoryRange.key` of it
    untracked: dict[tuple[int, int], int]  # the objects that the walk missed, by id and type

    def node_of(self, thing: object) -> int:
        """Return a live object's node, or -1. A reader may raise NotInSnapshotError instead."""
        for finder in self.finders:
            node = finder.find(thing)
            if node is not None:
                return node
        return self.untracked.get((id(thing), id(type(thing))), node_of(self.graph, thing))


def _ctrl_c_raises_here() -> bool:
    """Return whether Ctrl-C would raise on this thread, so that the walker may do it instead."""
    is_default = cpython.signal_module.getsignal(signal.SIGINT) is signal.default_int_handler
    return _process.is_main_thread() and is_default


def _walk(
    readers: Sequence[Reader], residence: ResidentPages | None, plan: Plan
) -> tuple[GraphBuilder, WalkedHeap, Authorship, list[str]]:
    """Walk the heap, and mark its roots. Also returns notes on what the walk has missed.

    The `WalkedHeap` keeps the libraries' objects alive until its list is cleared.
    """
    rules = RULES + [
        rule._replace(traits=rule.traits | FIRST_READER_BIT << number)
        for number, reader in enumerate(readers)
        for rule in reader.rules()
    ]
    interruptible = not plan.mode.is_forked and _ctrl_c_raises_here()
    for_helper = MAX_ROWS if plan.mode.is_forked else MIN_FOR_HELPER
    library = os.fsencode(roots.STANDARD_LIBRARY)
    buffers, objects, gaps = _walker.walk(
        rules, np.ndarray, IS_NUMPY_2, sys.modules, MAX_ROWS, interruptible, for_helper, library
    )
    builder = GraphBuilder(buffers)
    builder["types"][:, TypeColumn.TRAITS] &= FIRST_READER_BIT - 1
    records, watched = finalizers.find(builder.view())
    finalizers.move_to_watched_objects(builder, records, watched)
    builder.tables["weak_references"] = weak_references.find(builder.view())
    roots.link_signal_handlers(builder)
    authors = roots.mark_modules_and_frames(builder)
    roots.hide_own_imports(builder)
    walked = WalkedHeap(
        builder.view(),
        builder["external"],
        objects,
        builder["inspect"],
        storages.owning_arrays(builder),
        finalized=frozenset(watched.tolist()),
        users_packages=authors.users_packages,
        plan=plan,
        residence=residence,
    )
    builder.tables["bounds"] = bounds.read_bounds(walked)
    return builder, walked, authors, list(compress(GAP_NOTES, gaps))


def _walk_and_read(
    readers: Sequence[Reader],
    residence: ResidentPages | None,
    native: bool | None,
    failures: Failures,
    *,
    with_code: bool,
) -> tuple[GraphBuilder, Findings, Authorship]:
    """Make one attempt at a live capture. Nothing that is returned refers to any object.

    Other threads wait for as long as their objects are held, since they count on dropping them.
    That is until a child has been forked, so the next child needs a new walk. Raises ChildError.
    """
    read: Findings | ForkedWork[Findings] | None = None
    try:
        with _process.StoppedThreads() as stopped:
            # The walk, and the readers' survey, are in this process whatever is chosen later.
            situation = Situation(False, has_other_threads=not _process.is_only_thread())
            builder, walked, authors, notes = _walk(readers, residence, choose_plan(situation))
            try:
                if not situation.has_other_threads:
                    stopped.resume()  # so that signals are not held for long
                files = select_code(walked, authors.modules) if with_code else None
                read = reading.read(readers, walked, replace(situation, native=native), failures)
            finally:
                walked.objects.clear()  # a profiler's signal handler may have kept a frame of ours
                for reader in readers:
                    reader.release()
        findings = read if isinstance(read, Findings) else read.result(retries=False)
    finally:
        if read is not None and not isinstance(read, Findings):
            read.cancel()
    if files is not None:
        add_code(builder, findings, files)
    findings.notes += notes
    return builder, findings, authors


def _walk_and_read_until_done(
    readers: Sequence[Reader],
    residence: ResidentPages | None,
    native: bool | None,
    *,
    with_code: bool,
) -> tuple[GraphBuilder, Findings, Authorship]:
    """Repeat a live capture until it succeeds. The last attempt does without a child."""
    failures = Failures()
    while True:
        count = len(failures.all)
        try:
            return _walk_and_read(readers, residence, native, failures, with_code=with_code)
        except ChildError:
            if len(failures.all) == count or (is_debugging() and not failures.allow_retry()):
                raise


def _build(
    builder: GraphBuilder,
    findings: Findings,
    authors: Authorship,
    readers: Sequence[Reader],
    process: ProcessIdentity,
    residence: ResidentPages | None,
) -> tuple[Graph, Array]:
    """Merge the findings into the graph. Also returns the storage node of each of their ranges."""
    namespaces.mark_thread_locals(builder)
    namespaces.mark_model_parts(builder, [name for r in readers for name in r.part_dicts])
    builder.merge(findings)
    storage_nodes = storages.add_storages(builder, findings)
    add_origins(builder, findings, storage_nodes)
    roots.mark_native_roots(builder)
    add_ledger(builder, residence)
    versions = {"heapgraph": __version__, "python": cpython.FULL_VERSION}
    metadata = Metadata(
        devices=list(builder.devices),
        libraries=authors.libraries,
        notes=findings.all_notes(),
        allocators=findings.allocators,
        workspaces=findings.workspaces,
        gpus=findings.gpus,
        gpu_parts=findings.gpu_parts,
        gpu_counts=findings.gpu_counts,
        unread_gpu_sources=sorted(map(str, findings.unread_gpu_sources)),
        versions=versions | {reader.name: reader.version for reader in readers if reader.name},
        packages=findings.packages,
        folders=findings.folders,
        machine_bytes=machine_bytes(),
        caller=authors.caller,
        created=time.time(),
        pid=process.pid,
        rank=process.rank,
        name=process.name,
        parent=process.parent,
        lineage=process.lineage,
        earlier_snapshots=next(CAPTURE_NUMBERS),
        search=findings.search.value,
        malloc=residence.malloc if residence else "",
        host={str(name): n for name, n in residence.figures.items()} if residence else {},
    )
    return builder.finish(metadata), storage_nodes


def capture(
    readers: Sequence[Reader], native: bool | None = None, *, with_code: bool = True
) -> Capture:
    """Capture this process for a live snapshot. Call it through `_process.paused`.

    `native` says whether to search native memory; None does so if there is evidence. Without the
    code, which is a fifth of the work, no answer has lines.
    """
    try:
        residence = read_residence(None)
        for reader in readers:
            reader.begin()
        builder, findings, authors = _walk_and_read_until_done(
            readers, residence, native, with_code=with_code
        )
    except BaseException as error:
        clear_our_frames(error)
        raise
    finally:
        for reader in readers:
            reader.release()
    BASELINE.advance(residence, findings)
    process = describe_process(readers, os.getpid(), lineage_of(os.getpid()))
    graph, nodes = _build(builder, findings, authors, readers, process, residence)
    keys = np.column_stack([nodes, findings.rows("ranges")[:, MemoryColumn.KEY]])
    keys = keys[findings.rows("ranges")[:, MemoryColumn.KEY] != 0]
    return Capture(
        graph, [reader.finder(findings, nodes) for reader in readers], keys, findings.untracked
    )


def capture_in_child(
    readers: Sequence[Reader], attempt: Attempt, notes: list[str], last_search: LastSearch
) -> Graph:
    """Capture the parent as it was at the fork, from its child. `notes` go into the graph.

    It searches native memory unless `last_search` still holds, and brings that up to date.
    """
    parent = attempt.look_at_parent()
    process = describe_process(readers, parent.pid, parent.lineage)
    residence = read_residence(attempt)
    notes = notes + reading.prepare_child(readers, attempt)
    for reader in readers:
        reader.discard_data()
    builder, walked, authors, gaps = _walk(readers, residence, Plan(Mode.CHILD))
    excess = last_search.excess_if_valid(walked.graph)
    situation = Situation(native=True if excess is None else None, searched_excess=excess)
    findings = reading.read_in_child(readers, walked, situation, attempt)
    last_search.update(walked.graph, findings)
    add_gpu_records(attempt, findings, job_goes_on=True)
    add_code(builder, findings, select_code(walked, authors.modules))
    findings.notes += gaps + notes
    graph, _ = _build(builder, findings, authors, readers, process, residence)
    return replace(graph, facts=replace(graph.facts, in_child=True, created=attempt.forked_at))
