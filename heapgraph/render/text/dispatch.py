"""Picks the renderer for a result."""

from collections.abc import Callable, Sequence
from typing import Any

from heapgraph.render.phrases import node_text
from heapgraph.render.text import (
    comparison,
    cycles,
    diagnosis,
    diff,
    fragmentation,
    gpu,
    holders,
    host,
    modules,
    overview,
    paths,
    peak,
    retention,
    timeline,
)
from heapgraph.render.text.layout import and_more
from heapgraph.render.text.lines import Line, Text, plain, sizes
from heapgraph.results.base import Listing, Result, details_of
from heapgraph.results.comparison import Comparison
from heapgraph.results.cycle import Cycle, CycleList
from heapgraph.results.diagnosis import Diagnosis, Problem
from heapgraph.results.diff import Diff
from heapgraph.results.fragmentation import Fragmentation
from heapgraph.results.freed import Freed
from heapgraph.results.gpu import GpuMemory
from heapgraph.results.holder import Holder, HolderList
from heapgraph.results.host import HostMemory
from heapgraph.results.modules import ModuleList, ModuleMemory
from heapgraph.results.nodes import Node, Reference
from heapgraph.results.overview import Overview
from heapgraph.results.path import RetainingPath
from heapgraph.results.peak import Peak
from heapgraph.results.retention import Retention
from heapgraph.results.timeline import Timeline, Trend

MAX_LINES = 50  # of a listing


def lines_of(result: Result) -> Sequence[Text]:
    """Render any result as the lines that it prints as."""
    if isinstance(result, Listing) and not result:
        return [f"No {details_of(result).noun}s."]
    for kind in type(result).__mro__:
        if kind in RENDERERS:
            return RENDERERS[kind](result)
    raise TypeError(f"a {type(result).__name__} has no renderer")


def text_of(result: Result) -> str:
    return plain(lines_of(result))


def _listing_lines(listing: Listing[Result]) -> list[Text]:
    """Render as many whole items as fit, with a blank line before each that takes several."""
    lines: list[Text] = []
    for at, item in enumerate(listing):
        more = lines_of(item)
        if lines and len(lines) + len(more) > MAX_LINES:
            return [*lines, *and_more(len(listing) - at, details_of(listing).noun)]
        lines += ["", *more] if lines and len(more) > 1 else more
    return lines


def _reference_lines(reference: Reference) -> list[Text]:
    name = reference.name if reference.confirmed else f"possibly {reference.name}"
    return [f"{node_text(reference.source)}  {name}  ->  {node_text(reference.target)}"]


def _freed_lines(freed: Freed) -> list[Text]:
    return [Line("Freed ", sizes(freed), ".") if freed else "No tensor memory was freed."]


RENDERERS: dict[type, Callable[[Any], Sequence[Text]]] = {
    Comparison: comparison.comparison_lines,
    Cycle: lambda cycle: [cycles.cycle_title(cycle), *cycles.cycle_body(cycle)],
    Diagnosis: diagnosis.diagnosis_lines,
    CycleList: cycles.cycle_list_lines,
    Diff: diff.diff_lines,
    Fragmentation: fragmentation.fragmentation_lines,
    Freed: _freed_lines,
    GpuMemory: gpu.gpu_lines,
    Holder: holders.holder_lines,
    HolderList: holders.holder_table,
    HostMemory: host.host_lines,
    Listing: _listing_lines,
    ModuleList: modules.module_table,
    ModuleMemory: modules.module_lines,
    Node: lambda node: [node_text(node)],
    Overview: overview.overview_lines,
    Peak: peak.peak_lines,
    Problem: diagnosis.problem_lines,
    Reference: _reference_lines,
    RetainingPath: paths.path_lines,
    Retention: retention.retention_lines,
    Timeline: timeline.timeline_lines,
    Trend: timeline.trend_lines,
}
