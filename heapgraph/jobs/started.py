"""Covers a Python program that a job under `run --children` has started."""

from heapgraph.jobs import settings
from heapgraph.jobs.job import Job


def cover() -> None:
    inherited = settings.inherited()
    settings.pass_on(inherited)
    Job(inherited, is_worker=True)
