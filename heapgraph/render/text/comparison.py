"""The comparison of a job's processes as text."""

from heapgraph._wording import counted, format_duration, format_size, printable
from heapgraph.render.phrases import process_title
from heapgraph.render.text.holders import MAX_ROWS
from heapgraph.render.text.layout import and_more, columns, indented, note_lines, rows_to_show
from heapgraph.render.text.lines import Line, Style, Text, aside, heading, size, sizes
from heapgraph.results.base import details_of
from heapgraph.results.comparison import Comparison, ComparisonDetails, Digest, Gain, Outlier

MAX_OUTLIERS = 5


def comparison_lines(comparison: Comparison, limit: int = MAX_ROWS) -> list[Text]:
    """Render a comparison of processes as text, listing about `limit` processes and holders."""
    details = details_of(comparison)
    processes, outliers, noun = details.processes, details.outliers, details.noun
    lines = [counted(len(processes), noun), *_process_lines(details, limit)]
    if grown := details.grown:
        lines += ["", heading("Grew"), *_process_growth_table(grown[:MAX_OUTLIERS], details)]
        lines += indented(and_more(len(grown) - MAX_OUTLIERS), 2)
    if details.holders:
        lines += ["", heading(f"Holders, per {noun}"), *_holder_range_table(details, limit)]
    if outliers:
        listed = [outlier_line(outlier, details) for outlier in outliers[:MAX_OUTLIERS]]
        rest = and_more(len(outliers) - len(listed), "outlier")
        lines += ["", heading("Outliers"), *indented([*listed, *rest], 2)]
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
    held: Text = ""
    if process.bytes_by_device is not None:
        held = sizes(process.bytes_by_device) if process.nbytes else "no tensors"
    resident = f"{format_size(process.resident)} resident" if process.resident else ""
    failure = process.error and Line(printable(f"failed: {process.error}", 1000), style=Style.MARK)
    return name, held, resident, failure or printable(process.file or "", 1000)


def _process_lines(details: ComparisonDetails, limit: int) -> list[Text]:
    """Render a line for each process; of many, for those that failed or grew, and the largest."""
    processes = details.processes

    def importance(at: int) -> tuple[bool, int, int]:
        process = processes[at]
        return bool(process.error), process.growth.nbytes if process.growth else 0, process.nbytes

    ranked = sorted(range(len(processes)), key=importance, reverse=True)
    shown = ranked[: rows_to_show(len(ranked), limit)]
    lines = columns([_process_row(details, at) for at in sorted(shown)], indent=2)
    if rest := ranked[len(shown) :]:
        largest = format_size(max(processes[at].nbytes for at in rest))
        lines.append(aside(f"  ... and {len(rest):,} more, with at most {largest} each"))
    return lines


def pace_text(growth: Gain) -> str:
    """Say how long a holder's growth took, as in "in 5.0 min, steadily"."""
    return f"in {format_duration(growth.seconds)}{', steadily' if growth.is_steady else ''}"


def _process_growth_table(processes: list[Digest], details: ComparisonDetails) -> list[Text]:
    rows = [
        (
            size(growth.nbytes, "+"),
            pace_text(growth),
            process_name(each, details),
            growth.expression,
        )
        for each in processes
        if (growth := each.growth)
    ]
    return columns(rows, right=[0], indent=2)


def _holder_range_table(details: ComparisonDetails, limit: int) -> list[Text]:
    """Render each holder's smallest and largest size among the processes."""
    rows: list[tuple[Text, ...]] = [("least", "most", "", "")]
    taken = sum(process.bytes_by_device is not None for process in details.processes)
    for holder in details.holders[:limit]:
        known, largest = [nbytes for nbytes in holder.sizes if nbytes is not None], holder.largest
        smallest = size(min(known)) if len(known) == taken or 0 in known else "?"
        rows.append((smallest, size(largest.nbytes), largest.role, largest.expression))
    rows += [("", "", "", line) for line in and_more(len(details.holders) - limit, "holder")]
    return columns(rows, right=[0, 1], indent=2)


def outlier_line(outlier: Outlier, details: ComparisonDetails) -> Line:
    holder, who = outlier.holder, process_name(outlier.process, details)
    place = holder.expression + (f" ({holder.role})" if holder.role else "")
    return Line(f"{who} holds ", size(outlier.excess), f" more in {place}")
