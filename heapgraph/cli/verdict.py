"""Prints a diagnosis, and gives the exit status that goes with it."""

from typing import Any

from heapgraph.cli.terminal import show_json, show_lines
from heapgraph.render.text.diagnosis import diagnosis_lines
from heapgraph.results.diagnosis import Diagnosis, Health

STATUSES = {Health.HEALTHY: 0, Health.PROBLEMS: 1, Health.UNDECIDED: 3}


def show_diagnosis(found: Diagnosis, *, as_json: bool, **more_keys: Any) -> int:
    """Print a diagnosis as text or as JSON, and return the exit status for its verdict."""
    if as_json:
        show_json("diagnosis", found.to_dict() | more_keys)
    else:
        show_lines(diagnosis_lines(found))
    return STATUSES[found.verdict]
