"""Controls this process: its collector, signals, threads and forks. _process.pyi documents it.

It imports nothing, so that `heapgraph run` can load it into a job.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from libc.stdint cimport uint64_t, uintptr_t


cdef extern from "Python.h":
    unsigned long PyThread_get_thread_ident()
    unsigned long Py_TPFLAGS_IMMUTABLETYPE


cdef extern from "peek.c":  # for interpreter.h; see _buffers.pxd for why it is included
    pass


cdef extern from "process.h":
    void hg_pause()
    void hg_resume()
    bint hg_hold_signals()
    bint hg_release_signals()
    bint hg_raise_after_collection(object error)
    void hg_schedule_signals()
    bint hg_take_ctrl_c()
    PyObject *hg_muted_audit_hooks()
    bint hg_stop_other_threads()
    void hg_resume_other_threads()
    unsigned long hg_main_thread_ident()
    bint hg_is_only_thread()
    bint hg_collection_is_running()
    int hg_add_instances(list found, PyTypeObject *type) except -1
    uintptr_t hg_paused_stack()


# For other native modules, which cannot link to the C itself: see _process.pxd.
cdef bint hold_signals() noexcept:
    return hg_hold_signals()


cdef bint release_signals() noexcept:
    return hg_release_signals()


cdef void schedule_signals() noexcept:
    hg_schedule_signals()


cdef bint raise_after_collection(object error) noexcept:
    return hg_raise_after_collection(error)


cdef c_bool take_ctrl_c() noexcept:
    return hg_take_ctrl_c()


cdef PyObject *muted_audit_hooks() noexcept:
    return hg_muted_audit_hooks()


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


include "_calls.pxi"
include "_child.pxi"
include "_files.pxi"
include "_gpus.pxi"
include "_monitor.pxi"
include "_attach.pxi"
