/* Frames, finished, suspended or running, and the state of threads and the interpreter.
 *
 * Running frames are read from the thread states: frame.f_locals would make or refresh a dict, and
 * so cause a leak or erase one. They, the threads and the interpreter become nodes of their own,
 * numbered after the objects. */
#include "frames.h"

#include "descriptors.h"
#include "interpreter.h"
#include "edges.h"
#include "layouts.h"
#include "text.h"

static void name_cell(HgWalker *w, PyObject *cell, PyCodeObject *code, Py_ssize_t local)
{
    int32_t node = w->discovering ? -1 : hg_set_rank(w->set, cell);
    if (node < 0 || !PyCell_Check(cell) || !PyCell_GET(cell))
        return;
    HG_PUSH(w, w->cell_names, uint32_t, (uint32_t)node);
    uint32_t name = hg_str_name(w, HG_CLOSURE, PyTuple_GET_ITEM(code->co_localsplusnames, local));
    HG_PUSH(w, w->cell_names, uint32_t, name);
}

void hg_name_cells(HgWalker *w, PyFunctionObject *function)
{
    PyCodeObject *code = (PyCodeObject *)function->func_code;
    PyObject *closure = function->func_closure;
    if (!code || !closure || !PyTuple_Check(closure) || PyTuple_GET_SIZE(closure) != code->co_nfreevars)
        return;
    for (Py_ssize_t i = 0; i < code->co_nfreevars; i++)
        name_cell(w, PyTuple_GET_ITEM(closure, i), code, code->co_nlocalsplus - code->co_nfreevars + i);
}

static void enumerate_frame(HgWalker *w, _PyInterpreterFrame *frame, unsigned kind, bool running)
{
    PyCodeObject *code = hg_code_of(frame);
    if (!code)
        return;
    Py_ssize_t locals = code->co_nlocalsplus;
    Py_ssize_t depth = Py_MIN(hg_frame_depth(frame), locals + code->co_stacksize);
    for (Py_ssize_t i = 0; i < (running ? locals : Py_MIN(depth, locals)); i++) {
        HgSlot slot = hg_slot(frame->localsplus[i]);
        if (!slot.object)
            continue;
        hg_offers_slot(w, slot, hg_str_name(w, kind, PyTuple_GET_ITEM(code->co_localsplusnames, i)));
        name_cell(w, slot.object, code, i);
    }
    for (Py_ssize_t i = locals; i < depth; i++) {
        uint32_t name = hg_constant_name(w, HG_INTERNAL, "temporary");
        if (running) /* a call in progress may have released it already */
            hg_mentions(w, hg_slot(frame->localsplus[i]), name);
        else
            hg_offers_slot(w, hg_slot(frame->localsplus[i]), name);
    }
    if (frame->f_locals && frame->f_locals == frame->f_globals) /* code at module level: the variables are the globals */
        hg_offers(w, frame->f_locals, hg_constant_name(w, HG_NAMESPACE, "f_globals"));
    else
        hg_offers(w, frame->f_locals, hg_constant_name(w, HG_NAMESPACE, "locals()"));
    hg_offers_slot(w, hg_frame_function(frame), hg_constant_name(w, HG_INTERNAL, "function"));
    hg_offers_slot(w, hg_frame_code(frame), hg_constant_name(w, HG_FIELD, "f_code"));
    hg_offers(w, frame->frame_obj, hg_constant_name(w, HG_INTERNAL, "frame object"));
}

void hg_enumerate_frame_object(HgWalker *w, PyFrameObject *frame)
{
    if (frame->f_frame && frame->f_frame->owner == FRAME_OWNED_BY_FRAME_OBJECT)
        enumerate_frame(w, frame->f_frame, HG_DEAD_VARIABLE, false);
}

void hg_enumerate_generator(HgWalker *w, PyObject *object)
{
    PyGenObject *generator = (PyGenObject *)object;
    hg_holds(w, generator->gi_name, hg_constant_name(w, HG_FIELD, "__name__"));
    hg_holds(w, generator->gi_qualname, hg_constant_name(w, HG_FIELD, "__qualname__"));
    hg_holds(w, generator->gi_exc_state.exc_value, hg_constant_name(w, HG_INTERNAL, "exception being handled"));
    if (hg_generator_has_frame(object) && !hg_generator_is_running(object))
        enumerate_frame(w, hg_generator_frame(object), HG_VARIABLE, false);
}

/* Neighbouring code objects are mostly from one file. */
static void look_at_file(HgWalker *w, PyObject *path)
{
    if (path == w->recent_file.path)
        return;
    Py_ssize_t start = hg_str_is_readable(path) ? PyUnicode_GET_LENGTH(path) : 0;
    const char *ascii = start && PyUnicode_IS_ASCII(path) ? PyUnicode_DATA(path) : "";
    while (start > 0 && PyUnicode_READ_CHAR(path, start - 1) != '/' && PyUnicode_READ_CHAR(path, start - 1) != '\\')
        start--;
    const char *standard = w->options->standard_library;
    w->recent_file.path = path;
    w->recent_file.name_start = start;
    w->recent_file.is_installed = strstr(ascii, "site-packages") || strstr(ascii, "dist-packages")
                                  || !strncmp(ascii, standard, strlen(standard));
}

static void add_location(HgWalker *w, HgPhrase *phrase, PyCodeObject *code, int line)
{
    look_at_file(w, code->co_filename);
    hg_phrase_add_str(phrase, code->co_filename, w->recent_file.name_start);
    hg_phrase_add(phrase, ":");
    hg_phrase_add_int(phrase, line);
}

uint32_t hg_code_label(HgWalker *w, PyCodeObject *code)
{
    HgPhrase phrase;
    phrase.used = 0;
    add_location(w, &phrase, code, code->co_firstlineno);
    return hg_new_text(w, &phrase);
}

uint32_t hg_frame_label(HgWalker *w, _PyInterpreterFrame *frame)
{
    PyCodeObject *code = frame ? hg_code_of(frame) : NULL;
    if (!code)
        return 0;
    int offset = _PyInterpreterFrame_LASTI(frame);
    int line = offset < 0 || offset >= Py_SIZE(code) ? -1 : PyCode_Addr2Line(code, offset * (int)sizeof(_Py_CODEUNIT));
    line = line < 0 ? code->co_firstlineno : line;
    HgPhrase phrase;
    phrase.used = 0;
    hg_phrase_add_str(&phrase, code->co_qualname, 0);
    hg_phrase_add(&phrase, " (");
    add_location(w, &phrase, code, line);
    hg_phrase_add(&phrase, ")");
    uint32_t label = hg_phrase_text(w, &phrase);
    if (hg_is_new_label(w, label)) {
        phrase.used = 0;
        hg_phrase_add_str(&phrase, code->co_filename, w->recent_file.name_start);
        uint32_t function = hg_str_text(w, code->co_qualname), file = hg_phrase_text(w, &phrase);
        HG_PUSH(w, w->rows->positions, HgPositionRow, label, function, file, line);
    }
    return label;
}

/* A thread can add its state at the head without the GIL, so the list is read outwards from this
 * thread's own state, and only once. */
void hg_list_threads(HgWalker *w)
{
    PyThreadState *current = PyThreadState_Get();
    for (PyThreadState *thread = current; thread; thread = thread->next)
        HG_PUSH(w, w->threads, PyThreadState *, thread);
    for (PyThreadState *thread = current->prev; thread; thread = thread->prev)
        HG_PUSH(w, w->threads, PyThreadState *, thread);
}

static void start_node(HgWalker *w, int32_t type, uint32_t label)
{
    int64_t node = w->node_count++;
    if (w->discovering)
        return;
    HG_ITEMS(w->heap->indptr, int32_t)[node] = (int32_t)w->edge_count;
    HG_ITEMS(w->heap->descriptor, int32_t)[node] = hg_descriptor(w, (HgDescriptorRow){type, label, 0, -1});
    HG_ITEMS(w->heap->flags, uint8_t)[node] = HG_ROOT_INTERPRETER;
}

static int32_t add_root_type(HgWalker *w, const char *name, uint32_t traits)
{
    return w->discovering ? 0 : hg_add_type(w, (HgTypeRow){hg_c_text(w, name), 0, traits, 0});
}

static void holds_state(void *walker, PyObject *object, const char *name)
{
    hg_holds(walker, object, hg_constant_name(walker, HG_INTERNAL, name));
}

/* While a profiler hears of a yield, the frame is still on the thread but the generator's again. */
static bool is_handed_back(_PyInterpreterFrame *frame)
{
    char *generator = (char *)frame - offsetof(PyGenObject, gi_iframe);
    return frame->owner == FRAME_OWNED_BY_GENERATOR && !hg_generator_is_running((PyObject *)(void *)generator);
}

static void enumerate_thread(HgWalker *w, PyThreadState *thread, int32_t thread_type, int32_t frame_type)
{
    if (!w->discovering)
        HG_PUSH(w, w->heap->frames, HgFrameRow, w->node_count, (int64_t)thread->thread_id, 0);
    start_node(w, thread_type, 0);
    holds_state(w, thread->dict, "thread state");
    holds_state(w, thread->context, "context");
    holds_state(w, thread->exc_state.exc_value, "exception being handled");
    holds_state(w, thread->c_traceobj, "trace function");
    holds_state(w, thread->c_profileobj, "profile function");
    holds_state(w, thread->async_gen_firstiter, "async generator hook");
    holds_state(w, thread->async_gen_finalizer, "async generator hook");
    for (_PyInterpreterFrame *frame = hg_top_frame(thread); frame && !w->status; frame = frame->previous) {
        if (hg_frame_is_shim(frame) || !hg_code_of(frame) || is_handed_back(frame))
            continue;
        /* The trampoline that calls __init__ has no function, and its globals are not set. */
        PyObject *function = hg_frame_function(frame).object;
        bool is_code = function && PyFunction_Check(function);
        if (!w->discovering)
            HG_PUSH(w, w->heap->frames, HgFrameRow, w->node_count, (int64_t)thread->thread_id,
                    is_code ? (int64_t)(uintptr_t)frame->f_globals : 0);
        start_node(w, is_code ? frame_type : thread_type, is_code && !w->discovering ? hg_frame_label(w, frame) : 0);
        enumerate_frame(w, frame, HG_VARIABLE, true);
    }
}

void hg_enumerate_roots(HgWalker *w)
{
    start_node(w, add_root_type(w, "interpreter", 0), 0);
    holds_state(w, w->options->modules, "sys.modules");
    hg_interpreter_holdings(holds_state, w, w->options->muted_audit_hooks);
    int32_t thread_type = add_root_type(w, "thread", 0);
    int32_t frame_type = add_root_type(w, "running frame", HG_TRAIT_FRAME);
    for (size_t i = 0; i < HG_COUNT(w->threads, PyThreadState *) && !w->status; i++)
        enumerate_thread(w, HG_ITEMS(w->threads, PyThreadState *)[i], thread_type, frame_type);
}
