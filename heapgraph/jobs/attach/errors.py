"""The ways in which attaching fails."""

import os
from pathlib import Path

from heapgraph.jobs.attach.target import status_of

INSTEAD = (
    "start the job with `heapgraph run`, or call heapgraph.snapshot_on_signal(directory) in it, "
    "and then send it SIGUSR1"
)
SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
CAP_SYS_PTRACE = 1 << 19


class AttachError(Exception):
    """Says why, and what to do instead."""


class CannotInject(Exception):
    """ptrace cannot be used on this process, though `sys.remote_exec` may be."""


def permission_error(pid: int, scope_file: Path = SCOPE) -> AttachError:
    """Finds out which permission is missing."""
    ours, theirs = status_of(os.getpid()), status_of(pid)
    scope = scope_file.read_text().strip() if scope_file.exists() else "0"
    if not ours:
        cure = "run this with sudo"
    elif scope == "3":
        cure = "kernel.yama.ptrace_scope is 3, which only a reboot can change"
    elif not int(ours["CapBnd"], 16) & CAP_SYS_PTRACE:
        cure = "start the container with --cap-add SYS_PTRACE (in Kubernetes, that capability)"
    elif (owner := theirs.get("Uid", "?").split()[0]) != str(os.geteuid()):
        cure = f"it belongs to user {owner}, so run this with sudo"
    elif scope != "0" and os.geteuid():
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
