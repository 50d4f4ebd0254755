"""Resident memory, and its change, as text."""

from collections.abc import Iterable

from heapgraph._wording import counted, format_size, signed_size
from heapgraph.graph.parts import Part
from heapgraph.render.phrases import child_memory_sentence, resident_title
from heapgraph.render.text.layout import and_more, columns, indented, note_lines
from heapgraph.render.text.lines import Line, Style, Text, advice, heading, size
from heapgraph.results.base import details_of
from heapgraph.results.diff import ResidentChange
from heapgraph.results.host import Child, HostFinding, HostMemory

MAX_BRIEF_PARTS, MAX_CHILDREN = 4, 8
MIN_CHANGE_BYTES = 2**20  # for a part to get a row


def advice_lines(findings: Iterable[HostFinding]) -> list[Text]:
    return [advice(finding.advice) for finding in findings]


def largest_children(host: HostMemory) -> list[Child]:
    return sorted(host.children, key=lambda child: -(child.private or 0))[:MAX_CHILDREN]


def host_lines(host: HostMemory) -> list[Text]:
    details = details_of(host)
    trimmable = f", of which malloc_trim() would return {format_size(host.trimmable)}"
    remarks: dict[str, str] = {Part.MALLOC_FREE: trimmable} if host.trimmable > 0 else {}
    rows = [(size(nbytes), name + remarks.get(name, "")) for name, nbytes in host.parts.items()]
    lines: list[Text] = [heading(resident_title(host)), *columns(rows, right=[0], indent=2)]
    if host.children:
        children: list[tuple[Text, Text]] = []
        for pid, name, resident, private in largest_children(host):
            about = f"{name} (pid {pid}), of {format_size(resident)} resident"
            children.append(("?" if private is None else size(private), about))
        lines += [child_memory_sentence(host.children), *columns(children, right=[0], indent=2)]
        lines += indented(and_more(len(host.children) - len(children), "worker"), 2)
    if details.findings:
        lines += ["", *advice_lines(details.findings)]
    return lines + note_lines(details.notes)


def brief_host_lines(host: HostMemory) -> list[Text]:
    """Render resident memory for the overview: its largest parts, child processes and advice."""
    shown = list(host.parts.items())[:MAX_BRIEF_PARTS]
    parts = [f"{format_size(nbytes)} {name}" for name, nbytes in shown]
    if rest := host.resident - sum(nbytes for _, nbytes in shown):
        parts.append(f"{format_size(rest)} in {counted(len(host.parts) - len(shown), 'more part')}")
    lines: list[Text] = [heading(resident_title(host)), f"  {', '.join(parts)}"]
    lines += [f"  {child_memory_sentence(host.children)}"] if host.children else []
    return lines + indented(advice_lines(details_of(host).findings), 2)


def resident_change_lines(change: ResidentChange) -> list[Text]:
    """Render the parts of resident memory that changed."""
    large = {name: n for name, n in change.by_part.items() if abs(n) >= MIN_CHANGE_BYTES}
    rows = [(Line(signed_size(n), style=Style.SIZE), name) for name, n in large.items()]
    title = heading(f"Resident memory: {signed_size(change.nbytes)}")
    lines = [title, *columns(rows, right=[0], indent=2)]
    if abs(change.in_children) >= MIN_CHANGE_BYTES:
        lines.append(f"  Besides, {signed_size(change.in_children)} is private to child processes.")
    return lines
