"""The few ptrace requests that attaching needs, and the code of csrc/system/starter.h."""

import os

from libc.errno cimport errno


cdef extern from "starter.h":
    const char hg_starter[]
    const char hg_finisher[]
    const char hg_starter_end[]
    int HG_BLOCK_BYTES

cdef extern from "<sys/user.h>":
    struct user_regs_struct:
        long long rax, orig_rax, rsi, rdx, r10, rip, rsp

cdef extern from "<sys/uio.h>":
    struct iovec:
        void *iov_base
        size_t iov_len

cdef extern from "<elf.h>":
    long NT_X86_XSTATE

cdef extern from "<sys/ptrace.h>":
    int PTRACE_SEIZE, PTRACE_INTERRUPT, PTRACE_DETACH, PTRACE_GETREGS, PTRACE_SETREGS
    int PTRACE_GETREGSET
    long ptrace(int request, int thread, void *address, void *data)

STARTER = hg_starter[: hg_starter_end - hg_starter]
FINISHER = hg_finisher - hg_starter
BLOCK_BYTES = HG_BLOCK_BYTES


cdef int request(int kind, int thread, long address, void *data) except -1:
    if ptrace(kind, thread, <void *>address, data) < 0:
        number = errno
        raise OSError(number, os.strerror(number))
    return 0


def interrupt(int thread):
    request(PTRACE_SEIZE, thread, 0, NULL)
    request(PTRACE_INTERRUPT, thread, 0, NULL)


def detach(int thread, long signal):
    request(PTRACE_DETACH, thread, 0, <void *>signal)


def registers(int thread):
    cdef user_regs_struct found
    request(PTRACE_GETREGS, thread, 0, &found)
    return found


def redirect(int thread, long long rip, long long rsp, long long rax, long long skipped=0):
    cdef user_regs_struct values
    request(PTRACE_GETREGS, thread, 0, &values)
    values.rip, values.rsp, values.rax, values.orig_rax = rip, rsp, rax, -1
    values.rsi += skipped
    values.rdx -= skipped
    request(PTRACE_SETREGS, thread, 0, &values)


def has_xsave(int thread):
    cdef char state[512]
    cdef iovec place
    place.iov_base = &state[0]
    place.iov_len = sizeof(state)
    return ptrace(PTRACE_GETREGSET, thread, <void *>NT_X86_XSTATE, &place) == 0
