"""Turns a `Peak` into the record that its snapshot's file keeps, and back."""

from typing import Any

import numpy as np

from heapgraph._wording import printable
from heapgraph.analysis.fragmentation.failure import out_of_memory
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.listing import holder_of, holders
from heapgraph.analysis.modules.by_module import by_module, shares_on
from heapgraph.analysis.modules.operators import activation_groups
from heapgraph.analysis.peak.breakdown import holder_of_saved, untrained_at_peak
from heapgraph.graph.peak_record import IdleRecord, PeakRecord
from heapgraph.graph.sets import is_among
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.holder import targets_of
from heapgraph.results.peak import Finding, Idle, Idleness, Peak, PeakDetails, PeakSaving

MAX_STORAGES = 10_000  # of one holder, so that the manifest stays within its limit
CUT_SHORT = f"Of an idle holder's storages, only the largest {MAX_STORAGES:,} were recorded."


def record_of(peak: Peak[Any]) -> PeakRecord:
    """Convert a `Peak` into the plain record that its snapshot's file stores."""
    details = details_of(peak)
    findings = [
        IdleRecord(
            storages=targets_of(each.holder)[:MAX_STORAGES].tolist(),
            kind=str(each.kind),
            to_drop=each.to_drop,
            stored_at=each.stored_at,
            last_used_at=each.last_used_at,
            named_again_at=each.named_again_at,
            saving=int(each.saving.nbytes),
            moves_to=each.saving.moves_to,
            is_before_backward=each.is_before_backward,
        )
        for each in details.idle().findings
    ]
    is_cut_short = any(len(targets_of(f.holder)) > MAX_STORAGES for f in details.idle().findings)
    return PeakRecord(
        nbytes=peak.nbytes,
        device=peak.device,
        operator=peak.operator,
        forward_operator=details.forward_operator,
        phase=peak.phase,
        module=peak.module or "",
        line=details.line,
        parts=details.parts(),
        idle=findings,
        saving=int(details.idle().saving.nbytes),
        moves_to=details.idle().saving.moves_to,
        has_failed=details.has_failed,
        notes=details.notes() + ([CUT_SHORT] if is_cut_short else []),
    )


def _finding(attribution: Attribution, record: IdleRecord) -> Finding | None:
    """Rebuild a saved finding; None if it names no storage, or a later release added its kind."""
    members = np.flatnonzero(is_among(attribution.storages, record.storages))
    if not len(members) or record.kind not in set(Idleness):
        return None
    kind, holder = Idleness(record.kind), holder_of(attribution, members)
    if kind is Idleness.NO_BACKWARD:
        holder = holder_of_saved(attribution, attribution.storages[members]) or holder
    return Finding(
        holder,
        kind,
        list(map(printable, record.to_drop)),
        printable(record.stored_at),
        printable(record.last_used_at),
        record.named_again_at,
        PeakSaving(record.saving, printable(record.moves_to)),
        record.is_before_backward,
    )


def recorded_peak(attribution: Attribution, record: PeakRecord) -> Peak[None]:
    """Rebuild a `Peak` from its saved record. Its `snapshot` is None."""
    device = record.device
    findings = list(filter(None, (_finding(attribution, each) for each in record.idle)))
    details = PeakDetails(
        line=printable(record.line),
        forward_operator=record.forward_operator,
        module=Lazy(lambda: printable(record.module) or None),
        parts=Lazy(lambda: {printable(name): nbytes for name, nbytes in record.parts.items()}),
        modules=Lazy(lambda: by_module(attribution.heap, shares_on(attribution, device))),
        groups=Lazy(lambda: activation_groups(attribution, device)),
        untrained=Lazy(lambda: untrained_at_peak(attribution, device)),
        holders=Lazy(lambda: holders(attribution, device)),
        idle=Lazy(lambda: Idle(findings, PeakSaving(record.saving, printable(record.moves_to)))),
        failure=Lazy(lambda: out_of_memory(attribution, device)),
        has_failed=record.has_failed,
        notes=Lazy(lambda: [printable(note, 1000) for note in record.notes]),
    )
    return Peak(record.nbytes, device, record.operator, printable(record.phase), None, details)
