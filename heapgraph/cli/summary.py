"""`heapgraph summary`: of one file, or of each process in a directory."""

import os
from argparse import Namespace
from dataclasses import replace

from heapgraph._snapshot import load
from heapgraph._wording import printable
from heapgraph.analysis.holders.printed import target_for
from heapgraph.analysis.overview.comparison import compare, digest
from heapgraph.analysis.overview.query import overview
from heapgraph.cli.arguments import check_device
from heapgraph.cli.directories import growth_of, latest_of_each_rank, open_directory
from heapgraph.cli.terminal import progress, show_json, show_lines, tell
from heapgraph.graph.file import SUFFIX
from heapgraph.render.phrases import utc
from heapgraph.render.text.comparison import comparison_lines
from heapgraph.render.text.holders import MOST_ROWS, TableOptions
from heapgraph.render.text.lines import Text, next_step, note_lines
from heapgraph.render.text.overview import overview_lines
from heapgraph.results.base import details_of
from heapgraph.results.comparison import Digest
from heapgraph.results.fragmentation import Cause
from heapgraph.results.holder import total_bytes
from heapgraph.results.overview import MOST_HOLDERS_IN_DICT, Origin
from heapgraph.timelines.directory import Directory, Progress, SavedProcess

LAST_DATE = 2**37
AT_EXIT = "At exit, functions' variables are gone. `run --interval` or a signal shows them."


def _title(path: str, origin: Origin) -> str:
    parts = [] if origin.rank is None else [f"rank {origin.rank}"]
    parts += [f"pid {origin.pid}", utc(origin.created if 0 <= origin.created < LAST_DATE else 0)]
    parts += ["redacted"] * origin.redacted
    return f"{printable(os.path.basename(path))}: {', '.join(parts)}"


def _exit_note(paths: list[str]) -> list[Text]:
    at_exit = any(path.endswith(f"-exit{SUFFIX}") for path in paths)
    return note_lines([AT_EXIT] if at_exit else [])


def _one(path: str, options: Namespace) -> None:
    with progress(f"Reading {path}"):
        snapshot = load(path)
        check_device(options.device, snapshot.graph.facts.devices, has_python=True)
        found = overview(details_of(snapshot).attribution(), options.device)
    if options.json:
        show_json("summary", found.to_dict(options.count or MOST_HOLDERS_IN_DICT) | {"file": path})
        return
    table = TableOptions(with_ids=True, rows=options.count)
    lines = [_title(path, found.origin), *overview_lines(found, table), *_exit_note([path])]
    would_never_fit = found.failure is not None and found.failure.cause is Cause.TOO_LARGE
    if (largest := [*found.holders[:1], *found.python_holders[:1]]) and not would_never_fit:
        target = target_for(details_of(snapshot).attribution(), max(largest, key=total_bytes))
        lines += ["", next_step("retainers", path, target)]
    show_lines(lines)


def _tell_choice(directory: Directory, processes: list[SavedProcess]) -> None:
    count = sum(len(process.files) for process in directory.processes)
    passed_over = [each for each in processes if each.informative is not each.files[-1]]
    if len(processes) == 1 and passed_over:
        name = os.path.basename(processes[0].informative.path)
        tell(f"reading {name}, since at exit the variables that held the memory were gone")
    elif len(processes) < count:
        but = ", or the one before its exit where that holds more" * bool(passed_over)
        tell(f"reading each process's newest snapshot{but}: {len(processes)} of {count} files")


def _many(directory: Directory, processes: list[SavedProcess], options: Namespace) -> None:
    only_files = [each.informative.path for each in processes if len(each.files) == 1]

    def read(process: SavedProcess, update: Progress) -> Digest:
        """Each snapshot is freed before the next is read."""
        growth = growth_of(directory, process, update, options.device)
        update(f"Reading {process.informative.path}")
        attribution = details_of(load(process.informative.path)).attribution()
        return replace(digest(attribution, process.informative.path, options.device), growth=growth)

    with progress("Reading") as update:
        comparison = compare([read(process, update) for process in processes])
    if options.json:
        content = comparison.to_dict()
        content["holders"] = content["holders"][: options.count or MOST_HOLDERS_IN_DICT]
        show_json("comparison", content | {"skipped": directory.failures})
        return
    lines = comparison_lines(comparison, options.count or MOST_ROWS) + _exit_note(only_files)
    details = details_of(comparison)
    steps = [each.growth.command() for each in details.grown[:1] if each.growth]
    steps += [["retainers", o.process.file, o.holder.target.argument] for o in details.outliers[:1]]
    show_lines([*lines, "", next_step(*steps[0])] if steps else lines)


def summary(options: Namespace) -> int:
    if not os.path.isdir(os.path.expanduser(options.file)):
        _one(options.file, options)
        return 0
    directory = open_directory(options.file)
    processes = latest_of_each_rank(directory.processes)
    is_one = len(processes) == 1 and not options.json  # a script gets one shape for any number
    devices = {device for each in processes for device in each.informative.facts.devices}
    check_device(options.device, devices, has_python=is_one)
    _tell_choice(directory, processes)
    if is_one:
        _one(processes[0].informative.path, options)
    else:
        _many(directory, processes, options)
    return 0
