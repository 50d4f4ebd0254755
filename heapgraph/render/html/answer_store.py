"""The answers of a report, as templates that its script shows when one is asked for."""

from collections.abc import Sequence

from heapgraph._wording import format_bytes
from heapgraph.render.html import answers
from heapgraph.render.html.markup import Content, Html, embed, join, link, styled, tag, utf8_size
from heapgraph.render.phrases import contents_and_sharing, of_role
from heapgraph.render.text.layout import command
from heapgraph.render.text.peak import finding_lines
from heapgraph.results.base import details_of
from heapgraph.results.holder import Holder
from heapgraph.results.report import Answer
from heapgraph.results.retention import Retention

MAX_DRAWINGS = 40
NO_FILE = "FILE"


def template(key: str, title: str, *content: Content) -> Html:
    """Wrap an answer in a <template> element, which the page's script finds by its key."""
    return tag("template", tag("h3", title), *content, data_key=key)


def _entries_line(holder: Holder, retention: Retention) -> str:
    """Return the line of code that stored a holder's entries, unless the answer has it already."""
    entry = details_of(holder.path).entries()
    marks = (each.path.marked for each in details_of(retention).holders[: answers.MAX_MARKS])
    given = {place for mark in marks if mark for place in mark.stored_at}
    return next((place for place in entry.stored_at[:1] if place not in given), "") if entry else ""


def _holder_summary(answer: Answer, retention: Retention) -> Html | None:
    if (holder := answer.holder) is None:
        return None
    amount = ("+" if answer.is_growth else "") + format_bytes(holder.retained_bytes)
    stored = f", stored at {line}" if (line := _entries_line(holder, retention)) else ""
    return tag("p.hint", f"{amount}{of_role(holder)} ({contents_and_sharing(holder)}){stored}")


def _what_to_drop(answer: Answer, retention: Retention) -> Content:
    """Render the top of an answer: what to drop, what that frees, and any advice."""
    if answer.finding is not None:
        lines = (tag("p.outcome", styled(line)) for line in finding_lines(answer.finding))
        return tag("div.verdict", lines)
    advice = [details_of(answer.holder).remedy()] if answer.holder else []
    for each in details_of(retention).holders[: answers.MAX_PATHS]:
        advice += [] if each.repeats_mark() else [each.path.remedy]
    return answers.verdict_box(retention), map(answers.remedy, dict.fromkeys(advice))


def _answer_template(answer: Answer, retention: Retention, *, with_drawing: bool) -> Html:
    whole = tag("p.hint", link(answer.part_of, "The answer for all that its holder has"))
    return template(
        answer.key,
        answer.title,
        _holder_summary(answer, retention),
        whole if answer.part_of else None,
        _what_to_drop(answer, retention),
        answers.evidence(retention, with_drawing=with_drawing),
    )


def stub(title: str, arguments: list[object], is_whole: bool, part_of: str = "") -> list[object]:
    """Return the data that the page shows for a left-out answer: the command that prints it."""
    return [title, command(*arguments), is_whole, part_of]


def answer_store(questions: Sequence[Answer], file: str | None, max_bytes: int) -> Html:
    """Embed as many answers as fit in `max_bytes`, and for the others the command to run."""
    stubs: dict[str, list[object]] = {}
    for answer in questions:
        argument, is_whole = answer.target()
        asked: list[object] = ["retainers", file or NO_FILE, argument]
        stubs[answer.key] = stub(answer.title, asked, is_whole, answer.part_of)
    bytes_left = max_bytes - utf8_size(embed("commands", stubs))
    templates: list[Html] = []
    for answer in questions:
        if answer.retention is None:
            continue
        with_drawing = len(templates) < MAX_DRAWINGS
        full = _answer_template(answer, answer.retention(), with_drawing=with_drawing)
        if (bytes_left := bytes_left - utf8_size(full)) < 0 and templates:
            break
        templates.append(full)
        del stubs[answer.key]
    return join(templates, embed("commands", stubs))
