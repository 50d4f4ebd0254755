"""The ledger of each GPU, and its change since an earlier snapshot."""

from collections.abc import Sequence
from urllib.parse import urlencode

from heapgraph._wording import format_size, signed_size
from heapgraph.graph.gpu_record import GpuPart
from heapgraph.render.html import answers
from heapgraph.render.html.markup import Content, tag
from heapgraph.render.html.page import Section
from heapgraph.render.html.tables import table_card
from heapgraph.render.phrases import gpu_title
from heapgraph.results.base import details_of
from heapgraph.results.gpu import GpuChange, GpuMemory

MEANINGS: dict[str, str] = {
    GpuPart.ROUNDING: "by which blocks are larger than their tensors",
    GpuPart.UNATTRIBUTED: "in use, but by no tensor that was found",
    GpuPart.PENDING: "freed, and waiting for a stream",
    GpuPart.PRIVATE_POOLS: "free, but only for the graph or MemPool that keeps it",
    GpuPart.CACHE: "free, and kept for reuse",
    GpuPart.JAX: "free, and kept for reuse",
    GpuPart.CUPY: "free, and kept for reuse",
}


def _explanation(name: str, device: str, devices: list[str]) -> Content:
    if name == GpuPart.TENSORS and device in devices:
        address = urlencode({"at": "owners", "device": device, "box": ""})
        return tag("a", "who holds it", href=f"#{address}")
    return tag("span.hint", MEANINGS.get(name, ""))


def _ledger(
    gpu: GpuMemory, change: GpuChange | None, devices: list[str], *, has_advice: bool
) -> Content:
    details, rows = details_of(gpu), list[list[Content]]()
    changes, texts = (
        (change.by_part, change.texts | details.texts) if change else ({}, details.texts)
    )
    for name in gpu.parts | changes:
        nbytes = gpu.parts.get(name, 0)
        bar = tag("div.bar", tag("span.role-other", style=f"width:{nbytes / max(gpu.used, 1):.2%}"))
        grown: list[Content] = [signed_size(changes.get(name, 0))] if change else []
        about = _explanation(name, gpu.device, devices)
        rows.append([format_size(nbytes), *grown, bar, texts[name], about])
    figures = ["Size", "Change"] if change else ["Size"]
    growing = [each.advice for each in change.unowned[:1] if each.is_held] if change else []
    advice = [*growing, *details.advice] if has_advice else []
    return [
        tag("p.headline", f"{gpu_title(gpu)}."),
        map(answers.remedy, dict.fromkeys(filter(None, advice))),
        table_card([*figures, "", "Part", ""], rows, len(figures)),
        answers.notes(details.notes),
    ]


def gpu_section(
    gpus: Sequence[GpuMemory], changes: list[GpuChange], devices: list[str], *, has_advice: bool
) -> Section:
    """Render the section on the GPUs. `devices` are those that have an icicle chart."""
    by_device = {each.device: each for each in changes}
    content = [
        _ledger(gpu, by_device.get(gpu.device), devices, has_advice=has_advice) for gpu in gpus
    ]
    return Section("gpu", "GPU", "What nvidia-smi counts, by its use.", content)
