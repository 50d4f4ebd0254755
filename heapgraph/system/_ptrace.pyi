from typing import TypedDict

STARTER: bytes
FINISHER: int  # its place in that
BLOCK_BYTES: int

class Registers(TypedDict):
    rax: int
    orig_rax: int  # the number of the system call that it is in, or -1
    rsi: int
    rdx: int
    r10: int
    rip: int
    rsp: int

def interrupt(thread: int) -> None:
    """Begin to trace a thread, and ask it to stop. No signal is sent."""

def detach(thread: int, signal: int) -> None:
    """Let a stopped thread go on, with the signal that it was about to take, or 0."""

def registers(thread: int) -> Registers:
    """Read the registers of a thread that ptrace has stopped."""

def redirect(thread: int, rip: int, rsp: int, rax: int, skipped: int = 0) -> None:
    """Set registers, all at once, and keep the kernel from restarting a system call.

    The buffer of a system call's arguments loses its first `skipped` bytes.
    """

def has_xsave(thread: int) -> bool:
    """Return whether a stopped thread's processor can save its vector registers with XSAVE."""
