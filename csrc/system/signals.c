#include "compat.h"

#include "monitor.h"
#include "process.h"
#include "signals.h"
#include "waiting.h"

#include <signal.h>

/* The program's handler is kept in a capsule, which hides it from the walk. A snapshot then shows it
 * as what it is, the handler of its signal. */
static void drop_handler(PyObject *capsule)
{
    Py_DECREF(PyCapsule_GetContext(capsule));
    Py_DECREF(PyCapsule_GetPointer(capsule, NULL));
}

/* Other signals wait until the program's handler has been called. One of theirs that raised in the
 * midst of our answer would have cost it that call. */
static PyObject *handle(PyObject *capsule, PyObject *const *arguments, Py_ssize_t count)
{
    PyObject *programs = PyCapsule_GetPointer(capsule, NULL);
    bool is_holding = hg_hold_signals();
    PyObject *result = hg_call_aside(PyCapsule_GetContext(capsule), arguments, (size_t)Py_MIN(count, 1));
    if (is_holding)
        hg_release_signals();
    /* The program has no memory to spare just now, which is not this signal's doing. */
    if (!result && PyErr_ExceptionMatches(PyExc_MemoryError)) {
        PyErr_Clear();
        result = PyBool_FromLong(PyCallable_Check(programs));
    }
    if (result == Py_True)
        Py_SETREF(result, PyObject_Vectorcall(programs, arguments, (size_t)count, NULL));
    hg_schedule_signals();
    return result;
}

static PyMethodDef HANDLER = {"heapgraph_handler", (PyCFunction)(void (*)(void))handle, METH_FASTCALL, NULL};

PyObject *hg_handler_before(PyObject *answer, PyObject *programs)
{
    PyObject *capsule = PyCapsule_New(programs, NULL, drop_handler);
    if (!capsule)
        return NULL;
    Py_INCREF(programs);
    PyCapsule_SetContext(capsule, Py_NewRef(answer));
    PyObject *handler = PyCFunction_New(&HANDLER, capsule);
    Py_DECREF(capsule);
    return handler;
}

PyObject *hg_programs_handler(PyObject *handler)
{
    bool is_ours = PyCFunction_Check(handler) && ((PyCFunctionObject *)handler)->m_ml == &HANDLER;
    return is_ours ? PyCapsule_GetPointer(PyCFunction_GET_SELF(handler), NULL) : handler;
}

static volatile double arrivals[HG_SIGNALS];

double hg_signal_age(int number) { return arrivals[number] ? hg_seconds() - arrivals[number] : -1; }

void hg_clear_signal(int number) { arrivals[number] = 0; }

#ifdef HAVE_SIGACTION

static void note_arrival(int number, double grace)
{
    int error = errno;
    if (!arrivals[number])
        arrivals[number] = hg_seconds();
    hg_alert_monitor(grace);
    PyErr_SetInterruptEx(number);
    errno = error;
}

static void on_signal(int number) { note_arrival(number, HG_GRACE_SECONDS); }

#ifdef __linux__
static volatile pid_t timers_owner;
static volatile int first_seconds, is_dying;
static int timer; /* the kernel's own id; libc's calls need librt before glibc 2.34 */

static bool has_timer_for(int number)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = number};
    if (getpid() != timers_owner && !syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer))
        timers_owner = getpid();
    return getpid() == timers_owner;
}

void hg_postpone_death(int seconds)
{
    if (getpid() == timers_owner)
        syscall(SYS_timer_settime, timer, 0, &(struct itimerspec){.it_value.tv_sec = seconds}, 0);
}

/* A second signal has the default action, even by way of a native handler that calls this one. So
 * has the first in a forked child, which has no timer. */
static void on_fatal_signal(int number)
{
    int error = errno;
    if (getpid() == timers_owner && !is_dying) {
        is_dying = true;
        hg_postpone_death(first_seconds);
        note_arrival(number, 0);
    } else {
        signal(number, SIG_DFL);
        raise(number);
    }
    errno = error;
}

void hg_die_by(int number)
{
    struct sigaction before;
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, &before);
    kill(getpid(), number);
    /* The kernel has ended the process by now, unless that is a container's first. If every thread
     * blocks the signal, it stays pending, and is then answered anew. */
    hg_postpone_death(0);
    is_dying = false;
    sigaction(number, &before, NULL);
}
#else
void hg_postpone_death(int seconds) { (void)seconds; }

void hg_die_by(int number) { (void)number; }
#endif

bool hg_front_signal(int number, bool restarts, int fatal_seconds)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK | (restarts ? SA_RESTART : 0)};
    if (fatal_seconds) {
#ifdef __linux__
        if (!has_timer_for(number))
            return false;
        first_seconds = fatal_seconds;
        action.sa_handler = on_fatal_signal;
#else
        return false;
#endif
    }
    return !sigaction(number, &action, NULL);
}

#else

bool hg_front_signal(int number, bool restarts, int fatal_seconds) { return false; }

void hg_postpone_death(int seconds) {}

void hg_die_by(int number) {}

#endif
