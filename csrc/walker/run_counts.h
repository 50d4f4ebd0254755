/* Tells code that has run from code that has not. */
#ifndef HG_RUN_COUNTS_H
#define HG_RUN_COUNTS_H

#include <Python.h>

#include <stdbool.h>

/* False only if a code object is known never to have been called. */
bool hg_may_have_run(PyObject *code);

#endif
