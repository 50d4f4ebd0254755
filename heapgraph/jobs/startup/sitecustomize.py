"""Runs at the start of each Python program that a job under `heapgraph run --children` starts.

Only that job has this folder on its PYTHONPATH. The program may be of any version of Python, and
may lack heapgraph, so this uses little syntax and prints nothing.
"""

import os
import sys


def _run_the_usual_one():
    # type: () -> None
    """Take this folder off the path, and import the sitecustomize that it was hiding."""
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != folder]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


def _cover():
    # type: () -> None
    settings = os.environ.get("HEAPGRAPH_JOB")
    command = " ".join(getattr(sys, "orig_argv", []))
    if not settings or "from multiprocessing.resource_tracker import" in command:
        return
    try:
        from heapgraph.jobs.started import cover

        cover()
    except Exception as error:
        import json

        with open(os.path.join(json.loads(settings)["directory"], "uncovered.log"), "a") as log:
            log.write(" ".join([str(os.getpid()), sys.executable, repr(error)]) + "\n")


try:
    _run_the_usual_one()
finally:
    _cover()
