# The functions of csrc/system/process.h that the walker needs.

from cpython.object cimport PyObject


cdef extern from "stdbool.h":
    ctypedef bint c_bool "bool"


cdef bint hold_signals() noexcept
cdef bint release_signals() noexcept
cdef void schedule_signals() noexcept
cdef bint raise_after_collection(object error) noexcept
cdef c_bool take_ctrl_c() noexcept
cdef PyObject *muted_audit_hooks() noexcept
