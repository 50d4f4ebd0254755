"""A picture as SVG that takes its colours from the page, with controls to pan and zoom."""

import math

from heapgraph.render.captions import arrow_text, box_lines, tooltip
from heapgraph.render.html.layout import LINE, Curve, NoLayoutError, Point, lay_out
from heapgraph.render.html.markup import Html, tag
from heapgraph.results.picture import Arrow, Box, Picture

MARGIN = 16
CONTROLS = (("in", "+", "Zoom in"), ("out", "\N{MINUS SIGN}", "Zoom out"), ("fit", "Fit", "Fit"))


def _svg_points(*points: Point) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _svg_text(selector: str, text: str, x: float, y: float) -> Html:
    return tag(selector, text, x=round(x), y=round(y))


def _svg_box(box: Box, centre: Point, size: Point) -> Html:
    (x, y), (width, height) = centre, size
    (title, detail), tip = box_lines(box), tooltip(box)
    corner = {"x": round(x - width / 2), "y": round(y - height / 2)}
    return tag(
        f"g.box.{box.kind}",
        tag("rect", **corner, width=round(width), height=round(height), rx=7),
        _svg_text("text.title", title, x, y - LINE / 2 if detail else y),
        _svg_text("text.detail", detail, x, y + LINE / 2) if detail else None,
        data_tip=tip,
        tabindex=0 if "\n" in tip else None,
    )


def _svg_arrow(arrow: Arrow, curve: Curve, mark: str) -> Html:
    (x, y), (tip_x, tip_y) = curve.points[-1], curve.tip
    scale = 3.5 / (math.hypot(tip_x - x, tip_y - y) or 1)
    across_x, across_y = (tip_y - y) * scale, (x - tip_x) * scale
    head = _svg_points(curve.tip, (x + across_x, y + across_y), (x - across_x, y - across_y))
    return tag(
        f"g.arrow.{arrow.kind}",
        tag("path", d=f"M{_svg_points(curve.points[0])}C{_svg_points(*curve.points[1:])}"),
        tag("polygon", points=head),
        _svg_text("text", arrow_text(arrow, mark), *curve.label),
    )


def drawing(picture: Picture, title: str, mark: str) -> Html:
    """Render a picture as SVG, with `mark` on its cut; or else a line that says why it cannot."""
    try:
        layout = lay_out(picture)
    except NoLayoutError as error:
        return tag("p.no-drawing", str(error))
    width, height = (round(length) + 2 * MARGIN for length in layout.size)
    svg = tag(
        "svg",
        (_svg_arrow(*each, mark) for each in zip(picture.arrows, layout.curves, strict=True)),
        (_svg_box(box, *layout.boxes[node]) for node, box in picture.boxes.items()),
        viewBox=f"{-MARGIN} {-MARGIN} {width} {height}",
        style=f"aspect-ratio:{width}/{height};--height:{height}px",
        tabindex=0,
        role="group",
        aria_label=f"{title}. The arrow keys pan, plus and minus zoom, and 0 fits.",
    )
    buttons = (
        tag("button", text, type="button", data_zoom=action, aria_label=label)
        for action, text, label in CONTROLS
    )
    caption = "Drag to pan, Ctrl+scroll to zoom."
    if picture.is_truncated:
        caption = f"Some paths are not drawn. {caption}"
    return tag("figure.drawing", svg, tag("div.controls", buttons), tag("figcaption", caption))
