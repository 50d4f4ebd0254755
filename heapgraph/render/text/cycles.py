"""A cycle, and a list of them, as text."""

from heapgraph.render.phrases import cycles_alike, held_by_cycle
from heapgraph.render.text.layout import and_more
from heapgraph.render.text.lines import Line, Style, Text
from heapgraph.render.text.paths import path_title, remedy_lines, stack_lines, step_lines
from heapgraph.results.base import details_of
from heapgraph.results.cycle import Cycle, CycleKind, CycleList

MAX_LINES = 50


def cycle_title(cycle: Cycle) -> Line:
    title, nbytes = path_title(cycle.path), cycle.retained_bytes
    held = Line(held_by_cycle(nbytes), style=Style.SIZE if nbytes else None)
    return Line(f"{title[0].upper()}{title[1:]} holds ", held)


def cycle_body(cycle: Cycle) -> list[Text]:
    stack = stack_lines(cycle.storages[0].allocation_stack) if cycle.storages else []
    return [*step_lines(cycle.path), *remedy_lines(cycle.path), *stack]


def kind_body(kind: CycleKind) -> list[Text]:
    """Render the largest of some like cycles, and say how many they are."""
    return [*cycle_body(kind.largest), *filter(None, [cycles_alike(kind)])]


def cycle_list_lines(cycles: CycleList) -> list[Text]:
    """Render as many kinds of cycle as fit, each once."""
    lines, left = list[Text](), len(cycles)
    for kind in details_of(cycles).census().kinds:
        more = [cycle_title(kind.largest), *kind_body(kind)]
        if lines and len(lines) + len(more) > MAX_LINES:
            break
        lines += ["", *more] if lines else more
        left -= kind.cycles
    return lines + and_more(left, "cycle")


def cycle_lines(cycle: Cycle) -> list[Text]:
    return [cycle_title(cycle), *cycle_body(cycle)]
