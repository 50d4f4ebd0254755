"""The segments of the allocators, with each block in the colour of its holder."""

from heapgraph._wording import counted, format_size
from heapgraph.render.html.answers import left_out
from heapgraph.render.html.colours import colour_of
from heapgraph.render.html.markup import Html, link, styled, tag
from heapgraph.render.html.page import Section
from heapgraph.render.text.fragmentation import free_title, pinned_text
from heapgraph.results.base import details_of
from heapgraph.results.holder import total_bytes
from heapgraph.results.report import HolderEntry, Segment, SegmentMap, Stretch, Use

USES = {
    Use.HELD: "other holders",
    Use.NO_TENSOR: "in use, but no tensor's",
    Use.STRANDED: "free, but stranded",
    Use.RELEASABLE: "free: empty_cache() would return it",
}


def _holder_name(entry: HolderEntry) -> str:
    role = f" ({entry.holder.role})" if entry.holder.role else ""
    return details_of(entry.holder.path).expression() + role


def _block_element(stretch: Stretch, names: list[str], tones: list[str]) -> Html:
    has_colour = stretch.holder >= 0
    blocks = f" in {counted(stretch.blocks, 'block')}" if stretch.blocks > 1 else ""
    tone = tones[stretch.holder] if has_colour else stretch.use
    what = names[stretch.holder] if has_colour else USES[stretch.use]
    return tag(
        f"{'a' if stretch.key else 'span'}.{tone}",
        href=f"#answer={stretch.key}" if stretch.key else None,
        tabindex=-1 if stretch.key else None,
        style=f"flex-grow:{stretch.nbytes}",
        data_tip=f"{format_size(stretch.nbytes)}{blocks}\n{what}",
    )


def _segment_element(segment: Segment, row_bytes: int, names: list[str], tones: list[str]) -> Html:
    stretches = (_block_element(stretch, names, tones) for stretch in segment.stretches)
    width = f"width:calc({segment.nbytes / row_bytes:.2%} - 3px)"
    selector = "div.segment.private" if segment.is_private else "div.segment"
    return tag(selector, stretches, style=width)


def _allocator_card(found: SegmentMap) -> Html:
    names, segments = list(map(_holder_name, found.holders)), found.segments
    tones = [colour_of(entry.holder.role, at) for at, entry in enumerate(found.holders)]
    legend, pins = [], []
    for at, entry in enumerate(found.holders):
        amount = tag("b", format_size(total_bytes(entry.holder)))
        legend.append(tag(f"li.{tones[at]}", link(entry.key, amount, " ", names[at])))
    uses = {each.use for segment in segments for each in segment.stretches if each.holder < 0}
    legend += [tag(f"li.{use}", text) for use, text in USES.items() if use in uses]
    strandings = details_of(found.fragmentation).strandings
    for entry, stranding in zip(found.pins, strandings, strict=False):
        text = f"{format_size(total_bytes(entry.holder))} in ", tag("code", _holder_name(entry))
        pins.append(tag("p.pin", link(entry.key, text), styled(pinned_text(stranding))))
    drawn = (_segment_element(segment, found.row_bytes, names, tones) for segment in segments)
    is_private = any(segment.is_private for segment in segments)
    return tag(
        "div.card.allocator",
        tag("p.headline", styled(free_title(found.fragmentation))),
        pins,
        tag("div.segments", drawn, aria_hidden="true"),
        tag("ul.legend", legend),
        tag("p.left-out", "A dashed segment is in a private pool.") if is_private else None,
        left_out(found.other_count, "smaller segment", f" of {format_size(found.other_bytes)}"),
    )


def segments_section(maps: list[SegmentMap]) -> Section:
    hint = "The allocator can return a segment only when all of it is free. Click a block."
    return Section("segments", "Segments", hint, map(_allocator_card, maps))
