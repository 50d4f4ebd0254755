#include "compat.h"

#include "intercept.h"
#include "process.h"

enum { SLOTS = 8, MOST_ARGUMENTS = 3 };

typedef PyObject *(*FastFunction)(PyObject *, PyObject *const *, Py_ssize_t);

typedef struct {
    PyMethodDef original;
    PyObject *before, *after;
} Slot;

static Slot slots[SLOTS];
static int slots_used;

static PyObject *call_original(Slot *slot, PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    if (slot->original.ml_flags == METH_O)
        return slot->original.ml_meth(module, arguments[0]);
    return ((FastFunction)(void (*)(void))slot->original.ml_meth)(module, arguments, count);
}

static PyObject *call(Slot *slot, PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    if (count > MOST_ARGUMENTS || hg_is_finalizing() || PyInterpreterState_Get() != PyInterpreterState_Main())
        return call_original(slot, module, arguments, count);
    PyObject *told[1 + MOST_ARGUMENTS], *changed = NULL;
    if (slot->before != Py_None && !(changed = hg_call_aside(slot->before, arguments, (size_t)count)))
        return NULL;
    bool is_changed = changed && PyTuple_CheckExact(changed) && PyTuple_GET_SIZE(changed) == count;
    told[0] = call_original(slot, module, is_changed ? &PyTuple_GET_ITEM(changed, 0) : arguments, count);
    Py_XDECREF(changed);
    if (!told[0] || slot->after == Py_None)
        return told[0];
    for (Py_ssize_t at = 0; at < count; at++)
        told[1 + at] = arguments[at];
    PyObject *result = hg_call_aside(slot->after, told, 1 + (size_t)count);
    Py_DECREF(told[0]);
    return result;
}

/* A C function is given no state of its own, so each slot has an entry for each convention. */
#define ENTRIES(n) \
    static PyObject *with_one_##n(PyObject *module, PyObject *argument) \
    { \
        return call(&slots[n], module, &argument, 1); \
    } \
    static PyObject *with_many_##n(PyObject *module, PyObject *const *arguments, Py_ssize_t count) \
    { \
        return call(&slots[n], module, arguments, count); \
    }
#define LISTED(n) {with_one_##n, with_many_##n},
#define EACH_SLOT(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)

EACH_SLOT(ENTRIES)

static const struct {
    PyCFunction with_one;
    FastFunction with_many;
} entries[SLOTS] = {EACH_SLOT(LISTED)};

PyObject *hg_intercept(PyObject *function, PyObject *before, PyObject *after)
{
    PyMethodDef *definition = PyCFunction_CheckExact(function) ? ((PyCFunctionObject *)function)->m_ml : NULL;
    if (!definition || (definition->ml_flags != METH_O && definition->ml_flags != METH_FASTCALL) || slots_used == SLOTS)
        return PyErr_Format(PyExc_TypeError, "cannot intercept %R", function);
    int number = slots_used++;
    slots[number] = (Slot){*definition, Py_NewRef(before), Py_NewRef(after)};
    if (definition->ml_flags == METH_O)
        definition->ml_meth = entries[number].with_one;
    else
        definition->ml_meth = (PyCFunction)(void (*)(void))entries[number].with_many;
    return PyCFunction_New(&slots[number].original, PyCFunction_GET_SELF(function));
}
