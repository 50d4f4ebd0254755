"""Runs each measurement in a fresh process, and checks the answers that it times."""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

from rich.console import Console

from benchmarks import commands, interval, tables
from benchmarks.peers import PEERS
from benchmarks.targets import targets_table
from benchmarks.workloads import HEADLINE, WORKLOADS

FOR_TARGETS = [*HEADLINE, "linked"]
USUAL_PEERS = {"training": "objgraph,guppy3,guppy3_heap", "reference": "objgraph,guppy3"}


def measure(workload: str, size: int, what: str, seconds: int) -> tables.Figures | str:
    """The figures; for a peer that fails, what became of it."""
    command = [sys.executable, "-m", "benchmarks.measure", workload, str(size), what, str(seconds)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    if done.returncode == 0:
        figures: tables.Figures = json.loads(done.stdout.splitlines()[-1])
        return figures
    if what not in PEERS:
        sys.exit(f"{workload} at {size:,} failed in {what}:\n{done.stderr}")
    if done.returncode == -signal.SIGALRM:
        return f"no answer in {seconds} s"
    return f"failed: {done.stderr.splitlines()[-1] if done.stderr else done.returncode}"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=[*WORKLOADS, "all"], default=FOR_TARGETS)
    add("--sizes", nargs="+", type=int, help="instead of each workload's own")
    add("--peers", nargs="*", choices=list(PEERS), default=[], help="beside objgraph and guppy3")
    add("--repeat", type=int, default=3, help="processes for each figure, of which the median")
    add("--time-limit", type=int, default=60, help="seconds for a peer")
    add("--output", type=Path, default=Path("benchmarks/results"), help="folder for JSON and plot")
    return parser.parse_args()


def measurements_of(name: str, more_peers: list[str]) -> list[str]:
    """List the processes that one run of a workload takes."""
    if name in HEADLINE:
        return ["answer", "first_look", USUAL_PEERS[name], *more_peers]
    return ["row"] if name == "linked" else ["answer", "overview", "diff"]


def main() -> None:
    options, console = parse(), Console()
    results: list[tables.Result] = []
    for name in WORKLOADS if "all" in options.workloads else options.workloads:
        for size in options.sizes or WORKLOADS[name].sizes:
            result: tables.Result = {"workload": name, "size": size}
            for what in measurements_of(name, options.peers) * options.repeat:
                if not isinstance(result.setdefault(what, []), str):
                    with console.status(f"{name} at {size:,}: {what}"):
                        figures = measure(name, size, what, options.time_limit)
                    result[what] = figures if isinstance(figures, str) else [*result[what], figures]
            results.append(result)
            if name in HEADLINE:
                console.print(tables.headline_table(result))

    options.output.mkdir(parents=True, exist_ok=True)
    record = {"python": platform.python_version(), "system": platform.platform()}
    record |= {"cores": os.cpu_count(), "results": results}
    if options.workloads == FOR_TARGETS and not options.sizes:
        with console.status("the import, and run --interval"):
            record["imports"] = commands.import_seconds()
            record["interval"] = interval.measure(len(os.sched_getaffinity(0)))
        console.print(targets_table(results, record["imports"], record["interval"]))
    if scaled := [result for result in results if "overview" in result]:
        console.print(tables.scaling_table(scaled))
        tables.plot(scaled, options.output / "scaling.png")
    (options.output / "results.json").write_text(json.dumps(record, indent=1))
    console.print(f"The figures are in {options.output}", markup=False)


if __name__ == "__main__":
    main()
