"""The overview of a snapshot as text."""

from dataclasses import replace

from heapgraph._wording import counted, printable
from heapgraph.render.phrases import allocator_parts, allocator_title, mapped_text
from heapgraph.render.text.fragmentation import fragmentation_lines, out_of_memory_lines
from heapgraph.render.text.gpu import gpu_lines
from heapgraph.render.text.holders import TableOptions, holder_table
from heapgraph.render.text.host import brief_host_lines
from heapgraph.render.text.layout import and_more, columns, indented, note_lines
from heapgraph.render.text.lines import Line, Style, Text, heading, size
from heapgraph.render.text.modules import module_table
from heapgraph.results.base import details_of
from heapgraph.results.fragmentation import Cause
from heapgraph.results.overview import DeviceTotal, Overview
from heapgraph.results.verdict import Verdict

MAX_TYPES, MAX_FILES = 8, 4
MIN_STRANDED_BYTES, MIN_STRANDED_SHARE = 2**25, 0.1  # every allocator strands a little


def overview_lines(overview: Overview, options: TableOptions | None = None) -> list[Text]:
    objects = counted(overview.objects, "Python object")
    lines: list[Text] = [*out_of_memory_lines(overview.failure), ""] if overview.failure else []
    if overview.modules is not None:
        lines += [heading("By module"), *module_table(overview.modules), ""]
    lines.append(Line(f"{objects} (", size(overview.object_bytes), ")"))
    if overview.devices:
        rows = [_device_row(name, total) for name, total in overview.devices.items()]
        lines += ["", *columns(rows, right=[1])]
    lines += [f"  {mapped_text(each)}" for each in overview.mapped[:MAX_FILES]]
    lines += indented(and_more(len(overview.mapped) - MAX_FILES, "mapped file"), 2)
    for gpu in overview.gpus:
        lines += ["", *gpu_lines(gpu)]
    for name, parts in overview.allocators.items():
        if all(gpu.device != name for gpu in overview.gpus):
            lines += ["", *_allocator_lines(name, parts, overview.workspaces.get(name, 0))]
    is_told = overview.failure is not None and overview.failure.cause is Cause.FRAGMENTATION
    for found in [] if is_told else overview.fragmentation:
        share = MIN_STRANDED_SHARE * details_of(found).reserved
        # Private pools have rows among the holders.
        if found.stranded - details_of(found).in_private_pools >= max(MIN_STRANDED_BYTES, share):
            lines += ["", *fragmentation_lines(found)]
    options = replace(options or TableOptions(), has_others=bool(overview.python_holders))
    tables = {"Holders": overview.holders, "Holders of Python objects": overview.python_holders}
    for title, holders in tables.items():
        lines += ["", heading(title), *holder_table(holders, options)] if holders else []
    if not overview.holders:
        largest = [
            (size(total.nbytes), f"{total.objects:,}", printable(total.name))
            for total in overview.types[:MAX_TYPES]
        ]
        lines += ["", "No tensor or array holds memory. The largest types:"]
        lines += columns(largest, right=[0, 1], indent=2)
    if overview.host is not None:
        lines += ["", *brief_host_lines(overview.host)]
    return lines + note_lines(overview.notes)


def _device_row(name: str, total: DeviceTotal) -> tuple[Text, ...]:
    parts: list[Text] = []
    for verdict, nbytes in total.by_verdict.items():
        style = None if verdict == Verdict.REACHABLE else Style.VERDICT
        parts += [", " if parts else "", size(nbytes), " ", Line(verdict, style=style)]
    storages = f"in {counted(total.storages, 'storage')}:"
    return printable(name), size(total.nbytes), storages, Line(*parts)


def _allocator_lines(name: str, parts: dict[str, int], workspaces: int) -> list[Text]:
    title = Line(f"{allocator_title(name)} has ", size(parts.get("reserved", 0)), " reserved")
    rows = [(size(nbytes), text) for text, nbytes in allocator_parts(parts, workspaces).values()]
    return [title, *columns(rows, right=[0], indent=2)]
