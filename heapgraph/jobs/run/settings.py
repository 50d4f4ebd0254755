"""The options of `heapgraph run`, and how they reach a Python program through its environment."""

from __future__ import annotations

import marshal
import os

VARIABLE = "HEAPGRAPH_JOB"
STARTUP = os.path.join(os.path.dirname(__file__), "startup")  # a folder with a sitecustomize.py
PORTABLE_MARSHAL = 2  # the program may run another version of Python


class Settings:
    """What a covered process is to do."""

    directory: str  # absolute
    redact: bool
    compress: bool
    signal: int | None
    interval: float | None
    above: int | None
    keep: int
    stacks: bool
    children: bool
    root: str  # the first process, as its lineage names it
    numpy_folder: str  # the command's, for a program whose own environment has none
    rank_above: str | None  # the `rank_key` of the nearest covered process above; None in the first
    to_restore: dict[str, str | None]  # the variables that the command has changed, as they were

    def __init__(self, **values: object) -> None:
        vars(self).update(values)

    def as_variables(self, python_path: str) -> dict[str, str]:
        """Return the environment variables that have a Python program run under these settings."""
        if STARTUP not in python_path.split(os.pathsep):
            python_path = os.pathsep.join(filter(None, [STARTUP, python_path]))
        text = marshal.dumps(vars(self), PORTABLE_MARSHAL).hex()
        return {VARIABLE: text, "PYTHONPATH": python_path}
