"""A diff as text."""

from heapgraph._wording import format_changes, format_size
from heapgraph.render.phrases import diff_headline
from heapgraph.render.text.gpu import gpu_change_lines
from heapgraph.render.text.holders import TableOptions, holder_table
from heapgraph.render.text.host import advice_lines, resident_change_lines
from heapgraph.render.text.layout import and_more, columns, indented, note_lines
from heapgraph.render.text.lines import Line, Style, Text, heading
from heapgraph.results.base import details_of
from heapgraph.results.diff import Diff, NativeGrowth

MAX_TYPES = 8
MIN_SHARE_FOR_ALL = 0.8  # of native growth, for its owner to be named without a figure


def type_changes(change: Diff) -> list[tuple[str, str]]:
    """Return each type's signed change in instances and its name, the largest change first."""
    largest = sorted(change.counts_by_type.items(), key=lambda item: -abs(item[1]))
    return [(f"{count:+,}", name) for name, count in largest]


def native_headline(growth: NativeGrowth) -> str:
    """Say how much native memory grew, and which extension object owns it."""
    place = "malloc's blocks" if growth.is_in_malloc else "anonymous mappings"
    headline = f"Native memory grew by {format_size(growth.nbytes)} in {place}"
    if (owner := growth.owner) is None:
        return headline
    is_all = owner.nbytes >= MIN_SHARE_FOR_ALL * growth.nbytes
    share = "" if is_all else f"{format_size(owner.nbytes)} of it "
    verb = "possibly owned" if owner.holder is None else "owned"
    return f"{headline}, {share}{verb} by {owner.expression} ({owner.type_name})"


def _opening_lines(change: Diff) -> list[Text]:
    """Render the largest growth first. Native memory is followed by the causes of its growth."""
    native, resident = details_of(change).native, details_of(change).resident
    on_gpu = max((each.nbytes for each in details_of(change).gpu_growth), default=0)
    if native is None or resident is None or on_gpu > native.nbytes:
        return [Line(diff_headline(change), style=Style.SIZE if change.bytes_by_device else None)]
    headline = Line(native_headline(native), style=Style.SIZE)
    causes = indented(advice_lines(resident.findings()), 2)
    return [headline, *causes, format_changes(change.bytes_by_device)]


def diff_lines(change: Diff, options: TableOptions | None = None) -> list[Text]:
    lines = _opening_lines(change)
    if change.grown:
        lines += ["", heading("Grown"), *holder_table(change.grown, options)]
    for gpu in filter(None, map(gpu_change_lines, details_of(change).gpus)):
        lines += ["", *gpu]
    if types := type_changes(change):
        rows: list[tuple[Text, Text]] = [*types[:MAX_TYPES]]
        rows += [("", line) for line in and_more(len(types) - MAX_TYPES, "type")]
        lines += ["", heading("Instances"), *columns(rows, right=[0], indent=2)]
    if (resident := details_of(change).resident) is not None:
        lines += ["", *resident_change_lines(resident)]
        if details_of(change).native is None:
            lines += indented(advice_lines(resident.findings()), 2)
    return [*lines, "", *note_lines(change.notes)] if change.notes else lines
