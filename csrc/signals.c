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

static PyObject *handle(PyObject *capsule, PyObject *const *arguments, Py_ssize_t count)
{
    PyObject *goes_on = hg_call_aside(PyCapsule_GetContext(capsule), arguments, (size_t)Py_MIN(count, 1));
    /* The program has no memory to spare just now, which is not this signal's doing. */
    if (!goes_on && PyErr_ExceptionMatches(PyExc_MemoryError)) {
        PyErr_Clear();
        goes_on = PyBool_FromLong(PyCallable_Check(PyCapsule_GetPointer(capsule, NULL)));
    }
    if (goes_on != Py_True)
        return goes_on;
    Py_DECREF(goes_on);
    return PyObject_Vectorcall(PyCapsule_GetPointer(capsule, NULL), arguments, (size_t)count, NULL);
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

static void on_signal(int number)
{
    int error = errno;
    if (!arrivals[number])
        arrivals[number] = hg_seconds();
    hg_alert_monitor(HG_GRACE_SECONDS);
    PyErr_SetInterruptEx(number);
    errno = error;
}

#ifdef __linux__
static volatile pid_t timers_owner;
static volatile int first_seconds;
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

/* By now SA_RESETHAND has put the default action back. A forked child has no timer. */
static void on_fatal_signal(int number)
{
    int error = errno;
    if (getpid() == timers_owner) {
        hg_postpone_death(first_seconds);
        on_signal(number);
    } else {
        raise(number);
    }
    errno = error;
}
#else
void hg_postpone_death(int seconds) { (void)seconds; }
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
        action.sa_flags |= (int)SA_RESETHAND;
#else
        return false;
#endif
    }
    return !sigaction(number, &action, NULL);
}

#else

bool hg_front_signal(int number, bool restarts, int fatal_seconds) { return false; }

void hg_postpone_death(int seconds) {}

#endif
