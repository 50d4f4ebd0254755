# Part of _process.pyx: Python's view of monitor.h, signals.h and intercept.h.


cdef extern from "monitor.h":
    bint hg_start_monitor(object tick)
    void hg_wake_monitor(double seconds)
    void hg_stop_monitor() nogil
    bint hg_is_monitor()


cdef extern from "signals.h":
    double HG_GRACE_SECONDS
    int HG_SIGNALS
    object hg_handler_before(object answer, object programs)
    PyObject *hg_programs_handler(object handler)
    bint hg_front_signal(int number, bint restarts, int fatal_seconds)
    void hg_postpone_death(int seconds)
    void hg_die_by(int number)
    double hg_signal_age(int number)
    void hg_clear_signal(int number)


cdef extern from "intercept.h":
    object hg_intercept(object function, object before, object after, bint after_failure)


GRACE_SECONDS = HG_GRACE_SECONDS


def start_monitor(tick):
    return hg_start_monitor(tick)


def wake_monitor(double seconds):
    hg_wake_monitor(seconds)


def stop_monitor():
    with nogil:
        hg_stop_monitor()


def is_monitor():
    return hg_is_monitor()


cdef int valid_signal(int number) except -1:
    if not 0 < number < HG_SIGNALS:
        raise ValueError(f"{number} is not a signal")
    return number


def handler_before(answer, programs):
    return hg_handler_before(answer, programs)


def programs_handler(handler):
    return <object>hg_programs_handler(handler)


def front_signal(int number, bint restarts, int fatal_seconds):
    return hg_front_signal(valid_signal(number), restarts, fatal_seconds)


def postpone_death(int seconds):
    hg_postpone_death(seconds)


def die_by(int number):
    hg_die_by(valid_signal(number))


def signal_age(int number):
    return hg_signal_age(valid_signal(number))


def clear_signal(int number):
    hg_clear_signal(valid_signal(number))


def intercept(function, before, after, bint after_failure=False):
    return hg_intercept(function, before, after, after_failure)


cdef class Uninterrupted:
    cdef object function

    def __init__(self, function):
        self.function = function

    def __call__(self, *arguments):
        with HeldSignals():
            return self.function(*arguments)
