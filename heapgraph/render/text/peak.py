"""The answer of `peak()` as text."""

from typing import Any

from heapgraph._wording import counted, listed, printable
from heapgraph.render.phrases import contents_of, of_role
from heapgraph.render.text.fragmentation import out_of_memory_lines
from heapgraph.render.text.holders import holder_table
from heapgraph.render.text.layout import and_more, columns, note_lines, numbered
from heapgraph.render.text.lines import Line, Style, Text, advice, aside, heading, size, sizes
from heapgraph.render.text.modules import module_table
from heapgraph.results.base import details_of
from heapgraph.results.holder import total_bytes
from heapgraph.results.peak import Finding, Idleness, Peak, PeakSaving

MAX_FINDINGS = 5
MAX_MODULES = 8
MAX_REFERENCES = 3
MIN_SHARE = 0.01  # of the peak, for a finding to be printed
PHASES = {"optimizer": "in the optimizer's step", "other": "outside forward and backward"}
BY_OPERATOR = "Largest activations and temporaries"
NOTHING_IDLE = "Nothing above 1% of the peak is idle and yours to free."
UNSEEN_READS = "A read by tolist(), data_ptr() or another thread is no operator, and is not seen."


def peak_lines(peak: Peak[Any]) -> list[Text]:
    details = details_of(peak)
    failure, parts = details.failure(), details.parts()
    lines: list[Text] = [peak_headline(peak)]
    if place := peak_place(peak):
        lines.append(f"  {place}")
    lines += [] if failure is None else out_of_memory_lines(failure)
    rows = [(size(parts[name]), name) for name in sorted(parts, key=lambda name: -parts[name])]
    lines += ["", *columns(rows, right=[0], indent=2)]
    if modules := details.modules():
        lines += ["", heading("By module"), *module_table(modules, MAX_MODULES)]
    if groups := details.groups():
        table = [(size(each.nbytes), each.title, aside(", ".join(each.lines))) for each in groups]
        lines += ["", heading(BY_OPERATOR), *columns(table, right=[0], indent=2)]
    for hint in untrained_lines(peak):
        lines += ["", *hint]
    if details.has_failed:
        lines += ["", heading("Holders"), *holder_table(details.holders())]
        return lines + note_lines(details.notes())
    return [*lines, *note_lines(details.notes()), "", *_idle_memory_lines(peak)]


def peak_headline(peak: Peak[Any]) -> Line:
    details, amount = details_of(peak), sizes({peak.device: peak.nbytes})
    start = "The step ran out of memory with " if details.has_failed else "The peak is "
    when = f", {PHASES.get(peak.phase, f'during {peak.phase}')}" if peak.phase else ""
    return Line(start, amount, when)


def peak_place(peak: Peak[Any]) -> str:
    """Say in which operator, module and line of code the peak is, as far as those are known."""
    details = details_of(peak)
    places = [f"at {printable(peak.operator)}"] if peak.operator else []
    if details.forward_operator not in ("", peak.operator):
        places.append(f"for {printable(details.forward_operator)}")
    places += [f"in {peak.module}"] if peak.module else []
    return ", ".join(filter(None, [" ".join(places), details.line and f"called at {details.line}"]))


def untrained_lines(peak: Peak[Any]) -> list[list[Text]]:
    """Say of each model that nothing trains what it keeps, if that is at least 1% of the peak."""
    return [
        [Line("Could save up to ", size(nbytes), f": {summary}"), advice(cure)]
        for nbytes, summary, cure in details_of(peak).untrained()
        if nbytes >= MIN_SHARE * peak.nbytes
    ]


def large_findings(peak: Peak[Any]) -> list[Finding]:
    """Return the findings of idle memory that make up at least 1% of the peak."""
    findings, min_bytes = details_of(peak).idle().findings, MIN_SHARE * peak.nbytes
    return [finding for finding in findings if total_bytes(finding.holder) >= min_bytes]


def _idle_memory_lines(peak: Peak[Any]) -> list[Text]:
    if not (large := large_findings(peak)):
        return [Line(NOTHING_IDLE, style=Style.OUTCOME)]
    lines: list[Text] = [heading("Alive at the peak, although no operator read it again")]
    for number, finding in enumerate(large[:MAX_FINDINGS], 1):
        lines += ["", *numbered(number, _finding_title(finding), finding_lines(finding))]
    if len(large) > MAX_FINDINGS:
        lines += ["", *and_more(len(large) - MAX_FINDINGS, "holder")]
    return [*lines, "", aside(UNSEEN_READS), *total_lines(peak)]


def total_lines(peak: Peak[Any]) -> list[Text]:
    """Say what dropping all the idle memory would save, if there are several large findings."""
    large, saving = large_findings(peak), details_of(peak).idle().saving
    return [_saving_sentence("Dropping all that is idle", saving, large)] if len(large) > 1 else []


def _finding_title(finding: Finding) -> Line:
    holder = finding.holder
    role, place = of_role(holder), details_of(holder.path).expression()
    if finding.kind is Idleness.NO_BACKWARD:
        return Line(size(total_bytes(holder)), f"{role}, saved for a backward pass")
    return Line(size(total_bytes(holder)), f"{role} in {place}  ({contents_of(holder)})")


def finding_lines(finding: Finding) -> list[Text]:
    """Say where some idle memory was stored, how to free it sooner, and what that saves."""
    rest = len(finding.to_drop) - MAX_REFERENCES
    others = [counted(rest, "more reference")] if rest > 0 else []
    what = listed(finding.to_drop[:MAX_REFERENCES] + others)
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
    lines: list[Text] = [f"Stored at {finding.stored_at}."] if finding.stored_at else []
    lines.append(advice(remedies[finding.kind]))
    if line := finding.named_again_at:
        lines.append(advice(f"Line {line} names it again: first take what that needs."))
    return [*lines, _saving_sentence("That", finding.saving, [finding])]


def _saving_sentence(subject: str, saving: PeakSaving, findings: list[Finding]) -> Line:
    if not saving.nbytes:
        return Line(f"{subject} leaves the peak as high, at {saving.moves_to or 'this operator'}.")
    # Without an autograd graph, some of what it has saved would still be in variables.
    is_upper_bound = any(each.kind is Idleness.NO_BACKWARD for each in findings)
    start = Line(f"{subject} takes{' up to' if is_upper_bound else ''} ", style=Style.OUTCOME)
    moves = f", which then moves to {saving.moves_to}" if saving.moves_to else ""
    return Line(start, size(saving.nbytes), f" off the peak{moves}.")
