"""`heapgraph demo`: diagnoses the bundled training script, with the commands that a user types."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from heapgraph.cli.run import DIRECTORY
from heapgraph.cli.terminal import show
from heapgraph.cli.values import InputError
from heapgraph.cli.verdict import STATUSES
from heapgraph.results.diagnosis import Health

SCRIPT = "train.py"


def _show_and_run(folder: str, *arguments: str) -> int:
    """Print a heapgraph command, run it in `folder`, and return its exit status."""
    show(f"\n$ heapgraph {' '.join(arguments)}")
    return subprocess.call([sys.executable, "-m", "heapgraph", *arguments], cwd=folder)


def demo(_: Namespace) -> int:
    """Diagnose a leaky training script, and print the leak's path. Returns 0 if it was found."""
    if importlib.util.find_spec("torch") is None:
        raise InputError("the demo trains a model, so it needs torch: pip install torch")
    show(f"{SCRIPT} trains a small transformer, and has one mistake in its loop.")
    with tempfile.TemporaryDirectory() as folder:  # heapgraph does not store its own code
        shutil.copy(Path(__file__).with_name("train_demo.py"), Path(folder, SCRIPT))
        subject = SCRIPT
        if sys.platform == "win32":  # where `diagnose` cannot start a program
            _show_and_run(folder, "run", "--interval", "1", SCRIPT)
            subject = DIRECTORY
        status = _show_and_run(folder, "diagnose", subject)
        if status != STATUSES[Health.PROBLEMS]:
            raise InputError(f"the demo did not find its leak: diagnose exited with {status}")
        status = _show_and_run(folder, "retainers", DIRECTORY)
    show("\nThe demo's files are now deleted. For your own job, run `heapgraph diagnose SCRIPT`.")
    return status
