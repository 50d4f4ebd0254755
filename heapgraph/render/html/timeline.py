"""A process's holders over time: a chart of bands for each kind of memory, above their answers."""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heapgraph._wording import PYTHON, format_duration, format_size, shorten
from heapgraph.graph.schema import Array
from heapgraph.render.html.answer_store import template
from heapgraph.render.html.answers import left_out, notes
from heapgraph.render.html.colours import colour_of
from heapgraph.render.html.holder_list import HolderTab, tabs
from heapgraph.render.html.markup import Content, Html, tag
from heapgraph.render.html.page import Section
from heapgraph.render.phrases import DOT
from heapgraph.render.text.layout import command
from heapgraph.render.text.timeline import extent_text, fastest_rate, rate_or_shape, size_range
from heapgraph.results.base import details_of
from heapgraph.results.holder import total_bytes
from heapgraph.results.report import Judgement, Trends
from heapgraph.results.timeline import Trend

WIDTH, HEIGHT = 1000, 100  # the drawing's units, which the page stretches
MAX_POINTS = 300
MIN_LABELLED_HEIGHT = 11
ON_HOST, RESIDENT = "Holders in host memory", "Resident memory, by part"
GONE = "This holder has little or nothing in the snapshot that this page is of."


class Band(NamedTuple):
    trend: Trend
    key: str
    tone: str
    pace: str  # its rate or its shape
    sizes: str


def _chart_title_for(trend: Trend) -> str:
    device = details_of(trend).device
    if device is None:
        return RESIDENT
    if details_of(trend).is_gpu_part:
        return f"In use on {device}, by part"
    return ON_HOST if device in ("cpu", PYTHON) else f"Holders on {device}"


def _sizes_text(trend: Trend) -> str:
    """Give a trend's range of sizes, and also its answer's figure if the range ends on another."""
    text, holder = size_range(trend), trend.holder
    now = format_size(total_bytes(holder) if holder else trend.series[-1].nbytes)
    if all(format_size(point.nbytes) == now for point in trend.series):
        return now
    return text if text.endswith(f" {now}") else f"{text}, now {now}"


def _axis_top(nbytes: float) -> int:
    """Round bytes up to the top of a chart's axis, such that its half is a round size too."""
    unit = 1024 ** int(math.log(max(nbytes, 1), 1024))
    step = unit * 10 ** int(math.log10(max(nbytes / unit, 1))) / 5
    return int(step * (nbytes // step + 1))


def _area_chart(
    title: str, bands: Sequence[Band], others: Sequence[Trend], times: list[float]
) -> Html:
    """Draw trends as stacked bands. The first is on top, so its slope is not added to others."""
    at = np.array(times)[np.linspace(0, len(times) - 1, min(len(times), MAX_POINTS)).astype(int)]

    def sizes(trend: Trend) -> Array:
        return np.asarray(np.interp(at, *np.array(trend.series).T))

    layers = [sum(map(sizes, others), 0 * at), *(sizes(band.trend) for band in reversed(bands))]
    heights = np.cumsum([0 * at, *layers], axis=0)
    top, span = _axis_top(heights.max()), max(at[-1] - at[0], 1e-9)
    xs, ys = WIDTH * (at - at[0]) / span, HEIGHT * (1 - heights / top)

    def area(layer: int, tone: str, tip: str) -> Html:
        outline = zip([*xs, *xs[::-1]], [*ys[layer + 1], *ys[layer][::-1]], strict=True)
        points = " ".join(f"{x:.0f},{y:.1f}" for x, y in outline)
        return tag(f"polygon.{tone}", points=points, data_tip=tip)

    shapes = [area(0, "held", f"{len(others):,} smaller ones")] if others else []
    labels, right_edge = [], [line[-1] for line in ys]
    for layer, (trend, key, tone, pace, extent) in enumerate(reversed(bands), 1):
        shape = area(layer, tone, f"{trend.name}\n{extent}{DOT}{pace}")
        shapes.append(tag("a", shape, href=f"#timeline={key}", data_band=key, tabindex=-1))
        if right_edge[layer] - right_edge[layer + 1] >= MIN_LABELLED_HEIGHT:
            middle = np.mean(right_edge[layer : layer + 2]) / HEIGHT
            labels.append(tag("span", shorten(trend.name, 48), style=f"top:{middle:.1%}"))
    box = {"viewBox": f"0 0 {WIDTH} {HEIGHT}", "preserveAspectRatio": "none"}
    return tag(
        "figure.card.chart",
        tag("figcaption", title),
        tag("div.y", (tag("span", format_size(top * n // 2) if n else "0") for n in (2, 1, 0))),
        tag("div.bands", tag("svg", shapes, **box, role="img", aria_label=title), labels),
        tag("div.x", (tag("span", format_duration(span * n / 2) if n else "0") for n in range(3))),
    )


def _panel_without_holder(band: Band) -> Html:
    """Render the panel for a part of a ledger, or for a holder that is gone."""
    details = details_of(band.trend)
    text: Content = GONE
    if details.is_gpu_part or details.device is None:
        whole, name = ("the GPU's", "gpu") if details.is_gpu_part else ("resident", "resident")
        ledger = tag("a", "its ledger", href=f"#at={name}")
        text = f"This is a part of {whole} memory, not a holder. See ", ledger, "."
    hint = tag("p.hint", f"{band.sizes}{DOT}{band.pace}")
    return template(band.key, band.trend.name, hint, tag("p.headline", text))


def timeline_section(trends: Trends, judgement: Judgement) -> Section:
    """Render the charts of memory over time, above the list of their bands."""
    details, files = details_of(trends.timeline), trends.files
    list_command = command("timeline", os.path.dirname(files[0]), "--pid", details.pid, "-n", 1000)
    every = [*details.holders, *details.parts, *(t for gpu in details.gpus for t in gpu.parts)]
    shown = [trend for trend, _ in trends.shown]
    charts: dict[str, list[Band]] = {}
    rows, panels, fastest = [], [], fastest_rate(shown)
    for number, (trend, key) in enumerate(trends.shown):
        bands = charts.setdefault(_chart_title_for(trend), [])
        tone = colour_of(details_of(trend).role, len(bands))
        pace = str(rate_or_shape(trend, fastest))
        bands.append(band := Band(trend, key or f"t{number}", tone, pace, _sizes_text(trend)))
        hint = f"{details_of(trend).device or 'resident'}{DOT}{band.sizes}"
        is_blamed = trend.holder is not None and trend.holder.fingerprint in judgement.fingerprints
        nbytes = trend.series[-1].nbytes
        rows.append(HolderTab(band.key, pace, trend.name, nbytes, hint, tone, is_blamed))
        panels += [] if key else [_panel_without_holder(band)]
    rest = [trend for trend in every if trend not in shown]
    figures = (
        _area_chart(title, bands, [t for t in rest if _chart_title_for(t) == title], details.times)
        for title, bands in charts.items()
    )
    note = left_out(len(rest), "smaller one", command=list_command)
    content = [
        tag("div.charts", figures),
        tabs(rows, note=note) if rows else None,
        panels,
        notes(details.notes),
    ]
    hint = f"{extent_text(trends.timeline)}. Click a band for its holder."
    return Section("timeline", "Timeline", hint, content)
