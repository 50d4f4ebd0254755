"""The answers of a report, as templates that its script shows when one is asked for."""

from collections.abc import Sequence

from heapgraph._wording import format_bytes
from heapgraph.render.html import answers
from heapgraph.render.html.markup import Content, Html, data, join, link, size_of, styled, tag
from heapgraph.render.phrases import holder_contents
from heapgraph.render.text.lines import command
from heapgraph.render.text.peak import finding_lines
from heapgraph.results.base import details_of
from heapgraph.results.holder import Holder
from heapgraph.results.report import Answer
from heapgraph.results.retention import Retention

MOST_DRAWINGS = 40
NO_FILE = "FILE"


def template(key: str, title: str, *content: Content) -> Html:
    return tag("template", tag("h3", title), *content, data_key=key)


def _entries_line(holder: Holder, retention: Retention) -> str:
    """The line that stored a row's entries, if the references to drop are from another."""
    entry = details_of(holder.path).entries()
    marks = (each.path.marked for each in details_of(retention).holders[: answers.MOST_MARKS])
    given = {place for mark in marks if mark for place in mark.stored_at}
    return next((place for place in entry.stored_at[:1] if place not in given), "") if entry else ""


def _row_summary(answer: Answer, retention: Retention) -> Html | None:
    if (holder := answer.holder) is None:
        return None
    role = f" of {holder.role}" if holder.role else ""
    amount = "+" * answer.is_growth + format_bytes(holder.retained_bytes)
    stored = f", stored at {line}" if (line := _entries_line(holder, retention)) else ""
    return tag("p.hint", f"{amount}{role} ({holder_contents(holder)}){stored}")


def _gist(answer: Answer, retention: Retention) -> Content:
    if answer.finding is not None:
        lines = (tag("p.outcome", styled(line)) for line in finding_lines(answer.finding))
        return tag("div.verdict", lines)
    advice = [details_of(answer.holder).remedy()] if answer.holder else []
    for each in details_of(retention).holders[: answers.MOST_PATHS]:
        advice += [] if each.repeats_mark() else [each.path.remedy]
    return answers.verdict_box(retention), map(answers.remedy, dict.fromkeys(advice))


def _full_answer(answer: Answer, retention: Retention, *, with_drawing: bool) -> Html:
    whole = tag("p.hint", link(answer.part_of, "The answer for all that its holder has"))
    return template(
        answer.key,
        answer.title,
        _row_summary(answer, retention),
        whole if answer.part_of else None,
        _gist(answer, retention),
        answers.evidence(retention, with_drawing=with_drawing),
    )


def stub(title: str, arguments: Sequence[object], *, is_whole: bool = True) -> list[object]:
    """What the script shows in place of an answer."""
    return [title, command(*arguments), is_whole, ""]


def answer_store(questions: Sequence[Answer], file: str | None, room: int) -> Html:
    """As many answers as fit in so many bytes. The others have the commands that print them."""
    stubs: dict[str, list[object]] = {}
    for answer in questions:
        argument, is_whole = answer.target()
        asked = ["retainers", file or NO_FILE, argument]
        stubs[answer.key] = [*stub(answer.title, asked, is_whole=is_whole)[:-1], answer.part_of]
    room -= size_of(data("commands", stubs))
    templates: list[Html] = []
    for answer in questions:
        if answer.retention is None:
            continue
        with_drawing = len(templates) < MOST_DRAWINGS
        full = _full_answer(answer, answer.retention(), with_drawing=with_drawing)
        if (room := room - size_of(full)) < 0 and templates:
            break
        templates.append(full)
        del stubs[answer.key]
    return join(templates, data("commands", stubs))
