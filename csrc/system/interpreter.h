/* Finds the objects in the interpreter's state, whichever patch release of Python is running.
 *
 * That state is private, and grows in patch releases: in 3.14, all after the collector has moved.
 * So under another release than this was built for, each field is looked for near its place, and is
 * trusted only if what it points to is of the right type. */
#ifndef HG_INTERPRETER_H
#define HG_INTERPRETER_H

#include "compat.h"
#include "peek.h"

#define HG_MAX_SHIFT 32 /* words, of the middle of the state */
#define HG_MAX_DRIFT 8  /* words, of a later field against that */

static inline bool hg_points_to(PyObject *pointer, PyTypeObject *type)
{
    PyObject header;
    return pointer && hg_peek((uintptr_t)pointer, &header, sizeof header) && Py_TYPE(&header) == type;
}

/* The nth of 0, 1, -1, 2, -2 and so on. */
static inline int hg_outwards(int step) { return step % 2 ? (step + 1) / 2 : -step / 2; }

/* The state, moved so that its fields from `sysdict` to `atexit` are in place; NULL if they are not. */
static inline PyInterpreterState *hg_shifted_state(void)
{
    PyInterpreterState *state = PyInterpreterState_Get();
    if (Py_Version == PY_VERSION_HEX)
        return state;
    PyObject **builtins = &state->builtins, *known = PyEval_GetBuiltins();
    for (int step = 0; step <= 2 * HG_MAX_SHIFT; step++)
        if (builtins[hg_outwards(step)] == known) {
            state = (PyInterpreterState *)(void *)((void **)state + hg_outwards(step));
            bool is_whole = hg_points_to(state->builtins_copy, &PyDict_Type)
                            && hg_points_to(state->warnings.once_registry, &PyDict_Type)
                            && hg_points_to(state->warnings.default_action, &PyUnicode_Type);
            return is_whole ? state : NULL;
        }
    return NULL;
}

/* By how many more words the interned strings have moved, which come near the end of the state. */
static inline int hg_drift(PyInterpreterState *shifted)
{
    PyObject **place = hg_interned_field(shifted);
    for (int step = 0; place && Py_Version != PY_VERSION_HEX && step <= 2 * HG_MAX_DRIFT; step++)
        if (hg_points_to(place[hg_outwards(step)], &PyDict_Type))
            return hg_outwards(step);
    return 0;
}

/* Where the list of audit hooks is, or NULL if there is none. It has moved by a part of the drift. */
static inline PyObject **hg_audit_hooks(void)
{
    PyInterpreterState *state = hg_shifted_state();
    if (!state || Py_Version == PY_VERSION_HEX)
        return state && state->audit_hooks ? &state->audit_hooks : NULL;
    PyObject **place = &state->audit_hooks;
    for (int drift = hg_drift(state), moved = Py_MIN(drift, 0); moved <= Py_MAX(drift, 0); moved++)
        if (hg_points_to(place[moved], &PyList_Type))
            return place + moved;
    return NULL;
}

/* 3.14 does not count the references of this dict, though its traverse reports them. */
static inline PyObject *hg_interned_strings(void)
{
    PyInterpreterState *state = hg_shifted_state();
    PyObject **place = state ? hg_interned_field(state) : NULL;
    PyObject *found = place ? place[hg_drift(state)] : NULL;
    return Py_Version == PY_VERSION_HEX || hg_points_to(found, &PyDict_Type) ? found : NULL;
}

/* If the fields are not found, what the interpreter holds counts as held by native code. */
static inline void hg_interpreter_holdings(HgHeld held, void *context, PyObject *muted_audit_hooks)
{
    PyInterpreterState *state = hg_shifted_state();
    if (!state)
        return;
    PyObject **hooks = hg_audit_hooks();
    held(context, state->sysdict, "sys namespace");
    held(context, state->builtins, "builtins");
    held(context, state->builtins_copy, "original builtins");
    held(context, state->dict, "extension state");
    held(context, hooks ? *hooks : muted_audit_hooks, "audit hooks");
    held(context, PyInterpreterState_Get()->gc.garbage, "gc.garbage");
    held(context, PyInterpreterState_Get()->gc.callbacks, "gc.callbacks");
    held(context, state->warnings.filters, "warnings.filters");
#ifdef HAVE_FORK
    held(context, state->before_forkers, "at-fork hooks");
    held(context, state->after_forkers_parent, "at-fork hooks");
    held(context, state->after_forkers_child, "at-fork hooks");
#endif
#if HG_PY(14) /* where the collector tracks it, so that it is in the graph anyway */
    held(context, hg_interned_strings(), "interned strings");
#endif
    hg_atexit_holdings(state, held, context);
}

#endif
