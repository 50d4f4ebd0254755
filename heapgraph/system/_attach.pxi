# Part of _process.pyx: the request of `heapgraph attach`, as the command and the child see it.

from libc.string cimport memcpy


cdef extern from "attach.h":
    enum: HG_WINDOW_BYTES, HG_REQUEST_ALIGNMENT, HG_REQUEST_BYTES
    ctypedef struct HgRequest:
        HgChannel channel
        double seconds_to_fork, seconds, patience, gpu_seconds
        uint32_t progress
        int error, code
    HgRequest *hg_map_request(int descriptor)
    void hg_unmap_request(HgRequest *request)
    void hg_withdraw(HgRequest *request)
    HgRequest *hg_own_request()
    void hg_ask_command()
    int hg_contexts_at_fork(const HgCudaContext **contexts)
    int hg_new_memory_file()
    const char *hg_load_library(const char *path)

WINDOW_BYTES, REQUEST_ALIGNMENT, REQUEST_BYTES = HG_WINDOW_BYTES, HG_REQUEST_ALIGNMENT, HG_REQUEST_BYTES


cdef class AttachRequest(ChildProcess):
    cdef HgRequest *request

    def __cinit__(self, descriptor=None):
        hg_channel_free(self.child.channel)
        self.request = hg_own_request() if descriptor is None else hg_map_request(descriptor)
        self.child.channel = <HgChannel *>self.request
        if self.request == NULL:
            PyErr_SetFromErrno(OSError)

    def __dealloc__(self):
        self.child.channel = NULL
        if self.request != NULL and self.request != hg_own_request():
            hg_unmap_request(self.request)

    cdef int put(self, bytes piece, bint is_last) except -1:
        if len(piece) > HG_WINDOW_BYTES:
            raise ValueError("it does not fit in the window")
        memcpy(self.child.channel.window, <char *>piece, len(piece))
        self.child.channel.length, self.child.channel.is_last = len(piece), is_last
        return 0

    cdef bytes get(self):
        cdef uint32_t length = self.child.channel.length  # which the other side can write to
        return self.child.channel.window[:min(length, <uint32_t>HG_WINDOW_BYTES)]

    def prepare(self, bytes code not None, *, seconds_to_fork, seconds, patience, gpu_seconds):
        self.put(code, True)
        self.request.seconds_to_fork, self.request.seconds = seconds_to_fork, seconds
        self.request.patience, self.request.gpu_seconds = patience, gpu_seconds

    @property
    def progress(self):
        return self.request.progress

    @property
    def error(self):
        return self.request.error

    @property
    def code(self):
        return self.request.code

    def withdraw(self):
        hg_withdraw(self.request)

    def question(self):
        return self.get() if hg_window_is_full(self.child.channel) else None

    def answer(self, bytes piece not None, bint is_last):
        self.put(piece, is_last)
        hg_clear_window(self.child.channel)

    def ask(self, bytes question not None):
        self.put(question, True)
        hg_ask_command()
        return self.get(), bool(self.child.channel.is_last)


def cuda_contexts_at_fork():
    cdef const HgCudaContext *found = NULL
    cdef int count = hg_contexts_at_fork(&found)
    return list_contexts(found, count)


def new_memory_file():
    cdef int descriptor = hg_new_memory_file()
    if descriptor < 0:
        PyErr_SetFromErrno(OSError)
    return descriptor


def load_library(bytes path not None):
    cdef const char *error = hg_load_library(path)
    return None if error == NULL else error.decode("utf-8", "replace")
