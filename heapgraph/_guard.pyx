"""The entry guard, which every way into heapgraph passes before any Python frame of ours runs.

heapgraph can be entered in the middle of anything: a call, a collection, a signal or an allocator's
observer may come while a library is tracing or compiling the thread's code. The guard turns each
such *setting* of the thread off, and restores it on the way out. Adapters say which settings exist.

It is native code because a compiler's frame evaluator would take a Python wrapper for the user's
code. It makes no object that the collector tracks, so it cannot start a collection.

This is the first module that `heapgraph run` loads into a job, so it imports only `sys`.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF, Py_XINCREF

import sys

__tracebackhide__ = True  # for pytest, which has no source for the guard's frame

cdef extern from "Python.h":
    object PyMethod_New(object function, object instance)
    PyObject *PyModule_GetDict(object module)
    PyObject *FUNCTION_TYPE "(PyObject *)&PyFunction_Type"

cdef object FunctionType = <object>FUNCTION_TYPE
cdef object ModuleType = type(sys)

cdef enum:
    MAX_SETTINGS = 16

# Only heapgraph makes its results, so it is inside the guard already.
UNGUARDED = ("__init__", "__post_init__", "__annotate__", "__annotate_func__")

cdef list _settings = []  # of (module, getter, setter), the last two as tuples of names
cdef dict _marks = {}
cdef list _attributes = []  # the __dict__ of each guarded function
cdef dict _modules = sys.modules  # held here, since finalizers are guarded even as Python exits


# The modules that `heapgraph run` has loaded into the job, and keeps out of sys.modules. If the job
# imports heapgraph itself, it gets this module again, and through it the same others.
RESIDENT = {}


class Hidden:
    __slots__ = ()


def declare_setting(str module, getter, str setter):
    entry = (module, getter and tuple(getter.split(".")), tuple(setter.split(".")))
    if entry not in _settings:
        if len(_settings) == MAX_SETTINGS:
            raise ValueError(f"the guard takes at most {MAX_SETTINGS} settings")
        _settings.append(entry)


def declare_mark(str name, value):
    # Compilers read a mark without calling __getattr__, so it has to be in the __dict__.
    _marks[name] = value
    for attributes in _attributes:
        attributes[name] = value


cdef object _find(str module, tuple names):
    """An attribute of an imported module or its submodules, or None. Wakes no lazy import."""
    found = _modules.get(module)
    for name in names:
        if type(found) is not ModuleType:
            return None
        found = (<dict>PyModule_GetDict(found)).get(name)
    return found


@cython.no_gc
@cython.final
cdef class Suspension:
    """The settings that one entry has turned off, each with the value to restore."""

    cdef PyObject *values[MAX_SETTINGS]

    cdef suspend(self):
        cdef Py_ssize_t at
        for at in range(len(_settings)):
            module, getter_path, setter_path = _settings[at]
            setter = _find(module, setter_path)
            if setter is None:
                continue
            if getter_path is None:
                value = setter(None)
            else:
                getter = _find(module, getter_path)
                value = None if getter is None else getter()
                if value is not None:
                    setter(None)
            if value is not None:
                self.values[at] = <PyObject *>value
                Py_XINCREF(self.values[at])

    cdef restore(self):
        cdef Py_ssize_t at
        for at in range(len(_settings) - 1, -1, -1):
            if self.values[at] != NULL:
                value = <object>self.values[at]
                Py_XDECREF(self.values[at])
                self.values[at] = NULL
                module, _, setter_path = _settings[at]
                _find(module, setter_path)(value)

    def __call__(self, function, /, *arguments):
        self.restore()
        try:
            return function(*arguments)
        finally:
            self.suspend()


cdef class Guarded:
    """A function behind the guard. To `inspect`, `pickle` and `help` it is that function."""

    cdef object function
    cdef bint takes_suspension
    cdef dict __dict__
    cdef object __weakref__

    def __init__(self, function, bint takes_suspension):
        self.function, self.takes_suspension = function, takes_suspension
        vars(self).update(getattr(function, "__dict__", ()), __wrapped__=function, **_marks)
        self.__module__, self.__doc__ = function.__module__, function.__doc__
        if type(function) is FunctionType:  # a bound method would keep its object alive
            _attributes.append(vars(self))

    def __call__(self, /, *arguments, **options):
        cdef Suspension suspension = Suspension.__new__(Suspension)
        try:
            suspension.suspend()
            if self.takes_suspension:
                return self.function(suspension, *arguments, **options)
            return self.function(*arguments, **options)
        finally:
            suspension.restore()

    def __get__(self, instance, owner):
        return self if instance is None else PyMethod_New(self, instance)

    def __getattr__(self, name):
        if name == "__signature__" and self.takes_suspension:
            import inspect

            whole = inspect.signature(self.function)
            return whole.replace(parameters=list(whole.parameters.values())[1:])
        return getattr(self.function, name)

    @property
    def __class__(self):
        return FunctionType

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return repr(self.function)


def guarded(function):
    return Guarded(function, False)


def guarded_with_exit(function):
    return Guarded(function, True)


def guard_members(cls):
    import functools

    for name, member in list(vars(cls).items()):
        if (name.startswith("_") and not name.endswith("_")) or name in UNGUARDED:
            continue
        if type(member) is FunctionType:
            setattr(cls, name, guarded(member))
        elif type(member) is property and type(member.fget) is FunctionType:
            setattr(cls, name, member.getter(guarded(member.fget)))
        elif type(member) is functools.cached_property:
            member.func = guarded(member.func)
