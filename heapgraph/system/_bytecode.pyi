from types import CodeType
from typing import TypedDict

SKIP: int  # in place of an `Action`
LOCALS: int  # what an argument is an index of
NAMES: int
FLAGGED_NAMES: int
CONSTANTS: int
ALWAYS: int  # when a NULL is pushed
IF_FLAGGED: int

class Opcode(TypedDict):
    """How to translate one opcode."""

    action: int
    second_action: int
    operand: int
    pushes_null: int
    jump_direction: int
    ends_block: bool
    has_keywords: bool  # in the constant that the instruction before it has loaded
    built_type: str

def configure(opcodes: list[Opcode], subscript: int) -> None:
    """Set how to translate each of the 256 opcodes, and which operator is a subscript."""

def translate(codes: list[CodeType]) -> tuple[bytearray, list[int], list[str], list[Exception]]:
    """Translate code objects, and return the fields of a `Translation` with its table as bytes."""
