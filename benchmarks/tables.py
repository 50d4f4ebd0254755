"""Turns measurements into tables and a plot."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.table import Table

from benchmarks.peers import PEERS

Figures = dict[str, float]
Result = dict[str, Any]  # "workload", "size", and for each measurement its runs' figures


def median(runs: list[Figures], value: Callable[[Figures], float]) -> float:
    return statistics.median(map(value, runs))


def in_collections(runs: list[Figures], *parts: str) -> str:
    def seconds(run: Figures) -> float:
        return sum(run[part] for part in parts)

    ratio = median(runs, lambda run: seconds(run) / run["collect"])
    return f"{ratio:.2f} collections ({median(runs, seconds):.3f} s)"


def end_to_end(result: Result) -> float:
    return median(result["overview"], lambda r: r["snapshot"] + r["holders"] + r["cycles"])


def headline_table(result: Result) -> Table:
    answer, components = result["answer"], result["components"]
    tracked = answer[0]["tracked"]
    table = Table(
        "measure", "figure", title=f"The {result['workload']} heap, {tracked:,.0f} tracked objects"
    )
    ours = median(answer, lambda run: run["snapshot"] + run["first_answer"])
    further = median(answer, lambda run: run["further_answer"])
    slowest = median(answer, lambda run: run["slowest_further_answer"])
    of_scipy = median(components, lambda run: run["components"] / run["scipy"])
    peak = median(answer, lambda run: run["peak_bytes"])
    rows = {
        "gc.collect()": f"{median(answer, lambda run: run['collect']):.3f} s",
        "snapshot()": in_collections(answer, "snapshot"),
        "a later snapshot()": in_collections(result["first_look"], "later_snapshot"),
        "snapshot() and its overview": in_collections(result["first_look"], "snapshot", "overview"),
        "a clean no_leaks() block": in_collections(result["first_look"], "no_leaks"),
        "snapshot() and a printed answer": in_collections(answer, "snapshot", "first_answer"),
        "importing networkx, once": f"{median(answer, lambda run: run['networkx_import']):.2f} s",
        "each further answer": f"{1000 * further:.1f} ms (slowest {1000 * slowest:.1f} ms)",
        "first holders()": in_collections(result["overview"], "holders"),
        "strong components": f"{of_scipy:.2f} of scipy's time",
        "pause of snapshot_in_background()": in_collections(result["background"], "pause"),
        "peak extra memory": f"{peak / tracked:.0f} B an object",
        "file": f"{median(answer, lambda r: r['file_bytes']) / tracked:.1f} B an object",
    }
    for peer in PEERS:
        if isinstance(runs := result.get(peer), str):
            rows[peer] = runs
        elif runs:
            theirs = median(runs, lambda run: run["answer"])
            rows[peer] = f"{theirs:.2f} s, {theirs / ours:.1f} times heapgraph's"
    for row in rows.items():
        table.add_row(*row)
    return table


def scaling_table(results: list[Result]) -> Table:
    """`growth` is the time per unit of size, against the workload's smallest size."""
    headers = ("workload", "size", "collect", "snapshot", "answer", "holders", "cycles", "diff")
    table = Table(*headers, "growth", title="Seconds")
    first: dict[str, float] = {}
    for result in results:
        answer, overview = result["answer"], result["overview"]
        parts = [(answer, "collect"), (answer, "snapshot"), (answer, "first_answer")]
        parts += [(overview, "holders"), (overview, "cycles")]
        seconds = [statistics.median(run[part] for run in runs) for runs, part in parts]
        units = answer[0]["tracked"] if result["workload"] == "reference" else result["size"]
        each = (end_to_end(result) + seconds[2] * (result["workload"] != "reference")) / units
        growth = each / first.setdefault(result["workload"], each)
        cells = (f"{value:.2f}" for value in seconds)
        diff = f"{median(result['diff'], lambda run: run['diff']):.2f}" if "diff" in result else ""
        table.add_row(result["workload"], f"{result['size']:,}", *cells, diff, f"{growth:.2f}")
    return table


def plot(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(result["workload"] for result in results):
        points = [(r["size"], end_to_end(r)) for r in results if r["workload"] == name]
        axes.loglog(*zip(*points, strict=True), marker="o", label=name)
    axes.set(xlabel="size of the workload", ylabel="seconds: snapshot, holders and cycles")
    axes.grid(alpha=0.3, which="both")
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=120)
