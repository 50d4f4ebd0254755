# Part of _process.pyx: frames and code objects.

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.object cimport PyObject_TypeCheck
from cpython.weakref cimport PyWeakref_NewRef


cdef extern from "Python.h":
    ctypedef struct PyCodeObject:
        PyObject *co_name
    bint PyCode_Check(object)
    int PyCode_Addr2Line(PyCodeObject *code, int offset)


cdef extern from "calls.h":
    ctypedef struct HgCall:
        PyObject *code
        PyObject *first_argument
        int offset
    int hg_read_calls(HgCall *calls, int capacity)
    object hg_plain_bytecode(object code)
    int hg_add_frame_variables(list found, object frame, bint with_borrowed) except -1


cdef enum:
    MAX_CALLS = 256


def frame_variables(frame, bint with_borrowed=False):
    cdef list found = []
    hg_add_frame_variables(found, frame, with_borrowed)
    return found


def plain_bytecode(code):
    if not PyCode_Check(code):
        raise TypeError("expected a code object")
    return hg_plain_bytecode(code)


def calls_key():
    cdef HgCall calls[MAX_CALLS]
    cdef uintptr_t words[2 * MAX_CALLS]
    cdef int at, count = hg_read_calls(calls, MAX_CALLS)
    for at in range(count):
        words[2 * at], words[2 * at + 1] = <uintptr_t>calls[at].code, calls[at].offset
    return PyBytes_FromStringAndSize(<char *>words, 2 * count * sizeof(uintptr_t))


def calls_in_progress():
    cdef HgCall calls[MAX_CALLS]
    cdef int at, count = hg_read_calls(calls, MAX_CALLS)
    return [
        (<object>calls[at].code, PyCode_Addr2Line(<PyCodeObject *>calls[at].code, calls[at].offset))
        for at in range(count)
    ]


def running_instances(kind, tuple methods):
    if not isinstance(kind, type):
        raise TypeError("running_instances() takes a type")
    cdef HgCall calls[MAX_CALLS]
    cdef PyObject *instance
    cdef PyObject *last = NULL
    cdef list found = []
    cdef int at
    for at in range(hg_read_calls(calls, MAX_CALLS)):
        instance = calls[at].first_argument
        if instance == NULL or instance == last:
            continue
        if not PyObject_TypeCheck(<object>instance, <PyTypeObject *>kind):
            continue
        if <object>(<PyCodeObject *>calls[at].code).co_name in methods:
            found.append(PyWeakref_NewRef(<object>instance, None))
            last = instance
    return tuple(found)
