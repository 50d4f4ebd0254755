"""The answers of a report, as templates that its script shows when one is asked for."""

from collections.abc import Sequence

from heapgraph._wording import format_bytes
from heapgraph.render.html import answers
from heapgraph.render.html.holder_list import role_text
from heapgraph.render.html.markup import Content, Html, embed, join, link, styled, tag, utf8_size
from heapgraph.render.phrases import DOT, contents_and_sharing
from heapgraph.render.text.layout import command
from heapgraph.render.text.peak import finding_lines
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.diagnosis import Problem
from heapgraph.results.holder import Holder, Target
from heapgraph.results.report import Answer, Judgement, blamed_holder
from heapgraph.results.retention import Retention

MAX_DRAWINGS = 40
STUB_BYTES = 500  # more than a title and a command usually take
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


def _holder_summary(holder: Holder, retention: Retention, judgement: Judgement, sign: str) -> Html:
    stored = f"stored at {line}" if (line := _entries_line(holder, retention)) else ""
    amount = sign + format_bytes(holder.retained_bytes)
    facts = amount, role_text(holder, judgement), contents_and_sharing(holder), stored
    return tag("p.hint", DOT.join(filter(None, facts)))


def _remedies(holder: Holder | None, retention: Retention) -> Content:
    advice = [details_of(holder).remedy()] if holder else []
    for each in details_of(retention).holders[: answers.MAX_PATHS]:
        advice += [] if each.repeats_mark() else [each.path.remedy]
    return map(answers.remedy, dict.fromkeys(advice))


def _answer_template(answer: Answer, retention: Retention, *, with_drawing: bool) -> Html:
    """Render an answer. Memory that is known to be healthy gets no advice."""
    holder, judgement = answer.holder, answer.judgement or Judgement()
    is_blamed = holder is not None and holder.fingerprint in judgement.fingerprints
    is_blamed = is_blamed or judgement.blames(details_of(retention).cut_edges)
    tone, content = answers.BLAMING if is_blamed else answers.NEUTRAL, list[Content]()
    if holder is not None:
        sign = "+" if answer.is_growth else ""
        content.append(_holder_summary(holder, retention, judgement, sign))
    if answer.part_of:
        whole = link(answer.part_of, "The answer for all that its holder has")
        content.append(tag("p.hint", whole))
    if answer.finding is not None:
        lines = (tag("p.outcome", styled(line)) for line in finding_lines(answer.finding))
        content.append(tag("div.verdict", lines))
    else:
        content.append(answers.verdict_box(retention, tone))
        content += [_remedies(holder, retention)] if is_blamed or not judgement.is_settled else []
    content.append(answers.evidence(retention, tone, with_drawing=with_drawing))
    return template(answer.key, answer.title, tag(f"div.{tone.style}", content))


def finding_template(key: str, problem: Problem) -> Html | None:
    """Render the answer that a problem or a saving rests on, whichever snapshot that is from."""
    holder, retention, blamed = problem.holder, problem.retention, blamed_holder(problem)
    if holder is None or retention is None:
        return None
    judgement = Judgement(frozenset([blamed.fingerprint] if blamed else []), is_settled=True)
    title, target = details_of(holder.path).expression(), Target(retention.target.id, False)
    answer = Answer(key, title, Lazy(lambda: target), None, holder, judgement=judgement)
    return _answer_template(answer, retention, with_drawing=blamed is not None)


def stub(title: str, arguments: list[object], is_whole: bool, *related: str) -> list[object]:
    """Return the data that the page shows for a left-out answer: the command that prints it.

    `related` has the keys of the answers for its holder, and for a storage that is held alike.
    """
    return [title, command(*arguments), is_whole, *related]


def _stub_of(answer: Answer, file: str | None) -> list[object]:
    argument, is_whole = answer.target()
    asked: list[object] = ["retainers", file or NO_FILE, argument]
    return stub(answer.title, asked, is_whole, answer.part_of, answer.example)


def answer_store(questions: Sequence[Answer], file: str | None, max_bytes: int) -> Html:
    """Embed as many answers as fit in `max_bytes`, and for the others the command to run."""
    stubs = {each.key: _stub_of(each, file) for each in questions if each.retention is None}
    wanted = [(each, each.retention) for each in questions if each.retention is not None]
    # A holder's command takes long to find, so room is only set aside for those.
    bytes_left = max_bytes - utf8_size(embed("commands", stubs)) - STUB_BYTES * len(wanted)
    templates: list[Html] = []
    for answer, retention in wanted:
        with_drawing = len(templates) < MAX_DRAWINGS
        full = _answer_template(answer, retention(), with_drawing=with_drawing)
        if (bytes_left := bytes_left - utf8_size(full)) < 0 and templates:
            break
        templates.append(full)
    stubs |= {answer.key: _stub_of(answer, file) for answer, _ in wanted[len(templates) :]}
    return join(templates, embed("commands", stubs))
