/* Hears of the calls of a built-in function, which stays the same object with the same name. */
#ifndef HG_INTERCEPT_H
#define HG_INTERCEPT_H

#include <Python.h>

#include <stdbool.h>

/* From now on the function gets the arguments `before(*arguments)`, and its caller gets the result
 * `after(result, *arguments)`. Either may be None, and neither is given arguments that are passed by
 * name. With `after_failure`, the latter is also called, with the result None, if the function
 * raises. No tracer or profiler sees those calls. It also applies to the module when that is
 * imported anew.
 *
 * Returns a function that does what this one did, or NULL with an error. */
PyObject *hg_intercept(PyObject *function, PyObject *before, PyObject *after, bool after_failure);

#endif
