"""A job's diagnosis, at the top of its report."""

from heapgraph.render.html.markup import Content, Html, link, styled, tag
from heapgraph.render.text.diagnosis import (
    MAX_LINES,
    MAX_PROBLEMS,
    MAX_SAVINGS,
    problem_title,
    saving_title,
)
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Diagnosis, Health, Problem, ProblemKind
from heapgraph.results.report import Report, holder_key


def _finding(problem: Problem, title: Content, key: str) -> Html:
    """Render a problem or a saving with its lines and its remedy. `key` is that of its answer."""
    details, is_saving = details_of(problem), problem.kind is ProblemKind.WASTE
    facts = [] if is_saving else [details.summary, *details.evidence]
    lines = (
        tag("p.line", tag("code", place), " ", tag("code.text", details.source.get(place, "")))
        for place in problem.lines[: 1 if is_saving else MAX_LINES]
    )
    return tag(
        "div.finding" if is_saving else "div.finding.problem",
        tag(
            "p",
            tag("b", title),
            " ",
            " ".join(facts),
            " ",
            link(key, "The whole path") if key else None,
        ),
        lines,
        tag("p.change", problem.advice) if problem.advice else None,
    )


def diagnosis_box(report: Report, diagnosis: Diagnosis) -> Content:
    """Render the problems and savings; of a healthy job, only the remarks on harmless growth."""
    keys, content = {answer.key for answer in report.answers}, list[Content]()
    has_several = details_of(diagnosis).extent.processes > 1
    for problem in diagnosis.problems[:MAX_PROBLEMS]:
        is_here = problem.holder and problem.pid == report.overview.origin.pid
        key = holder_key(problem.holder.fingerprint) if problem.holder and is_here else ""
        title = problem_title(problem, with_process=has_several)
        content.append(_finding(problem, title, key if key in keys else ""))
    content += (_finding(s, styled(saving_title(s)), "") for s in diagnosis.savings[:MAX_SAVINGS])
    if diagnosis.verdict is Health.HEALTHY:
        content += (tag("p.hint", note) for note in diagnosis.notes[:2])
    return tag("div.diagnosis", content) if content else None
