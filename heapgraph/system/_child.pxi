# Part of _process.pyx: Python's view of a forked child.

from cpython.exc cimport PyErr_SetFromErrno
from libc.errno cimport errno
from libc.stdint cimport uint32_t
from libc.stdlib cimport free, malloc


cdef extern from "child.h":
    enum: HG_STALLED, HG_OVERDUE
    ctypedef struct HgChannel:
        uint32_t complaint, stage, length, is_last, has_waited_in_vain
        char *window
    ctypedef struct HgChild:
        HgChannel *channel
        int code
    HgChannel *hg_channel_new()
    void hg_channel_free(HgChannel *channel)
    long hg_fork(HgChild *child, double seconds, double patience)
    void hg_set_patience(double seconds)
    void hg_outlive_parent(const char *name)
    void hg_set_leftover(const char *path)
    void hg_send_and_exit(HgChannel *channel, const char *data, size_t nbytes)
    int hg_run_in_thread(void *(*work)(void *) noexcept nogil, void *argument) nogil
    void hg_await_window(HgChannel *channel, double seconds) nogil
    void hg_stand_still(HgChild *child, double seconds)
    void hg_let_parent_go_on(HgChannel *channel)
    void hg_sleep(double seconds) nogil
    bint hg_window_is_full(HgChannel *channel)
    void hg_clear_window(HgChannel *channel)
    bint hg_is_running(HgChild *child)
    void hg_end_child(HgChild *child) nogil


cdef extern from "detach.h":
    const char *hg_maps_at_fork()
    const char *hg_status_at_fork()
    void hg_discard_pages(uintptr_t address, size_t nbytes)


cdef extern from "reclaim.h":
    void hg_reclaim()


cdef extern from "region.h":
    void hg_open_region()
    void hg_close_region()
    uintptr_t hg_region_start()
    uintptr_t hg_region_end()


cdef class ChildProcess:
    cdef HgChild child

    def __cinit__(self):
        self.child.channel = hg_channel_new()
        if self.child.channel == NULL:
            PyErr_SetFromErrno(OSError)

    def __dealloc__(self):
        if self.child.channel != NULL:
            hg_channel_free(self.child.channel)

    @property
    def stage(self):
        return self.child.channel.stage

    @stage.setter
    def stage(self, uint32_t stage):
        self.child.channel.stage = stage

    @property
    def has_stalled(self):
        return self.child.channel.complaint == HG_STALLED

    @property
    def is_overdue(self):
        return self.child.channel.complaint == HG_OVERDUE

    @property
    def code(self):
        return self.child.code

    def is_running(self):
        return hg_is_running(&self.child)

    def wait(self, double seconds):
        with nogil:
            hg_await_window(self.child.channel, seconds)

    def stand_still(self, double seconds):
        hg_stand_still(&self.child, seconds)

    @property
    def has_waited_in_vain(self):
        return bool(self.child.channel.has_waited_in_vain)

    def let_parent_go_on(self, bint has_waited_in_vain):
        self.child.channel.has_waited_in_vain = has_waited_in_vain
        hg_let_parent_go_on(self.child.channel)

    def take(self):
        cdef HgChannel *channel = self.child.channel
        if not hg_window_is_full(channel):
            return None
        piece = channel.window[:channel.length], bool(channel.is_last)
        hg_clear_window(channel)
        return piece

    def end(self):
        with nogil:
            hg_end_child(&self.child)

    def send_and_exit(self, bytes result):
        hg_send_and_exit(self.child.channel, result, len(result))


cdef class ReservedMemory:
    cdef void *block

    def __cinit__(self, size_t nbytes):
        self.block = malloc(nbytes)

    def __dealloc__(self):
        free(self.block)

    def release(self):
        free(self.block)
        self.block = NULL


def fork(ChildProcess child not None, double seconds, double patience):
    cdef long pid = hg_fork(&child.child, seconds, patience)
    if pid < 0:
        PyErr_SetFromErrno(OSError)
    return pid


def sleep(double seconds):
    with nogil:
        hg_sleep(seconds)


cdef void *call_with_gil(void *function) noexcept with gil:
    (<object>function)()


def call_in_thread(function):
    global errno
    cdef int error
    with nogil:
        error = hg_run_in_thread(call_with_gil, <void *>function)
    if error:
        errno = error
        PyErr_SetFromErrno(OSError)


def set_patience(double seconds):
    hg_set_patience(seconds)


def outlive_parent(bytes name not None):
    hg_outlive_parent(name)


def set_leftover(bytes path not None):
    hg_set_leftover(path)


def maps_at_fork():
    return <bytes>hg_maps_at_fork()


def status_at_fork():
    return <bytes>hg_status_at_fork()


def discard_pages(uintptr_t address, size_t nbytes):
    hg_discard_pages(address, nbytes)


def reclaim():
    hg_reclaim()


def open_region():
    hg_open_region()


def close_region():
    hg_close_region()


def region():
    return hg_region_start(), hg_region_end()
