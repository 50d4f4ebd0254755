#include "compat.h"

#include "monitor.h"
#include "process.h"
#include "waiting.h"

#include <signal.h>
#ifdef HAVE_FORK
#include <sys/mman.h>
#endif

#define STACK_BYTES (4 << 20) /* a child that this thread forks does all its work on it */
#define PROBE_BYTES (1 << 20)
#define STOP_SECONDS 0.1
#define RETRY_SECONDS 0.5
#define MAX_SLEEP_SECONDS 3600.0
#define NEVER 1e300

enum { STOPPED, RUNNING, ASKED_TO_STOP };

static PyObject *tick;
static uint32_t state, wakeups;
static volatile double due = NEVER, alert_due = NEVER;
static volatile unsigned long ident;
static volatile long owner, kernel_id; /* the process that has the thread, and its id there */

static void wake(void) { hg_announce(&wakeups, HG_READ(wakeups) + 1); }

static void bring_forward(volatile double *moment, double seconds)
{
    double wanted = hg_seconds() + seconds;
    if (wanted < *moment)
        *moment = wanted;
    wake();
}

void hg_wake_monitor(double seconds) { bring_forward(&due, seconds); }

void hg_alert_monitor(double seconds) { bring_forward(&alert_due, seconds); }

/* Python crashes if it cannot allocate a thread state, as in a job that has caught a MemoryError. */
static bool has_memory(void)
{
#ifdef HAVE_FORK
    void *probe = mmap(NULL, PROBE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return probe != MAP_FAILED && !munmap(probe, PROBE_BYTES);
#else
    return true;
#endif
}

/* No collection may start here, or the job's finalizers would run on a thread that is not theirs.
 * The delay is set while this thread still has the GIL, so that no caller's request is lost. */
static void call_tick(void)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    hg_pause();
    due = alert_due = NEVER;
    PyObject *delay = PyObject_CallNoArgs(tick);
    /* Python 3.11 raises SystemError where it has no memory for a frame. */
    if (!delay && !PyErr_ExceptionMatches(PyExc_MemoryError) && !PyErr_ExceptionMatches(PyExc_SystemError))
        PyErr_WriteUnraisable(tick);
    PyErr_Clear();
    hg_wake_monitor(delay && PyFloat_Check(delay) ? PyFloat_AS_DOUBLE(delay) : RETRY_SECONDS);
    Py_XDECREF(delay);
    hg_resume();
    PyGILState_Release(gil);
}

static void run(void *unused)
{
    (void)unused;
    ident = PyThread_get_thread_ident();
    kernel_id = (long)PyThread_get_thread_native_id();
    for (;;) {
        uint32_t seen = HG_READ(wakeups);
        if (HG_READ(state) == ASKED_TO_STOP) {
            ident = 0; /* the next thread of the program may get it */
            if (HG_CHANGE(state, ASKED_TO_STOP, STOPPED))
                return;
            ident = PyThread_get_thread_ident();
        }
        double left = Py_MIN(due, alert_due) - hg_seconds();
        if (left > 0)
            hg_sleep_while(&wakeups, seen, Py_MIN(left, MAX_SLEEP_SECONDS));
        else if (hg_is_finalizing())
            return;
        else if (has_memory())
            call_tick();
        else
            hg_sleep_while(&wakeups, seen, RETRY_SECONDS);
    }
}

#ifdef HAVE_FORK
static void *run_posix(void *unused) { return run(unused), NULL; }

static bool start_thread(void)
{
    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all, before; /* the program's signals are for its own threads */
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failed = pthread_create(&thread, &attributes, run_posix, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return !failed;
}
#else
#include <process.h>

static bool start_thread(void) { return PyThread_start_new_thread(run, NULL) != PYTHREAD_INVALID_THREAD_ID; }
#endif

bool hg_start_monitor(PyObject *function)
{
    if (!tick)
        tick = Py_NewRef(function);
    if (owner != getpid()) /* a forked process has the variables, but not the thread */
        owner = getpid(), state = STOPPED, ident = 0;
    if (HG_CHANGE(state, ASKED_TO_STOP, RUNNING) || HG_READ(state) == RUNNING)
        return true;
    HG_WRITE(state, RUNNING);
    if (start_thread())
        return true;
    HG_WRITE(state, STOPPED);
    return false;
}

static bool still_exists(void)
{
#ifdef __linux__
    return HG_READ(state) == ASKED_TO_STOP || !syscall(SYS_tgkill, owner, kernel_id, 0);
#else
    return HG_READ(state) == ASKED_TO_STOP;
#endif
}

void hg_stop_monitor(void)
{
    if (owner != getpid() || !HG_CHANGE(state, RUNNING, ASKED_TO_STOP))
        return;
    wake();
    uint32_t unchanging = 0;
    for (double end = hg_seconds() + STOP_SECONDS; still_exists() && hg_seconds() < end;)
        hg_sleep_while(&unchanging, 0, 2e-5);
}

bool hg_is_monitor(void) { return ident == PyThread_get_thread_ident() && owner == getpid(); }
