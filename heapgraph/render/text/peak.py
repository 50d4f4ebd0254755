"""The answer of `peak()` as text."""

from typing import Any

from heapgraph._wording import counted, listed, printable
from heapgraph.render.phrases import contents_of
from heapgraph.render.text.fragmentation import failure_lines
from heapgraph.render.text.holders import holder_table
from heapgraph.render.text.lines import (
    Line,
    Style,
    Text,
    advice,
    and_more,
    aside,
    columns,
    heading,
    note_lines,
    numbered,
    size,
    sizes,
)
from heapgraph.render.text.modules import module_table
from heapgraph.results.base import details_of
from heapgraph.results.holder import total_bytes
from heapgraph.results.peak import Finding, Idleness, Peak, Saving

MOST_FINDINGS = 5
MOST_MODULES = 8
MOST_REFERENCES = 3
LEAST_SHARE = 0.01  # of the peak, for a finding to be printed
PHASES = {"optimizer": "in the optimizer's step", "other": "outside forward and backward"}
NOTHING_IDLE = "Nothing above 1% of the peak is idle and yours to drop."
UNSEEN_READS = "A read by tolist(), data_ptr() or another thread is no operator, and is not seen."


def peak_lines(peak: Peak[Any]) -> list[Text]:
    details = details_of(peak)
    failure, parts = details.failure(), details.parts()
    lines: list[Text] = [*peak_headline(peak), *([] if failure is None else failure_lines(failure))]
    rows = [(size(parts[name]), name) for name in sorted(parts, key=lambda name: -parts[name])]
    lines += ["", *columns(rows, right=[0], indent=2)]
    if modules := details.modules():
        lines += ["", heading("By module"), *module_table(modules, MOST_MODULES)]
    if details.has_failed:
        return [
            *lines,
            "",
            heading("Holders"),
            *holder_table(details.holders()),
            *note_lines(details.notes()),
        ]
    return [*lines, *note_lines(details.notes()), "", *_idle_lines(peak)]


def peak_headline(peak: Peak[Any]) -> list[Text]:
    details, amount = details_of(peak), sizes({peak.device: peak.nbytes})
    start = "The step ran out of memory with " if details.has_failed else "The peak is "
    when = f", {PHASES.get(peak.phase, f'during {peak.phase}')}" if peak.phase else ""
    places = [f"at {printable(peak.operator)}"] * bool(peak.operator)
    places += [f"for {printable(details.forward_operator)}"] * (
        details.forward_operator not in ("", peak.operator)
    )
    places += [f"in {peak.module}"] * bool(peak.module)
    where = ", ".join(
        filter(None, [" ".join(places), details.line and f"called at {details.line}"])
    )
    return [Line(start, amount, when), *[f"  {where}"] * bool(where)]


def large_findings(peak: Peak[Any]) -> list[Finding]:
    findings, least = details_of(peak).idle().findings, LEAST_SHARE * peak.nbytes
    return [finding for finding in findings if total_bytes(finding.holder) >= least]


def _idle_lines(peak: Peak[Any]) -> list[Text]:
    if not (large := large_findings(peak)):
        return [Line(NOTHING_IDLE, style=Style.OUTCOME)]
    lines: list[Text] = [heading("Alive at the peak, although no operator read it again")]
    for number, finding in enumerate(large[:MOST_FINDINGS], 1):
        lines += ["", *numbered(number, _title(finding), finding_lines(finding))]
    if len(large) > MOST_FINDINGS:
        lines += ["", and_more(len(large) - MOST_FINDINGS, "holder")]
    return [*lines, "", aside(UNSEEN_READS), *total_lines(peak)]


def total_lines(peak: Peak[Any]) -> list[Text]:
    """What following all the findings would do, if there are several."""
    large, saving = large_findings(peak), details_of(peak).idle().saving
    is_bound = any(map(_is_bound, large))
    return [_effect("Dropping all that is idle", saving, is_bound=is_bound)] * (len(large) > 1)


def _is_bound(finding: Finding) -> bool:
    """Without a graph, some of what it has saved would still be in variables."""
    return finding.kind is Idleness.NO_BACKWARD


def _title(finding: Finding) -> Line:
    holder = finding.holder
    role, place = f" of {holder.role}" if holder.role else "", details_of(holder.path).expression()
    if finding.kind is Idleness.NO_BACKWARD:
        return Line(size(total_bytes(holder)), f"{role}, saved for a backward pass")
    return Line(size(total_bytes(holder)), f"{role} in {place}  ({contents_of(holder)})")


def finding_lines(finding: Finding) -> list[Text]:
    rest = len(finding.to_drop) - MOST_REFERENCES
    what = listed(
        finding.to_drop[:MOST_REFERENCES] + [counted(rest, "more reference")] * (rest > 0)
    )
    after = f" after {finding.last_used_at}" if finding.last_used_at else ""
    if finding.is_before_backward:
        after = f" before the backward pass at {finding.last_used_at}, by splitting that line"
    remedies = {
        Idleness.KEPT: f"Drop {what}{after}.",
        Idleness.GRADIENTS: f"Clear them sooner: call zero_grad(set_to_none=True){after}.",
        Idleness.UNUSED: f"The step does not use it. Drop {what}, or keep it elsewhere.",
        Idleness.GARBAGE: f"Only a reference cycle holds it. Break that by dropping {what}.",
        Idleness.NO_BACKWARD: "None comes. Run the step under torch.no_grad().",
    }
    lines: list[Text] = [f"Stored at {finding.stored_at}."] * bool(finding.stored_at)
    lines.append(advice(remedies[finding.kind]))
    if finding.named_again_at:
        lines.append(
            advice(f"Line {finding.named_again_at} names it again: first take what that needs.")
        )
    return [*lines, _effect("That", finding.saving, is_bound=_is_bound(finding))]


def _effect(subject: str, saving: Saving, *, is_bound: bool) -> Line:
    if not saving.nbytes:
        return Line(f"{subject} leaves the peak as high, at {saving.moves_to or 'this operator'}.")
    start = Line(f"{subject} takes{' up to' * is_bound} ", style=Style.OUTCOME)
    moves = f", which then moves to {saving.moves_to}" * bool(saving.moves_to)
    return Line(start, size(saving.nbytes), f" off the peak{moves}.")
