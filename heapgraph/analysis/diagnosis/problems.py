"""Describes a holder that has been found to leak, or to be garbage, as a problem."""

from dataclasses import replace
from typing import NamedTuple

from heapgraph._wording import PYTHON, counted, format_size, printable
from heapgraph.analysis.gpu.ledger import record_of, room_on
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.objects import shared_entries
from heapgraph.analysis.holders.printed import target_for
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.paths.nodes import allocation_stack
from heapgraph.analysis.retainers.rows import object_retainers, row_retainers
from heapgraph.analysis.source.missing import missing_line_notes
from heapgraph.analysis.source.places import StoreSite
from heapgraph.analysis.source.sites import StoreSiteIndex
from heapgraph.analysis.source.stored_at import (
    place_of,
    sites_that_called,
    sites_that_filled,
    sites_that_stored,
)
from heapgraph.analysis.timeline.bounds import host_capacity
from heapgraph.graph.gpu_record import GpuPart
from heapgraph.graph.schema import HostFigure, Trait
from heapgraph.graph.search import ids
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.diagnosis import (
    Capacity,
    CodeLine,
    Deadline,
    Problem,
    ProblemDetails,
    ProblemKind,
    ProcessName,
)
from heapgraph.results.holder import Holder, graph_count, total_bytes
from heapgraph.results.nodes import Reference
from heapgraph.results.retention import Retention
from heapgraph.results.verdict import Verdict

MAX_LINES, MAX_MARKS = 5, 4
MAX_ROWS = 8  # that are explained, of one process
MIN_OBJECT_FACTOR = 10  # by which a row's objects outweigh its tensors, to be the figure
MIN_INSTANCES = 3  # of a class, to be said to pile up
MAX_STEPS = 32  # of a path, among which such instances are looked for
HOST_DEVICES = ("cpu", PYTHON)
IN_CHILDREN = "Run the job under `heapgraph diagnose`, which looks inside its workers too."
IN_NATIVE_CODE = (
    "No Python object owns it. `memray run --native` finds the stack that allocates it."
)


class SnapshotEvidence(NamedTuple):
    """The newest snapshot of a process, and the file that it is in, if any."""

    attribution: Attribution
    file: str | None = None

    @property
    def heap(self) -> Heap:
        return self.attribution.heap

    @property
    def process(self) -> ProcessName:
        facts = self.heap.graph.facts
        return ProcessName(
            printable(facts.name, 80), facts.pid, facts.rank if facts.rank >= 0 else None
        )


class Pace(NamedTuple):
    """How fast something grows, as far as that is known."""

    per_second: float | None = None
    per_call: float | None = None
    calls: int = 0  # in which a holder has gained what it has

    def scaled(self, factor: float) -> "Pace":
        per_second, per_call = (rate and rate * factor for rate in self[:2])
        return Pace(per_second, per_call, self.calls)


def deadline_of(
    heap: Heap, device: str, per_second: float | None, part: str = GpuPart.TENSORS
) -> Deadline | None:
    """Estimate when growth on a device will have used all there is; None if that is not known."""
    capacity, left = host_capacity(heap)
    kind = Capacity.CGROUP if HostFigure.LIMIT in heap.graph.facts.host else Capacity.MACHINE
    if device not in HOST_DEVICES:
        record, kind = record_of(heap.graph, device), Capacity.GPU
        capacity, left = record.total if record else 0, room_on(heap.graph, device, part) or 0
    return Deadline(left / per_second, capacity, kind) if per_second and capacity else None


def answer_about(heap: Heap, holder: Holder) -> Retention:
    return row_retainers(heap, [holder])


def marked_references(answer: Retention) -> list[Reference]:
    return list(dict.fromkeys(path.marked for path in answer.paths[:MAX_MARKS] if path.marked))


def code_line(heap: Heap, site: StoreSite) -> CodeLine:
    names = heap.derived(StoreSiteIndex).code.names_on_line(site)
    return CodeLine(place_of(heap, site), site.function.file, site.line, names)


def lines_to_change(heap: Heap, references: list[Reference]) -> list[CodeLine]:
    """List the lines that stored some references, and their callers, the likeliest to change first.

    Where a helper only stores what it is passed, the choice was made by the call.
    """
    firsts, others = list[StoreSite](), list[StoreSite]()
    for reference in references:
        edge = details_of(reference).edge
        stores, calls = sites_that_stored(heap, edge)[:3], sites_that_called(heap, edge)[:3]
        pair = [*stores[:1], *calls[:1]]
        firsts += (
            pair[::-1] if stores and stores[0].value.place.parameter and len(calls) == 1 else pair
        )
        others += stores[1:] + calls[1:]
    return distinct_lines(heap, firsts + others)


def distinct_lines(heap: Heap, sites: list[StoreSite]) -> list[CodeLine]:
    by_place = {place_of(heap, site): site for site in sites}
    return [code_line(heap, site) for site in list(by_place.values())[:MAX_LINES]]


def _compiled_lines(heap: Heap, holder: Holder) -> list[CodeLine]:
    """Return the line of the compiled function whose graphs' pool a holder has, if it has one."""
    storages = details_of(holder).storage_ids
    pools = storages[heap.graph.has_trait(storages, Trait.POOL)][:1].tolist()
    places = [place for pool in pools for place in allocation_stack(heap, pool)]
    return [CodeLine(place, "", 0, frozenset()) for place in places]


def _filling_lines(heap: Heap, holder: Holder) -> list[CodeLine]:
    """List the lines that add to a holder that is one growing object, such as a buffer."""
    if holder.count > 1 or holder.storages:
        return []
    return distinct_lines(heap, sites_that_filled(heap, details_of(holder.path).end.id))


def _contents(holder: Holder) -> str:
    """Say what a holder has, as in "890 results with their autograd graphs"."""
    if graphs := graph_count(holder):
        many = f"{graphs:,} results with their autograd graphs"
        return many if graphs > 1 else "an autograd graph that grows"
    unit, end = details_of(holder).unit, details_of(holder.path).end
    what = counted(holder.count, unit) if unit else f"{holder.count:,} x {end.type_name}"
    return f"{holder.role} in {what}" if holder.role else what


def _piled_up(heap: Heap, holder: Holder, calls: int) -> list[str]:
    """Say how many models, or else other instances of a class, pile up in a holder's entries."""
    graph, path = heap.graph, details_of(holder.path)
    steps = path.steps()[:MAX_STEPS]
    start = next((at for at, step in enumerate(steps) if step.is_wildcard), len(steps))
    nodes = [step.reference.target for step in steps[0 if path.loop_steps else start :]]
    plain = Trait.CONTAINER | Trait.TENSOR | Trait.ARRAY | Trait.AUTOGRAD | Trait.FUNCTION
    nodes = [n for n in nodes if n.id < graph.object_count and not graph.has_trait(n.id, plain)]
    nodes = [node for node in nodes if graph.type_module(node.id) not in ("", "builtins")]
    for node in sorted(nodes, key=lambda node: not graph.has_trait(node.id, Trait.MODEL))[:1]:
        chosen = graph.types_named(graph.qualified_name(int(graph.type_of(node.id))))
        count = int(heap.visible[graph.nodes_of_types(chosen)].sum())
        if count >= max(MIN_INSTANCES, holder.path.count):
            each = ", one more for each call" if calls and holder.path.count == calls else ""
            return [f"{count:,} {node.type_name} are alive{each}."]
    return []


def _advice(answer: Retention, holder: Holder, *, is_being_filled: bool) -> str | None:
    """Return the remedy that the answer has established, or else the plain one for its cut."""
    remedies = [*(path.remedy for path in answer.paths[:MAX_MARKS]), details_of(holder).remedy()]
    if remedy := next(filter(None, remedies), None):
        return remedy
    details = details_of(answer)
    if not answer.cut or not details.outcome.frees_target:
        return None
    if (details.cuts_entries or is_being_filled) and answer.verdict == Verdict.REACHABLE:
        return "Remove each entry when it is no longer needed, or give the container a bound."
    marked = (details_of(path).marked_expression() for path in answer.paths if path.marked)
    return next((f"Drop {each} when it is no longer needed." for each in marked), None)


def holder_problem(
    kind: ProblemKind, evidence: SnapshotEvidence, holder: Holder, pace: Pace
) -> Problem:
    """Describe a holder as a problem, with its answer, its lines and its remedy."""
    heap, path = evidence.heap, details_of(holder.path)
    answer = answer_about(heap, holder)
    marked, nbytes = marked_references(answer), total_bytes(holder)
    device = max(holder.retained_bytes, key=holder.retained_bytes.__getitem__)
    is_kept = kind is ProblemKind.LEAK and answer.verdict == Verdict.REACHABLE
    length = shared_entries(heap, holder) if is_kept else 0
    fills = _filling_lines(heap, holder) if is_kept else []
    advice = _advice(answer, holder, is_being_filled=bool(length or fills))
    objects = details_of(answer).outcome.freed.get(PYTHON, 0)
    if device == "cpu" and objects > MIN_OBJECT_FACTOR * nbytes > 0:
        # The tensors are tiny, as stored losses are, and what weighs is their objects and graphs.
        pace = pace.scaled(objects / nbytes)
        device, nbytes = PYTHON, objects
        inside = object_retainers(heap, ids(*(each.target.id for each in answer.cut[:MAX_STEPS])))
        advice = inside.paths[0].remedy or advice
    if length:
        summary = f"{path.expression()} has {length:,} entries, and takes {format_size(nbytes)}."
    elif answer.verdict in (Verdict.GARBAGE, Verdict.UNCOLLECTABLE):
        fate = (
            "until the collector runs"
            if kind is ProblemKind.GARBAGE
            else "which no collection frees"
        )
        summary = (
            f"Cycles through {answer.paths[0].root.type_name} keep {format_size(nbytes)}, {fate}."
        )
    elif not holder.count:
        summary = f"{path.expression()} has grown by {format_size(nbytes)}."
    else:
        verb = "has gained" if pace.calls else "keeps"
        summary = f"{path.expression()} {verb} {_contents(holder)}, {format_size(nbytes)}."
    code, facts = lines_to_change(heap, marked), _piled_up(heap, holder, pace.calls)
    code = _compiled_lines(heap, holder) or fills or code
    if marked and not code:
        facts += missing_line_notes(heap, details_of(marked[0]).edge)

    def command() -> list[object]:
        file = evidence.file
        return [] if file is None else ["retainers", file, target_for(evidence.attribution, holder)]

    deadline = deadline_of(heap, device, pace.per_second) if kind is ProblemKind.LEAK else None
    details = ProblemDetails(
        evidence.process, summary, facts, code, deadline=deadline, command=Lazy(command)
    )
    rates = pace.per_second, pace.per_call
    return Problem(kind, device, nbytes, *rates, holder, answer, advice, details)


def with_evidence(problem: Problem, *sentences: str) -> Problem:
    """Return a problem with further sentences after its summary."""
    details = details_of(problem)
    return replace(problem, _details_=replace(details, evidence=[*sentences, *details.evidence]))


def unowned_problem(
    evidence: SnapshotEvidence,
    nbytes: int,
    pace: Pace,
    summary: str,
    advice: str | None,
    device: str = "cpu",
) -> Problem:
    """Describe a leak of memory that no object owns."""
    deadline = deadline_of(evidence.heap, device, pace.per_second)
    details = ProblemDetails(evidence.process, summary, deadline=deadline)
    rates = pace.per_second, pace.per_call
    return Problem(ProblemKind.LEAK, device, nbytes, *rates, None, None, advice, details)
