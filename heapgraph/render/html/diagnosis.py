"""A job's diagnosis, which is the first screen of its report."""

from collections.abc import Mapping, Sequence

from heapgraph._wording import counted
from heapgraph.render.html.answer_store import finding_template
from heapgraph.render.html.answers import left_out, remedy
from heapgraph.render.html.markup import Content, Html, join, link, prose, styled, tag
from heapgraph.render.text.diagnosis import (
    MAX_LINES,
    MAX_PROBLEMS,
    MAX_SAVINGS,
    problem_facts,
    problem_titles,
    saving_title,
    verdict_text,
)
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Diagnosis, Health, Problem, ProblemKind

MAX_CARDS = 12  # of problems, and as many of savings
MAX_OPEN_FACTS = 4
MAX_OPEN_NOTES = 4


def verdict_title(diagnosis: Diagnosis) -> str:
    """Say in a few words what a diagnosis has found, as a heading."""
    if diagnosis.verdict is not Health.HEALTHY:
        return verdict_text(diagnosis).capitalize()
    details = details_of(diagnosis)
    has_caveat = details.growth or details.remarks
    return f"Healthy: nothing is growing{' enough to matter' if has_caveat else ''}"


def _first_few(items: Sequence[Html], limit: int, noun: str) -> Content:
    """Show the first `limit` items, and fold the others away under their number."""
    summary = tag("summary", counted(len(items) - limit, f"more {noun}"))
    return items[:limit], tag("details.rest", summary, items[limit:]) if items[limit:] else None


def _lines_to_change(problem: Problem, limit: int) -> Html:
    """Render the likeliest line with its source text, and then each other on one line."""
    source, lines = details_of(problem).source, list[Html]()
    for at, place in enumerate(problem.lines[:limit]):
        text = tag("code.source", source[place]) if place in source else None
        lines.append(tag("p.line.other" if at else "p.line", tag("code", place), " ", text))
    return join(lines)


def _card(problem: Problem, title: Content, key: str, process_link: Content = None) -> Html:
    """Render a problem or a saving in two columns. The remedy is in the second."""
    path = link(key, "The whole path") if problem.retention else None
    links = tag("p.links", path, process_link) if path or process_link else None
    if problem.kind is ProblemKind.WASTE:
        kind, sides = "saving", [_lines_to_change(problem, 1), join(remedy(problem.advice), links)]
    else:
        facts = [tag("p", fact) for fact in problem_facts(problem)]
        change = join(_lines_to_change(problem, MAX_LINES), remedy(problem.advice))
        kind, sides = "problem", [join(_first_few(facts, MAX_OPEN_FACTS, "fact"), links), change]
    return tag(
        f"details.finding.{kind}",
        tag("summary", title),
        tag("div.sides", (tag("div", side) for side in sides if side)),
        finding_template(key, problem),
        open="",
    )


def _problem_cards(diagnosis: Diagnosis, other_views: Mapping[int, int]) -> list[Html]:
    cards, titles = [], problem_titles(diagnosis)
    for at, problem in enumerate(diagnosis.problems[:MAX_CARDS]):
        view = other_views.get(problem.pid)
        to_view = None if view is None else tag("a", "That process", href=f"#process={view}")
        cards.append(_card(problem, titles[at], f"d{at}", to_view))
    return cards


def _note_list(diagnosis: Diagnosis, omissions: Sequence[str]) -> Content:
    """Render a diagnosis's notes. Beside problems they are a card, which can be folded."""
    notes = [tag("p.remark", prose(note)) for note in diagnosis.notes if note not in omissions]
    if notes and diagnosis.problems:
        return tag("details.finding", tag("summary", counted(len(notes), "note")), notes, open="")
    return _first_few(notes, MAX_OPEN_NOTES, "note")


def diagnosis_content(
    diagnosis: Diagnosis, omissions: Sequence[str], other_views: Mapping[int, int]
) -> Html:
    """Render what was left out, the problems, the savings and the notes.

    `other_views` has, by pid, the position of each other process that has a view.
    """
    savings = [
        _card(saving, styled(saving_title(saving)), f"w{at}")
        for at, saving in enumerate(diagnosis.savings[:MAX_CARDS])
    ]
    notes = _note_list(diagnosis, omissions)
    return tag(
        "div.diagnosis",
        (tag("p.note", text) for text in omissions),
        None if diagnosis.problems else notes,
        _first_few(_problem_cards(diagnosis, other_views), MAX_PROBLEMS, "problem"),
        left_out(len(diagnosis.problems) - MAX_CARDS, "smaller problem"),
        _first_few(savings, MAX_SAVINGS, "saving"),
        notes if diagnosis.problems else None,
    )
