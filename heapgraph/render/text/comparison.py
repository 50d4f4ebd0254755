"""The comparison of a job's processes as text."""

from heapgraph._wording import counted, format_duration, format_size, printable
from heapgraph.render.phrases import process_title
from heapgraph.render.text.holders import MOST_ROWS
from heapgraph.render.text.lines import (
    Line,
    Style,
    Text,
    and_more,
    aside,
    columns,
    heading,
    indented,
    note_lines,
    size,
    sizes,
)
from heapgraph.results.base import details_of
from heapgraph.results.comparison import Comparison, ComparisonDetails, Digest, Outlier

MOST_OUTLIERS = 5


def comparison_lines(comparison: Comparison, most: int = MOST_ROWS) -> list[Text]:
    """`most` processes and holders are listed."""
    details = details_of(comparison)
    processes, outliers, noun = details.processes, details.outliers, details.noun
    lines = [counted(len(processes), noun), *_process_lines(details, most)]
    if grown := details.grown:
        listed = _growth_lines(grown[:MOST_OUTLIERS], details)
        if rest := len(grown[MOST_OUTLIERS:]):
            listed.append(aside(f"  ... and {rest:,} more"))
        lines += ["", heading("Grew"), *listed]
    if details.holders:
        lines += ["", heading(f"Holders, per {noun}"), *_holder_lines(details, most)]
    if outliers:
        listed = [outlier_line(outlier, details) for outlier in outliers[:MOST_OUTLIERS]]
        if rest := len(outliers) - len(listed):
            listed.append(and_more(rest, "outlier"))
        lines += ["", heading("Outliers"), *indented(listed, 2)]
    elif sum(process.bytes_by_device is not None for process in processes) > 1:
        lines += ["", f"No {noun} holds much more than the median in any one holder."]
    return lines + note_lines(details.notes)


def process_name(process: Digest, details: ComparisonDetails) -> str:
    if any(details.depths):
        return process_title(process.name or "", process.pid, process.rank)
    return f"pid {process.pid}" if process.rank is None else f"rank {process.rank}"


def _process_row(details: ComparisonDetails, at: int) -> tuple[Text, ...]:
    process = details.processes[at]
    name = "  " * details.depths[at] + process_name(process, details)
    held = "" if process.bytes_by_device is None else sizes(process.bytes_by_device)
    if process.error:
        return name, held, Line(printable(f"failed: {process.error}", 1000), style=Style.MARK)
    return name, held, printable(process.file or "", 1000)


def _process_lines(details: ComparisonDetails, most: int) -> list[Text]:
    """A line for each process; of many, for those that failed or grew and for the largest."""
    processes = details.processes

    def importance(at: int) -> tuple[bool, int, int]:
        process = processes[at]
        return bool(process.error), process.growth.nbytes if process.growth else 0, process.nbytes

    ranked = sorted(range(len(processes)), key=importance, reverse=True)
    shown = ranked[:most] if len(ranked) > most + 1 else ranked
    lines = columns([_process_row(details, at) for at in sorted(shown)], indent=2)
    if rest := ranked[len(shown) :]:
        largest = format_size(max(processes[at].nbytes for at in rest))
        lines.append(aside(f"  ... and {len(rest):,} more, with at most {largest} each"))
    return lines


def _growth_lines(processes: list[Digest], details: ComparisonDetails) -> list[Text]:
    rows = [
        (
            size(growth.nbytes, "+"),
            f"in {format_duration(growth.seconds)}{', steadily' * growth.is_steady}",
            process_name(process, details),
            growth.expression,
        )
        for process in processes
        if (growth := process.growth)
    ]
    return columns(rows, right=[0], indent=2)


def _holder_lines(details: ComparisonDetails, most: int) -> list[Text]:
    rows: list[tuple[Text, ...]] = [("least", "most", "", "")]
    taken = sum(process.bytes_by_device is not None for process in details.processes)
    for holder in details.holders[:most]:
        known, largest = [nbytes for nbytes in holder.sizes if nbytes is not None], holder.largest
        least = size(min(known)) if len(known) == taken or 0 in known else "?"
        rows.append((least, size(largest.nbytes), largest.role, largest.expression))
    if len(details.holders) > most:
        rows.append(("", "", "", and_more(len(details.holders) - most, "holder")))
    return columns(rows, right=[0, 1], indent=2)


def outlier_line(outlier: Outlier, details: ComparisonDetails) -> Line:
    holder = outlier.holder
    place = holder.expression + (f" ({holder.role})" if holder.role else "")
    return Line(
        f"{process_name(outlier.process, details)} holds ",
        size(outlier.excess),
        f" more in {place}",
    )
