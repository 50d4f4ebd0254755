"""Runs at the start of the program of `heapgraph run`, and with --children of each that it starts.

It loads the small part of heapgraph that lives in a job, and leaves no trace in `sys.modules`. The
program may be of any version of Python, and may lack heapgraph, so this uses little syntax.
"""

import marshal
import os
import sys

FOLDER = os.path.dirname(os.path.abspath(__file__))
PACKAGE = "heapgraph"


def _find_package():
    # type: () -> str
    """Find a heapgraph that is built for this Python: the command's, or else the program's own."""
    suffix = sys.modules["_imp"].extension_suffixes()[0]
    ours = os.path.dirname(os.path.dirname(os.path.dirname(FOLDER)))
    for folder in [ours] + [os.path.join(each, PACKAGE) for each in sys.path]:
        if os.path.exists(os.path.join(folder, "_guard" + suffix)):
            return folder
    raise ImportError("heapgraph is not installed for Python " + sys.version.split()[0])


def _watch(settings):
    # type: (dict[str, object]) -> None
    """Import the resident modules under a bare package, start them, and hide them again."""
    before, searched = set(sys.modules), set(sys.path_importer_cache)
    try:
        if PACKAGE not in before:
            sys.modules[PACKAGE] = type(sys)(PACKAGE)
            sys.modules[PACKAGE].__path__ = [_find_package()]
        from heapgraph._guard import RESIDENT
        from heapgraph.jobs.run.started import watch_this_process

        watch_this_process(settings)
        if PACKAGE not in before:
            ours = [name for name in sys.modules if name.startswith(PACKAGE + ".")]
            RESIDENT.update((name, sys.modules[name]) for name in ours)
    finally:
        for name in set(sys.modules) - before:
            del sys.modules[name]
        for folder in set(sys.path_importer_cache) - searched:
            del sys.path_importer_cache[folder]


def _report_failure(settings, error):
    # type: (dict[str, object], Exception) -> None
    """Report that a process cannot be watched. The job's first exits; others log it and go on."""
    line = " ".join([str(os.getpid()), sys.executable, repr(error)]) + "\n"
    if settings["rank_above"] is None:
        sys.stderr.write("heapgraph: cannot watch " + sys.executable + ": " + str(error) + "\n")
        sys.stderr.flush()
        os._exit(2)
    try:
        with open(os.path.join(str(settings["directory"]), "uncovered.log"), "a") as log:
            log.write(line)
    except OSError:
        sys.stderr.write("heapgraph: not covered: " + line)


def _watch_if_asked():
    # type: () -> None
    text = os.environ.get("HEAPGRAPH_JOB")
    command = " ".join(getattr(sys, "orig_argv", []))
    is_tracker = "from multiprocessing.resource_tracker import" in command
    if text and hasattr(bytes, "fromhex") and not is_tracker:
        settings = marshal.loads(bytes.fromhex(text))
        try:
            _watch(settings)
        except Exception as error:
            _report_failure(settings, error)


# This module was hiding the usual one. If there is none, `site` takes the ImportError to say so.
sys.path[:] = [each for each in sys.path if os.path.abspath(each) != FOLDER]
sys.path_importer_cache.pop(FOLDER, None)
_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
finally:
    _watch_if_asked()
