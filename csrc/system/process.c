#include "compat.h"

#include "interpreter.h"
#include "process.h"

#define FAR_BELOW_ANY_THRESHOLD (INT_MIN / 2)
#define FRAMES_ASIDE 100

static int pauses, count_before_pause, *paused_count; /* guarded by the GIL */

static void restore_count(void)
{
    if (*paused_count < 0) /* otherwise another thread has collected since */
        *paused_count = count_before_pause;
}

#ifdef HAVE_FORK
static _Thread_local int own_pauses;
static _Thread_local uintptr_t paused_stack;

uintptr_t hg_paused_stack(void) { return paused_stack; }

/* When the program forks, as a DataLoader does, the threads that would resume are left behind. */
static void drop_other_threads_pauses(void)
{
    if (pauses && !own_pauses)
        restore_count();
    pauses = own_pauses;
}

static void count_own_pause(int change)
{
    static bool registered;
    registered = registered || !pthread_atfork(NULL, NULL, drop_other_threads_pauses);
    if (!own_pauses)
        paused_stack = (uintptr_t)__builtin_frame_address(0);
    own_pauses += change;
}
#else
uintptr_t hg_paused_stack(void) { return 0; }

static void count_own_pause(int change) { (void)change; }
#endif

void hg_pause(void)
{
    paused_count = &hg_generation(0)->count;
    if (!pauses++)
        count_before_pause = *paused_count;
    *paused_count = FAR_BELOW_ANY_THRESHOLD;
    count_own_pause(1);
    PyThreadState_EnterTracing(PyThreadState_Get());
}

void hg_resume(void)
{
    PyThreadState_LeaveTracing(PyThreadState_Get());
    count_own_pause(-1);
    if (!--pauses)
        restore_count();
}

PyObject *hg_call_aside(PyObject *function, PyObject *const *arguments, size_t count)
{
    PyThreadState_EnterTracing(PyThreadState_Get());
    hg_allow_frames(FRAMES_ASIDE);
    PyObject *result = PyObject_Vectorcall(function, arguments, count, NULL);
    hg_allow_frames(-FRAMES_ASIDE);
    PyThreadState_LeaveTracing(PyThreadState_Get());
    return result;
}

static unsigned long signals_holder; /* guarded by the GIL */

bool hg_hold_signals(void)
{
    unsigned long *main_thread = hg_main_thread();
    /* Where another release has moved the field, this comparison fails and nothing is written. */
    if (*main_thread != PyThread_get_thread_ident())
        return false;
    signals_holder = *main_thread;
    *main_thread = 0;
    return true;
}

bool hg_release_signals(void)
{
    if (signals_holder != PyThread_get_thread_ident())
        return false;
    *hg_main_thread() = signals_holder;
    signals_holder = 0;
    return true;
}

/* Only the main thread is told, and while signals are held there is none. */
bool hg_take_ctrl_c(void)
{
    bool were_held = hg_release_signals(), has_come = PyOS_InterruptOccurred();
    if (were_held)
        hg_hold_signals();
    return has_come;
}

unsigned long hg_main_thread_ident(void) { return signals_holder ? signals_holder : *hg_main_thread(); }

static bool are_others_stopped; /* guarded by the GIL */
static PyObject *muted_hooks, **place_of_hooks;

PyObject *hg_muted_audit_hooks(void) { return muted_hooks; }

#ifdef HAVE_FORK
/* An audit hook is the user's code, and may wait for a lock whose holder is stopped or not copied. */
static void mute_audit_hooks(void)
{
    PyObject **hooks = hg_audit_hooks();
    if (hooks)
        muted_hooks = *hooks, place_of_hooks = hooks, *hooks = NULL;
}
#endif

#ifdef __GLIBC__
/* Whoever takes or releases the GIL locks a mutex for a moment. This thread keeps that locked, and
 * makes it recursive meanwhile, so that it alone can do either. Those fields of a mutex are part of
 * glibc's ABI, since its static initialisers fill them in. */
bool hg_stop_other_threads(void)
{
    pthread_mutex_t *mutex = &hg_gil()->mutex;
    if (are_others_stopped || mutex->__data.__kind != PTHREAD_MUTEX_TIMED_NP)
        return false;
    pthread_mutex_lock(mutex);
    mutex->__data.__kind = PTHREAD_MUTEX_RECURSIVE_NP;
    mutex->__data.__count = 1;
    hg_forget_gil_request(); /* or this thread would wait for the one that asked to take over */
    mute_audit_hooks();
    return are_others_stopped = true;
}

void hg_resume_other_threads(void)
{
    pthread_mutex_t *mutex = &hg_gil()->mutex;
    if (!are_others_stopped)
        return;
    if (muted_hooks)
        *place_of_hooks = muted_hooks, muted_hooks = NULL;
    are_others_stopped = false;
    mutex->__data.__kind = PTHREAD_MUTEX_TIMED_NP;
    mutex->__data.__count = 0;
    pthread_mutex_unlock(mutex);
}
#else
bool hg_stop_other_threads(void) { return false; }

void hg_resume_other_threads(void) {}
#endif

#ifdef HAVE_FORK
/* Threads that were waiting for the GIL do not exist here, and must not be handed it. */
void hg_take_over_gil(void)
{
    struct _gil_runtime_state *gil = hg_gil();
    pthread_mutex_init(&gil->mutex, NULL);
    pthread_cond_init(&gil->cond, NULL);
    pthread_mutex_init(&gil->switch_mutex, NULL);
    pthread_cond_init(&gil->switch_cond, NULL);
    are_others_stopped = false;
    hg_forget_gil_request();
    hg_forget_pending_calls();
    mute_audit_hooks();
    hg_hold_signals();
}
#endif

static int run_handlers(void *unused)
{
    (void)unused;
    return PyErr_CheckSignals();
}

void hg_schedule_signals(void)
{
    /* It fails only if the queue is full, and the calls in that run the handlers too. */
    (void)Py_AddPendingCall(run_handlers, NULL);
}

static int raise_unless_collecting(void *error)
{
    if (hg_is_collecting() && !Py_AddPendingCall(raise_unless_collecting, error))
        return 0;
    PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_DECREF(error);
    return -1;
}

bool hg_raise_after_collection(PyObject *error)
{
    if (Py_AddPendingCall(raise_unless_collecting, error))
        return false;
    Py_INCREF(error);
    return true;
}

bool hg_is_only_thread(void)
{
    PyThreadState *current = PyThreadState_Get();
    return !current->next && !current->prev;
}

bool hg_collection_is_running(void) { return hg_is_collecting(); }

int hg_add_instances(PyObject *list, PyTypeObject *type)
{
    for (int generation = 0; generation < HG_GENERATIONS; generation++) {
        PyGC_Head *head = &hg_generation(generation)->head;
        for (PyGC_Head *link = hg_gc_link(head->_gc_next); link != head; link = hg_gc_link(link->_gc_next)) {
            PyObject *object = (PyObject *)(link + 1);
            if (Py_REFCNT(object) > 0 && PyObject_TypeCheck(object, type) && PyList_Append(list, object))
                return -1;
        }
    }
    return 0;
}
