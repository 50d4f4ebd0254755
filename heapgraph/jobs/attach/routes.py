"""The two ways of getting a request to a process: by ptrace, and else by `sys.remote_exec`."""

import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from heapgraph.graph.atomic import open_private
from heapgraph.jobs.attach.errors import INSTEAD, AttachError, permission_error
from heapgraph.system import _process
from heapgraph.system._process import REQUEST_BYTES, AttachRequest
from heapgraph.system.cpython import FIRST_WITH_REMOTE_EXEC, VERSION
from heapgraph.system.remote import RunningProgram, other_user_of

CAN_INJECT = sys.platform == "linux" and platform.machine() == "x86_64"
EXIT_SECONDS, POLL_SECONDS = 5.0, 0.002  # for the target's thread, once it has been told to end
NOT_SHARED = "it cannot read this heapgraph's files, or has no room for a new thread"
# It binds no name, imports only what is always loaded, and prints nothing.
SCRIPT = """\
try: __import__("_imp").create_dynamic(__import__("_frozen_importlib").ModuleSpec(
    "_attach", None, origin={library!a}, loader_state={request!a}))
except Exception: pass
try: __import__("posix").unlink({script!a})
except OSError: pass
"""


class Progress:
    """How far the target's thread has come, as in csrc/system/attach.h."""

    SENT, LOADED, FORKED, ENDED = range(4)


class SentRequest(NamedTuple):
    """A request that a process has been sent."""

    request: AttachRequest
    is_served: Callable[[], bool]  # whether the thread for it is running, or may yet start
    why_unserved: Callable[[], str]


def _new_request(descriptor: int, prepare: Callable[[AttachRequest], None]) -> AttachRequest:
    request = AttachRequest(descriptor)
    prepare(request)
    return request


@contextmanager
def _by_ptrace(
    program: RunningProgram, prepare: Callable[[AttachRequest], None], deadline: float
) -> Iterator[SentRequest]:
    from heapgraph.jobs.attach.inject import start_loader

    library = Path(_process.__file__).read_bytes()
    file, is_running = start_loader(program, deadline)

    def why_unserved() -> str:
        if error := file.loading_error():
            return f"it could not load heapgraph's library from memory ({error})"
        return "its thread ended without an answer"

    with closing(file):
        file.fill(library, REQUEST_BYTES)
        request = _new_request(file.descriptor, prepare)
        file.release()
        yield SentRequest(request, is_running, why_unserved)


@contextmanager
def _by_remote_exec(
    program: RunningProgram, prepare: Callable[[AttachRequest], None], obstacle: str
) -> Iterator[SentRequest]:
    """Send a script, which waits for the main thread. The process must be able to see our files."""
    pid = program.pid
    if not hasattr(sys, "remote_exec"):
        raise AttachError(
            f"cannot attach to process {pid}: {obstacle}, so both sides need the same Python, "
            f"{FIRST_WITH_REMOTE_EXEC} or later, and this is {VERSION}. Otherwise {INSTEAD}"
        )
    with tempfile.NamedTemporaryFile(prefix="heapgraph-attach-") as shared:
        shared.truncate(REQUEST_BYTES)
        request, script = _new_request(shared.fileno(), prepare), f"{shared.name}.py"
        text = SCRIPT.format(
            library=_process.__file__, request=os.fsencode(shared.name), script=script
        )
        with open(script, "x", opener=open_private) as stream:
            stream.write(text)
            if (user := other_user_of(pid)) is not None:
                for each in (shared, stream):
                    os.fchown(each.fileno(), user, -1)
        is_awaited = False  # a target that finds no script prints an error, so it deletes it itself
        try:
            sys.remote_exec(pid, script)
        except PermissionError:
            raise permission_error(pid) from None
        except (OSError, RuntimeError) as error:
            raise AttachError(
                f"cannot attach to process {pid} ({str(error).rstrip('.')}); it must run Python "
                f"{VERSION} with remote debugging enabled. Otherwise {INSTEAD}"
            ) from None
        else:
            is_awaited = True

            def is_served() -> bool:
                return os.path.exists(script) or Progress.SENT < request.progress < Progress.ENDED

            yield SentRequest(request, is_served, lambda: NOT_SHARED)
        finally:
            if not (is_awaited and program.is_running()):
                with suppress(FileNotFoundError):
                    os.unlink(script)


@contextmanager
def sent_request(
    program: RunningProgram, prepare: Callable[[AttachRequest], None], deadline: float
) -> Iterator[SentRequest]:
    """Send a request that `prepare` fills in. At the end, withdraw it and wait for its thread."""
    with ExitStack() as stack:
        obstacle, sent = "this is not x86-64 Linux", None
        if CAN_INJECT:
            from heapgraph.system.injection import CannotInject

            try:
                sent = stack.enter_context(_by_ptrace(program, prepare, deadline))
            except CannotInject as error:
                obstacle = str(error)
        sent = sent or stack.enter_context(_by_remote_exec(program, prepare, obstacle))
        try:
            yield sent
        finally:
            sent.request.withdraw()
            end = time.monotonic() + EXIT_SECONDS
            while sent.request.progress >= Progress.FORKED and time.monotonic() < end:
                if program.is_suspended() or not (sent.is_served() and program.is_running()):
                    break
                time.sleep(POLL_SECONDS)
