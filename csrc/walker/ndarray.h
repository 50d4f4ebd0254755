/* numpy's arrays. */
#ifndef HG_NDARRAY_H
#define HG_NDARRAY_H

#include "walker.h"

bool hg_ndarray_owns_objects(PyObject *array);
void hg_enumerate_ndarray(HgWalker *w, PyObject *array);
uint32_t hg_describe_ndarray(HgWalker *w, PyObject *array, int32_t node);

#endif
