"""Describes an allocation that has failed as a problem."""

from heapgraph._wording import format_size
from heapgraph.analysis.diagnosis.problems import Pace, SnapshotEvidence, holder_problem
from heapgraph.analysis.fragmentation.failure import out_of_memory
from heapgraph.analysis.holders.listing import holders
from heapgraph.analysis.holders.objects import ObjectAttribution
from heapgraph.analysis.modules.operators import activation_sentences
from heapgraph.analysis.paths.running import is_inside_pass
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.diagnosis import Problem, ProblemDetails, ProblemKind
from heapgraph.results.fragmentation import Cause, OutOfMemory, failure_sentences
from heapgraph.results.holder import Holder, total_bytes

MAX_HOLDERS = 3
MIN_ENTRIES = 8  # of a collection, for the line that fills it to be given
MIN_SHARE = 0.1  # of what is held, for a holder to be named


def _largest_holders(evidence: SnapshotEvidence, device: str) -> list[Holder]:
    """List the few holders that have much of a device's memory. The host's has objects too."""
    rows = holders(evidence.attribution, device)[:MAX_HOLDERS]
    if device == "cpu":
        rows += ObjectAttribution(evidence.attribution).listing()[:1]
    total = sum(map(total_bytes, rows))
    rows = [row for row in rows if total_bytes(row) >= MIN_SHARE * total]
    return sorted(rows, key=lambda row: -total_bytes(row))[:MAX_HOLDERS]


def _bytes_of_rest(failure: OutOfMemory) -> int:
    return sum(each.nbytes for each in failure.rest or [])


def _holder_sentence(holder: Holder) -> str:
    role = f" of {holder.role}" if holder.role else ""
    return f"{details_of(holder.path).expression()} has {format_size(total_bytes(holder))}{role}."


def _is_pile(evidence: SnapshotEvidence, holder: Holder) -> bool:
    """Tell whether a holder is a long collection that is no part of a model or of its pass."""
    is_long = details_of(holder.path).entries() is not None and holder.path.count >= MIN_ENTRIES
    return is_long and not holder.role and not is_inside_pass(evidence.heap, holder.path.root.id)


def failure_problems(evidence: SnapshotEvidence, device: str | None) -> list[Problem]:
    """Return the out-of-memory error at which a snapshot was taken, if there is one."""
    if (failure := out_of_memory(evidence.attribution, device)) is None:
        return []
    what, facts, advice = failure_sentences(failure)
    rows = _largest_holders(evidence, failure.device) if failure.cause is Cause.HELD else []
    # Where others have the GPU, no holder that is smaller than they are is to blame.
    rows = [row for row in rows if total_bytes(row) >= MIN_SHARE * _bytes_of_rest(failure)]
    facts += map(_holder_sentence, rows)
    facts += (
        activation_sentences(evidence.attribution, failure.device)[:MAX_HOLDERS] if rows else []
    )
    holder, answer, code = None, None, []
    if rows:
        largest = holder_problem(ProblemKind.OUT_OF_MEMORY, evidence, rows[0], Pace())
        holder, answer = largest.holder, largest.retention
        remedy = details_of(rows[0]).remedy()  # without one, that memory may well be needed
        if remedy or _is_pile(evidence, rows[0]):
            code, advice = details_of(largest).code, remedy or advice
    arguments: list[object] = ["summary", evidence.file] if evidence.file else []
    details = ProblemDetails(
        evidence.process, f"{what}.", facts, code, command=Lazy(lambda: arguments)
    )
    kind, nbytes = ProblemKind.OUT_OF_MEMORY, failure.nbytes
    return [
        Problem(kind, failure.device, nbytes, None, None, holder, answer, advice or None, details)
    ]
