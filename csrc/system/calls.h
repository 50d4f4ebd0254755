/* Reads frames and code objects without making frame objects or dicts of variables. */
#ifndef HG_CALLS_H
#define HG_CALLS_H

#include <Python.h>

/* Appends a (name, object) pair for each variable of a frame, and one for its function. An argument
 * that the frame has borrowed from its caller is left out, unless that is wanted. Returns -1 on error. */
int hg_add_frame_variables(PyObject *list, PyObject *frame, int with_borrowed);

/* A call that is in progress. The references are borrowed, and last until it goes on. */
typedef struct {
    PyObject *code;
    PyObject *first_argument; /* or NULL */
    int offset;               /* in bytes, of the instruction that it is at */
} HgCall;

/* Reads this thread's calls, innermost first, without making frame objects. Returns their number. */
int hg_read_calls(HgCall *calls, int capacity);

/* A code object's `co_code`, without the copy that the attribute would leave in it. */
PyObject *hg_plain_bytecode(PyObject *code);

#endif
