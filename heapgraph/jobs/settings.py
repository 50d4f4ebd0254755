"""The options of `heapgraph run`, and how they reach the Python programs that a job starts."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

VARIABLE = "HEAPGRAPH_JOB"
STARTUP = Path(__file__).with_name("startup")  # a folder with a sitecustomize.py


@dataclass(frozen=True)
class Settings:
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
    rank: str  # the RANK of the nearest covered process above, which a worker inherits


def pass_on(settings: Settings) -> None:
    """Have the Python programs that this process starts run under the same settings."""
    passed = asdict(settings) | {"rank": os.environ.get("RANK", "")}
    os.environ[VARIABLE] = json.dumps(passed)
    path = os.environ.get("PYTHONPATH", "")
    if str(STARTUP) not in path.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), path]))


def inherited() -> Settings:
    return Settings(**json.loads(os.environ[VARIABLE]))
