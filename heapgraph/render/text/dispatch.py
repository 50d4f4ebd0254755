"""Picks the renderer for a result, and imports only that one."""

from collections.abc import Sequence
from importlib import import_module

from heapgraph.render.phrases import node_text
from heapgraph.render.text.layout import and_more
from heapgraph.render.text.lines import Line, Text, plain, sizes
from heapgraph.results.base import Listing, Result, details_of
from heapgraph.results.freed import Freed
from heapgraph.results.nodes import Node, Reference

MAX_LINES = 50  # of a listing
RENDERERS = {  # functions of this package, by the name of a result's class
    "Comparison": "comparison.comparison_lines",
    "Cycle": "cycles.cycle_lines",
    "CycleList": "cycles.cycle_list_lines",
    "Diagnosis": "diagnosis.diagnosis_lines",
    "Diff": "diff.diff_lines",
    "Fragmentation": "fragmentation.fragmentation_lines",
    "Freed": "dispatch.freed_lines",
    "GpuMemory": "gpu.gpu_lines",
    "Holder": "holders.holder_lines",
    "HolderList": "holders.holder_table",
    "HostMemory": "host.host_lines",
    "Listing": "dispatch.listing_lines",
    "ModuleList": "modules.module_table",
    "ModuleMemory": "modules.module_lines",
    "Node": "dispatch.node_lines",
    "Overview": "overview.overview_lines",
    "Peak": "peak.peak_lines",
    "Problem": "diagnosis.problem_lines",
    "Reference": "dispatch.reference_lines",
    "RetainingPath": "paths.path_lines",
    "Retention": "retention.retention_lines",
    "Timeline": "timeline.timeline_lines",
    "Trend": "timeline.trend_lines",
}


def lines_of(result: Result) -> Sequence[Text]:
    """Render any result as the lines that it prints as."""
    if isinstance(result, Listing) and not result:
        return [f"No {details_of(result).noun}s."]
    for kind in type(result).__mro__:
        if kind.__name__ in RENDERERS:
            module, name = RENDERERS[kind.__name__].split(".")
            renderer = getattr(import_module(f"{__package__}.{module}"), name)
            lines: Sequence[Text] = renderer(result)
            return lines
    raise TypeError(f"a {type(result).__name__} has no renderer")


def text_of(result: Result) -> str:
    return plain(lines_of(result))


def listing_lines(listing: Listing[Result]) -> list[Text]:
    """Render as many whole items as fit, with a blank line before each that takes several."""
    lines: list[Text] = []
    for at, item in enumerate(listing):
        more = lines_of(item)
        if lines and len(lines) + len(more) > MAX_LINES:
            return [*lines, *and_more(len(listing) - at, details_of(listing).noun)]
        lines += ["", *more] if lines and len(more) > 1 else more
    return lines


def node_lines(node: Node) -> list[Text]:
    return [node_text(node)]


def reference_lines(reference: Reference) -> list[Text]:
    name = reference.name if reference.confirmed else f"possibly {reference.name}"
    return [f"{node_text(reference.source)}  {name}  ->  {node_text(reference.target)}"]


def freed_lines(freed: Freed) -> list[Text]:
    return [Line("Freed ", sizes(freed), ".") if freed else "No tensor memory was freed."]
