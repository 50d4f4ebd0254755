"""What the HTML report shows. Its size is bounded, however large the heap is.

Each item that stands for memory has the *key* of an `Answer`, which the page uses to link to it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from heapgraph.graph.schema import Array
from heapgraph.graph.search import ids
from heapgraph.graph.sets import is_among
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.cycle import CycleCensus
from heapgraph.results.diagnosis import Diagnosis, Problem, ProblemKind
from heapgraph.results.diff import Diff
from heapgraph.results.fragmentation import Fragmentation
from heapgraph.results.holder import Holder, Target
from heapgraph.results.modules import ModuleList, ModuleRow
from heapgraph.results.nodes import Storage
from heapgraph.results.overview import Origin, Overview
from heapgraph.results.peak import Finding, Peak
from heapgraph.results.retention import Retention
from heapgraph.results.timeline import Timeline, Trend
from heapgraph.results.verdict import Verdict


@dataclass(frozen=True)
class Judgement:
    """What a diagnosis and a peak say of one process, which decides how its answers are worded."""

    fingerprints: frozenset[str] = frozenset()  # of the holders that are to blame for a problem
    cut_edges: Array = field(default_factory=ids)  # the references by which those hold memory
    is_settled: bool = False  # it was watched for long enough, so all its other memory is healthy
    peak_parts: Mapping[str, int] = field(default_factory=dict)

    def blames(self, edges: Array) -> bool:
        """Tell whether some references are all among those that cause a problem."""
        return bool(len(edges) and len(self.cut_edges) and is_among(edges, self.cut_edges).all())


def blamed_holder(problem: Problem) -> Holder | None:
    """Return a problem's holder, unless it is merely the largest when memory ran out."""
    holder = problem.holder
    if holder is None or problem.kind is ProblemKind.WASTE:
        return None
    may_be_needed = problem.kind is ProblemKind.OUT_OF_MEMORY and not details_of(holder).remedy()
    return None if may_be_needed else holder


@dataclass(frozen=True)
class Answer:
    """An entry of the report that explains why some memory is alive."""

    key: str
    title: str
    target: Lazy[Target]
    retention: Lazy[Retention] | None  # None if the report has no time for it
    holder: Holder | None = None  # the row that it is about
    is_growth: bool = False  # that row has only what it has gained
    finding: Finding | None = None  # if the memory is idle at a peak
    part_of: str = ""  # the key of the one holder that its storages count under
    example: str = ""  # the key of an earlier storage that is held alike
    judgement: Judgement | None = None  # that of its report, once all questions are known


@dataclass(frozen=True)
class HolderEntry:
    holder: Holder
    verdict: Verdict
    key: str


@dataclass(frozen=True)
class HolderTable:
    entries: list[HolderEntry]  # the largest
    other_count: int
    other_bytes: int


@dataclass(frozen=True)
class Growth:
    """The report's comparison with an earlier snapshot."""

    since: Origin
    file: str | None  # of the earlier snapshot
    diff: Diff
    holders: HolderTable


@dataclass(frozen=True)
class StorageEntry:
    storage: Storage
    tensor_labels: list[str]  # of its first tensors, starting with one that is not a view
    tensor_count: int
    verdict: Verdict
    expression: str
    key: str
    cell: int  # the innermost box of its device's icicle that it is in


@dataclass(frozen=True)
class StorageTable:
    entries: list[StorageEntry]  # the largest
    other_count: int
    other_bytes: int


@dataclass(frozen=True)
class Cell:
    """One box of an icicle chart: similar objects, and all the memory that counts under them."""

    parent: int  # a position among the cells, or -1
    nbytes: int
    name: str
    detail: str = ""
    expression: str = ""
    kind: str = "object"
    shared: int = 0  # the part of its bytes that something outside it keeps alive too
    key: str = ""


@dataclass(frozen=True)
class Icicle:
    """The tree of paths, weighed by the bytes of one device or of the Python objects."""

    device: str
    cells: list[Cell]  # parents come before their children, and siblings go from large to small


@dataclass(frozen=True)
class ModuleTable:
    modules: ModuleList
    rows: list[tuple[ModuleRow, dict[str, str]]]  # the largest, in order; with a key for each role
    outside: dict[str, str]  # a key for each role of the memory that belongs to no module


class Use(StrEnum):
    """The state of some bytes in an allocator's segment."""

    HELD = "held"
    NO_TENSOR = "no-tensor"
    STRANDED = "stranded"
    RELEASABLE = "releasable"


class Stretch(NamedTuple):
    """One block of an allocator's segment, or several small ones that are alike."""

    nbytes: int
    use: Use
    blocks: int
    holder: int  # a position in `SegmentMap.holders`, or -1
    key: str


class Segment(NamedTuple):
    nbytes: int
    is_private: bool
    stretches: list[Stretch]


@dataclass(frozen=True)
class SegmentMap:
    """The segments that one device's allocator has reserved, and who uses them."""

    fragmentation: Fragmentation
    holders: list[HolderEntry]  # those that get a colour, each with its memory on this device
    pins: list[HolderEntry]  # the first of `fragmentation.pinned_by`
    segments: list[Segment]  # largest first
    row_bytes: int  # how many of them fill the width of the page
    other_count: int
    other_bytes: int


@dataclass(frozen=True)
class PeakTable:
    peak: Peak[None]
    idle: list[HolderEntry]
    keys: dict[str, str]  # of the parts that are made of storages


@dataclass(frozen=True)
class Trends:
    timeline: Timeline
    shown: list[tuple[Trend, str]]  # the growing ones first; the key is empty without a holder
    files: Sequence[str]  # of its snapshots


@dataclass(frozen=True)
class Report:
    """All that the HTML report shows of one process."""

    file: str | None  # for the commands that it gives
    diagnosis: Diagnosis  # of the whole job
    judgement: Judgement
    overview: Overview
    holders: HolderTable  # of storages and of Python objects together
    growth: Growth | None
    trends: Trends | None
    peak: PeakTable | None
    modules: ModuleTable | None
    icicles: list[Icicle]
    segments: list[SegmentMap]
    cycles: CycleCensus
    storages: StorageTable
    answers: list[Answer]  # the most important first


def holder_key(fingerprint: str) -> str:
    """Return the key that links to a holder's answer. It is the same in every process of a job."""
    return f"h{fingerprint}"
