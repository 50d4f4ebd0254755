"""Tells heapgraph's own failures, which it reports, from the user's exceptions, which it passes on.

The only code of the user's that can raise in the middle of ours is a signal handler, and what it
raises may look like any other error. The traceback tells the two apart, since it has the handler's
own frame.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType, TracebackType

PACKAGE = __name__.partition(".")[0]
DEBUG_VARIABLE = "HEAPGRAPH_DEBUG"
MAX_REASON_CHARACTERS = 120
_signal = sys.modules["_signal"]


def _tb_entries(error: BaseException) -> Iterator[TracebackType]:
    traceback = error.__traceback__
    while traceback is not None:
        yield traceback
        traceback = traceback.tb_next


def is_our_frame(frame: FrameType) -> bool:
    """Return whether a frame runs code of the heapgraph package."""
    name = dict.get(frame.f_globals, "__name__")
    return type(name) is str and name.partition(".")[0] == PACKAGE


def _was_given_its_caller(frame: FrameType) -> bool:
    """Return whether a call had its caller's frame as an argument, as a signal handler has."""
    for name in frame.f_code.co_varnames[: frame.f_code.co_argcount + 1]:  # the last may be *args
        value = frame.f_locals.get(name)
        if any(each is frame.f_back for each in (value if type(value) is tuple else [value])):
            return frame.f_back is not None
    return False


def _code_of_handlers() -> list[object]:
    """Return the code of each signal handler that is a plain function or a method."""
    plain = type(is_users), type(is_users.__get__(is_users))
    handlers = map(_signal.getsignal, _signal.valid_signals() if os.name == "posix" else ())
    return [getattr(handler, "__code__", None) for handler in handlers if type(handler) in plain]


def is_users(error: BaseException) -> bool:
    """Return whether a signal handler raised this exception, in the middle of heapgraph's code."""
    frames = [entry.tb_frame for entry in _tb_entries(error) if not is_our_frame(entry.tb_frame)]
    handlers = _code_of_handlers() if frames else []
    return any(frame.f_code in handlers or _was_given_its_caller(frame) for frame in frames)


def is_debugging() -> bool:
    """Return whether heapgraph's own failures are to be raised, instead of noted or logged."""
    return os.environ.get(DEBUG_VARIABLE, "") not in ("", "0")


def must_raise(error: BaseException) -> bool:
    """Return whether to re-raise a caught error: it is a signal handler's, or debugging is on."""
    return is_users(error) or (is_debugging() and error.__traceback__ is not None)


def explain(error: BaseException) -> str:
    """Describe an exception on one line, without its traceback."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return " ".join(f"{type(error).__name__}: {error}".split()).rstrip(":")


def explain_with_place(error: BaseException) -> str:
    """Describe an exception briefly, with the innermost line of heapgraph in its traceback."""
    reason = explain(error)[:MAX_REASON_CHARACTERS]
    ours = [entry for entry in _tb_entries(error) if is_our_frame(entry.tb_frame)]
    if not ours:
        return reason
    folder = os.path.dirname(os.path.dirname(__file__)) + os.sep
    path = ours[-1].tb_frame.f_code.co_filename.removeprefix(folder)
    return f"{reason}, at {path}:{ours[-1].tb_lineno}"


def traceback_of(error: BaseException) -> str:
    """Format an exception's traceback without importing the `traceback` module."""
    lines = ["Traceback (most recent call last):"]
    for entry in _tb_entries(error):
        code = entry.tb_frame.f_code
        lines.append(f'  File "{code.co_filename}", line {entry.tb_lineno}, in {code.co_name}')
    return "\n".join([*lines, f"{type(error).__name__}: {error}".rstrip(": ")])


def clear_our_frames(error: BaseException) -> None:
    """Drop the variables of heapgraph's frames that an exception has left.

    A notebook keeps the last traceback, and those variables refer to every tensor.
    """
    for entry in list(_tb_entries(error))[1:]:  # the first caught it, and is still running
        if is_our_frame(entry.tb_frame):
            entry.tb_frame.clear()
