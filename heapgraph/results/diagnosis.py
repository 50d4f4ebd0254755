"""The answer of `diagnose()`."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

from heapgraph._wording import counted, format_size, shorten
from heapgraph.results.base import Lazy, Result, details_of
from heapgraph.results.holder import Holder
from heapgraph.results.retention import Retention

# So that the JSON stays under 10 kB.
MAX_PROBLEMS_IN_DICT, MAX_SAVINGS_IN_DICT, MAX_NOTES_IN_DICT = 3, 3, 4
TEXT_WIDTH, MAX_JSON_BYTES = 300, 9_500


class Health(StrEnum):
    """The verdict on a job."""

    PROBLEMS = "problems"
    HEALTHY = "healthy"
    UNDECIDED = "undecided"


class ProblemKind(StrEnum):
    OUT_OF_MEMORY = "out of memory"
    LEAK = "leak"
    GARBAGE = "garbage"
    WASTE = "waste"  # only among savings


class CodeLine(NamedTuple):
    """A line of code, and what is needed to find its text in a source file."""

    place: str  # "file:line in function"
    file: str  # from its import root
    line: int
    names: frozenset[str]  # the variables and attributes in its bytecode


class ProcessName(NamedTuple):
    name: str
    pid: int
    rank: int | None


class Capacity(Enum):
    """What a leak will use up."""

    MACHINE = auto()
    CGROUP = auto()
    GPU = auto()


class Deadline(NamedTuple):
    """When a leak will have used all the memory that there is."""

    seconds: float
    capacity: int
    kind: Capacity


@dataclass(frozen=True)
class ProblemDetails:
    process: ProcessName
    summary: str  # what is wrong, as a sentence
    evidence: list[str] = field(default_factory=list)  # further sentences
    code: list[CodeLine] = field(default_factory=list)  # the `lines`
    source: dict[str, str] = field(default_factory=dict)  # the text of those that were found
    others: list[ProcessName] = field(default_factory=list)  # that have the same problem
    row_count: int = 1  # of the holders that have this cause; the summary is of the largest
    cause: Hashable = None  # that other rows may share, where the marks do not show it
    deadline: Deadline | None = None
    part: str = "native memory"  # of resident memory or of a GPU's, where there is no holder
    command: Lazy[list[object]] = field(default_factory=lambda: Lazy(list))  # that shows more


@dataclass(frozen=True, eq=False, repr=False)
class Problem(Result):
    """One thing that is wrong with a job's memory, or that could be saved.

    `kind` is "leak", "garbage", "out of memory" or "waste". `nbytes` is the memory on `device` that
    it has taken, or for an out-of-memory error the request. The rates are None where they are not
    known, and `holder` and `retention` for memory that no object owns. `lines` are those to change,
    likeliest first, and `advice` is the change, or None.
    """

    kind: ProblemKind
    device: str
    nbytes: int
    bytes_per_second: float | None
    bytes_per_call: float | None
    holder: Holder | None
    retention: Retention | None
    advice: str | None
    _details_: ProblemDetails

    @property
    def pid(self) -> int:
        """The process that has the problem; of several, the one where it is worst."""
        return self._details_.process.pid

    @property
    def lines(self) -> tuple[str, ...]:
        """The lines to change, as "file:line in function", likeliest first."""
        return tuple(each.place for each in self._details_.code)

    def __repr__(self) -> str:
        return f"<Problem: {self.kind}, {format_size(self.nbytes)} on {shorten(self.device, 20)}>"

    def to_dict(self) -> dict[str, Any]:
        details, path = self._details_, self.holder and details_of(self.holder.path)
        marks = (details_of(each) for each in self.retention.paths) if self.retention else ()
        return {
            "kind": str(self.kind),
            "summary": shorten(details.summary, TEXT_WIDTH),
            "evidence": [shorten(each, TEXT_WIDTH) for each in details.evidence],
            "device": self.device,
            "nbytes": self.nbytes,
            "bytes_per_second": _rounded(self.bytes_per_second),
            "bytes_per_call": _rounded(self.bytes_per_call),
            "seconds_left": details.deadline and round(details.deadline.seconds),
            "pid": self.pid,
            "rank": details.process.rank,
            "process_count": 1 + len(details.others),
            "holder": path and path.expression(),
            "drop": next(filter(None, (each.marked_expression() for each in marks)), None),
            "lines": list(self.lines),
            "source": {place: shorten(text, 160) for place, text in details.source.items()},
            "advice": self.advice and shorten(self.advice, TEXT_WIDTH),
            "command": list(map(str, details.command())) or None,
        }


def _rounded(rate: float | None) -> int | None:
    return None if rate is None else round(rate)


class Extent(NamedTuple):
    """How much evidence a diagnosis rests on."""

    snapshots: int
    processes: int = 1
    seconds: float = 0.0
    calls: int = 0  # of a step, after its warm-up


@dataclass(frozen=True)
class DiagnosisDetails:
    extent: Extent
    doubts: list[str]  # why the job cannot be called healthy, each with what would settle that
    remarks: list[str]  # on growth that is no problem, and on what could not be seen
    growth: int = 0  # the bytes that the processes with enough snapshots have gained since warm-up


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Result):
    """Whether anything is wrong with a job's memory, and which lines to change.

    `problems` has the worst first, and `savings` the largest. Savings do not affect the verdict.
    """

    problems: Sequence[Problem]
    savings: Sequence[Problem]
    _details_: DiagnosisDetails

    @property
    def verdict(self) -> Health:
        """Equal to "problems", "healthy" or, with too little evidence, "undecided"."""
        if self.problems:
            return Health.PROBLEMS
        return Health.UNDECIDED if self._details_.doubts else Health.HEALTHY

    @property
    def notes(self) -> list[str]:
        """What would settle an undecided verdict, what could not be seen, and harmless growth."""
        return ([] if self.problems else self._details_.doubts) + self._details_.remarks

    def __repr__(self) -> str:
        found = counted(len(self.problems), "problem") if self.problems else self.verdict
        return f"<Diagnosis: {found}, {counted(len(self.savings), 'saving')}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict with the first few problems, savings and notes, in under 10 kB."""
        extent = self._details_.extent
        content: dict[str, Any] = {
            "verdict": str(self.verdict),
            "problem_count": len(self.problems),
            "problems": [each.to_dict() for each in self.problems[:MAX_PROBLEMS_IN_DICT]],
            "savings": [_brief(each) for each in self.savings[:MAX_SAVINGS_IN_DICT]],
            "notes": [shorten(note, TEXT_WIDTH) for note in self.notes[:MAX_NOTES_IN_DICT]],
            **extent._replace(seconds=round(extent.seconds, 1))._asdict(),
        }
        for name, least in (("savings", 0), ("notes", 1), ("problems", 1)):
            while (
                len(content[name]) > least and len(json.dumps(content, indent=2)) > MAX_JSON_BYTES
            ):
                content[name].pop()
        return content


def _brief(saving: Problem) -> dict[str, Any]:
    """Return a saving's dict without the keys that only a problem has a value for."""
    content = saving.to_dict()
    keys = "kind", "summary", "device", "nbytes", "pid", "holder", "lines", "advice"
    return {key: content[key] for key in keys}
