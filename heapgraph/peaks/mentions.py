"""Finds the lines that name a variable, which may do so for no operator: `len(logits)`."""

from types import CodeType

from heapgraph.capture.steps import StackEntry
from heapgraph.graph.schema import Action
from heapgraph.system.bytecode import translate

READS = (Action.LOAD_LOCAL, Action.LOAD_GLOBAL)
WRITES = (Action.STORE_LOCAL, Action.STORE_GLOBAL, Action.STORE_NAME, Action.DELETE)


def _reads_by_inner_functions(code: CodeType, variable: str) -> set[int]:
    """Return the lines on which the functions and comprehensions in `code` read its variable."""
    is_cell = variable in code.co_cellvars
    if not is_cell and variable in code.co_varnames:
        return set()
    codes = [code]
    for outer in codes:  # grows as nested functions are met
        nested = (each for each in outer.co_consts if type(each) is CodeType)
        codes += [each for each in nested if not is_cell or variable in each.co_freevars]
    rows, _, names, _ = translate(codes[1:])
    read = Action.LOAD_LOCAL if is_cell else Action.LOAD_GLOBAL
    return {
        line
        for action, _, _, line, name in rows.tolist()
        if action == read and names[name] == variable
    }


def later_mentions(call: StackEntry, variable: str) -> list[int]:
    """Return the lines after a call that read a variable, until it is surely overwritten.

    An inner function counts wherever it was defined, since it may be called later.
    """
    if (code := call.code()) is None:
        return []
    rows, _, names, _ = translate([code])
    lines, skipped_until, last_line = set[int](), 0, 2**31
    for at, (action, argument, _, line, name) in enumerate(rows.tolist()):
        if line <= call.line:
            continue
        if action == Action.JUMP:
            skipped_until = max(skipped_until, argument)
        elif action in READS and names[name] == variable:
            lines.add(line)
        elif action in WRITES and names[name] == variable and at >= skipped_until:
            last_line = line
            break
    inner = {line for line in _reads_by_inner_functions(code, variable) if line <= last_line}
    return sorted(lines | (inner - {call.line}))
