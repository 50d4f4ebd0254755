#include "compat.h"

#include "calls.h"

static int add_pair(PyObject *list, PyObject *pair)
{
    int result = pair ? PyList_Append(list, pair) : -1;
    Py_XDECREF(pair);
    return result;
}

int hg_add_frame_variables(PyObject *list, PyObject *object, int with_borrowed)
{
    _PyInterpreterFrame *frame = PyFrame_Check(object) ? ((PyFrameObject *)object)->f_frame : NULL;
    PyCodeObject *code = frame ? hg_code_of(frame) : NULL;
    if (!code)
        return 0;
    for (Py_ssize_t i = 0; i < code->co_nlocalsplus; i++) {
        HgSlot slot = hg_slot(frame->localsplus[i]);
        PyObject *name = PyTuple_GET_ITEM(code->co_localsplusnames, i);
        if (slot.object && (slot.counted || with_borrowed) && add_pair(list, PyTuple_Pack(2, name, slot.object)))
            return -1;
    }
    HgSlot function = hg_frame_function(frame);
    return function.object && function.counted ? add_pair(list, Py_BuildValue("sO", "", function.object)) : 0;
}

int hg_read_calls(HgCall *calls, int capacity)
{
    int count = 0;
    for (_PyInterpreterFrame *frame = hg_top_frame(PyThreadState_Get()); frame && count < capacity; frame = frame->previous) {
        PyCodeObject *code = hg_frame_is_shim(frame) ? NULL : hg_code_of(frame);
        int offset = code ? _PyInterpreterFrame_LASTI(frame) : -1;
        if (offset < 0 || offset >= Py_SIZE(code))
            continue;
        PyObject *first = code->co_argcount ? hg_slot(frame->localsplus[0]).object : NULL;
        if (first && PyCell_Check(first)) /* an inner function uses it too */
            first = PyCell_GET(first);
        calls[count++] = (HgCall){(PyObject *)code, first, offset * (int)sizeof(_Py_CODEUNIT)};
    }
    return count;
}

PyObject *hg_plain_bytecode(PyObject *code) { return hg_uncached_bytecode((PyCodeObject *)code); }
