#include "compat.h"

#include "process.h"

#ifdef HAVE_FORK
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#endif
#ifdef __linux__
#include <sys/syscall.h>
#define WAIT_FLAGS __WALL
#else
#define WAIT_FLAGS 0
#endif

#define FAR_BELOW_ANY_THRESHOLD (INT_MIN / 2)

static int pauses, count_before_pause, *paused_count; /* guarded by the GIL */

static void restore_count(void)
{
    if (*paused_count < 0) /* otherwise another thread has collected since */
        *paused_count = count_before_pause;
}

#ifdef HAVE_FORK
static _Thread_local int own_pauses;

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
    own_pauses += change;
}
#else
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

static int add_running_globals(PyObject *found, PyThreadState *thread)
{
    for (_PyInterpreterFrame *frame = hg_top_frame(thread); frame; frame = frame->previous) {
        PyObject *function = hg_frame_is_shim(frame) ? NULL : hg_frame_function(frame).object;
        if (function && PyFunction_Check(function))
            return PyList_Append(found, frame->f_globals);
    }
    return 0;
}

PyObject *hg_other_threads_globals(void)
{
    PyObject *found = PyList_New(0);
    PyThreadState *current = PyThreadState_Get();
    for (PyThreadState *thread = current->next; found && thread; thread = thread->next)
        if (add_running_globals(found, thread))
            Py_CLEAR(found);
    for (PyThreadState *thread = current->prev; found && thread; thread = thread->prev)
        if (add_running_globals(found, thread))
            Py_CLEAR(found);
    return found;
}

#ifdef HAVE_FORK

/* libc's fork() runs every library's at-fork handler in the parent, where OpenBLAS's can deadlock
 * against a busy thread, and its child ends with a SIGCHLD that the user's handler would see. A
 * bare clone does neither. The price, a lock held by a thread that the child lacks, can only
 * stall the child, which the caller watches for. */
static long copy_process(void)
{
#ifdef __linux__
    return syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L);
#else
    return fork();
#endif
}

/* Threads that were waiting for the GIL do not exist here, and must not be handed it. */
static void take_over_gil(void)
{
    struct _gil_runtime_state *gil = hg_gil();
    pthread_mutex_init(&gil->mutex, NULL);
    pthread_cond_init(&gil->cond, NULL);
    pthread_mutex_init(&gil->switch_mutex, NULL);
    pthread_cond_init(&gil->switch_cond, NULL);
    hg_forget_gil_request();
    hg_disown_main_thread();
}

long hg_fork(unsigned seconds)
{
    sigset_t blocked, before;
    sigfillset(&blocked);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    long pid = copy_process();
    if (pid) {
        int error = errno;
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        errno = error;
        return pid;
    }
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGALRM, SIG_DFL);
    sigdelset(&blocked, SIGALRM);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    alarm(seconds);
    take_over_gil();
    return 0;
}

int hg_reap(long pid)
{
    int status = 0;
    while (waitpid((pid_t)pid, &status, WAIT_FLAGS) < 0 && errno == EINTR) {
    }
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

#else

long hg_fork(unsigned seconds)
{
    (void)seconds;
    errno = ENOSYS;
    return -1;
}

int hg_reap(long pid)
{
    (void)pid;
    return 0;
}

#endif

double hg_cpu_seconds(long pid)
{
#ifdef __linux__
    clockid_t clock;
    struct timespec used;
    if (!clock_getcpuclockid((pid_t)pid, &clock) && !clock_gettime(clock, &used))
        return (double)used.tv_sec + 1e-9 * (double)used.tv_nsec;
#else
    (void)pid;
#endif
    return -1;
}

int hg_peek(uintptr_t address, void *into, size_t bytes)
{
#ifdef HAVE_FORK
    /* The kernel answers EFAULT where a plain read would crash. */
    int ends[2];
    if (bytes > 512 || pipe(ends))
        return 0;
    int copied = write(ends[1], (const void *)address, bytes) == (ssize_t)bytes
                 && read(ends[0], into, bytes) == (ssize_t)bytes;
    close(ends[0]);
    close(ends[1]);
    return copied;
#else
    (void)address, (void)into, (void)bytes;
    return 0;
#endif
}
