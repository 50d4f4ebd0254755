"""`heapgraph timeline`."""

import os
from argparse import Namespace

from heapgraph._wording import counted, format_rate
from heapgraph.analysis.timeline.trends import own_rate
from heapgraph.cli.arguments import check_device
from heapgraph.cli.directories import diagnosis_of_directory, open_directory, verdict_keys
from heapgraph.cli.terminal import MAX_IN_JSON, progress, show_json, show_lines, tell
from heapgraph.cli.values import InputError
from heapgraph.render.phrases import process_title
from heapgraph.render.text.diagnosis import closing_lines
from heapgraph.render.text.layout import and_more, columns
from heapgraph.render.text.lines import Text, heading
from heapgraph.render.text.timeline import MAX_ROWS, timeline_lines
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Health
from heapgraph.results.timeline import Timeline
from heapgraph.timelines.series import timelines_in


def _growth_rate_table(found: list[Timeline], limit: int) -> list[Text]:
    rows: list[tuple[Text, ...]] = []
    fastest = max(map(own_rate, found))
    for each in found[:limit]:
        details, rate = details_of(each), own_rate(each)
        title = process_title(details.name, details.pid, details.rank)
        worst = each.growing[0].name if rate else ""
        rows.append((format_rate(rate, fastest) if rate else "not growing", title, worst))
    rows += [("", line, "") for line in and_more(len(found) - limit)]
    count = counted(len(found), "process", "es")
    title = f"{count}; the first is shown below, or another with --pid"
    return [heading(title), *columns(rows, right=[0], indent=2), ""]


def _process_and_rate_dict(found: Timeline) -> dict[str, object]:
    details = details_of(found)
    identity = {"name": details.name or None, "pid": details.pid, "rank": details.rank}
    return identity | {"bytes_per_second": own_rate(found)}


def timeline(options: Namespace) -> int:
    """Print how the memory of a job's process changed over the snapshots in a directory."""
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
    diagnosis = diagnosis_of_directory(directory, options.device)
    if options.json:
        content, limit = found[0].to_dict(), options.count or MAX_IN_JSON
        content |= {name: content[name][:limit] for name in ("growing", "holders")}
        more = {
            "processes": list(map(_process_and_rate_dict, found)),
            "skipped": directory.failures,
        }
        show_json("timeline", content | more | verdict_keys(diagnosis))
    else:
        limit = options.count or MAX_ROWS
        lines = _growth_rate_table(found, limit) if len(found) > 1 else []
        # The diagnosis is of the whole job, and so may be of another process than was asked for.
        is_judged = diagnosis.verdict is not Health.UNDECIDED and options.pid is None
        lines += timeline_lines(found[0], limit, with_next=not is_judged)
        show_lines(lines + closing_lines(diagnosis) if is_judged else lines)
    return 0
