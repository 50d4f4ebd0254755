"""Finds the storages among an operator's arguments or results. See _operands.pyi."""

from cpython.object cimport PyObject_TypeCheck, PyTypeObject


cdef class Operands:
    cdef object tensor_type, has_storage, identity_of

    def __init__(self, tensor_type, has_storage, identity_of):
        if not isinstance(tensor_type, type):
            raise TypeError("Operands() takes a type first")
        self.tensor_type, self.has_storage, self.identity_of = tensor_type, has_storage, identity_of

    def __call__(self, *values):
        cdef dict found = {}
        cdef list waiting = list(values)
        for value in waiting:  # grows as containers are opened
            if type(value) is tuple or type(value) is list:
                waiting += value
            elif type(value) is dict:
                waiting += (<dict>value).values()
            elif PyObject_TypeCheck(value, <PyTypeObject *>self.tensor_type):
                try:
                    if self.has_storage(value):
                        found[self.identity_of(value)] = value
                except RuntimeError:  # a wrapper of functorch has none of its own
                    continue
        return found
