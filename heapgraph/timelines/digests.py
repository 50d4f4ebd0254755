"""The file in which a process keeps the samples of its deleted snapshots.

It is gzipped JSON, with a line for each. A line is appended as a gzip member of its own, so a
process that is killed meanwhile spoils only that one.
"""

import gzip
import json
import zlib
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from heapgraph._failures import explain
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.timeline.samples import Sample, sample_of
from heapgraph.graph import suffixes
from heapgraph.graph.arrays import Graph, Metadata
from heapgraph.graph.atomic import open_private
from heapgraph.graph.validate import Damage, read_fields
from heapgraph.libraries.table import Role

SUFFIX = suffixes.DIGESTS
MAX_LINE_BYTES = 2**20


def process_key(facts: Metadata) -> str:
    """Return a string that is equal for all the snapshots of one process."""
    return f"{facts.lineage[0] if facts.lineage else facts.pid} of rank {facts.rank}"


def digest_of(graph: Graph) -> str:
    """Reduce a snapshot to one line of JSON. It imports nothing, so a forked child can run it."""
    sample = sample_of(Attribution(Heap(graph)))
    return json.dumps({"process": process_key(graph.facts)} | asdict(sample))


def append(path: Path, digest: str) -> None:
    """Add a line to a file of digests. A new file is private, since digests hold dict keys."""
    with open(path, "ab", opener=open_private) as stream:
        stream.write(gzip.compress(f"{digest}\n".encode()))


def migrate_names(sample: Sample) -> Sample:
    """Fill in the devices, roles and expressions of a sample from an older release's digest.

    Such a digest has them only as text: keys are "DEVICE FINGERPRINT", and names "PATH (ROLE)".
    """
    for key in sample.sizes.keys() - sample.devices.keys():
        sample.devices[key] = key.rpartition(" ")[0]
        path, _, role = sample.names.get(key, "").removesuffix(")").rpartition(" (")
        if path and any(role == each.title for each in Role):
            sample.roles[key], sample.expressions[key] = role, path
    return sample


def read(path: Path, key: str, failures: list[str]) -> Iterator[Sample]:
    """Yield the samples of the process `key` from a file of digests, up to any damage."""
    try:
        with gzip.open(path) as stream:
            while line := stream.readline(MAX_LINE_BYTES):
                stored = json.loads(line)
                sample = read_fields(Sample, stored, "a digest")
                if stored.get("process") != key:
                    return
                yield migrate_names(sample)
    except (OSError, EOFError, ValueError, RecursionError, zlib.error, Damage) as error:
        failures.append(f"{path} is damaged, so some digests are missing ({explain(error)})")
