"""`heapgraph timeline`."""

import os
from argparse import Namespace

from heapgraph._wording import counted, format_rate
from heapgraph.analysis.timeline.query import own_rate
from heapgraph.cli.arguments import check_device
from heapgraph.cli.directories import open_directory
from heapgraph.cli.terminal import progress, show_json, show_lines, tell
from heapgraph.cli.values import InputError
from heapgraph.render.phrases import process_title
from heapgraph.render.text.lines import Text, aside, columns, heading
from heapgraph.render.text.timeline import MOST_ROWS, timeline_lines
from heapgraph.results.base import details_of
from heapgraph.results.timeline import Timeline
from heapgraph.timelines.series import timelines_in

MOST_IN_JSON = 100


def _process_lines(found: list[Timeline], most: int) -> list[Text]:
    rows: list[tuple[Text, ...]] = []
    for each in found[:most]:
        details, rate = details_of(each), own_rate(each)
        title = process_title(details.name, details.pid, details.rank)
        worst = each.growing[0].name if rate else ""
        rows.append((format_rate(rate) if rate else "not growing", title, worst))
    if rest := len(found[most:]):
        rows.append(("", aside(f"... and {rest:,} more"), ""))
    title = (
        f"{counted(len(found), 'process', 'es')}; the first is shown below, or another with --pid"
    )
    return [heading(title), *columns(rows, right=[0], indent=2), ""]


def _process_dict(found: Timeline) -> dict[str, object]:
    details = details_of(found)
    identity = {"name": details.name or None, "pid": details.pid, "rank": details.rank}
    return identity | {"bytes_per_second": own_rate(found)}


def timeline(options: Namespace) -> int:
    if os.path.isfile(os.path.expanduser(options.directory)):
        raise InputError(f"{options.directory} is one file; give the directory that it is in")
    directory = open_directory(options.directory)
    files = [each for process in directory.processes for each in process.files]
    check_device(options.device, {d for each in files for d in each.facts.devices}, has_python=True)
    with progress("Reading") as update:
        found = timelines_in(directory, update, options.device, options.pid)
    if (others := len(directory.processes) - len(found)) and options.pid is None:
        left_out = counted(others, "process", "es")
        tell(f"leaving out {left_out} of an earlier run, or with only one snapshot")
    if options.json:
        content, most = found[0].to_dict(), options.count or MOST_IN_JSON
        content |= {name: content[name][:most] for name in ("growing", "holders")}
        more = {"processes": list(map(_process_dict, found)), "skipped": directory.failures}
        show_json("timeline", content | more)
    else:
        most = options.count or MOST_ROWS
        lines = _process_lines(found, most) if len(found) > 1 else []
        show_lines([*lines, *timeline_lines(found[0], most)])
    return 0
