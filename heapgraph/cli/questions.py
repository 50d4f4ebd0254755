"""`heapgraph retainers`, `modules`, `cycles` and `diff`."""

from argparse import Namespace
from collections.abc import Sequence

from heapgraph._snapshot import load
from heapgraph._wording import counted, format_size
from heapgraph.analysis.diff.query import on_device
from heapgraph.analysis.holders.printed import target_for
from heapgraph.analysis.modules.query import by_module, shares_on
from heapgraph.analysis.paths.blind_spots import snapshot_notes
from heapgraph.analysis.retainers.query import retainers as answer_for
from heapgraph.cli.arguments import check_device, targets
from heapgraph.cli.directories import ends_of_run
from heapgraph.cli.terminal import progress, show_json, show_lines, tell
from heapgraph.render.phrases import node_text
from heapgraph.render.text.cycles import cycle_body, cycle_title
from heapgraph.render.text.diff import diff_lines
from heapgraph.render.text.holders import TableOptions
from heapgraph.render.text.lines import (
    Line,
    Text,
    and_more,
    aside,
    columns,
    heading,
    next_step,
    note_lines,
    numbered,
)
from heapgraph.render.text.modules import module_table
from heapgraph.render.text.retention import retention_lines
from heapgraph.results.base import details_of
from heapgraph.results.cycle import Cycle
from heapgraph.results.holder import example_of
from heapgraph.results.nodes import Node
from heapgraph.results.retention import retention_dict

MOST_OTHERS = 5
MOST_CYCLES = 5
MOST_IN_JSON = 100


def _count(options: Namespace, in_text: int) -> int:
    count: int = options.count or (MOST_IN_JSON if options.json else in_text)
    return count


def retainers(options: Namespace) -> int:
    with progress(f"Reading {options.file}"):
        snapshot = load(options.file)
        check_device(options.device, snapshot.graph.facts.devices, has_python=True)
        nodes, are_one, graphs = targets(snapshot, options.target, options.device)
        listed = nodes[: 1 if are_one else 1 + _count(options, MOST_OTHERS)]
        first, *others = map(snapshot.node, listed.tolist())
        answer = answer_for(details_of(snapshot).heap, nodes if are_one else nodes[:1], graphs)
    if options.json:
        matches = {"match_count": len(nodes), "others": [node.to_dict() for node in others]}
        show_json(
            "retainers",
            retention_dict(answer, _count(options, 0) if are_one else len(answer.cut)) | matches,
        )
    elif others:
        choice = f"Of {len(nodes):,} instances, id {first.id} holds the most memory."
        show_lines([choice, "", *retention_lines(answer), "", *_others(others, len(nodes) - 1)])
    else:
        show_lines(retention_lines(answer))
    return 0


def _others(shown: Sequence[Node], count: int) -> list[Text]:
    rows: list[tuple[Text, Text]] = [(aside("id"), "")]
    rows += [(str(node.id), node_text(node)) for node in shown]
    lines = [heading("Others like it"), *columns(rows, right=[0], indent=2)]
    if rest := count - len(shown):
        lines.append(aside(f"  ... and {rest:,} more"))
    return lines


def modules(options: Namespace) -> int:
    with progress(f"Reading {options.file}"):
        snapshot = load(options.file)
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
    return (cycle.storages[0] if cycle.storages else cycle.path.root).id


def cycles(options: Namespace) -> int:
    with progress(f"Reading {options.file}"):
        snapshot = load(options.file)
        check_device(options.device, snapshot.graph.facts.devices)
        found = snapshot.cycles(options.device, include_all=options.all)
        shown = found[: _count(options, MOST_CYCLES)]
        notes = snapshot_notes(details_of(snapshot).heap)
        items = [cycle.to_dict() | {"id": _cycle_id(cycle)} for cycle in shown if options.json]
    if options.json:
        show_json("cycles", {"count": len(found), "items": items, "notes": notes})
        return 0
    none = "No unreachable cycles." if options.all else "No unreachable cycle holds a tensor."
    lines: list[Text] = [counted(len(found), "unreachable cycle") if found else none]
    for number, cycle in enumerate(shown, 1):
        title = Line(cycle_title(cycle), f" (id {_cycle_id(cycle)})")
        lines += ["", *numbered(number, title, cycle_body(cycle))]
    if more := len(found) - len(shown):
        lines += ["", and_more(more, "cycle")]
    show_lines(lines + note_lines(notes))
    return 0


def diff(options: Namespace) -> int:
    if options.new is None:
        options.old, options.new = ends_of_run(options.old, options.device)
    with progress(f"Comparing {options.new} with {options.old}"):
        old, new = load(options.old), load(options.new)
        check_device(
            options.device, old.graph.facts.devices + new.graph.facts.devices, has_python=True
        )
        change = on_device(new.diff(old), options.device)
    # One device's shrinking does not make room on another.
    growth = sum(max(nbytes, 0) for nbytes in change.bytes_by_device.values())
    failed = options.fail_above is not None and growth > options.fail_above
    if options.json:
        shown = change.grown[: options.count or MOST_IN_JSON]
        gate = {"growth_bytes": growth, "fail_above": options.fail_above, "failed": failed}
        grown = [holder.to_dict() | {"id": example_of(holder).id} for holder in shown]
        content = change.to_dict() | {"grown": grown, "grown_count": len(change.grown)}
        show_json("diff", content | gate | {"old": options.old, "new": options.new})
    else:
        lines = diff_lines(change, TableOptions(with_ids=True, rows=options.count))
        if change.grown:
            target = target_for(details_of(new).attribution(), change.grown[0])
            lines += ["", next_step("retainers", options.new, target)]
        show_lines(lines)
    if failed:
        amount, limit = format_size(growth), format_size(options.fail_above)
        if amount == limit:
            amount, limit = f"{growth:,} bytes", f"{options.fail_above:,} bytes"
        tell(f"memory grew by {amount}, which is above the limit of {limit}")
    return int(failed)
