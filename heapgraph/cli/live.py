"""`heapgraph diagnose` on a live job: a program that it starts, or a running process."""

import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from heapgraph._devices import checked_device_name
from heapgraph._wording import PYTHON, counted, format_duration
from heapgraph.cli.arguments import check_device
from heapgraph.cli.endings import with_doubt, with_ending, with_remark
from heapgraph.cli.run import DIRECTORY, job_settings, prepare_directory
from heapgraph.cli.terminal import progress, tell, tell_terminal, title_progress
from heapgraph.cli.values import InputError
from heapgraph.cli.verdict import show_diagnosis
from heapgraph.diagnoses.saved import diagnose_processes
from heapgraph.graph.errors import SnapshotFileError
from heapgraph.graph.file import SUFFIX
from heapgraph.jobs.attach.request import check_target
from heapgraph.jobs.run.launch import Program
from heapgraph.jobs.supervise.files import WatchedFiles
from heapgraph.jobs.supervise.program import watched_program
from heapgraph.jobs.supervise.running import RunningJob
from heapgraph.results.diagnosis import Diagnosis, DiagnosisDetails, Extent
from heapgraph.system.remote import ignoring_ctrl_z
from heapgraph.timelines.directory import Directory, group_by_process, read_file_summary
from heapgraph.timelines.series import series_of

FOR_EVER = float("inf")
NO_SNAPSHOT = "No snapshot was saved. A verdict takes a few seconds of work after the imports."
STDERR = 2


def _check_options(options: Namespace) -> str:
    """Refuse what would spoil a long watch only at its end. Returns the output directory."""
    output: str = os.path.expanduser(options.output or DIRECTORY)
    if output.endswith(SUFFIX):
        raise InputError("-o takes a directory, since a diagnosis needs several snapshots")
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        try:
            checked_device_name(None if options.device == PYTHON else options.device)
        except ValueError as error:
            raise InputError(f"--{error}") from None
    for warning in raised:
        tell(str(warning.message).removeprefix("heapgraph: "))
    return output


def _progress_by(show: Callable[[str], None], subject: str) -> Callable[[float, int], None]:
    def report(seconds: float, count: int) -> None:
        show(f"Watching {subject}: {format_duration(seconds)}, {counted(count, 'snapshot')}")

    return report


def _judge(watched: WatchedFiles, output: str, device: str | None) -> Diagnosis:
    """Diagnose the snapshots of one watch, and no others that are in its directory."""
    files, failures = [], []
    with progress("Reading") as update:
        for each in watched.files:
            try:
                files.append(read_file_summary(os.path.join(output, each.path.name)))
            except SnapshotFileError as error:
                failures.append(str(error))
        if not files:
            return Diagnosis([], [], DiagnosisDetails(Extent(0), [NO_SNAPSHOT], failures[:1]))
        known = {name for each in files for name in each.facts.devices}
        check_device(device, known, has_python=True)
        directory = Directory(output, group_by_process(files), failures, {})
        return diagnose_processes(
            directory, directory.processes, device, lambda each: series_of(directory, each, update)
        )


def diagnose_program(options: Namespace) -> int:
    """Run a program under watch, print its diagnosis, and return the exit status for that."""
    if sys.platform == "win32":
        raise InputError("on Windows, use `heapgraph run --interval`, and diagnose its directory")
    output, name = _check_options(options), options.subjects[0]
    program = Program(name, options.arguments, is_module=options.module)
    settings = job_settings(
        output, redact=options.redact, signal=int(signal.SIGUSR1), children=True
    )
    prepare_directory(Path(settings.directory))
    tell_terminal(f"watching {name}; the diagnosis comes at its end, or at Ctrl-C")
    with watched_program(program, settings, STDERR if options.json else None) as job:
        with title_progress() as show:
            ending = job.watch(options.seconds or FOR_EVER, _progress_by(show, name))
        with progress("Saving the last snapshots"):
            job.await_files(ending)
        with job.interruptible():
            found = with_ending(_judge(job.files, output, options.device), ending, name)
        status = show_diagnosis(found, as_json=options.json, program_status=ending.status)
        job.outlast()
    return status


def diagnose_pid(options: Namespace) -> int:
    """Watch a running process, print its diagnosis, and return the exit status for that."""
    output, subject = _check_options(options), f"process {options.pid}"
    check_target(options.pid)
    directory = Path(os.path.abspath(output))
    job = RunningJob(options.pid, directory, options.redact, options.seconds or FOR_EVER)
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as from `timeout`
    try:
        with ignoring_ctrl_z(), progress(f"Watching {subject}") as show:
            job.watch(_progress_by(lambda text: show(f"{text}. Ctrl-C ends it"), subject))
    finally:
        signal.signal(signal.SIGTERM, usual)
    has_ended, failures = job.has_ended, job.failures
    found = _judge(job.files, output, options.device)
    for failure in failures[:1]:
        found = with_doubt(found, f"Not all of the job could be seen: {failure}.")
    if has_ended:
        found = with_remark(found, f"Process {options.pid} has ended.")
    return show_diagnosis(found, as_json=options.json)
