#include "compat.h"

#include "intercept.h"
#include "process.h"

enum { SLOTS = 16, MAX_ARGUMENTS = 3, WITH_NAMES = METH_FASTCALL | METH_KEYWORDS };

typedef void (*AnyFunction)(void);
typedef PyObject *(*FastFunction)(PyObject *, PyObject *const *, Py_ssize_t);
typedef PyObject *(*NamingFunction)(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);

typedef struct {
    PyMethodDef original;
    PyObject *before, *after;
    bool after_failure;
} Slot;

static Slot slots[SLOTS];
static int slots_used;

static PyObject *call_original(Slot *slot, PyObject *module, PyObject *const *arguments, Py_ssize_t count, PyObject *names)
{
    AnyFunction function = (AnyFunction)slot->original.ml_meth;
    if (slot->original.ml_flags == WITH_NAMES)
        return ((NamingFunction)function)(module, arguments, count, names);
    if (slot->original.ml_flags == METH_FASTCALL)
        return ((FastFunction)function)(module, arguments, count);
    return slot->original.ml_meth(module, count ? arguments[0] : NULL);
}

static PyObject *call_after(Slot *slot, PyObject *result, PyObject *const *arguments, Py_ssize_t count)
{
    PyObject *told[1 + MAX_ARGUMENTS] = {result};
    for (Py_ssize_t at = 0; at < count; at++)
        told[1 + at] = arguments[at];
    return hg_call_aside(slot->after, told, 1 + (size_t)count);
}

static PyObject *call(Slot *slot, PyObject *module, PyObject *const *arguments, Py_ssize_t count, PyObject *names)
{
    if (count > MAX_ARGUMENTS || hg_is_finalizing() || PyInterpreterState_Get() != PyInterpreterState_Main())
        return call_original(slot, module, arguments, count, names);
    PyObject *changed = NULL;
    if (slot->before != Py_None && !(changed = hg_call_aside(slot->before, arguments, (size_t)count)))
        return NULL;
    bool is_changed = changed && !names && PyTuple_CheckExact(changed) && PyTuple_GET_SIZE(changed) == count;
    PyObject *result = call_original(slot, module, is_changed ? &PyTuple_GET_ITEM(changed, 0) : arguments, count, names);
    Py_XDECREF(changed);
    if (result && slot->after != Py_None) {
        Py_SETREF(result, call_after(slot, result, arguments, count));
    } else if (!result && slot->after_failure) {
        PyObject *kind, *error, *traceback;
        PyErr_Fetch(&kind, &error, &traceback);
        Py_XDECREF(call_after(slot, Py_None, arguments, count));
        PyErr_Restore(kind, error, traceback);
    }
    return result;
}

/* A C function is given no state of its own, so each slot has an entry for each convention. */
#define ENTRIES(n) \
    static PyObject *plain_##n(PyObject *module, PyObject *argument) \
    { \
        return call(&slots[n], module, &argument, argument != NULL, NULL); \
    } \
    static PyObject *fast_##n(PyObject *module, PyObject *const *arguments, Py_ssize_t count) \
    { \
        return call(&slots[n], module, arguments, count, NULL); \
    } \
    static PyObject *naming_##n(PyObject *module, PyObject *const *arguments, Py_ssize_t count, PyObject *names) \
    { \
        return call(&slots[n], module, arguments, count, names); \
    }
#define LISTED(n) {plain_##n, fast_##n, naming_##n},
#define EACH_SLOT(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)

EACH_SLOT(ENTRIES)

static const struct {
    PyCFunction plain;
    FastFunction fast;
    NamingFunction naming;
} entries[SLOTS] = {EACH_SLOT(LISTED)};

/* NULL for a convention that has none. */
static AnyFunction entry_for(int number, int flags)
{
    if (flags == METH_O || flags == METH_NOARGS)
        return (AnyFunction)entries[number].plain;
    if (flags == METH_FASTCALL)
        return (AnyFunction)entries[number].fast;
    return flags == WITH_NAMES ? (AnyFunction)entries[number].naming : NULL;
}

PyObject *hg_intercept(PyObject *function, PyObject *before, PyObject *after, bool after_failure)
{
    PyMethodDef *definition = PyCFunction_CheckExact(function) ? ((PyCFunctionObject *)function)->m_ml : NULL;
    AnyFunction entry = definition && slots_used < SLOTS ? entry_for(slots_used, definition->ml_flags) : NULL;
    if (!entry)
        return PyErr_Format(PyExc_TypeError, "cannot intercept %R", function);
    Slot *slot = &slots[slots_used++];
    *slot = (Slot){*definition, Py_NewRef(before), Py_NewRef(after), after_failure};
    definition->ml_meth = (PyCFunction)entry;
    return PyCFunction_New(&slot->original, PyCFunction_GET_SELF(function));
}
