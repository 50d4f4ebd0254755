"""The answer of `retainers()` as text."""

from collections.abc import Sequence
from typing import NamedTuple

from heapgraph._wording import PYTHON, counted, format_size, listed
from heapgraph.graph.schema import Phase
from heapgraph.render.phrases import node_text, stack_title
from heapgraph.render.text.layout import and_more, columns, indented, note_lines, numbered
from heapgraph.render.text.lines import Line, Style, Text, aside, heading, size, sizes
from heapgraph.render.text.paths import path_title, remedy_lines, stack_lines, step_lines
from heapgraph.results.base import details_of
from heapgraph.results.nodes import Node
from heapgraph.results.retention import MAX_STAYING_SHARE, HoldingPath, Obstacle, Retention
from heapgraph.results.verdict import Verdict

MAX_PATH_LINES = 36
MAX_BRIEF_PATHS = 6
MAX_ALIASES = 3
# Fewer bytes of Python objects are not worth mentioning.
MIN_OBJECT_BYTES = 2**16  # freed beside storages
MIN_GARBAGE_BYTES = 2**20  # in other garbage
MIN_STAYING_BYTES = 2**10  # of a row, that its cut leaves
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
WITHOUT_CUT = {
    Obstacle.NATIVE_CODE: "No reference to {} was found",
    Obstacle.NATIVE_VARIABLE: "No Python reference keeps it",
    Obstacle.RUNNING_CALL: "There is nothing to {} for now",
}


class Verb(NamedTuple):
    """The word for removing a reference, in the forms that a conclusion needs."""

    plain: str
    gerund: str
    participle: str


DROP = Verb("drop", "Dropping", "dropped")
RELEASE = Verb("release", "Releasing", "released")  # for memory that is not known to be a problem


def retention_lines(answer: Retention) -> list[Text]:
    survivors = answer.survivors
    lines = [headline(answer), *_holder_lines(answer), "", *conclusion(answer)]
    lines += maker_lines(answer)
    if (stack := details_of(answer).stack()) is not None:
        lines += stack_lines(stack.lines, stack_title(stack))
    if survivors is None:
        return lines + note_lines(answer.notes)
    lines += ["", survivors_headline(answer), *_holder_lines(survivors), ""]
    lines += note_lines(dict.fromkeys(answer.notes + survivors.notes))
    return [*lines, effect_of_cut(survivors, " as well")]


def other_instances_lines(shown: Sequence[Node], count: int) -> list[Text]:
    """List the first of `count` other instances of the type that was asked about, with ids."""
    rows: list[tuple[Text, Text]] = [(aside("id"), "")]
    rows += [(str(node.id), node_text(node)) for node in shown]
    rest = indented(and_more(count - len(shown)), 2)
    return [heading("Others like it"), *columns(rows, right=[0], indent=2), *rest]


def maker_lines(answer: Retention) -> list[Text]:
    """Say which module allocated the target storage, or the largest of several."""
    maker = details_of(answer).maker()
    if maker is None or not maker.module:
        return []
    subject = "It" if _storage_count(answer) == 1 else "The largest storage"
    how = "(inferred from its graph)" if maker.inferred else f"by {maker.operator}"
    phase = ", during backward" if maker.phase == Phase.BACKWARD else ""
    return [f"{subject} was made in {maker.module} {how}{phase}."]


def _storage_count(answer: Retention) -> int:
    memory = details_of(answer).memory()
    return 0 if memory is None else memory.storages


def _holder_count_text(answer: Retention) -> str:
    details = details_of(answer)
    return counted(len(details.holders) + details.holders_left_out, "holder")


def headline(answer: Retention) -> Line:
    """Say what the target is, and how many holders or what else keeps it alive."""
    count = details_of(answer).object_count
    is_plural = _objects_beside_memory(answer) > 0 or (
        details_of(answer).memory() is None and count > 1
    )
    subject = Line(_describe_target(answer), " are " if is_plural else " is ")
    if answer.verdict != Verdict.REACHABLE:
        before, after = VERDICTS[answer.verdict]
        return Line(subject, before, Line(answer.verdict, style=Style.VERDICT), after)
    line = Line(subject, f"kept alive by {_holder_count_text(answer)}")
    if answer.survivors is None or (memory := details_of(answer.survivors).memory()) is None:
        return line
    whose = "their" if is_plural or count > 1 else "its"
    return Line(line, f". Others hold {whose} tensors too: ", sizes(memory.nbytes))


def _describe_target(answer: Retention) -> Text:
    memory, objects = details_of(answer).memory(), details_of(answer).object_count
    if memory is None:
        many = f"{objects:,} objects, the first of type {answer.target.type_name},"
        return node_text(answer.target) if objects <= 1 else many
    detail = f"shared by {memory.shared_by:,} tensors" if memory.shared_by else memory.label
    amount: Text = sizes(memory.nbytes)
    if memory.growth:
        whole = format_size(sum(memory.nbytes.values()))
        amount, detail = sizes(memory.growth), f"the growth within {whole} {detail}".rstrip()
    beside = _objects_beside_memory(answer)
    others = f" and {counted(beside, 'object')}" if beside else ""
    return Line(amount, f", {detail}," if detail else "", others)


def _objects_beside_memory(answer: Retention) -> int:
    """Count the targets that are objects, if the headline gives a figure that is without them."""
    memory = details_of(answer).memory()
    return 0 if memory is None or PYTHON in memory.nbytes else details_of(answer).object_count


def survivors_headline(answer: Retention) -> Line:
    """Say how much of the target's own tensors would stay in memory after the cut."""
    found = details_of(answer).survivors()
    memory = None if found is None else details_of(found.answer).memory()
    assert found is not None and memory is not None
    whose = "their" if details_of(answer).object_count > 1 else "its"
    what = Line("But ", sizes(memory.nbytes), f" of {whose} {listed(found.kinds)} would stay")
    holders = _holder_count_text(found.answer)
    return Line(Line(what, style=Style.OUTCOME), f", kept alive by {holders}")


def _holder_lines(answer: Retention) -> list[Text]:
    """Render the first holders in full, a few more on a line each, and the number of the rest."""
    details = details_of(answer)
    lines, shown = _full_paths(details.holders)
    others = list(range(shown, len(details.holders)))
    brief = others[: MAX_BRIEF_PATHS - 1] + others[MAX_BRIEF_PATHS - 1 :][-1:]
    rest: list[Text] = []
    for at in brief:
        path = details.holders[at].path
        mark: Text = ""
        if path.marked:
            places = (f"; stored at {place}" for place in path.marked.stored_at[:1])
            mark = Line("  ", Line(f"<- drop {path.marked.name}", *places, style=Style.MARK))
        rest.append(Line(heading(f"{at + 1}. {details_of(path).expression()}"), mark))
    rest += and_more(len(others) - len(brief) + details.holders_left_out, "holder")
    aliases = sum(min(len(holder.aliases), MAX_ALIASES) for holder in details.holders[:shown])
    if same := len(answer.paths) + details.routes_left_out - len(details.holders) - aliases:
        rest.append(aside(f"... and {counted(same, 'more path')} to the same references"))
    return [*lines, "", *rest] if rest else lines


def _full_paths(holders: list[HoldingPath]) -> tuple[list[Text], int]:
    """Render as many holders' paths as fit, with each remedy once, and also return their number."""
    lines: list[Text] = []
    advised: set[str | None] = {None}
    for at, holder in enumerate(holders):
        path = holder.path
        body = step_lines(path, holder.join())
        aliases = dict.fromkeys(alias() for alias in holder.aliases[:MAX_ALIASES])
        body += [aside(f"Also reached as {alias}") for alias in aliases]
        # What a path passes on its way to an earlier one's mark is beside the point.
        if not holder.repeats_mark() and path.remedy not in advised:
            advised.add(path.remedy)
            body += remedy_lines(path)
        block = numbered(at + 1, path_title(path), body)
        if lines and len(lines) + len(block) > MAX_PATH_LINES:
            return lines, at
        lines += ["", *block]
    return lines, len(holders)


def conclusion(answer: Retention, verb: Verb = DROP) -> list[Line]:
    """Say what dropping the cut frees, and then what else a collection would free, if anything."""
    lines, details = [effect_of_cut(answer, verb=verb)], details_of(answer)
    if details.outcome.frees_target and (memory := details.memory()) is not None:
        in_row = (memory.growth or memory.nbytes).get(PYTHON, 0)
        if details.outcome.staying > max(MIN_STAYING_BYTES, MAX_STAYING_SHARE * in_row):
            rest = " of this row would stay, since other objects hold it too."
            lines.append(Line(size(details.outcome.staying), rest))
    if other := _worth_saying(details.outcome.other_garbage, MIN_GARBAGE_BYTES):
        lines.append(Line("A collection also frees ", sizes(other), " of other garbage."))
    return lines


def _worth_saying(nbytes: dict[str, int], min_object_bytes: int) -> dict[str, int]:
    """Return bytes by device, without those of Python objects if they are fewer than a minimum."""
    return {name: n for name, n in nbytes.items() if name != PYTHON or n >= min_object_bytes}


def effect_of_cut(answer: Retention, how: str = "", verb: Verb = DROP) -> Line:
    """Say what dropping the cut would free, or what would still hold the target."""
    details, count = details_of(answer), len(answer.cut)
    outcome, is_about_objects = details.outcome, details.object_count > 0
    nbytes = _worth_saying(outcome.freed, 0 if is_about_objects else MIN_OBJECT_BYTES)
    freed = sizes(nbytes)
    these = "it" if count == 1 else "both" if count == 2 else f"all {count:,} references"
    these = f"these {count:,} entries" if count > 2 and details.cuts_entries else these
    if answer.verdict == Verdict.GARBAGE:
        when = Line("It takes gc.collect() more than once to free it.")
        if outcome.frees_target:
            when = Line(Line("The next gc.collect() frees", style=Style.OUTCOME), " ", freed, ".")
        marked = "the marked reference" if count == 1 else these
        return Line(when, f" {verb.gerund} {marked} frees it without one." if count else "")
    if outcome.frees_target:
        delay = ", at the next gc.collect()" if outcome.needs_collection else ""
        start = Line(f"{verb.gerund} {these}{how} frees", style=Style.OUTCOME)
        return Line(start, " ", freed, delay, ".")
    obstacle = OBSTACLES[details.obstacle]
    if not count:
        lead = WITHOUT_CUT.get(
            details.obstacle, f"Nothing here can be {verb.participle} from Python"
        )
        return Line(f"{lead.format(verb.plain)}: {obstacle}.")
    rest = "all of this" if _storage_count(answer) + details.object_count > 1 else "this"
    partly = Line("frees ", freed, f", but not {rest} memory")
    effect = partly if nbytes else "will not free it"
    return Line(f"{verb.gerund} {these}{how} ", effect, f": {obstacle}.")
