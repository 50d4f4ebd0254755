"""A handler of SIGTERM under which the process still ends if Python never gets to run."""

cdef extern from *:
    """
    #include <signal.h>
    #ifdef __linux__
    #include <sys/syscall.h>
    #include <time.h>
    #include <unistd.h>

    static volatile pid_t owner;
    static volatile int has_come, first_seconds;
    static int timer; /* the kernel's own id; libc's calls need librt before glibc 2.34 */

    static void end_in(int seconds)
    {
        if (getpid() == owner)
            syscall(SYS_timer_settime, timer, 0, &(struct itimerspec){.it_value.tv_sec = seconds}, 0);
    }

    /* By now SA_RESETHAND has put the default action back. A forked child has no timer. */
    static void on_sigterm(int number)
    {
        int error = errno;
        if (getpid() != owner) {
            raise(number);
        } else {
            has_come = 1;
            end_in(first_seconds);
            PyErr_SetInterruptEx(number);
        }
        errno = error;
    }

    static int defer(int seconds)
    {
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGTERM};
        struct sigaction action = {.sa_handler = on_sigterm};
        if (getpid() != owner) {
            if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) < 0)
                return 0;
            owner = getpid();
        }
        has_come = 0;
        first_seconds = seconds;
        action.sa_flags = SA_RESETHAND | SA_ONSTACK;
        return sigaction(SIGTERM, &action, NULL) == 0;
    }

    static int is_due(void) { return has_come && getpid() == owner; }
    #else
    static int defer(int seconds) { (void)seconds; return 0; }
    static void end_in(int seconds) { (void)seconds; }
    static int is_due(void) { return 0; }
    #endif
    """
    bint _defer "defer"(int seconds)
    void _end_in "end_in"(int seconds)
    bint _is_due "is_due"()


def defer(int seconds):
    return _defer(seconds)


def end_in(int seconds):
    _end_in(seconds)


def is_due():
    return _is_due()
