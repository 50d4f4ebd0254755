"""The entry point: every expected failure becomes one line and an exit status."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from heapgraph.cli.parser import parse
from heapgraph.cli.terminal import tell
from heapgraph.cli.values import InputError
from heapgraph.graph.errors import NotInSnapshotError, SnapshotFileError
from heapgraph.jobs.attach.errors import AttachError
from heapgraph.jobs.run.launch import ProgramError
from heapgraph.timelines.series import NoSeries

EXPECTED = (InputError, SnapshotFileError, NotInSnapshotError, NoSeries, AttachError, ProgramError)
OBJECTS_PER_COLLECTION = 100_000  # at Python's default, collections take a tenth of a report
BAD_INPUT = 2
INTERRUPTED = 130


def _fail(message: str) -> int:
    """Print an error message, flush the output, and return the exit status for bad input."""
    with suppress(OSError):
        tell(message)
    for stream in (sys.stdout, sys.stderr):
        try:
            if stream is not None:
                stream.flush()
        except OSError:  # or the interpreter would try again as it exits, and complain
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return BAD_INPUT


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the `heapgraph` command, and return its exit status."""
    if arguments is None:  # so the process is the command's own
        gc.set_threshold(OBJECTS_PER_COLLECTION)
    try:
        options = parse(list(sys.argv[1:] if arguments is None else arguments))
        status: int = options.action(options)
    except EXPECTED as error:
        return _fail(str(error))
    except BrokenPipeError:
        return _fail("the output was closed before all of it was written")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror or error}")
    except MemoryError:
        return _fail("there is not enough memory to do this here")
    except KeyboardInterrupt:
        return INTERRUPTED
    return status
