"""Times whole commands, each against another: the import, and the report of a file."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

IMPORTS = 9


def seconds_of(*arguments: object) -> float:
    """Run Python with these arguments, and return the time from its start to its exit."""
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def import_seconds() -> dict[str, float]:
    """Time the statements `import numpy` and `import heapgraph`, each in new processes."""

    def once(name: str) -> float:
        source = f"from time import perf_counter as now; t = now(); import {name}; print(now() - t)"
        return float(subprocess.check_output([sys.executable, "-c", source]))

    runs = [(once("numpy"), once("heapgraph")) for _ in range(IMPORTS)]
    return dict(
        zip(("numpy", "heapgraph"), map(statistics.median, zip(*runs, strict=True)), strict=True)
    )


def report_seconds(path: Path) -> dict[str, float]:
    page = path.with_suffix(".html")
    return {
        "summary": seconds_of("-m", "heapgraph", "summary", path),
        "report": seconds_of("-m", "heapgraph", "report", path, "-o", page),
        "report_bytes": page.stat().st_size,
    }
