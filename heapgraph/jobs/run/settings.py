"""The options of `heapgraph run`, and how they reach a Python program through its environment."""

from __future__ import annotations

import marshal
import os

VARIABLE = "HEAPGRAPH_JOB"
STARTUP = os.path.join(os.path.dirname(__file__), "startup")  # a folder with a sitecustomize.py
PORTABLE_MARSHAL = 2  # the program may run another version of Python


class Settings:
    """The options that a process under `heapgraph run` follows."""

    directory: str  # absolute
    redact: bool
    compress: bool
    signal: int | None
    interval: float | None
    above: int | None
    keep: int
    stacks: bool
    children: bool
    end_marker = ""  # only under `diagnose`: a file that the command makes to end the watch
    began_at = 0.0  # and when it started the program, by `time.monotonic`
    root: str  # the command's process, as a lineage names it; under `run`, the program's too
    numpy_folder: str  # the command's, for a program whose own environment has none
    rank_above: str | None  # the `rank_key` of the nearest watched ancestor; None in the first
    to_restore: dict[str, str | None]  # the variables that the command has changed, as they were

    def __init__(self, **values: object) -> None:
        vars(self).update(values)

    def as_variables(self, python_path: str) -> dict[str, str]:
        """Return the environment variables that have a Python program run under these settings."""
        if STARTUP not in python_path.split(os.pathsep):
            python_path = os.pathsep.join(filter(None, [STARTUP, python_path]))
        text = marshal.dumps(vars(self), PORTABLE_MARSHAL).hex()
        return {VARIABLE: text, "PYTHONPATH": python_path}
