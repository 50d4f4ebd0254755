"""Translates bytecode into a table of actions that mean the same in every release of Python.

A file stores that table, so another Python can interpret it.
"""

import dis
import sys
from collections.abc import Sequence
from types import CodeType
from typing import NamedTuple

import numpy as np

from heapgraph.graph.schema import Action, Array, InstructionColumn
from heapgraph.system import _bytecode
from heapgraph.system._bytecode import (
    ALWAYS,
    CONSTANTS,
    FLAGGED_NAMES,
    IF_FLAGGED,
    LOCALS,
    NAMES,
    SKIP,
)

OPCODES: dict[int, str] = {  # by what they do
    SKIP: "CACHE PRECALL RESUME NOP NOT_TAKEN MAKE_CELL COPY_FREE_VARS",
    Action.NULL: "PUSH_NULL",
    Action.CONSTANT: "LOAD_CONST LOAD_SMALL_INT LOAD_COMMON_CONSTANT",
    Action.LOAD_LOCAL: "LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_DEREF LOAD_CLOSURE",
    Action.LOAD_GLOBAL: "LOAD_GLOBAL LOAD_NAME",
    Action.LOAD_ATTRIBUTE: "LOAD_ATTR LOAD_METHOD",
    Action.LOAD_ITEM: "BINARY_SUBSCR",
    Action.LOAD_SLICE: "BINARY_SLICE",
    Action.STORE_LOCAL: "STORE_FAST STORE_DEREF",
    Action.STORE_GLOBAL: "STORE_GLOBAL",
    Action.STORE_NAME: "STORE_NAME",
    Action.STORE_ATTRIBUTE: "STORE_ATTR",
    Action.STORE_ITEM: "STORE_SUBSCR",
    Action.DELETE: "DELETE_FAST DELETE_DEREF DELETE_GLOBAL DELETE_NAME",
    Action.DELETE_ITEM: "DELETE_SUBSCR",
    Action.OPERATOR: "BINARY_OP",
    Action.COPY: "COPY",
    Action.SWAP: "SWAP",
    Action.BUILD: "BUILD_LIST BUILD_TUPLE BUILD_SET BUILD_MAP BUILD_CONST_KEY_MAP BUILD_STRING",
    Action.FORMAT: "FORMAT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC",
    Action.FILL: "LIST_APPEND LIST_EXTEND SET_ADD SET_UPDATE MAP_ADD DICT_UPDATE",
    Action.ITERATE: "GET_ITER",
    Action.NEXT: "FOR_ITER",
    Action.UNPACK: "UNPACK_SEQUENCE",
    Action.KEYWORD: "KW_NAMES",
    Action.CALL: "CALL CALL_KW",
    Action.CALL_UNPACKED: "CALL_FUNCTION_EX",
    Action.RETURN: "RETURN_VALUE",
    Action.RAISE: "RAISE_VARARGS",
}
PAIRS = {  # two instructions in one, with four bits of the argument each
    "LOAD_FAST_LOAD_FAST": (Action.LOAD_LOCAL, Action.LOAD_LOCAL),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": (Action.LOAD_LOCAL, Action.LOAD_LOCAL),
    "STORE_FAST_LOAD_FAST": (Action.STORE_LOCAL, Action.LOAD_LOCAL),
    "STORE_FAST_STORE_FAST": (Action.STORE_LOCAL, Action.STORE_LOCAL),
}
WITHOUT_RESULT = ("POP_", "JUMP", "DELETE_", "END_FOR", "STORE_", "RAISE", "RERAISE", "RETURN")
ENDS_BLOCK = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST", "RAISE", "RERAISE")
BUILT_TYPES = {"LIST": "list", "TUPLE": "tuple", "SET": "set", "MAP": "dict", "STRING": "str"}
# The low bit of these instructions' argument says that they also push a NULL.
WITH_NULL_FLAG = ("LOAD_GLOBAL", "LOAD_ATTR") if sys.version_info >= (3, 12) else ("LOAD_GLOBAL",)
PUSHES_NULL = {"LOAD_METHOD": ALWAYS} | dict.fromkeys(WITH_NULL_FLAG, IF_FLAGGED)
# From 3.14 a subscript is one of the operators.
OPERATORS = [symbol for _, symbol in dis._nb_ops]  # type: ignore[attr-defined]
SUBSCRIPT = OPERATORS.index("[]") if "[]" in OPERATORS else -1


def _describe_opcode(opcode: int, name: str) -> "_bytecode.Opcode":
    """Say how to translate one opcode of this Python."""
    listed = (action for action, names in OPCODES.items() if name in names.split())
    default = Action.NO_RESULT if name.startswith(WITHOUT_RESULT) else Action.OTHER
    action, second = PAIRS.get(name, (next(listed, default), SKIP))
    operand = 0
    if action not in (SKIP, Action.OTHER, Action.NO_RESULT):
        tables = {LOCALS: dis.haslocal + dis.hasfree, NAMES: dis.hasname, CONSTANTS: dis.hasconst}
        operand = next((kind for kind, opcodes in tables.items() if opcode in opcodes), 0)
    return {
        "action": action,
        "second_action": second,
        "operand": FLAGGED_NAMES if name in WITH_NULL_FLAG else operand,
        "pushes_null": PUSHES_NULL.get(name, 0),
        "jump_direction": (-1 if "BACKWARD" in name else 1) if opcode in dis.hasjrel else 0,
        "ends_block": name.startswith(ENDS_BLOCK),
        "has_keywords": name == "CALL_KW",
        "built_type": BUILT_TYPES[name.rpartition("_")[2]] if action == Action.BUILD else "",
    }


_bytecode.configure([_describe_opcode(*each) for each in enumerate(dis.opname[:256])], SUBSCRIPT)


class Translation(NamedTuple):
    """The instructions of some code objects, one after another."""

    instructions: Array  # with the columns of InstructionColumn; a NAME is a position in `names`
    starts: Array  # each code object's first row
    names: list[str]  # the first is empty
    failures: list[Exception]  # one for each code object that is invalid, and so has no rows


def translate(codes: Sequence[CodeType]) -> Translation:
    """Translate code objects. It runs no user code, and changes nothing in them."""
    rows, starts, names, failures = _bytecode.translate(list(codes))
    instructions = np.frombuffer(rows, np.int64).reshape(-1, len(InstructionColumn))
    return Translation(instructions, np.array(starts, np.int64), names, failures)
