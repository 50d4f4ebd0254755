"""The commands that ask about one saved snapshot: `retainers`, `modules` and `cycles`."""

from argparse import Namespace

from heapgraph._snapshot import Snapshot, load
from heapgraph._wording import PYTHON, counted
from heapgraph.analysis.cycles.listing import cycles as cycles_of
from heapgraph.analysis.modules.by_module import by_module, shares_on
from heapgraph.analysis.paths.blind_spots import snapshot_notes
from heapgraph.analysis.retainers.explain import retainers as answer_for
from heapgraph.analysis.retainers.typed import path_retainers
from heapgraph.cli.arguments import check_device, targets
from heapgraph.cli.directories import file_to_read
from heapgraph.cli.terminal import MAX_IN_JSON, progress, show_json, show_lines
from heapgraph.graph.schema import Array
from heapgraph.render.text.cycles import cycle_title, kind_body
from heapgraph.render.text.layout import and_more, note_lines, numbered
from heapgraph.render.text.lines import Line, Text
from heapgraph.render.text.modules import module_table
from heapgraph.render.text.retention import other_instances_lines, retention_lines
from heapgraph.results.base import details_of
from heapgraph.results.cycle import Cycle
from heapgraph.results.holder import targets_of
from heapgraph.results.retention import Retention, retention_dict

MAX_OTHERS = 5
MAX_CYCLES = 5


def _items_to_list(options: Namespace, in_text: int) -> int:
    """Return `--count` if it was given, or else the default for JSON or for text."""
    return int(options.count or (MAX_IN_JSON if options.json else in_text))


def _answer(
    snapshot: Snapshot, target: str | None, device: str | None
) -> tuple[Retention, Array, bool]:
    """Answer for a TARGET. Also returns the nodes that match, and whether it is about them all."""
    details = details_of(snapshot)
    if target is None and device == PYTHON:
        row = snapshot.holders(PYTHON)[0]
        return snapshot.retainers(row), targets_of(row), True
    nodes, is_path = targets(snapshot, target, device)
    if target is not None and is_path:
        return path_retainers(details.attribution(), target, nodes, device), nodes, True
    return answer_for(details.heap, nodes[:1]), nodes, False


def retainers(options: Namespace) -> int:
    """Print what keeps the TARGET in a snapshot file alive."""
    path, problem = file_to_read(options.file, options.device)
    with progress(f"Reading {path}"):
        snapshot = load(path)
        check_device(options.device, snapshot.graph.facts.devices, has_python=True)
        answer, nodes, are_one = _answer(snapshot, options.target or problem, options.device)
        listed = nodes[: 1 if are_one else 1 + _items_to_list(options, MAX_OTHERS)]
        first, *others = map(snapshot.node, listed.tolist())
    if options.json:
        matches = {"match_count": len(nodes), "others": [node.to_dict() for node in others]}
        max_cut = (options.count or MAX_IN_JSON) if are_one else len(answer.cut)
        show_json("retainers", retention_dict(answer, max_cut) | matches)
    elif others:
        choice = f"Of {len(nodes):,} instances, id {first.id} holds the most memory."
        rest = other_instances_lines(others, len(nodes) - 1)
        show_lines([choice, "", *retention_lines(answer), "", *rest])
    else:
        show_lines(retention_lines(answer))
    return 0


def modules(options: Namespace) -> int:
    """Print a snapshot file's memory by `nn.Module`."""
    path, _ = file_to_read(options.file, options.device)
    with progress(f"Reading {path}"):
        snapshot = load(path)
        check_device(options.device, snapshot.graph.facts.devices)
        details = details_of(snapshot)
        found = by_module(details.heap, shares_on(details.attribution(), options.device))
        notes = snapshot_notes(details.heap)
    if options.json:
        content = found.to_dict()
        show_json("modules", content | {"items": content["items"][: options.count], "notes": notes})
    else:
        table = module_table(found, options.count, 0) if options.count else module_table(found)
        show_lines([*(table if found else ["No model holds memory."]), *note_lines(notes)])
    return 0


def _cycle_id(cycle: Cycle) -> int:
    """Return the id to print for a cycle: its largest storage's, or else its first object's."""
    return (cycle.storages[0] if cycle.storages else cycle.path.root).id


def cycles(options: Namespace) -> int:
    """Print the unreachable reference cycles of a snapshot file."""
    with progress(f"Reading {options.file}"):
        snapshot = load(options.file)
        check_device(options.device, snapshot.graph.facts.devices)
        found = cycles_of(details_of(snapshot).heap, options.device, options.all)
        count = _items_to_list(options, MAX_CYCLES)
        shown = found[:count] if options.json else []
        kinds = [] if options.json else details_of(found).census().kinds[:count]
        notes = snapshot_notes(details_of(snapshot).heap)
        items = [cycle.to_dict() | {"id": _cycle_id(cycle)} for cycle in shown]
    if options.json:
        show_json("cycles", {"count": len(found), "items": items, "notes": notes})
        return 0
    none = "No unreachable cycles." if options.all else "No unreachable cycle holds a tensor."
    lines: list[Text] = [counted(len(found), "unreachable cycle") if found else none]
    for number, kind in enumerate(kinds, 1):
        title = Line(cycle_title(kind.largest), f" (id {_cycle_id(kind.largest)})")
        lines += ["", *numbered(number, title, kind_body(kind))]
    if more := len(found) - sum(kind.cycles for kind in kinds):
        lines += ["", *and_more(more, "cycle")]
    show_lines(lines + note_lines(notes))
    return 0
