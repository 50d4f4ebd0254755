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


def seconds(runs: list[Figures], *parts: str) -> float:
    return median(runs, lambda run: sum(run[part] for part in parts))


def peer_seconds(result: Result) -> dict[str, float]:
    """The time of each peer that has answered."""
    processes = [runs for runs in result.values() if isinstance(runs, list)]
    return {peer: seconds(runs, peer) for runs in processes for peer in PEERS if peer in runs[0]}


def end_to_end(result: Result) -> float:
    return median(result["overview"], lambda r: r["snapshot"] + r["holders"] + r["cycles"])


def headline_table(result: Result) -> Table:
    answer, look = result["answer"], result["first_look"]
    tracked = answer[0]["tracked"]
    table = Table(
        "measure", "figure", title=f"The {result['workload']} heap, {tracked:,.0f} tracked objects"
    )
    further = median(answer, lambda run: run["further_answer"])
    slowest = median(answer, lambda run: run["slowest_further_answer"])
    of_scipy = median(look, lambda run: run["components"] / run["scipy"])
    peak = median(answer, lambda run: run["peak_bytes"])
    rows = {
        "nodes, references": f"{look[0]['nodes']:,.0f}, {look[0]['edges']:,.0f}",
        "gc.collect()": f"{median(answer, lambda run: run['collect']):.3f} s",
        "snapshot()": f"{seconds(answer, 'snapshot'):.3f} s",
        "a later snapshot()": f"{seconds(look, 'later_snapshot'):.3f} s",
        "snapshot() and its overview": f"{seconds(look, 'snapshot', 'overview'):.3f} s",
        "a clean no_leaks() block": f"{seconds(look, 'no_leaks'):.3f} s",
        "snapshot() and a printed answer": f"{seconds(answer, 'snapshot', 'first_answer'):.3f} s",
        "importing networkx, once": f"{median(answer, lambda run: run['networkx_import']):.2f} s",
        "each further answer": f"{1000 * further:.1f} ms (slowest {1000 * slowest:.1f} ms)",
        "first holders()": f"{seconds(look, 'holders'):.3f} s",
        "strong components": f"{of_scipy:.2f} of scipy's time",
        "pause of snapshot_in_background()": f"{seconds(look, 'pause'):.3f} s",
        "peak extra memory": f"{peak / tracked:.0f} B an object",
        "file": f"{median(answer, lambda r: r['file_bytes']) / tracked:.1f} B an object",
    }
    rows |= {peer: f"{time:.2f} s" for peer, time in peer_seconds(result).items()}
    rows |= {peer: result[peer] for peer in PEERS if isinstance(result.get(peer), str)}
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
        times = [seconds(runs, part) for runs, part in parts]
        each = (end_to_end(result) + seconds(answer, "first_answer")) / result["size"]
        growth = each / first.setdefault(result["workload"], each)
        cells = (f"{value:.2f}" for value in times)
        diff = f"{seconds(result['diff'], 'diff'):.2f}"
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
