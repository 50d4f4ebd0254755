"""The ways in which attaching fails."""

import os

from heapgraph._wording import printable
from heapgraph.system.procfs import descriptors_of, ptrace_scope, read_status

INSTEAD = (
    "start the job with `heapgraph run`, or call heapgraph.snapshot_on_signal(directory) in it, "
    "and then send it SIGUSR1"
)
CAP_SYS_PTRACE = 1 << 19
MIN_FREE_DESCRIPTORS = 8  # it takes two for a moment, which should not be the process's last
MAX_ERROR_WIDTH = 1000


class AttachError(Exception):
    """Attaching has failed. The message says why, and what to do instead."""


class NotPython(AttachError):
    """The process is not a Python that can be attached to."""


def cannot_save(pid: int, why: str) -> AttachError:
    """Make an error from a reason, which may be the process's own words."""
    text = printable(why, MAX_ERROR_WIDTH)
    return AttachError(f"process {pid} could not save a snapshot: {text}")


def check_descriptors(pid: int) -> None:
    """Refuse a process that has almost no file descriptor to spare."""
    if (found := descriptors_of(pid)) is not None:
        used, limit, hard_limit = found
        if limit - used < MIN_FREE_DESCRIPTORS:
            wanted = limit + 64
            raise AttachError(
                f"process {pid} has used {used} of its {limit} file descriptors, and attaching "
                f"needs {MIN_FREE_DESCRIPTORS}. Raise its limit with "
                f"`prlimit --pid {pid} --nofile={wanted}:{max(wanted, hard_limit)}`, "
                "and attach again"
            )


def permission_error(pid: int) -> AttachError:
    """Make an error that says which permission is missing, and how to get it."""
    ours, theirs = read_status(os.getpid()), read_status(pid)
    scope = ptrace_scope()
    if not ours:
        cure = "run this with sudo"
    elif scope == 3:
        cure = "kernel.yama.ptrace_scope is 3, which only a reboot can change"
    elif not int(ours["CapBnd"], 16) & CAP_SYS_PTRACE:
        cure = "start the container with --cap-add SYS_PTRACE (in Kubernetes, that capability)"
    elif (owner := theirs.get("Uid", "?").split()[0]) != str(os.geteuid()):
        cure = f"it belongs to user {owner}, so run this with sudo"
    elif scope and os.geteuid():
        cure = (
            f"ptrace_scope is {scope}, so run this with sudo, or after "
            "`sudo sysctl kernel.yama.ptrace_scope=0`"
        )
    else:
        cure = "run this with the SYS_PTRACE capability, and no security profile that denies ptrace"
    return AttachError(
        f"attaching to process {pid} needs the permission that a debugger needs: {cure}. "
        f"Without it, {INSTEAD}"
    )
