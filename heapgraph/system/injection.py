"""Has another process start a thread that loads a library, on x86-64 Linux.

Only its main thread is stopped, for a moment. If that is a safe moment, it is pointed at the code
of starter.h and let go. All that is written before then goes to memory that nothing uses, and the
registers change in one request. So the attacher may die at any point: the kernel lets the thread
go on, either as it was or through the starter, which finds its own way back.

A new thread, unlike a pending call, also runs while the main thread sleeps or hangs.

While that thread lives, a fork gives the worker a mapping or a descriptor of heapgraph's library,
and an `exec` leaves the new program a zombie child. A signal that comes in the instant in which the
main thread starts it does not end the main thread's wait; its Python handler runs after that wait.
"""

import errno
import os
import signal
import struct
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from heapgraph.system import _ptrace
from heapgraph.system.elf.remote import RemoteLibrary
from heapgraph.system.memory import WORD
from heapgraph.system.procfs import current_system_call, own_descriptors, read_status
from heapgraph.system.remote import RemoteMemory, ignoring_ctrl_z
from heapgraph.system.runtime import SYSTEM_LIBRARY, RemoteRuntime

RED_ZONE = 128  # bytes below the stack pointer, which a function may use
SYSCALL_BYTES = 2  # of the instruction
STACK_ALIGNMENT = 16
# The block of starter.h: its first words, of which most are functions, and then the rest.
WORDS = ["pthread_create", "pthread_detach", "__errno_location", "", "snprintf", "dlopen", "dlsym"]
WORDS += ["dlclose", "", "dlerror", "dprintf"]
WORDS += ["Py_IsInitialized", "PyGILState_Ensure", "PyGILState_Release"]
WAY_BACK = 3
BLOCK = struct.Struct(f"<{len(WORDS)}QQ16s16s8s96s")
ENTRY = b"hg_serve_attach"
WAIT_MILLISECONDS = 10_000  # for the library, after which the attacher is taken for dead

# System calls that only wait, so that no allocator is inside one, and a stop cuts no transfer
# short: read, poll, readv, select, pause, nanosleep, accept, recvfrom, recvmsg, wait4, flock,
# rt_sigtimedwait, rt_sigsuspend, restart_syscall, clock_nanosleep, epoll_wait, waitid, pselect6,
# ppoll, epoll_pwait, accept4, io_uring_enter, epoll_pwait2, connect and fcntl.
WAITS = {0, 7, 19, 23, 34, 35, 43, 45, 47, 61, 73, 128, 130, 219, 230, 232, 247, 270, 271, 281}
WAITS |= {288, 426, 441, 42, 72}
RECEIVE_FLAGS, MSG_WAITALL = {45: 3, 47: 2}, 0x100  # by system call, the flags' place
FUTEX, FUTEX_WAIT_BITSET = 202, 9  # of conditions and semaphores; libc's own locks use another
WRITE, SEND, RECEIVE, EPOLL_WAITS = 1, 44, 45, (232, 281)
RESTARTS, RESTART_BLOCK, RESTART_SYSCALL = (-512, -513, -514), -516, 219


class CannotInject(Exception):
    """ptrace cannot be used on this process, though `sys.remote_exec` may be."""


def _only_waits(call: int, second_argument: int) -> bool:
    """Return whether a system call only waits, so that its thread holds none of libc's locks."""
    return call in WAITS or (call == FUTEX and second_argument & 0x7F == FUTEX_WAIT_BITSET)


def _may_be_stopped(pid: int) -> bool:
    """Return False while a stop could cut the main thread's system call short, as with write."""
    if (blocked := current_system_call(pid)) is None:
        return True
    call, arguments = blocked
    is_partial = call in RECEIVE_FLAGS and arguments[RECEIVE_FLAGS[call]] & MSG_WAITALL
    return not is_partial and (call in WAITS or call == FUTEX)


class _InjectionTarget:
    """A Python process, with the addresses in it that the injected code needs."""

    def __init__(self, target: RemoteMemory) -> None:
        self._target = target
        runtime = RemoteRuntime(target)
        runtime.check()
        self._functions = {name: runtime.symbol(name) for name in WORDS if name}
        if missing := [name for name, address in self._functions.items() if not address]:
            raise CannotInject(f"it has no {missing[0]}")
        places = (each.padding(len(_ptrace.STARTER)) for each in runtime.libraries)
        self._starter = next(filter(None, places), 0)
        if not self._starter:
            raise CannotInject("its libraries have no room for heapgraph's code")

    def is_at_safe_point(self, registers: "_ptrace.Registers") -> bool:
        """Return whether the stopped thread may call pthread_create, which takes libc's locks."""
        if _only_waits(registers["orig_rax"], registers["rsi"]):
            return True
        target = self._target
        code, stack = target.mapping_at(registers["rip"]), target.mapping_at(registers["rsp"])
        if code is None or stack is None or SYSTEM_LIBRARY.match(code.path):
            return False
        below = target.mapping_at(stack.start - 1)
        if stack.path != "[stack]" and (below is None or below.access != "---p"):
            return False  # it is a signal handler's stack, or a coroutine's, and may be small
        library = RemoteLibrary.of_code(target, code)
        return library is not None and library.symbol("malloc") is None

    def finish_transfer(self, registers: "_ptrace.Registers") -> bool:
        """Have the thread finish a write, send or receive that the stop may have cut short.

        Returns whether there was one.

        One that was short for its own reasons fails at once, and gives the same result.
        """
        call, done, target = registers["orig_rax"], registers["rax"], self._target
        is_whole = call in (WRITE, SEND) or (call == RECEIVE and registers["r10"] == MSG_WAITALL)
        if not is_whole or not 0 < done < registers["rdx"]:
            return False
        words = struct.pack("<2Q", done, registers["rip"])
        stack = registers["rsp"] - RED_ZONE - len(words)
        if target.write(self._starter, _ptrace.STARTER) and target.write(stack, words):
            _ptrace.redirect(target.pid, self._starter + _ptrace.FINISHER, stack, call, done)
        return True

    def send_to_starter(self, registers: "_ptrace.Registers", name: str) -> bool:
        """Point the stopped thread at the injected code, which starts a thread of this name.

        Returns False if its stack has no space just now, or a signal is pending.
        """
        target, back, result = self._target, registers["rip"], registers["rax"]
        # The kernel never restarts epoll_wait, though that is exact if it has no timeout.
        is_endless = registers["orig_rax"] in EPOLL_WAITS and registers["r10"] & 2**31
        is_resumed = result in (*RESTARTS, RESTART_BLOCK) or (is_endless and result == -errno.EINTR)
        if registers["orig_rax"] >= 0 and is_resumed:
            # As the kernel would have done: the same instruction resumes the system call.
            back -= SYSCALL_BYTES
            result = RESTART_SYSCALL if result == RESTART_BLOCK else registers["orig_rax"]
        way_back = registers["rsp"] - RED_ZONE - WORD
        block = (way_back - _ptrace.BLOCK_BYTES) // STACK_ALIGNMENT * STACK_ALIGNMENT
        words = [self._functions.get(each, 0) for each in WORDS]
        words[WAY_BACK] = way_back
        texts = name.encode(), ENTRY, b"%s\n", f"{own_descriptors()}%d".encode()
        if not _ptrace.has_xsave(target.pid):
            raise CannotInject("this processor cannot save its vector registers")
        if not target.write(self._starter, _ptrace.STARTER):
            raise CannotInject("its code cannot be written to")
        content = BLOCK.pack(*words, WAIT_MILLISECONDS, *texts).ljust(way_back - block, b"\0")
        content += struct.pack("<Q", back)
        if not target.write(block, content) or _is_signal_pending(target.pid):
            return False
        _ptrace.redirect(target.pid, self._starter, block, result)
        return True


@contextmanager
def _stopped(pid: int, deadline: float) -> Iterator[bool]:
    """Stop a process's main thread for the block, and yield whether that was a plain stop.

    It was not if the thread met a signal instead, which it is given afterwards.
    """
    passed_on = 0
    try:
        _ptrace.interrupt(pid)
        # With WNOWAIT the kernel keeps such a signal, and delivers it even if this process dies.
        options = os.WSTOPPED | os.WEXITED | os.WNOWAIT | os.WNOHANG
        while (stop := os.waitid(os.P_PID, pid, options)) is None and time.monotonic() < deadline:
            time.sleep(0.0001)
        if stop is None:  # the kernel lets it go when this process ends
            raise TimeoutError("its main thread is stuck inside the kernel")
        if stop.si_code != os.CLD_TRAPPED:
            raise ProcessLookupError
        event, number = divmod(stop.si_status, 256)
        passed_on = 0 if event else number
        yield bool(event) and number == signal.SIGTRAP
    finally:
        with suppress(ProcessLookupError):
            _ptrace.detach(pid, passed_on)


def _is_signal_pending(pid: int, avoids_handlers: bool = False) -> bool:
    """Return whether a signal is pending, or with `avoids_handlers`, a handler may be running.

    The latter shows only as a handled signal that is blocked, which some programs do for good.
    """
    status = read_status(pid)
    own, shared, blocked, handled = (
        int(status.get(name, "0"), 16) for name in ("SigPnd", "ShdPnd", "SigBlk", "SigCgt")
    )
    return bool((own | shared) & ~blocked or (avoids_handlers and blocked & handled))


def try_to_start_thread(pid: int, name: str, deadline: float, avoids_handlers: bool) -> str | None:
    """Try once to start a thread in another process, which then awaits what delivery.py hands it.

    Returns None if it has started, or else what stands in the way for now. Raises what
    `RemoteRuntime.check` does, before anything is written.
    """
    status = read_status(pid)
    if "shstk" in status.get("x86_Thread_features", ""):
        raise CannotInject("it has a shadow stack")
    if (tracer := status.get("TracerPid", "0")) != "0":
        return f"process {tracer} is debugging it"
    if status.get("State", "").startswith("T"):
        return "it is suspended, and needs SIGCONT"
    busy = "its main thread stays inside a system call or the C library"
    with closing(RemoteMemory(pid)) as target:
        program = _InjectionTarget(target)
        if not _may_be_stopped(pid):
            return busy
        with ignoring_ctrl_z(), _stopped(pid, deadline + 1) as is_plain_stop:
            if not is_plain_stop or _is_signal_pending(pid):
                return busy
            registers = _ptrace.registers(pid)
            if program.finish_transfer(registers) or _is_signal_pending(pid, avoids_handlers):
                return busy
            is_safe = program.is_at_safe_point(registers)
            is_sent = is_safe and program.send_to_starter(registers, name)
    return None if is_sent else busy
