"""A GPU's ledger, and its change, as text."""

from heapgraph._wording import signed_size
from heapgraph.render.phrases import gpu_title
from heapgraph.render.text.layout import columns, indented, note_lines
from heapgraph.render.text.lines import Line, Style, Text, advice, heading, size
from heapgraph.results.base import details_of
from heapgraph.results.gpu import GpuChange, GpuMemory

MIN_CHANGE_BYTES = 2**20  # for a part to get a row


def gpu_lines(gpu: GpuMemory) -> list[Text]:
    details = details_of(gpu)
    rows = [(size(nbytes), details.texts[name]) for name, nbytes in gpu.parts.items()]
    last = [*map(advice, details.advice), *note_lines(details.notes)]
    return [heading(gpu_title(gpu)), *columns(rows, right=[0], indent=2), *indented(last, 2)]


def gpu_change_lines(change: GpuChange) -> list[Text]:
    """Render the parts of a GPU's memory that changed, and the remedies for those that grew."""
    rows = [
        (Line(signed_size(nbytes), style=Style.SIZE), change.texts[name])
        for name, nbytes in change.by_part.items()
        if abs(nbytes) >= MIN_CHANGE_BYTES
    ]
    title = heading(f"In use on {change.device}: {signed_size(sum(change.by_part.values()))}")
    remedies = [advice(each.advice) for each in change.unowned[:1] if each.advice and each.is_held]
    return [title, *columns(rows, right=[0], indent=2), *indented(remedies, 2)] if rows else []
