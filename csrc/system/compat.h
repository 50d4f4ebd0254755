/* Every branch on the interpreter's minor version, behind named functions. Include it first. */
#ifndef HG_COMPAT_H
#define HG_COMPAT_H

#define Py_BUILD_CORE_MODULE
#include <Python.h>

#if PY_VERSION_HEX < 0x030B0100 || PY_VERSION_HEX >= 0x03100000 || defined(Py_GIL_DISABLED) \
    || defined(PYPY_VERSION) || defined(GRAALVM_PYTHON)
#error "heapgraph needs CPython 3.11.1 to 3.15, with the GIL"
#endif

#define HG_PY(minor) (PY_VERSION_HEX >= 0x03000000 + ((minor) << 16))

#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wsign-compare"
#endif
#include <structmember.h>

#include "internal/pycore_code.h"
#include "internal/pycore_context.h"
#include "internal/pycore_dict.h"
#include "internal/pycore_frame.h"
#include "internal/pycore_gc.h"
#include "internal/pycore_hamt.h"
#include "internal/pycore_interp.h"
#include "internal/pycore_moduleobject.h"
#include "internal/pycore_object.h"
#include "internal/pycore_pystate.h"
#include "internal/pycore_runtime.h"
#if HG_PY(13)
#include "internal/pycore_ceval.h"
#endif
#if HG_PY(14)
#include "internal/pycore_genobject.h"
#include "internal/pycore_interpframe.h"
#include "internal/pycore_stackref.h"
#endif
#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif

#include <stdbool.h>

/* --- The collector --- */

#define HG_GENERATIONS 4 /* youngest first; the last holds what gc.freeze() froze */

static inline struct gc_generation *hg_generation(int index)
{
    struct _gc_runtime_state *gc = &PyInterpreterState_Get()->gc;
#if HG_PY(14)
    /* The incremental collector of early 3.14 names its three lists otherwise, in the same place. */
    size_t before = sizeof(struct gc_generation) * (size_t)(HG_GENERATIONS - 1 - index);
    return (struct gc_generation *)(void *)((char *)&gc->permanent_generation - before);
#else
    return index < NUM_GENERATIONS ? &gc->generations[index] : &gc->permanent_generation;
#endif
}

/* The oldest list that a collection examines in full. An increment of the collector of early 3.14
 * calls itself generation 1, and takes the youngest list and an unknown part of the others. */
static inline int hg_oldest_collected(int generation)
{
    bool is_incremental = HG_PY(14) && Py_Version < 0x030E0500;
    return generation >= 2 ? 2 : generation == 1 && !is_incremental;
}

static inline bool hg_is_collecting(void) { return PyInterpreterState_Get()->gc.collecting; }

static inline PyGC_Head *hg_gc_link(uintptr_t link) { return (PyGC_Head *)(link & ~(uintptr_t)3); }

/* Also true of the static objects of 3.11, whose counts start near a billion. */
static inline bool hg_is_immortal(PyObject *object) { return Py_REFCNT(object) >= (1 << 29); }

/* --- Objects --- */

static inline bool hg_str_is_readable(PyObject *text)
{
#if HG_PY(12)
    return PyUnicode_IS_COMPACT(text) || ((PyUnicodeObject *)text)->data.any;
#else
    return PyUnicode_IS_READY(text);
#endif
}

static inline Py_ssize_t hg_int_digits(PyObject *number)
{
#if HG_PY(12)
    Py_ssize_t digits = (Py_ssize_t)(((PyLongObject *)number)->long_value.lv_tag >> 3);
#else
    Py_ssize_t digits = Py_ABS(Py_SIZE(number));
#endif
    return digits ? digits : 1;
}

#ifdef NEED_OPCODE_TABLES /* which defines them, so only one file of a module may ask */
#if HG_PY(12)
#include "opcode.h"
#endif
#if HG_PY(12) && !HG_PY(13)
#include "internal/pycore_opcode.h"
#endif

/* False if the interpreter's counters for specialising code show that it has never been called. */
static inline bool hg_counters_allow_a_run(PyCodeObject *code)
{
#if HG_PY(13) /* the first call replaces the first RESUME */
    for (Py_ssize_t at = 0; at < Py_SIZE(code); at++) {
        int opcode = _PyCode_CODE(code)[at].op.code;
        if (opcode != MAKE_CELL && opcode != COPY_FREE_VARS && opcode != EXTENDED_ARG
            && opcode != RETURN_GENERATOR && opcode != POP_TOP)
            return opcode != RESUME;
    }
    return true;
#elif HG_PY(12) /* each instruction that can be specialised counts its own runs */
    bool has_counter = false;
    for (_Py_CODEUNIT *at = _PyCode_CODE(code), *end = at + Py_SIZE(code); at < end; at++) {
        int plain = _PyOpcode_Deopt[at->op.code], caches = _PyOpcode_Caches[plain];
        if (at->op.code >= MIN_INSTRUMENTED_OPCODE || caches >= end - at)
            return true;
        if (caches && (plain != at->op.code || at[1].cache != adaptive_counter_warmup()))
            return true;
        has_counter |= caches > 0;
        at += caches;
    }
    return !has_counter;
#else
    return code->co_warmup != QUICKENING_INITIAL_WARMUP_VALUE;
#endif
}
#endif

/* A code object's `co_code`. Unlike that attribute, it leaves no copy in the code object. */
static inline PyObject *hg_uncached_bytecode(PyCodeObject *code)
{
#if HG_PY(12)
    bool had_cache = code->_co_cached != NULL, had_copy = had_cache && code->_co_cached->_co_code;
    PyObject *bytecode = PyCode_GetCode(code);
    if (!had_copy && code->_co_cached)
        Py_CLEAR(code->_co_cached->_co_code);
    if (!had_cache) {
        PyMem_Free(code->_co_cached);
        code->_co_cached = NULL;
    }
#else
    bool had_copy = code->_co_code != NULL;
    PyObject *bytecode = PyCode_GetCode(code);
    if (!had_copy)
        Py_CLEAR(code->_co_code);
#endif
    return bytecode;
}

/* How a StringIO starts. Until it is read, it collects its text outside `buffer`. */
typedef struct {
    PyObject_HEAD
    Py_UCS4 *buffer;
    Py_ssize_t position, length;
    size_t room;
    int state;
    PyObject *pieces[2]; /* before Python 3.12, lists of strings */
} HgStringIo;

#define HG_STRING_IO_LISTS (HG_PY(12) ? 0 : 2)

/* Without its lists. Text that is in no list takes a byte or more for each character. */
static inline Py_ssize_t hg_string_io_bytes(HgStringIo *text)
{
    Py_ssize_t collected = HG_STRING_IO_LISTS ? 0 : text->length;
    return text->buffer ? Py_MAX((Py_ssize_t)(text->room * sizeof(Py_UCS4)), collected) : 0;
}

static inline Py_ssize_t hg_bytearray_bytes(PyObject *array)
{
    Py_ssize_t allocated = ((PyByteArrayObject *)array)->ob_alloc;
#if HG_PY(15)
    allocated += allocated ? PyBytes_Type.tp_basicsize : 0; /* they live in a private bytes object */
#endif
    return allocated;
}

/* Where an instance keeps its attributes, without making a dict: at most one result is set. */
static inline void hg_attributes(PyObject *object, PyObject **dict, PyDictValues **values)
{
    PyTypeObject *type = Py_TYPE(object);
    *dict = NULL;
    *values = NULL;
    if (!(type->tp_flags & Py_TPFLAGS_MANAGED_DICT)) {
        if (type->tp_dictoffset)
            *dict = *_PyObject_GetDictPtr(object);
        return;
    }
#if HG_PY(13)
    *dict = (PyObject *)_PyObject_GetManagedDict(object);
    if (!*dict && type->tp_flags & Py_TPFLAGS_INLINE_VALUES && _PyObject_InlineValues(object)->valid)
        *values = _PyObject_InlineValues(object);
#elif HG_PY(12)
    PyDictOrValues either = *_PyObject_DictOrValuesPointer(object);
    if (_PyDictOrValues_IsValues(either))
        *values = _PyDictOrValues_GetValues(either);
    else
        *dict = _PyDictOrValues_GetDict(either);
#else
    *dict = *_PyObject_ManagedDictPointer(object);
    if (!*dict)
        *values = *_PyObject_ValuesPointer(object);
#endif
}

static inline Py_ssize_t hg_value_count(PyDictKeysObject *keys, PyDictValues *values)
{
#if HG_PY(13)
    return Py_MIN(keys->dk_nentries, (Py_ssize_t)values->capacity);
#else
    (void)values;
    return keys->dk_nentries;
#endif
}

#if HG_PY(12)
typedef PyHamtNode_Bitmap HgHamtNode;
#else
typedef struct {
    PyObject_VAR_HEAD
    uint32_t b_bitmap;
    PyObject *b_array[1];
} HgHamtNode;
#endif

static inline PyObject *hg_type_dict(PyTypeObject *type)
{
#if HG_PY(12)
    return _PyType_GetDict(type);
#else
    return type->tp_dict;
#endif
}

static inline PyObject *hg_type_subclasses(PyTypeObject *type)
{
#if HG_PY(12)
    if (type->tp_flags & _Py_TPFLAGS_STATIC_BUILTIN)
        return NULL; /* the field holds an index */
#endif
    return (PyObject *)type->tp_subclasses;
}

/* --- Frames --- */

typedef struct {
    PyObject *object; /* NULL when the slot is empty */
    bool counted;     /* false for a borrowed reference */
} HgSlot;

#if HG_PY(14)
static inline HgSlot hg_slot(_PyStackRef reference)
{
    if (PyStackRef_IsNull(reference) || PyStackRef_IsTaggedInt(reference))
        return (HgSlot){NULL, false};
    return (HgSlot){PyStackRef_AsPyObjectBorrow(reference), PyStackRef_RefcountOnObject(reference)};
}
#else
static inline HgSlot hg_slot(void *object) { return (HgSlot){object, true}; }
#endif

static inline _PyInterpreterFrame *hg_top_frame(PyThreadState *thread)
{
#if HG_PY(13)
    return thread->current_frame;
#else
    return thread->cframe ? thread->cframe->current_frame : NULL;
#endif
}

/* True of the placeholder that stands in the chain for each entry from C. */
static inline bool hg_frame_is_shim(_PyInterpreterFrame *frame)
{
    return frame->owner > FRAME_OWNED_BY_FRAME_OBJECT;
}

static inline HgSlot hg_frame_code(_PyInterpreterFrame *frame)
{
#if HG_PY(13)
    return hg_slot(frame->f_executable);
#else
    return hg_slot(frame->f_code);
#endif
}

static inline HgSlot hg_frame_function(_PyInterpreterFrame *frame)
{
#if HG_PY(12)
    return hg_slot(frame->f_funcobj);
#else
    return hg_slot(frame->f_func);
#endif
}

/* How many locals and stack slots are in use; negative while the stack is out of sight. */
static inline Py_ssize_t hg_frame_depth(_PyInterpreterFrame *frame)
{
#if HG_PY(14)
    return frame->stackpointer ? frame->stackpointer - frame->localsplus : -1;
#else
    return frame->stacktop;
#endif
}

static inline _PyInterpreterFrame *hg_generator_frame(PyObject *generator)
{
#if HG_PY(14)
    return &((PyGenObject *)generator)->gi_iframe;
#else
    return (_PyInterpreterFrame *)(void *)((PyGenObject *)generator)->gi_iframe;
#endif
}

static inline bool hg_generator_is_running(PyObject *generator)
{
    return ((PyGenObject *)generator)->gi_frame_state == FRAME_EXECUTING;
}

static inline bool hg_generator_has_frame(PyObject *generator)
{
    return ((PyGenObject *)generator)->gi_frame_state <= FRAME_EXECUTING;
}

/* Changes how many more Python frames this thread may have before a RecursionError. */
static inline void hg_allow_frames(int count)
{
#if HG_PY(12)
    PyThreadState_Get()->py_recursion_remaining += count;
#else
    PyThreadState_Get()->recursion_remaining += count;
#endif
}

/* A frame's code object, or NULL for a frame that has none. */
static inline PyCodeObject *hg_code_of(_PyInterpreterFrame *frame)
{
    PyObject *code = hg_frame_code(frame).object;
    return code && PyCode_Check(code) ? (PyCodeObject *)code : NULL;
}

/* --- Interpreter state --- */

typedef void (*HgHeld)(void *context, PyObject *object, const char *name);

static inline void hg_atexit_holdings(PyInterpreterState *state, HgHeld held, void *context)
{
#if HG_PY(14)
    held(context, state->atexit.callbacks, "atexit callbacks");
#else
    for (int i = 0; i < state->atexit.ncallbacks; i++) {
        if (!state->atexit.callbacks[i])
            continue;
        held(context, state->atexit.callbacks[i]->func, "atexit callback");
        held(context, state->atexit.callbacks[i]->args, "atexit arguments");
        held(context, state->atexit.callbacks[i]->kwargs, "atexit arguments");
    }
#endif
}

/* The field for the dict of interned strings; NULL if the interpreter has none of its own. */
static inline PyObject **hg_interned_field(PyInterpreterState *state)
{
#if HG_PY(12)
    return &state->cached_objects.interned_strings;
#else
    (void)state;
    return NULL;
#endif
}

/* The id of the one thread that runs signal handlers and pending calls. */
static inline unsigned long *hg_main_thread(void) { return &_PyRuntime.main_thread; }

static inline bool hg_is_finalizing(void)
{
#if HG_PY(13)
    return Py_IsFinalizing();
#else
    return _Py_IsFinalizing();
#endif
}

/* --- The GIL --- */

static inline struct _gil_runtime_state *hg_gil(void)
{
#if HG_PY(12)
    return PyInterpreterState_Get()->ceval.gil;
#else
    return &PyInterpreterState_Get()->runtime->ceval.gil;
#endif
}

static inline void hg_forget_gil_request(void)
{
#if HG_PY(13)
    _Py_unset_eval_breaker_bit(PyThreadState_Get(), _PY_GIL_DROP_REQUEST_BIT);
#else
    _Py_atomic_store_relaxed(&PyInterpreterState_Get()->ceval.gil_drop_request, 0);
#endif
}

/* Before 3.13 only the main thread runs them, and a child has none. */
static inline void hg_forget_pending_calls(void)
{
#if HG_PY(13)
    _Py_unset_eval_breaker_bit(PyThreadState_Get(), _PY_CALLS_TO_DO_BIT);
#endif
}

#endif
