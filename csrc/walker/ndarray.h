/* numpy's arrays. */
#ifndef HG_NDARRAY_H
#define HG_NDARRAY_H

#include "walker.h"

/* Finds the numbers that an array owns. Returns their bytes; 0 if it has anything else. */
size_t hg_ndarray_numbers(PyObject *object, char **data);

bool hg_ndarray_owns_objects(PyObject *array);
void hg_enumerate_ndarray(HgWalker *w, PyObject *array);
uint32_t hg_describe_ndarray(HgWalker *w, PyObject *array, int32_t node);

#endif
