"""A timeline as text."""

from heapgraph._wording import counted, format_duration, format_rate, format_size
from heapgraph.render.phrases import process_title
from heapgraph.render.text.lines import (
    Line,
    Style,
    Text,
    advice,
    and_more,
    columns,
    heading,
    next_step,
    note_lines,
)
from heapgraph.results.base import details_of
from heapgraph.results.timeline import Shape, Timeline, Trend

MOST_ROWS = 6
CHILDREN_ADVICE = "Child processes grow. `heapgraph run --children` saves their snapshots too."


def course(trend: Trend) -> str:
    sizes = [point.nbytes for point in trend.series]
    if details_of(trend).shape is Shape.SAWTOOTH:
        return f"between {format_size(min(sizes))} and {format_size(max(sizes))}"
    return f"{format_size(sizes[0])} to {format_size(sizes[-1])}"


def _row(trend: Trend) -> tuple[Text, ...]:
    details, rate = details_of(trend), Line(format_rate(trend.bytes_per_second), style=Style.SIZE)
    verdict = rate if details.shape is Shape.STEADY else Line(details.shape, style=Style.VERDICT)
    return verdict, course(trend), details.device or "", trend.name


def trend_lines(trend: Trend) -> list[Text]:
    return columns([_row(trend)])


def _table(title: str, trends: list[Trend], most: int) -> list[Text]:
    shown = trends if len(trends) <= most + 1 else trends[:most]
    rows = [_row(trend) for trend in shown]
    if rest := len(trends) - len(shown):
        rows.append(("", "", "", and_more(rest, "row")))
    return ["", heading(title), *columns(rows, right=[0, 1], indent=2)] if rows else []


def _changed(trends: list[Trend], *shapes: Shape) -> list[Trend]:
    return [trend for trend in trends if details_of(trend).shape not in (Shape.LEVEL, *shapes)]


def extent(timeline: Timeline) -> str:
    details = details_of(timeline)
    span = format_duration(details.times[-1] - details.times[0])
    kept = f", {details.digests:,} of them as digests" if details.digests else ""
    return f"{counted(len(details.times), 'snapshot')} over {span}{kept}"


def warning_lines(timeline: Timeline) -> list[Text]:
    details = details_of(timeline)
    lines: list[Text] = [advice(CHILDREN_ADVICE)] * details.has_growing_children
    if details.seconds_left is not None:
        limit, left = format_size(details.limit), format_duration(details.seconds_left)
        text = f"At this rate the limit of {limit} is reached within {left} of the last snapshot."
        lines.append(Line(text, style=Style.MARK))
    return lines


def timeline_lines(timeline: Timeline, most: int = MOST_ROWS) -> list[Text]:
    details = details_of(timeline)
    title = process_title(details.name, details.pid, details.rank)
    lines: list[Text] = [f"{title}: {extent(timeline)}"]
    lines += _table("Growing steadily", list(timeline.growing), most) or [
        "",
        Line("Nothing is growing steadily.", style=Style.OUTCOME),
    ]
    lines += _table("Changed, but not leaking", _changed(details.holders, Shape.STEADY), most)
    if details.resident is not None:
        title = f"Resident memory: {course(details.resident)}"
        lines += _table(title, _changed(details.parts), most) or ["", heading(title)]
    last = [*warning_lines(timeline), *note_lines(details.notes)]
    lines += ["", *last] if last else []
    return [*lines, "", next_step(*details.command())] if details.command() else lines
