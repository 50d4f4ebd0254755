"""The ways in which attaching fails."""

import os

from heapgraph.system.procfs import ptrace_scope, read_status

INSTEAD = (
    "start the job with `heapgraph run`, or call heapgraph.snapshot_on_signal(directory) in it, "
    "and then send it SIGUSR1"
)
CAP_SYS_PTRACE = 1 << 19


class AttachError(Exception):
    """Attaching has failed. The message says why, and what to do instead."""


class NotPython(AttachError):
    """The process is not a Python that can be attached to."""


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
