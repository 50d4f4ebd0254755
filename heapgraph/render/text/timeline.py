"""A timeline as text."""

from collections.abc import Sequence

from heapgraph._wording import counted, format_duration, format_rate, format_size
from heapgraph.render.phrases import process_title
from heapgraph.render.text.layout import and_more, columns, next_step, note_lines, rows_to_show
from heapgraph.render.text.lines import Line, Style, Text, advice, heading
from heapgraph.results.base import details_of
from heapgraph.results.timeline import Shape, Timeline, Trend

MAX_ROWS = 6
CHILDREN_ADVICE = "Child processes grow. `heapgraph run --children` saves their snapshots too."


def size_range(trend: Trend) -> str:
    """Give a trend's first and last size; for a sawtooth, its smallest and largest."""
    sizes = [point.nbytes for point in trend.series]
    if details_of(trend).shape is Shape.SAWTOOTH:
        return f"between {format_size(min(sizes))} and {format_size(max(sizes))}"
    return f"{format_size(sizes[0])} to {format_size(sizes[-1])}"


def fastest_rate(trends: Sequence[Trend]) -> float:
    return max((trend.bytes_per_second for trend in trends), default=0.0)


def rate_or_shape(trend: Trend, fastest: float = 0.0) -> Line:
    """Return a steady trend's rate, in the unit of its list's `fastest`; or else its shape."""
    if (shape := details_of(trend).shape) is Shape.STEADY:
        return Line(format_rate(trend.bytes_per_second, fastest), style=Style.SIZE)
    return Line(shape, style=Style.VERDICT)


def _trend_row(trend: Trend, fastest: float = 0.0) -> tuple[Text, ...]:
    device = details_of(trend).device or ""
    return rate_or_shape(trend, fastest), size_range(trend), device, trend.name


def trend_lines(trend: Trend) -> list[Text]:
    return columns([_trend_row(trend)])


def _trend_table(title: str, trends: list[Trend], limit: int) -> list[Text]:
    fastest = fastest_rate(trends)
    rows = [_trend_row(trend, fastest) for trend in trends[: rows_to_show(len(trends), limit)]]
    rows += [("", "", "", line) for line in and_more(len(trends) - len(rows), "row")]
    return ["", heading(title), *columns(rows, right=[0, 1], indent=2)] if rows else []


def _changing(trends: list[Trend], *excluded: Shape) -> list[Trend]:
    """Return the trends that are neither level nor of an excluded shape."""
    return [trend for trend in trends if details_of(trend).shape not in (Shape.LEVEL, *excluded)]


def extent_text(timeline: Timeline) -> str:
    """Say how many snapshots a timeline has, and over how long a time."""
    details = details_of(timeline)
    span = format_duration(details.times[-1] - details.times[0])
    kept = f", {details.digests:,} of them as digests" if details.digests else ""
    return f"{counted(len(details.times), 'snapshot')} over {span}{kept}"


def _warning_lines(timeline: Timeline) -> list[Text]:
    """Warn if child processes are growing, or if the memory limit is going to be reached."""
    details = details_of(timeline)
    lines: list[Text] = [advice(CHILDREN_ADVICE)] if details.has_unseen_growing_children else []
    if details.seconds_left is not None:
        limit, left = format_size(details.limit), format_duration(details.seconds_left)
        text = f"At this rate the limit of {limit} is reached within {left} of the last snapshot."
        lines.append(Line(text, style=Style.MARK))
    for gpu in (each for each in details.gpus if each.seconds_left is not None):
        left = format_duration(gpu.seconds_left or 0)
        text = f"At this rate {gpu.device} is full within {left} of the last snapshot."
        lines.append(Line(text, style=Style.MARK))
    return lines


def timeline_lines(
    timeline: Timeline, limit: int = MAX_ROWS, *, with_next: bool = True
) -> list[Text]:
    details = details_of(timeline)
    title = process_title(details.name, details.pid, details.rank)
    lines: list[Text] = [f"{title}: {extent_text(timeline)}"]
    is_filling = any(each.bytes_per_second for gpu in details.gpus for each in gpu.unexplained)
    nothing = "Nothing that this process is known to hold" if is_filling else "Nothing"
    no_leak = Line(f"{nothing} is growing steadily.", style=Style.OUTCOME)
    lines += _trend_table("Growing steadily", list(timeline.growing), limit) or ["", no_leak]
    changed = _changing(details.holders, Shape.STEADY)
    lines += _trend_table("Changed, but not leaking", changed, limit)
    for gpu in details.gpus:
        title = f"In use on {gpu.device}: {size_range(gpu.used)}"
        lines += _trend_table(title, _changing(gpu.parts), limit) or ["", heading(title)]
    if details.resident is not None:
        title = f"Resident memory: {size_range(details.resident)}"
        lines += _trend_table(title, _changing(details.parts), limit) or ["", heading(title)]
    last = [
        *_warning_lines(timeline),
        *note_lines(details.doubts + details.remarks + details.notes),
    ]
    lines += ["", *last] if last else []
    arguments = details.command() if with_next else []
    return [*lines, "", next_step(*arguments)] if arguments else lines
