/* The start of numpy's stable ABI, declared here so that the build does not need numpy. */
#ifndef HG_NUMPY_ABI_H
#define HG_NUMPY_ABI_H

#include <Python.h>

typedef struct {
    PyObject_HEAD
    PyTypeObject *scalar_type;
    char kind;
} HgDtype;

typedef struct {
    PyObject_HEAD
    char *data;
    int dimension_count;
    Py_ssize_t *dimensions, *strides;
    PyObject *base;
    HgDtype *dtype;
    int flags;
} HgArray;

enum { HG_OWNS_DATA = 4 };

static inline Py_ssize_t hg_element_count(const HgArray *array)
{
    Py_ssize_t count = array->data && (array->dimensions || !array->dimension_count);
    for (int axis = 0; count && axis < array->dimension_count; axis++)
        count *= array->dimensions[axis];
    return count;
}

/* The bytes of the numbers that an array owns, and in `data` their address; 0 for any other array. */
static inline size_t hg_ndarray_numbers(PyObject *object, char **data)
{
    const HgArray *array = (const HgArray *)object;
    if (!(array->flags & HG_OWNS_DATA) || !memchr("biufc", array->dtype->kind, 5))
        return 0;
    Py_ssize_t item_bytes = PY_SSIZE_T_MAX; /* owned data is dense, so that is the least stride */
    for (int axis = 0; axis < array->dimension_count; axis++)
        if (array->dimensions[axis] > 1)
            item_bytes = Py_MIN(item_bytes, Py_MAX(array->strides[axis], 0));
    *data = array->data;
    return hg_element_count(array) > 1 ? (size_t)(hg_element_count(array) * item_bytes) : 0;
}

#endif
