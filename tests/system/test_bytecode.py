"""The one decoder of bytecode, against `dis`."""

import argparse
import dis
import inspect
import weakref

import pytest

from heapgraph.capture.steps import StackEntry
from heapgraph.graph.schema import Action
from heapgraph.peaks.mentions import later_mentions
from heapgraph.system.bytecode import translate

STORES = {
    Action.STORE_GLOBAL: "STORE_GLOBAL",
    Action.STORE_NAME: "STORE_NAME",
    Action.STORE_ATTRIBUTE: "STORE_ATTR",
}


@pytest.fixture(scope="module")
def translated():
    """Each code object of argparse, with its rows as (action, argument, effect, line, name)."""
    codes = [compile(inspect.getsource(argparse), "argparse", "exec")]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    table, starts, names, failures = translate(codes)
    rows = [(*row[:-1], names[row[-1]]) for row in table.tolist()]
    assert len(codes) > 100 and not failures
    ends = [*starts[1:], len(rows)]
    return [(code, rows[start:end]) for code, start, end in zip(codes, starts, ends, strict=True)]


def test_the_names_and_lines_of_stores_are_those_of_dis(translated):
    for code, rows in translated:
        ours = [
            (STORES[action], name, line) for action, _, _, line, name in rows if action in STORES
        ]
        theirs = [each for each in dis.get_instructions(code) if each.opname in STORES.values()]
        assert [row[:2] for row in ours] == [(each.opname, each.argval) for each in theirs]
        for (_, _, line), each in zip(ours, theirs, strict=True):
            assert each.positions.lineno in (None, line)


def test_the_variables_are_those_of_the_code(translated):
    of_variables = (Action.PARAMETER, Action.LOAD_LOCAL, Action.STORE_LOCAL)
    for code, rows in translated:
        names = {name for action, *_, name in rows if action in of_variables}
        assert set(code.co_varnames) <= names
        assert names <= {*code.co_varnames, *code.co_cellvars, *code.co_freevars}


def test_a_jump_goes_where_dis_says(translated):
    """Rows and instructions are compared by how many attributes are loaded before each."""
    for code, rows in translated:
        theirs = list(dis.get_instructions(code))
        loads = [each.offset for each in theirs if each.opname in ("LOAD_ATTR", "LOAD_METHOD")]
        targets = [each.argval for each in theirs if each.opcode in dis.hasjrel]
        assert [
            sum(row[0] == Action.LOAD_ATTRIBUTE for row in rows[:target])
            for action, target, *_ in rows
            if action == Action.JUMP
        ] == [sum(offset < target for offset in loads) for target in targets]


def test_code_that_has_been_specialised_reads_the_same():
    scope = {}
    exec("def fill(box):\n    for n in range(200):\n        box.total = len(box.dest) + n", scope)
    before = translate([scope["fill"].__code__]).instructions.tolist()
    for _ in range(20):
        scope["fill"](argparse.Namespace(dest=""))
    assert translate([scope["fill"].__code__]).instructions.tolist() == before


def test_invalid_code_is_a_failure_that_leaves_the_rest_alone():
    good = compile("x = y", "good", "exec")
    found = translate([good.replace(co_names=()), good])
    assert [type(error) for error in found.failures] == [IndexError]
    assert found.starts.tolist() == [0, 0]
    assert found.instructions[:, :-1].tolist() == translate([good]).instructions[:, :-1].tolist()


@pytest.mark.parametrize(
    ("lines", "reads"),
    [
        (["print(x)", "x = 1", "print(x)"], [3]),
        (["if flag: x = 1", "print(x)"], [4]),
        (["del x", "x = 1", "print(x)"], []),
        (["y = flag; print(x, y)", "print(x)"], [3, 4]),
        (["y = flag; x.read()", "print(x)"], [3, 4]),  # from 3.13 one instruction stores and loads
        (["x = flag; flag.read()", "print(x)"], []),
        (["pass", "return [x.shape[n] for n in flag]"], [4]),
        (["pass", "return sum(x[n] for n in flag)"], [4]),
        (["pass", "return lambda: x"], [4]),
    ],
)
def test_a_variable_is_mentioned_until_it_is_overwritten(lines, reads):
    scope = {}
    exec("\n    ".join(["def step(x, flag):", "pass", *lines]), scope)
    call = StackEntry("", 2, "step", weakref.ref(scope["step"].__code__))
    assert later_mentions(call, "x") == reads


def test_a_closure_that_was_made_earlier_is_a_mention():
    scope = {}
    exec("def step(x):\n    size = lambda: len(x)\n    pass\n    return size()", scope)
    call = StackEntry("", 3, "step", weakref.ref(scope["step"].__code__))
    assert later_mentions(call, "x") == [2]
