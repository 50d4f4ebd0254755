"""The `diff` command, which compares snapshots and can fail if memory has grown too much."""

import os
from argparse import Namespace
from typing import NamedTuple

from heapgraph._snapshot import load
from heapgraph._wording import format_size
from heapgraph.analysis.diff.compare import on_device
from heapgraph.analysis.holders.printed import target_for
from heapgraph.analysis.timeline.trends import own_rate, timeline, warm_up_end
from heapgraph.cli.arguments import check_device
from heapgraph.cli.directories import diagnosis_of_directory, open_directory, verdict_keys
from heapgraph.cli.terminal import MAX_IN_JSON, progress, show_json, show_lines, tell
from heapgraph.cli.values import InputError
from heapgraph.graph.gpu_record import GpuPart
from heapgraph.render.phrases import process_title
from heapgraph.render.text.diagnosis import closing_lines
from heapgraph.render.text.diff import diff_lines
from heapgraph.render.text.holders import TableOptions
from heapgraph.render.text.layout import next_step
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Diagnosis
from heapgraph.results.diff import Diff
from heapgraph.results.holder import example_node
from heapgraph.results.timeline import MIN_SAMPLES
from heapgraph.timelines.directory import of_latest_run
from heapgraph.timelines.series import series_of


class Pair(NamedTuple):
    """The files to compare, and for a directory its diagnosis."""

    old: str
    new: str
    diagnosis: Diagnosis | None = None
    is_judged: bool = False  # that had enough snapshots of the files' process


def _pair_in(path: str, device: str | None) -> Pair:
    """Pick the snapshots after warm-up and at the end, of the process with the worst problem."""
    if not os.path.isdir(os.path.expanduser(path)):
        raise InputError("give two snapshots, OLD and NEW, or the directory of a job")
    directory = open_directory(path)
    processes = of_latest_run(
        [each for each in directory.processes if each.files[1:]] or directory.processes
    )
    if not processes[0].files[1:]:
        raise InputError(f"{path} has no two snapshots of one process")
    diagnosis = diagnosis_of_directory(directory, device)
    worst = [problem.pid for problem in diagnosis.problems[:1]]
    timelines = (
        (each, timeline(series_of(directory, each, lambda _: None), device)) for each in processes
    )
    process, found = max(
        timelines,
        key=lambda pair: (pair[0].facts.pid in worst, own_rate(pair[1]), not pair[0].is_worker),
    )
    new = process.files[-1] if process.best_file is process.files[0] else process.best_file
    earlier = process.files[: process.files.index(new)]
    old = next((each for each in earlier if each.facts.created >= warm_up_end(found)), earlier[-1])
    details = details_of(found)
    choice = f", which grew the most of {len(processes)} processes" if processes[1:] else ""
    title = process_title(details.name, details.pid, details.rank)
    tell(f"comparing {new.path} with {old.path} ({title}{choice})")
    return Pair(old.path, new.path, diagnosis, len(details.times) >= MIN_SAMPLES)


def _growth(change: Diff, device: str | None) -> int:
    """Return the bytes that a program and its workers have gained, on one device or on all.

    One device's shrinking does not make room on another.
    """
    details, by_device = details_of(change), dict(change.bytes_by_device)
    if device is None:
        native = details.native.nbytes if details.native else 0
        besides = details.object_bytes + native + details.in_children
        by_device["cpu"] = by_device.get("cpu", 0) + besides
    for each in details.gpu_growth:
        if each.is_lasting or each.part == GpuPart.MERGED:
            by_device[each.device] = by_device.get(each.device, 0) + each.nbytes
    return sum(max(nbytes, 0) for nbytes in by_device.values())


def _tell_of_excess(growth: int, limit: int) -> None:
    amounts = format_size(growth), format_size(limit)
    if amounts[0] == amounts[1]:
        amounts = f"{growth:,} bytes", f"{limit:,} bytes"
    tell("memory grew by {}, which is above the limit of {}".format(*amounts))


def diff(options: Namespace) -> int:
    """Print what grew between two snapshots, and return 1 if that is above `--fail-above`."""
    is_directory = options.new is None
    pair = _pair_in(options.old, options.device) if is_directory else Pair(options.old, options.new)
    with progress(f"Comparing {pair.new} with {pair.old}"):
        old, new = load(pair.old), load(pair.new)
        devices = old.graph.facts.devices + new.graph.facts.devices
        check_device(options.device, devices, has_python=True)
        change = on_device(new.diff(old), options.device)
    growth, diagnosis = _growth(change, options.device), pair.diagnosis
    if (
        diagnosis is not None and pair.is_judged
    ):  # two snapshots alone may differ by a step's memory
        growth = details_of(diagnosis).growth
    failed = options.fail_above is not None and growth > options.fail_above
    if options.json:
        shown = change.grown[: options.count or MAX_IN_JSON]
        gate = {"growth_bytes": growth, "fail_above": options.fail_above, "failed": failed}
        grown = [holder.to_dict() | {"id": example_node(holder).id} for holder in shown]
        content = change.to_dict() | {"grown": grown, "grown_count": len(change.grown)}
        judged = verdict_keys(diagnosis) if diagnosis else dict.fromkeys(("verdict", "diagnosis"))
        show_json("diff", content | gate | judged | {"old": pair.old, "new": pair.new})
    else:
        lines = diff_lines(change, TableOptions(with_ids=True, rows=options.count))
        native = details_of(change).native
        if diagnosis is not None and (pair.is_judged or diagnosis.problems):
            lines += closing_lines(diagnosis)
        elif change.grown and (native is None or native.row is not None):
            target = target_for(details_of(new).attribution(), change.grown[0])
            lines += ["", next_step("retainers", pair.new, target)]
        show_lines(lines)
    if failed:
        _tell_of_excess(growth, options.fail_above)
    return 1 if failed else 0
