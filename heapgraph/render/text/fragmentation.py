"""An allocator's free memory, and the cause of an out-of-memory error, as text."""

from heapgraph._wording import format_size, printable
from heapgraph.render.text.layout import and_more, columns, indented
from heapgraph.render.text.lines import Line, Style, Text, advice, size
from heapgraph.results.base import details_of
from heapgraph.results.fragmentation import (
    Cause,
    Fragmentation,
    OutOfMemory,
    Stranding,
    failure_sentences,
)
from heapgraph.results.holder import total_bytes

MAX_HOLDERS = 5
MIN_SHARE = 0.01  # of the stranded bytes, for a holder to be named


def free_title(found: Fragmentation) -> Line:
    """Say how much of an allocator's reserved memory is free, and its largest free block."""
    free, reserved = size(found.releasable + found.stranded), details_of(found).reserved
    title = Line(f"{printable(found.device)} has ", free, f" free of {format_size(reserved)}")
    largest = f" reserved; its largest free block is {format_size(found.largest_free_block)}"
    return Line(title, largest)


def pinned_text(stranding: Stranding) -> Line:
    """Say how many free bytes a holder strands, as in " pins 2.0 MiB"."""
    alone, with_others = stranding
    parts: list[Text] = [size(alone)] if alone else []
    if with_others:
        parts += [", and " if alone else "", size(with_others), " together with others"]
    return Line(" pins ", *parts)


def fragmentation_lines(found: Fragmentation) -> list[Text]:
    details = details_of(found)
    ordinary = found.stranded - details.in_private_pools - details.in_expandable
    in_pools = "in private pools, such as CUDA graphs', and only theirs to use"
    parts = [
        (found.releasable, "releasable: empty_cache() would return it"),
        (ordinary, "stranded in segments that are partly in use"),
        (details.in_expandable, "stranded in expandable segments' pages that are partly in use"),
        (details.in_private_pools, in_pools),
    ]
    rows = [(size(nbytes), text) for nbytes, text in parts if nbytes]
    return [free_title(found), *columns(rows, right=[0], indent=2), *pin_lines(found)]


def pin_lines(found: Fragmentation) -> list[Text]:
    """Render a line for each of the holders that strand the most free memory."""
    details, lines = details_of(found), list[Text]()
    min_bytes = MIN_SHARE * found.stranded
    notable = [at for at, each in enumerate(details.strandings) if sum(each) >= min_bytes]
    for at in notable[:MAX_HOLDERS]:
        holder, pinned = found.pinned_by[at], pinned_text(details.strandings[at])
        place = details_of(holder.path).expression()
        lines.append(Line(f"{format_size(total_bytes(holder))} in {place}", pinned))
    lines += and_more(len(notable) - MAX_HOLDERS, "holder")
    if details.by_no_tensor >= max(min_bytes, 1):
        lines.append(Line("Blocks that are no tensor's pin ", size(details.by_no_tensor)))
    return indented(lines, 2)


def out_of_memory_lines(failure: OutOfMemory) -> list[Text]:
    what, why, remedy = failure_sentences(failure)
    lines: list[Text] = [Line(f"{what}.", style=Style.OUTCOME), *why]
    if failure.cause is Cause.FRAGMENTATION and failure.fragmentation is not None:
        lines += pin_lines(failure.fragmentation)
    return [*lines, advice(remedy)] if remedy else lines
