"""The answer of `retainers()` as text."""

from heapgraph._wording import counted, listed
from heapgraph.graph.schema import Phase
from heapgraph.render.phrases import node_text
from heapgraph.render.text.lines import (
    Line,
    Style,
    Text,
    and_more,
    aside,
    heading,
    note_lines,
    numbered,
    sizes,
)
from heapgraph.render.text.paths import path_title, remedy_lines, stack_lines, step_lines
from heapgraph.results.base import details_of
from heapgraph.results.nodes import Storage
from heapgraph.results.retention import HoldingPath, Obstacle, Retention
from heapgraph.results.verdict import Verdict

MOST_PATH_LINES = 36
MOST_BRIEF_PATHS = 6
MOST_ALIASES = 3
VERDICTS = {  # the words before a verdict's name, and those after it
    Verdict.NATIVE: ("kept alive only by ", " code"),
    Verdict.GARBAGE: ("", ": only a reference cycle holds it"),
    Verdict.UNCOLLECTABLE: ("", ": gc.collect() cannot free its cycle"),
}
OBSTACLES = {
    Obstacle.NATIVE_CODE: "C or C++ code holds it, or a running function does in a temporary",
    Obstacle.NATIVE_VARIABLE: "a library's variable holds it in C++",
    Obstacle.RUNNING_CALL: "a library's function that is running is using it",
    Obstacle.UNBREAKABLE_CYCLE: "a cycle that cannot be broken holds it",
    Obstacle.FIXED_REFERENCES: (
        "a module, a running function or the interpreter holds it by references that are fixed"
    ),
}


def retention_lines(answer: Retention) -> list[Text]:
    target, survivors = answer.target, answer.survivors
    is_one = isinstance(target, Storage) and _storage_count(answer) == 1
    stack = stack_lines(target.allocation_stack) if is_one and isinstance(target, Storage) else []
    lines = [headline(answer), *_holder_lines(answer), "", *conclusion(answer)]
    lines += [*maker_lines(answer), *stack]
    if survivors is None:
        return lines + note_lines(answer.notes)
    lines += ["", survivors_headline(answer), *_holder_lines(survivors), ""]
    lines += note_lines(dict.fromkeys(answer.notes + survivors.notes))
    return [*lines, survivors_conclusion(survivors)]


def maker_lines(answer: Retention) -> list[Text]:
    """Which module made the target, or the largest of several."""
    maker = details_of(answer).maker()
    if maker is None or not maker.module:
        return []
    subject = "It" if _storage_count(answer) == 1 else "The largest storage"
    how = "(inferred from its graph)" if maker.inferred else f"by {maker.operator}"
    phase = ", during backward" * (maker.phase == Phase.BACKWARD)
    return [f"{subject} was made in {maker.module} {how}{phase}."]


def _storage_count(answer: Retention) -> int:
    memory = details_of(answer).memory()
    return 0 if memory is None else memory.storages


def _holder_count(answer: Retention) -> str:
    details = details_of(answer)
    return counted(len(details.holders) + details.holders_left_out, "holder")


def headline(answer: Retention) -> Line:
    is_plural = details_of(answer).object_count + bool(_storage_count(answer)) > 1
    subject = Line(_subject(answer), " are " if is_plural else " is ")
    if answer.verdict != Verdict.REACHABLE:
        before, after = VERDICTS[answer.verdict]
        return Line(subject, before, Line(answer.verdict, style=Style.VERDICT), after)
    line = Line(subject, f"kept alive by {_holder_count(answer)}")
    if answer.survivors is None or (memory := details_of(answer.survivors).memory()) is None:
        return line
    whose = "their" if is_plural else "its"
    return Line(line, f". Others hold {whose} tensors too: ", sizes(memory.nbytes))


def _subject(answer: Retention) -> Text:
    memory, objects = details_of(answer).memory(), details_of(answer).object_count
    if memory is None:
        many = f"{objects:,} objects, the first of type {answer.target.type_name},"
        return node_text(answer.target) if objects <= 1 else many
    detail = f"shared by {memory.shared_by:,} tensors" if memory.shared_by else memory.label
    others = f" and {counted(objects, 'object')}" if objects else ""
    return Line(sizes(memory.nbytes), f", {detail}," if detail else "", others)


def survivors_headline(answer: Retention) -> Line:
    """What would stay of a target that has survivors."""
    found = details_of(answer).survivors()
    memory = None if found is None else details_of(found.answer).memory()
    assert found is not None and memory is not None
    whose = "their" if details_of(answer).object_count > 1 else "its"
    what = Line("But ", sizes(memory.nbytes), f" of {whose} {listed(found.kinds)} would stay")
    return Line(Line(what, style=Style.OUTCOME), f", kept alive by {_holder_count(found.answer)}")


def survivors_conclusion(survivors: Retention) -> Line:
    return _effect_of_cut(survivors, " as well")


def _holder_lines(answer: Retention) -> list[Text]:
    """The first holders in full, a few more on a line each, and the number of the rest."""
    details = details_of(answer)
    lines, shown = _full_paths(details.holders)
    others = list(range(shown, len(details.holders)))
    brief = others[: MOST_BRIEF_PATHS - 1] + others[MOST_BRIEF_PATHS - 1 :][-1:]
    rest: list[Text] = []
    for at in brief:
        path = details.holders[at].path
        mark: Text = ""
        if path.marked:
            places = (f"; stored at {place}" for place in path.marked.stored_at[:1])
            mark = Line("  ", Line(f"<- drop {path.marked.name}", *places, style=Style.MARK))
        rest.append(Line(heading(f"{at + 1}. {details_of(path).expression()}"), mark))
    if more := len(others) - len(brief) + details.holders_left_out:
        rest.append(and_more(more, "holder"))
    aliases = sum(min(len(holder.aliases), MOST_ALIASES) for holder in details.holders[:shown])
    if same := len(answer.paths) + details.routes_left_out - len(details.holders) - aliases:
        rest.append(aside(f"... and {counted(same, 'more path')} to the same references"))
    return [*lines, "", *rest] if rest else lines


def _full_paths(holders: list[HoldingPath]) -> tuple[list[Text], int]:
    """The lines of as many holders as fit, and their number. Each remedy is given once."""
    lines: list[Text] = []
    advised: set[str | None] = {None}
    for at, holder in enumerate(holders):
        path = holder.path
        body = step_lines(path, holder.join())
        aliases = dict.fromkeys(alias() for alias in holder.aliases[:MOST_ALIASES])
        body += [aside(f"Also reached as {alias}") for alias in aliases]
        # What a path passes on its way to an earlier one's mark is beside the point.
        if not holder.repeats_mark() and path.remedy not in advised:
            advised.add(path.remedy)
            body += remedy_lines(path)
        block = numbered(at + 1, path_title(path), body)
        if lines and len(lines) + len(block) > MOST_PATH_LINES:
            return lines, at
        lines += ["", *block]
    return lines, len(holders)


def conclusion(answer: Retention) -> list[Line]:
    """What dropping the cut does; then what else a collection would free, if anything."""
    lines = [_effect_of_cut(answer)]
    if other := details_of(answer).outcome.other_garbage:
        lines.append(Line("A collection also frees ", sizes(other), " of other garbage."))
    return lines


def _effect_of_cut(answer: Retention, how: str = "") -> Line:
    details, count = details_of(answer), len(answer.cut)
    outcome, freed = details.outcome, sizes(details.outcome.freed)
    these = "it" if count == 1 else "both" if count == 2 else f"all {count:,} references"
    these = f"these {count:,} entries" if count > 2 and details.cuts_entries else these
    if answer.verdict == Verdict.GARBAGE:
        when = Line("It takes gc.collect() more than once to free it.")
        if outcome.frees_target:
            when = Line(Line("The next gc.collect() frees", style=Style.OUTCOME), " ", freed, ".")
        marked = "the marked reference" if count == 1 else these
        return Line(when, f" Dropping {marked} frees it without one." if count else "")
    if outcome.frees_target:
        delay = ", at the next gc.collect()" if outcome.needs_collection else ""
        return Line(
            Line(f"Dropping {these}{how} frees", style=Style.OUTCOME), " ", freed, delay, "."
        )
    obstacle = OBSTACLES[details.obstacle]
    if not count and details.obstacle is Obstacle.NATIVE_CODE:
        return Line(f"No reference to drop was found: {obstacle}.")
    if not count and details.obstacle is Obstacle.NATIVE_VARIABLE:
        return Line(f"No Python reference keeps it: {obstacle}.")
    if not count and details.obstacle is Obstacle.RUNNING_CALL:
        return Line(f"There is nothing to drop for now: {obstacle}.")
    if not count:
        return Line(f"Nothing here can be dropped from Python: {obstacle}.")
    rest = "all of this" if _storage_count(answer) + details.object_count > 1 else "this"
    also = (
        Line("frees ", freed, f", but not {rest} memory") if outcome.freed else "will not free it"
    )
    return Line(f"Dropping {these}{how} ", also, f": {obstacle}.")
