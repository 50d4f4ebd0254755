"""A diagnosis as text."""

from collections import Counter

from heapgraph._wording import (
    PYTHON,
    counted,
    format_duration,
    format_rate,
    format_size,
    listed,
    printable,
)
from heapgraph.render.phrases import process_title
from heapgraph.render.text.layout import and_more, command, indented, next_step, note_lines
from heapgraph.render.text.lines import Line, Style, Text, advice, aside, heading, size
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Capacity, Diagnosis, Extent, Health, Problem, ProblemKind

MAX_PROBLEMS, MAX_SAVINGS, MAX_NOTES, MAX_LINES = 3, 3, 4, 3
MAX_HEALTHY_NOTES = 2
NOUNS = {
    ProblemKind.OUT_OF_MEMORY: "out-of-memory error",
    ProblemKind.LEAK: "leak",
    ProblemKind.GARBAGE: "cycle that leaves tensors in garbage",
}
ENDS = {
    Capacity.MACHINE: "the machine's {} are used up",
    Capacity.CGROUP: "the limit of {} is reached",
    Capacity.GPU: "the GPU is full",
}
PLURALS = {ProblemKind.GARBAGE: "cycles that leave tensors in garbage"}


def evidence_text(extent: Extent) -> str:
    """Say what a diagnosis rests on, as in "7 snapshots of 3 processes over 94 s"."""
    if extent.calls:
        return counted(extent.calls, "call")
    processes = f" of {extent.processes:,} processes" if extent.processes > 1 else ""
    span = f" over {format_duration(extent.seconds)}" if extent.seconds else ""
    return f"{counted(extent.snapshots, 'snapshot')}{processes}{span}"


def verdict_text(diagnosis: Diagnosis) -> str:
    """Say in a few words what a diagnosis has found, such as "1 leak"."""
    if diagnosis.verdict is Health.HEALTHY:
        return "healthy, no leak"
    counts = Counter(problem.kind for problem in diagnosis.problems)
    found = [
        f"{n:,} {PLURALS[kind]}" if n > 1 and kind in PLURALS else counted(n, NOUNS[kind])
        for kind, n in counts.items()
    ]
    return listed(found) or "undecided"


def verdict_line(diagnosis: Diagnosis) -> Line:
    """Return the first line of a diagnosis: its verdict, and what that rests on."""
    styles = {Health.PROBLEMS: Style.MARK, Health.HEALTHY: Style.OUTCOME}
    verdict = Line(verdict_text(diagnosis), style=styles.get(diagnosis.verdict, Style.VERDICT))
    return Line("heapgraph: ", verdict, f", from {evidence_text(details_of(diagnosis).extent)}")


def _amount_text(problem: Problem, fastest: float) -> str:
    """Give a problem's rate, or else its size, with the device."""
    if problem.bytes_per_call is not None:
        amount = f"+{format_size(round(problem.bytes_per_call))} per call"
    elif problem.bytes_per_second is not None:
        amount = format_rate(problem.bytes_per_second, fastest)
    else:
        amount = format_size(problem.nbytes)
    where = "of Python objects" if problem.device == PYTHON else f"on {printable(problem.device)}"
    return f"{amount} {where}"


def _problem_title(problem: Problem, fastest: float = 0.0, *, with_process: bool) -> str:
    """Give a problem's kind, its rate, where it is, and how long that can go on."""
    details = details_of(problem)
    title = problem.kind.capitalize()
    if problem.kind is ProblemKind.OUT_OF_MEMORY:
        title += f" on {printable(problem.device)}"
    else:
        title += f": {_amount_text(problem, fastest)}"
    if with_process:
        others = f" and {len(details.others):,} more like it" if details.others else ""
        title += f", in {process_title(*details.process)}{others}"
    if details.deadline is None:
        return f"{title}."
    seconds, capacity, kind = details.deadline
    when = f"{ENDS[kind].format(format_size(capacity))} in {format_duration(seconds)}"
    return f"{title}. At this rate {when}."


def problem_titles(diagnosis: Diagnosis) -> list[str]:
    """Give the title of each of a diagnosis's problems, with one unit for all their rates."""
    problems, has_several = diagnosis.problems, details_of(diagnosis).extent.processes > 1
    fastest = max((each.bytes_per_second or 0.0 for each in problems), default=0.0)
    return [_problem_title(each, fastest, with_process=has_several) for each in problems]


def problem_facts(problem: Problem) -> list[str]:
    """List the sentences that say what is wrong, the most important first."""
    details = details_of(problem)
    facts = [details.summary]
    if others := details.row_count - 1:
        total = format_size(problem.nbytes)
        facts.append(f"The same mistake fills {counted(others, 'other holder')}: {total} in all.")
    return [*facts, *details.evidence]


def _code_lines(problem: Problem, limit: int) -> list[Text]:
    """Render the first lines to change, each with its source text if that was found."""
    details, lines = details_of(problem), list[Text]()
    for at, place in enumerate(problem.lines[:limit]):
        lines.append(aside(place) if at else Line(place, style=Style.HEADING))
        lines += [f"    {details.source[place]}"] if place in details.source else []
    return lines


def _problem_body(problem: Problem) -> list[Text]:
    lines: list[Text] = [*problem_facts(problem), *_code_lines(problem, MAX_LINES)]
    lines += [advice(problem.advice)] if problem.advice else []
    if arguments := details_of(problem).command():
        label = "The whole path" if arguments[0] == "retainers" else "More"
        lines.append(aside(f"{label}: {command(*arguments)}"))
    return lines


def saving_title(saving: Problem) -> Line:
    return Line("Could save ", size(saving.nbytes), f": {details_of(saving).summary}")


def _saving_lines(saving: Problem) -> list[Text]:
    change: list[Text] = [saving.advice] if saving.advice else []
    return [saving_title(saving), *indented([*_code_lines(saving, 1), *change], 3)]


def problem_lines(problem: Problem) -> list[Text]:
    if problem.kind is ProblemKind.WASTE:
        return _saving_lines(problem)
    title = heading(_problem_title(problem, with_process=bool(details_of(problem).others)))
    return [title, *indented(_problem_body(problem), 3)]


def findings_lines(diagnosis: Diagnosis) -> list[Text]:
    """Render a diagnosis's problems and savings, each after a blank line."""
    lines, titles = list[Text](), problem_titles(diagnosis)
    for at, problem in enumerate(diagnosis.problems[:MAX_PROBLEMS]):
        title = heading(f"{at + 1}. ", titles[at])
        lines += ["", title, *indented(_problem_body(problem), 3)]
    if rest := and_more(len(diagnosis.problems) - MAX_PROBLEMS, "problem"):
        lines += ["", *rest]
    for saving in diagnosis.savings[:MAX_SAVINGS]:
        lines += ["", *_saving_lines(saving)]
    return lines


def diagnosis_lines(diagnosis: Diagnosis) -> list[Text]:
    findings, notes = findings_lines(diagnosis), diagnosis.notes
    if diagnosis.problems:
        last = note_lines(notes[:MAX_NOTES])
    else:  # nothing is wrong, so nothing is coloured
        is_healthy = diagnosis.verdict is Health.HEALTHY
        last = [*notes[: MAX_HEALTHY_NOTES if is_healthy else MAX_NOTES]]
    gap = [""] if findings and last else []
    return [verdict_line(diagnosis), *findings, *gap, *last]


def closing_lines(diagnosis: Diagnosis) -> list[Text]:
    """Render a diagnosis briefly, to end another command's output with what to run next."""
    titles = problem_titles(diagnosis)
    lines: list[Text] = [verdict_line(diagnosis)]
    for at, problem in enumerate(diagnosis.problems[:MAX_PROBLEMS]):
        title = heading(f"{at + 1}. ", titles[at])
        lines += [title, *indented([details_of(problem).summary, *problem.lines[:1]], 3)]
    lines += [line for each in diagnosis.savings[:MAX_SAVINGS] for line in _saving_lines(each)]
    commands = (details_of(problem).command() for problem in diagnosis.problems)
    arguments = next((each for each in commands if each and each[0] != "summary"), None)
    return ["", *lines, "", next_step(*arguments)] if arguments else ["", *lines]
