"""Starts to watch a Python program, before any of its own code has run."""

from __future__ import annotations

import os
import sys

from heapgraph._guard import declare_mark, declare_setting
from heapgraph.adapters.torch import guarding
from heapgraph.capture.ranks import rank_key
from heapgraph.jobs import loader
from heapgraph.jobs.run.job import Job
from heapgraph.jobs.run.settings import Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

_script_code: list[object] = []


def _keep_script_code() -> None:
    """Keep the script's top level for the snapshot at exit, since its file may change by then."""

    def keep_main_code(frame: FrameType, event: str, _: object) -> None:
        if frame.f_globals is main and event == "call":
            _script_code.append(frame.f_code)
            sys.setprofile(None)

    main = vars(sys.modules["__main__"])
    if sys.getprofile() is None and os.path.isfile(sys.argv[0]):
        sys.setprofile(keep_main_code)


def watch_this_process(values: dict[str, object]) -> None:
    """Restore the environment, and set up the triggers that the settings ask for."""
    settings = Settings(**values)
    for name, value in settings.to_restore.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if settings.children:
        passed = Settings(**values | {"rank_above": rank_key(), "to_restore": {}})
        os.environ.update(passed.as_variables(os.environ.get("PYTHONPATH", "")))
    for setting in guarding.SETTINGS:
        declare_setting(*setting)
    for name, mark in guarding.MARKS.items():
        declare_mark(name, mark)
    loader.search_path.append(settings.numpy_folder)
    Job(settings)
    _keep_script_code()
