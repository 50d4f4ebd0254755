"""The ledger of resident memory, and its change since an earlier snapshot."""

from heapgraph._wording import PYTHON, format_size, signed_size
from heapgraph.graph.parts import Part
from heapgraph.render.html import answers
from heapgraph.render.html.markup import Content, Html, tag
from heapgraph.render.html.page import Section
from heapgraph.render.html.tables import table_card
from heapgraph.render.phrases import child_memory_sentence, mapped_text, resident_title
from heapgraph.render.text.host import largest_children
from heapgraph.results.base import details_of
from heapgraph.results.diff import ResidentChange
from heapgraph.results.host import HostFinding, HostMemory, Mapped

MAX_FILES = 4
ICICLES: dict[str, str] = {Part.TENSORS: "cpu", Part.OBJECTS: PYTHON}
MEANINGS: dict[str, str] = {
    Part.PYTHON_FREE: "left between live objects, and reused for new ones",
    Part.OTHER_MALLOC: "in use by C and C++ code, and no object's",
    Part.MALLOC_FREE: "freed, but not given back to the system",
    Part.FILES: "the kernel can evict these pages and read them again",
    Part.OWN: "other snapshots, and what looking has made",
}


def _part_explanation(name: str, devices: list[str]) -> Content:
    if ICICLES.get(name) in devices:
        return tag("a", "who holds it", href=f"#at=owners&device={ICICLES[name]}&box=")
    return tag("span.hint", MEANINGS.get(name, ""))


def _parts_table(host: HostMemory, change: ResidentChange | None, devices: list[str]) -> Html:
    rows: list[list[Content]] = []
    changes = change.by_part if change else {}
    for name in host.parts | changes:
        nbytes = host.parts.get(name, 0)
        bar = tag("span.role-other", style=f"width:{nbytes / max(host.resident, 1):.2%}")
        grown: list[Content] = [signed_size(changes.get(name, 0))] if change else []
        about = _part_explanation(name, devices)
        rows.append([format_size(nbytes), *grown, tag("div.bar", bar), name, about])
    figures = ["Size", "Change"] if change else ["Size"]
    return table_card([*figures, "", "Part", ""], rows, len(figures))


def _child_process_table(host: HostMemory) -> Content:
    if not host.children:
        return None
    rows = [
        ["?" if private is None else format_size(private), format_size(resident), str(pid), name]
        for pid, name, resident, private in largest_children(host)
    ]
    rest = answers.left_out(len(host.children) - len(rows), "more child process")
    table = table_card(["Private", "Resident", "Pid", "Name"], rows, 3, rest)
    return tag("p.headline", child_memory_sentence(host.children)), table


def _findings_of(host: HostMemory | None, change: ResidentChange | None) -> list[HostFinding]:
    """Return the known causes of resident growth; without a `change`, those of its total."""
    if change is not None:
        return change.findings()
    return [] if host is None else details_of(host).findings


def resident_section(
    host: HostMemory,
    change: ResidentChange | None,
    mapped: list[Mapped],
    devices: list[str],
    *,
    has_advice: bool,
) -> Section:
    """Render the section on resident memory. `devices` are those that have an icicle chart."""
    findings = _findings_of(host, change) if has_advice else []
    content = [
        (answers.remedy(finding.advice) for finding in findings),
        _parts_table(host, change, devices),
        _child_process_table(host),
        (tag("p.headline", f"Of the storages, {mapped_text(m)}.") for m in mapped[:MAX_FILES]),
        answers.left_out(len(mapped) - MAX_FILES, "more mapped file"),
        answers.notes(details_of(host).notes),
    ]
    return Section("resident", "Resident", f"{resident_title(host)}.", content)
