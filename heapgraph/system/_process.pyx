# Part of _walker.pyx: Python's view of process.h. _walker.pyi documents it.

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.object cimport Py_TYPE
from libc.stdlib cimport getenv


cdef extern from "Python.h":
    bint PyCode_Check(object)
    unsigned long PyThread_get_thread_ident()
    unsigned long Py_TPFLAGS_IMMUTABLETYPE


cdef extern from "process.h":
    void hg_pause()
    void hg_resume()
    bint hg_hold_signals()
    bint hg_release_signals()
    bint hg_raise_after_collection(object error)
    void hg_schedule_signals()
    bint hg_stop_other_threads()
    void hg_resume_other_threads()
    unsigned long hg_main_thread_ident()
    bint hg_is_only_thread()
    bint hg_collection_is_running()
    int hg_add_instances(list found, PyTypeObject *type) except -1
    uintptr_t hg_paused_stack()


cdef extern from "files.h":
    bint hg_read_file(const char *path, HgVector *text)


cdef extern from "peek.h":
    bint hg_peek(uintptr_t address, void *into, size_t bytes)


cdef extern from "walk.h":
    bint hg_code_has_warmed(object code)
    int hg_add_frame_variables(list found, object frame) except -1


def paused(function, argument):
    hg_pause()
    try:
        return function(argument)
    finally:
        hg_resume()


cdef class HeldSignals:
    cdef bint is_holding

    def __enter__(self):
        self.is_holding = hg_hold_signals()

    def __exit__(self, kind, error, traceback):
        if self.is_holding:
            hg_release_signals()
            hg_schedule_signals()


cdef class StoppedThreads(HeldSignals):
    cdef bint has_stopped

    def __enter__(self):
        self.is_holding = hg_hold_signals()  # a handler could wait for a thread that is stopped
        self.has_stopped = hg_stop_other_threads()
        return self

    def __exit__(self, kind, error, traceback):
        self.resume()

    def resume(self):
        if self.has_stopped:
            hg_resume_other_threads()
        HeldSignals.__exit__(self, None, None, None)
        self.has_stopped = self.is_holding = False


@cython.no_gc_clear
cdef class Releaser:
    cdef object release
    cdef public object values

    def __init__(self, release, values):
        self.release, self.values = release, values

    def __dealloc__(self):
        if self.release is not None:
            for value in self.values.tolist():
                self.release(value)


def is_only_thread():
    return hg_is_only_thread()


def is_main_thread():
    return hg_main_thread_ident() == PyThread_get_thread_ident()


def main_thread_ident():
    return hg_main_thread_ident()


def collection_is_running():
    return hg_collection_is_running()


def instances_of(kind):
    if not isinstance(kind, type):
        raise TypeError("instances_of() takes a type")
    cdef list found = []
    hg_add_instances(found, <PyTypeObject *>kind)
    return found


def map_at_once(function, list things, bint only_alone=False):
    cdef list results = []
    if only_alone and not hg_is_only_thread():
        return None
    for thing in things:
        try:
            results.append(function(thing))
        except RuntimeError:
            results.append(None)
    return results


def paused_stack():
    return hg_paused_stack()


def frame_variables(frame):
    cdef list found = []
    hg_add_frame_variables(found, frame)
    return found


def peek(uintptr_t address, int count):
    cdef uintptr_t words[256]
    cdef volatile uintptr_t *wiped = words
    cdef int at
    if not 0 < count <= 256 or not hg_peek(address, words, count * sizeof(uintptr_t)):
        return []
    found = [words[at] for at in range(count)]
    for at in range(count):  # a census would take a copy on the stack for a live object
        wiped[at] = 0
    return found


def has_warmed(code):
    if not PyCode_Check(code):
        raise TypeError("expected a code object")
    return hg_code_has_warmed(code)


def object_at(uintptr_t address):
    return <object><PyObject *>address


def exported_range(exporter):
    cdef Py_buffer view
    if not Py_TYPE(exporter).tp_flags & Py_TPFLAGS_IMMUTABLETYPE:  # it could define __buffer__
        return None
    try:
        PyObject_GetBuffer(exporter, &view, PyBUF_SIMPLE)
    except (TypeError, ValueError, BufferError):  # no exporter, closed, or not contiguous
        return None
    result = <uintptr_t>view.buf, view.len
    PyBuffer_Release(&view)
    return result


def environment_variable(str name):
    cdef const char *value = getenv(name.encode())
    return "" if value == NULL else value.decode(errors="replace")


def read_file(str path):
    cdef bytes encoded = path.encode("utf-8", "surrogateescape")
    cdef HgVector text = HgVector(NULL, 0, 0)
    try:
        if not hg_read_file(encoded, &text):
            raise MemoryError("not enough memory for the snapshot; the process is unharmed")
        return _contents(text)
    finally:
        hg_vector_free(&text)
