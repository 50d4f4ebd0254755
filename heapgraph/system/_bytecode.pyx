"""The loop that translates bytecode. bytecode.py tells it what this Python's opcodes mean."""

cimport cython
from cpython.object cimport PyObject
from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t, uint8_t, uintptr_t

from heapgraph.system._buffers cimport HgMap, HgVector, hg_map_free, hg_map_get, hg_vector_free, new_row, put

from heapgraph.graph.schema import Action
from heapgraph.system._process import plain_bytecode


cdef extern from "Python.h":
    int CO_VARARGS, CO_VARKEYWORDS
    int PyCompile_OpcodeStackEffectWithJump(int opcode, int argument, int jump)
    bytearray PyByteArray_FromStringAndSize(const char *data, Py_ssize_t nbytes)
    ctypedef struct PyCodeObject:
        PyObject *co_localsplusnames


cdef extern from "opcode.h":
    int EXTENDED_ARG


cdef enum:
    _SKIP = -1
    _LOCALS = 1, _NAMES, _FLAGGED_NAMES, _CONSTANTS
    _ALWAYS = 1, _IF_FLAGGED
    MAX_KEY_LENGTH = 60
    # The kinds of entry in a table of locations. Those before the first stay on their line.
    ONE_LINE = 10, NO_COLUMNS = 13, LONG_FORM = 14

SKIP, LOCALS, NAMES, FLAGGED_NAMES, CONSTANTS = _SKIP, _LOCALS, _NAMES, _FLAGGED_NAMES, _CONSTANTS
ALWAYS, IF_FLAGGED = _ALWAYS, _IF_FLAGGED

cdef int NO_RESULT = Action.NO_RESULT, NULL_SLOT = Action.NULL, CONSTANT = Action.CONSTANT
cdef int PARAMETER = Action.PARAMETER, LOAD_ITEM = Action.LOAD_ITEM, OPERATOR = Action.OPERATOR
cdef int LOAD_GLOBAL = Action.LOAD_GLOBAL
cdef int BUILD = Action.BUILD, KEYWORD = Action.KEYWORD, JUMP = Action.JUMP, END_BLOCK = Action.END_BLOCK


cdef struct Opcode:
    int action, second_action, operand, pushes_null, jump_direction
    bint ends_block, has_keywords

cdef struct Row:  # as `InstructionColumn`
    int64_t action, argument, effect, line, name

cdef Opcode opcodes[256]
cdef list built_types = []
cdef int subscript = -1


def configure(list described, int subscript_operator):
    global subscript
    cdef int at
    for at in range(256):
        opcodes[at] = described[at]
    built_types[:] = [each["built_type"] for each in described]
    subscript = subscript_operator


cdef class _Lines:
    """Reads a code object's `co_linetable` forwards."""

    cdef bytes table
    cdef Py_ssize_t at, covered  # the next entry's byte, and the code units before that entry
    cdef int64_t line

    def __init__(self, bytes table, int64_t first_line):
        self.table, self.line = table, first_line

    cdef int64_t line_of(self, Py_ssize_t unit) noexcept:
        """An instruction that has no line of its own gets the one before it."""
        cdef const uint8_t *data = self.table
        cdef int kind, shift
        cdef int64_t number
        while self.covered <= unit and self.at < len(self.table):
            kind, number, shift = data[self.at] >> 3 & 15, 0, 0
            self.covered += (data[self.at] & 7) + 1
            self.at += 1
            if kind == NO_COLUMNS or kind == LONG_FORM:  # a signed number, six bits to a byte
                while self.at < len(self.table) and shift < 36:
                    number |= <int64_t>(data[self.at] & 63) << shift
                    if not data[self.at] & 64:
                        break
                    self.at, shift = self.at + 1, shift + 6
                self.line += -(number >> 1) if number & 1 else number >> 1
            elif ONE_LINE <= kind < NO_COLUMNS:
                self.line += kind - ONE_LINE
            while self.at < len(self.table) and not data[self.at] & 128:
                self.at += 1
        return self.line


cdef class _Translator:
    cdef HgVector rows, row_of_unit
    cdef dict names
    cdef HgMap number_at  # by a name's address, which is quicker; the code objects keep them alive
    cdef int64_t line

    def __init__(self):
        self.names = {"": 0}

    def __dealloc__(self):
        hg_vector_free(&self.rows)
        hg_vector_free(&self.row_of_unit)
        hg_map_free(&self.number_at)

    cdef Py_ssize_t count(self) noexcept:
        return self.rows.used // sizeof(Row)

    cdef int add(self, int action, int64_t argument, int64_t effect, name) except -1:
        cdef uintptr_t address = <uintptr_t><PyObject *>name
        cdef int64_t number = 0 if name is None else hg_map_get(&self.number_at, address)
        if not number and type(name) is str:
            number = self.names.setdefault(name, len(self.names))
            if number:
                put(&self.number_at, address, number)
        (<Row *>new_row(&self.rows, 5))[0] = Row(action, argument, effect, self.line, number)
        return 0

    cdef int add_keywords(self, names) except -1:
        for name in names if type(names) is tuple else ():
            self.add(KEYWORD, 0, 0, name)
        return 0

    @cython.boundscheck(True)
    cdef int add_code(self, code) except -1:
        """Raises LookupError or ValueError for bytecode that no compiler has made."""
        if type(code.co_consts) is not tuple or type(code.co_names) is not tuple or type(code.co_linetable) is not bytes:
            raise ValueError("its tables are of a subclass")
        cdef bytes raw = plain_bytecode(code)
        cdef const uint8_t *units = raw
        cdef Py_ssize_t first = self.count(), length = len(raw) // 2, at, after
        cdef int opcode, argument = 0, action, effect, flags = code.co_flags
        cdef bint has_null
        cdef Opcode *how
        cdef _Lines lines = _Lines(code.co_linetable, code.co_firstlineno)
        cdef tuple names = code.co_names, constants = code.co_consts
        cdef tuple local_names = <tuple>(<PyCodeObject *>code).co_localsplusnames
        constant = None
        self.line, self.row_of_unit.used = lines.line, 0
        cdef int64_t *row_of = new_row(&self.row_of_unit, length + 1)
        for at in range(code.co_argcount + code.co_kwonlyargcount + (flags & CO_VARARGS != 0) + (flags & CO_VARKEYWORDS != 0)):
            self.add(PARAMETER, 0, 0, local_names[at])
        for at in range(length):
            row_of[at], opcode = self.count() - first, units[2 * at]
            argument = (argument & 0x7FFFFF) << 8 | units[2 * at + 1]
            if opcode == EXTENDED_ARG:
                continue
            how, action = &opcodes[opcode], opcodes[opcode].action
            if action == _SKIP:
                argument = 0
                continue
            self.line, name = lines.line_of(at), None
            if how.jump_direction:
                after = at + 1
                while after < length and not units[2 * after]:  # a cache
                    after += 1
                self.add(JUMP, after + how.jump_direction * argument, stack_effect(opcode, argument, True), None)
            if how.has_keywords and self.count() > first:
                self.rows.used -= sizeof(Row)
                self.add_keywords(constant)
            if how.second_action != _SKIP:
                self.add(action, 0, 0, local_names[argument >> 4])
                self.add(how.second_action, 0, 0, local_names[argument & 15])
            elif action == KEYWORD:
                self.add_keywords(constants[argument])
            elif action == CONSTANT:
                constant = constants[argument] if how.operand == _CONSTANTS else None
                is_key = type(constant) is str and len(<str>constant) <= MAX_KEY_LENGTH
                self.add(CONSTANT, is_key, 1, constant if is_key else None)
            else:
                if how.operand == _LOCALS:
                    name = local_names[argument]
                elif how.operand:
                    name = names[argument >> 1 if how.operand == _FLAGGED_NAMES else argument]
                elif action == BUILD:
                    name = built_types[opcode]
                elif action == OPERATOR and argument == subscript:
                    action = LOAD_ITEM
                effect = stack_effect(opcode, argument, False)
                has_null = how.pushes_null == _ALWAYS or (how.pushes_null == _IF_FLAGGED and argument & 1)
                if has_null and action == LOAD_GLOBAL:  # first, since attributes of it may follow
                    self.add(NULL_SLOT, 0, 1, None)
                if action != NO_RESULT or effect:
                    self.add(action, 0 if how.operand else argument, effect, name)
                if has_null and action != LOAD_GLOBAL:
                    self.add(NULL_SLOT, 0, 1, None)
            if how.ends_block:
                self.add(END_BLOCK, 0, 0, None)
            argument = 0
        row_of[length] = self.count() - first
        cdef Row *rows = <Row *>self.rows.data
        for at in range(first, self.count()):
            if rows[at].action == JUMP:
                rows[at].argument = row_of[min(max(rows[at].argument, 0), length)]
        return 0


cdef int stack_effect(int opcode, int argument, bint jump) except? -1:
    cdef int effect = PyCompile_OpcodeStackEffectWithJump(opcode, argument, jump)
    if effect == INT_MAX:
        raise ValueError(f"{opcode} is no opcode")
    return effect


def translate(list codes):
    cdef _Translator translator = _Translator()
    cdef list starts = [], failures = []
    cdef Py_ssize_t start
    for code in codes:
        start = translator.count()
        starts.append(start)
        try:
            translator.add_code(code)
        except (LookupError, ValueError) as error:
            failures.append(error.with_traceback(None))
            translator.rows.used = start * sizeof(Row)
    rows = PyByteArray_FromStringAndSize(translator.rows.data, translator.rows.used)
    return rows, starts, list(translator.names), failures
