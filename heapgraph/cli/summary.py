"""`heapgraph summary`: of one file, or of each process in a directory."""

import os
from argparse import Namespace
from dataclasses import replace

from heapgraph._snapshot import Snapshot, load
from heapgraph._wording import printable
from heapgraph.analysis.diagnosis.problems import SnapshotEvidence
from heapgraph.analysis.diagnosis.single import diagnose_moment
from heapgraph.analysis.holders.printed import target_for
from heapgraph.analysis.overview.comparison import compare, digest
from heapgraph.analysis.overview.summary import overview
from heapgraph.cli.arguments import check_device
from heapgraph.cli.directories import (
    diagnosis_of_directory,
    growth_in,
    latest_of_each_rank,
    open_directory,
    verdict_keys,
)
from heapgraph.cli.terminal import progress, show_json, show_lines, tell
from heapgraph.render.phrases import utc
from heapgraph.render.text.comparison import comparison_lines
from heapgraph.render.text.diagnosis import closing_lines
from heapgraph.render.text.holders import MAX_ROWS, TableOptions
from heapgraph.render.text.layout import next_step, note_lines
from heapgraph.render.text.lines import Text
from heapgraph.render.text.overview import overview_lines
from heapgraph.results.base import details_of
from heapgraph.results.comparison import Digest
from heapgraph.results.diagnosis import Diagnosis, Health, ProblemKind
from heapgraph.results.fragmentation import Cause
from heapgraph.results.holder import total_bytes
from heapgraph.results.overview import MAX_HOLDERS_IN_DICT, Origin, Overview
from heapgraph.timelines.directory import Directory, Progress, SavedProcess, is_exit_snapshot
from heapgraph.timelines.series import series_of

MAX_TIMESTAMP = 2**37  # seconds; a damaged file may have any time
AT_EXIT = "At exit, functions' variables are gone. `run --interval` or a signal shows them."


def _file_title(path: str, origin: Origin) -> str:
    parts = [] if origin.rank is None else [f"rank {origin.rank}"]
    created = origin.created if 0 <= origin.created < MAX_TIMESTAMP else 0
    parts += [f"pid {origin.pid}", utc(created), *(["redacted"] if origin.redacted else [])]
    return f"{printable(os.path.basename(path))}: {', '.join(parts)}"


def _note_lines_for_exit_snapshots(paths: list[str]) -> list[Text]:
    return note_lines([AT_EXIT] if any(map(is_exit_snapshot, paths)) else [])


def _next_for_largest(snapshot: Snapshot, found: Overview, path: str) -> list[Text]:
    """Suggest asking about the largest holder, unless a failed request could never have fitted."""
    would_never_fit = found.failure is not None and found.failure.cause is Cause.TOO_LARGE
    if would_never_fit or not (largest := [*found.holders[:1], *found.python_holders[:1]]):
        return []
    target = target_for(details_of(snapshot).attribution(), max(largest, key=total_bytes))
    return ["", next_step("retainers", path, target)]


def _print_snapshot_summary(path: str, options: Namespace, diagnosis: Diagnosis | None) -> None:
    """Print one file's overview, and then its directory's diagnosis or else its own."""
    with progress(f"Reading {path}"):
        snapshot = load(path)
        check_device(options.device, snapshot.graph.facts.devices, has_python=True)
        attribution = details_of(snapshot).attribution()
        found = overview(attribution, options.device)
        diagnosis = diagnosis or diagnose_moment(
            SnapshotEvidence(attribution, path), options.device
        )
    if options.json:
        content = found.to_dict(options.count or MAX_HOLDERS_IN_DICT) | {"file": path}
        show_json("summary", content | verdict_keys(diagnosis))
        return
    table = TableOptions(with_ids=True, rows=options.count)
    lines = [_file_title(path, found.origin), *overview_lines(found, table)]
    lines += _note_lines_for_exit_snapshots([path])
    # The overview has begun with any failed request.
    problems = [each for each in diagnosis.problems if each.kind is not ProblemKind.OUT_OF_MEMORY]
    is_healthy = diagnosis.verdict is Health.HEALTHY
    if problems or is_healthy or (diagnosis.savings and not diagnosis.problems):
        lines += closing_lines(diagnosis)
    if not problems and not is_healthy:
        lines += _next_for_largest(snapshot, found, path)
    show_lines(lines)


def _tell_which_files_are_read(directory: Directory, processes: list[SavedProcess]) -> None:
    count = sum(len(process.files) for process in directory.processes)
    passed_over = [each for each in processes if each.best_file is not each.files[-1]]
    if len(processes) == 1 and passed_over:
        name = os.path.basename(processes[0].best_file.path)
        tell(f"reading {name}, since at exit the variables that held the memory were gone")
    elif len(processes) < count:
        but = ", or the one before its exit where that holds more" if passed_over else ""
        tell(f"reading each process's newest snapshot{but}: {len(processes)} of {count} files")


def _compare_all(directory: Directory, processes: list[SavedProcess], options: Namespace) -> None:
    """Print the comparison of a directory's processes, as text or as JSON."""
    only_files = [each.best_file.path for each in processes if len(each.files) == 1]

    def read(process: SavedProcess, update: Progress) -> Digest:
        """Summarise one process's snapshot, which is freed before the next is read."""
        growth = growth_in(series_of(directory, process, update), options.device)
        update(f"Reading {process.best_file.path}")
        attribution = details_of(load(process.best_file.path)).attribution()
        return replace(digest(attribution, process.best_file.path, options.device), growth=growth)

    diagnosis = diagnosis_of_directory(directory, options.device)
    with progress("Reading") as update:
        comparison = compare([read(process, update) for process in processes])
    if options.json:
        content = comparison.to_dict()
        content["holders"] = content["holders"][: options.count or MAX_HOLDERS_IN_DICT]
        show_json("comparison", content | {"skipped": directory.failures} | verdict_keys(diagnosis))
        return
    lines = comparison_lines(comparison, options.count or MAX_ROWS)
    lines += _note_lines_for_exit_snapshots(only_files)
    if diagnosis.verdict is not Health.UNDECIDED:
        lines += closing_lines(diagnosis)
    elif outliers := details_of(comparison).outliers:
        process, holder = outliers[0].process, outliers[0].holder
        lines += ["", next_step("retainers", process.file, holder.target.argument)]
    show_lines(lines)


def summary(options: Namespace) -> int:
    """Print who holds the memory in a snapshot file, or compare a directory's processes."""
    if not os.path.isdir(os.path.expanduser(options.file)):
        _print_snapshot_summary(options.file, options, None)
        return 0
    directory = open_directory(options.file)
    processes = latest_of_each_rank(directory.processes)
    is_one = len(processes) == 1 and not options.json  # a script gets one shape for any number
    devices = {device for each in processes for device in each.best_file.facts.devices}
    check_device(options.device, devices, has_python=is_one)
    _tell_which_files_are_read(directory, processes)
    if is_one:
        diagnosis = diagnosis_of_directory(directory, options.device)
        _print_snapshot_summary(processes[0].best_file.path, options, diagnosis)
    else:
        _compare_all(directory, processes, options)
    return 0
