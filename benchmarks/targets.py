"""Sets the measurements against the project's targets for speed."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.table import Table

from benchmarks.tables import Figures, Result, median, peer_seconds, seconds


class Target(NamedTuple):
    measure: str
    figure: float
    goal: float
    is_floor: bool  # more is better
    detail: str


def _ratio(measure: str, ours: float, theirs: float, goal: float) -> Target:
    return Target(measure, ours / theirs, goal, False, f"{ours:.2f} s against {theirs:.2f} s")


def _speed(measure: str, ours: float, theirs: float, goal: float) -> Target:
    return Target(measure, theirs / ours, goal, True, f"{ours:.2f} s against {theirs:.2f} s")


def _of_heaps(results: dict[str, Result]) -> Iterator[Target]:
    for name, goal in (("training", 2), ("reference", 7)):
        peers = peer_seconds(results[name])
        yield _speed(
            f"A first answer on the {name} heap, in times the faster peer's speed",
            seconds(results[name]["answer"], "snapshot", "first_answer"),
            min(peers["objgraph"], peers["guppy3"]),
            goal,
        )
    look, files = results["training"]["first_look"], results["training"]["answer"]
    overview, peer = seconds(look, "snapshot", "overview"), peer_seconds(results["training"])
    yield _speed(
        "A first overview, in times the speed of guppy3's heap()", overview, peer["guppy3_heap"], 5
    )
    block, later = seconds(look, "no_leaks"), seconds(look, "later_snapshot")
    yield _ratio("A clean no_leaks() block, in later snapshots", block, later, 0.5)
    yield _ratio("report, in times summary", seconds(files, "report"), seconds(files, "summary"), 3)
    plain, packed = (
        median(files, lambda run, at=at: run[at]) / 1e6 for at in ("file_bytes", "packed_bytes")
    )
    yield Target("A job's file, in MB", packed, 15, False, f"against {plain:.1f} MB unpacked")
    extra = seconds(files, "save_packed") - seconds(files, "save")
    yield Target("The extra seconds to write that", extra, 0.3, False, "")
    linked = results["linked"]["row"]
    first = seconds(linked, "snapshot", "overview")
    yield _ratio(
        "A row of linked entries, in snapshots and overviews", seconds(linked, "row"), first, 2
    )


def targets_table(results: list[Result], imports: Figures, interval: Figures) -> Table:
    lost = f"{interval['lost_seconds']:.2f} s for each snapshot"
    rows = [
        *_of_heaps({result["workload"]: result for result in results}),
        _ratio("import heapgraph, in times numpy", imports["heapgraph"], imports["numpy"], 1.5),
        Target(
            "run --interval 1m on busy cores, in %", interval["slowdown_percent"], 2, False, lost
        ),
    ]
    table = Table("measure", "figure", "target", "", "", title="Targets")
    for measure, figure, goal, is_floor, detail in rows:
        is_met = figure >= goal if is_floor else figure <= goal
        table.add_row(measure, f"{figure:.2f}", str(goal), "met" if is_met else "missed", detail)
    return table
