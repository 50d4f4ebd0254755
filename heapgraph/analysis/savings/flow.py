"""Tells which instructions of one function can still run, and which are in loops."""

from collections.abc import Iterable

from heapgraph.analysis.source.interpreter import Instruction
from heapgraph.graph.schema import Action

REBINDING = (Action.STORE_LOCAL, Action.STORE_GLOBAL, Action.STORE_NAME, Action.DELETE)


def _reached(code: list[Instruction], starts: Iterable[int], variable: str = "") -> set[int]:
    """Follow the jumps from some instructions, as far as any that gives `variable` a new value."""
    found, waiting = set[int](), list(starts)
    while waiting:
        if (at := waiting.pop()) in found or not 0 <= at < len(code):
            continue
        found.add(at)
        action, argument, _, _, name = code[at]
        if action == Action.JUMP:
            waiting.append(argument)
        if action != Action.END_BLOCK and not (action in REBINDING and name == variable):
            waiting.append(at + 1)
    return found


def instructions_ahead(code: list[Instruction], starts: list[int], variable: str = "") -> set[int]:
    """Find the instructions that may run from some of one line on, with `variable` unchanged.

    No jump leads to an exception handler, so all those on later lines count.
    """
    if not starts:
        return set(range(len(code)))
    ordinary, line = _reached(code, [0]), code[starts[0]].line
    handlers = {at for at, each in enumerate(code) if at not in ordinary and each.line > line}
    return _reached(code, starts, variable) | handlers


def loops_around(code: list[Instruction], at: int) -> list[range]:
    """List the loops that contain an instruction, as ranges of instructions."""
    ordinary = _reached(code, [0])  # a handler also jumps back, to what follows its block
    ends = (end for end in range(at, len(code)) if code[end].action == Action.JUMP)
    return [
        range(max(code[end].argument, 0), end + 1)
        for end in ends
        if code[end].argument <= at and (end in ordinary or at not in ordinary)
    ]
