"""The commands and their options. docs/command-line.md is the reference."""

import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import NoReturn

from heapgraph._devices import normalise_device
from heapgraph._version import __version__
from heapgraph.cli import attach, diagnose, diff, export, questions, run, summary, timeline, values
from heapgraph.cli.demo import demo
from heapgraph.cli.run import DIRECTORY
from heapgraph.jobs.triggers.api import DEFAULT_SIGNAL

OPTIONS_WITH_VALUES = {  # of the commands that take a program
    "run": ("-o", "--output", "--interval", "--above", "--keep", "--signal"),
    "diagnose": ("-o", "--output", "--for", "--pid", "--device"),
}
DEVICE = "only this device: cpu, cuda:1, cuda for every GPU, or python for the objects themselves"
TARGET = "an id or a path from a listing, or a type's name (default: the largest storage)"

ONE, MANY = "a snapshot", "a snapshot, or a job's directory"  # the help of FILE
Action = Callable[[Namespace], int]


class Parser(ArgumentParser):
    """An argument parser that raises InputError instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise values.InputError(f"{message} (see `{self.prog} --help`)")


def _report(options: Namespace) -> int:
    """Run `heapgraph report`. Its import is late, to keep it out of the job that `run` starts."""
    from heapgraph.cli.report import report

    return report(options)


def _add_device_count_and_json_options(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--device", type=normalise_device, help=DEVICE)
    add("-n", "--count", type=values.positive_integer, metavar="N", help="how many to list")
    add("--json", action="store_true", help="print JSON")


def _add_output_options(command: ArgumentParser, *, compress: bool = True) -> None:
    """Add --redact, and optionally --compress, to a command."""
    command.add_argument("--redact", action="store_true", help="leave out dict keys that are data")
    if compress:
        command.add_argument("--compress", action="store_true", help="write a smaller snapshot")


def _add_diagnose_options(command: ArgumentParser) -> None:
    """Add the arguments of all three forms of `diagnose`."""
    add = command.add_argument
    command.usage = (
        "heapgraph diagnose [options] (SCRIPT | COMMAND | -m MODULE) [ARGUMENT ...]\n"
        "       heapgraph diagnose [options] --pid PID\n"
        "       heapgraph diagnose [options] (FILE ... | DIRECTORY)"
    )
    command.epilog = (
        "It exits with 0 for healthy, 1 for problems, 2 for bad usage, 3 for undecided."
    )
    text = "a program to run, after which all is the program's; or saved snapshots"
    add("subjects", metavar="SCRIPT | FILE", nargs="*", help=text)
    add("-m", dest="module", action="store_true", help="run a module instead")
    text = "watch this running process and its children, and leave them running"
    add("--pid", type=values.positive_integer, help=text)
    text = "judge after this long, such as 30s or 5m, and stop a program that was started"
    add("--for", dest="seconds", type=values.seconds, metavar="TIME", help=text)
    add("-o", "--output", metavar="DIRECTORY", help=f"where to save (default: {DIRECTORY})")
    add("--device", type=normalise_device, help=DEVICE)
    add("--json", action="store_true", help="print JSON, and send the program's output to stderr")
    _add_output_options(command, compress=False)


def build_parser() -> Parser:
    parser = Parser(
        prog="heapgraph",
        description="Find what is wrong with a job's memory, and which line to change.",
        epilog="Start with `heapgraph diagnose train.py`.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"heapgraph {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")

    def add(name: str, action: Action, text: str, file_help: str = "") -> ArgumentParser:
        description = f"{text[0].upper()}{text[1:]}."
        command = commands.add_parser(name, help=text, description=description, allow_abbrev=False)
        command.set_defaults(action=action)
        if file_help:
            command.add_argument("file", metavar="FILE", help=file_help)
        return command

    command = add("diagnose", diagnose.diagnose, "say whether anything is wrong, and on which line")
    _add_diagnose_options(command)

    command = add("summary", summary.summary, "show who holds the memory", MANY)
    _add_device_count_and_json_options(command)

    command = add("retainers", questions.retainers, "show what keeps something alive", MANY)
    command.add_argument("target", metavar="TARGET", nargs="?", help=TARGET)
    _add_device_count_and_json_options(command)

    command = add("modules", questions.modules, "split the memory over the models' modules", MANY)
    _add_device_count_and_json_options(command)

    command = add("cycles", questions.cycles, "list the unreachable cycles that hold tensors", ONE)
    command.add_argument("--all", action="store_true", help="also those that hold no tensor")
    _add_device_count_and_json_options(command)

    command = add("diff", diff.diff, "show what grew between two snapshots")
    command.add_argument("old", metavar="OLD", help="the earlier snapshot, or a job's directory")
    command.add_argument("new", metavar="NEW", nargs="?", help="the later snapshot")
    text = (
        "exit with 1 if the program's memory, or the --device, grew by more, such as 10MB or 1.5g"
    )
    command.add_argument("--fail-above", type=values.size, metavar="SIZE", help=text)
    _add_device_count_and_json_options(command)

    command = add("timeline", timeline.timeline, "follow the memory through a job's snapshots")
    command.add_argument("directory", metavar="DIRECTORY", help="where the job saved them")
    text = "this process (default: the fastest growing one of the latest run)"
    command.add_argument("--pid", type=values.positive_integer, help=text)
    _add_device_count_and_json_options(command)

    command = add("report", _report, "write a web page that works offline", MANY)
    command.add_argument("-o", "--output", required=True, metavar="OUT", help="an .html file")
    command.add_argument("--earlier", metavar="OLD", help="also show the growth since this one")
    _add_output_options(command, compress=False)

    command = add("export", export.export, "convert for DevTools or Graphviz, or for sharing", ONE)
    command.add_argument("target", metavar="TARGET", nargs="?", help=f"for .dot: {TARGET}")
    text = "a .heapsnapshot, .dot or .heapgraph file"
    command.add_argument("-o", "--output", required=True, metavar="OUT", help=text)
    _add_output_options(command)

    command = add("run", run.run, "run a program, saving a snapshot when it ends and on a signal")
    command.usage = "heapgraph run [options] (SCRIPT | COMMAND | -m MODULE) [ARGUMENT ...]"
    text = "a file, or a Python command on PATH; all that follows is the program's"
    command.add_argument("script", metavar="SCRIPT", help=text)
    command.add_argument("-m", dest="module", action="store_true", help="run a module instead")
    text = f"where to save (default: {DIRECTORY})"
    command.add_argument("-o", "--output", default=DIRECTORY, metavar="DIRECTORY", help=text)
    text = "also save this often, such as 30s or 5m"
    command.add_argument("--interval", type=values.seconds, metavar="TIME", help=text)
    text = "also save when resident memory passes this, such as 20GiB or 80%% of the limit"
    command.add_argument("--above", type=values.threshold, metavar="SIZE", help=text)
    text = f"how many of those to keep: the first and the newest (default: {run.KEEP})"
    command.add_argument("--keep", type=values.positive_integer, metavar="N", help=text)
    text = "also cover the Python processes that it forks or spawns"
    command.add_argument("--children", action="store_true", help=text)
    text = "record where each tensor is made, and in which module; this slows every operator"
    command.add_argument("--stacks", action="store_true", help=text)
    text = f"the signal that saves one (default: {DEFAULT_SIGNAL})"
    default = DEFAULT_SIGNAL if hasattr(signal, DEFAULT_SIGNAL) else None  # Windows has none
    command.add_argument("--signal", type=values.parse_signal, default=default, help=text)
    _add_output_options(command)

    command = add("attach", attach.attach, "save a snapshot of a running process")
    command.add_argument("pid", metavar="PID", type=values.positive_integer, help="the process")
    text = f"a directory or a new .heapgraph file (default: {DIRECTORY})"
    command.add_argument("-o", "--output", default=DIRECTORY, metavar="OUT", help=text)
    text = "also save each Python process below it, such as a launcher's ranks and workers"
    command.add_argument("--children", action="store_true", help=text)
    text = "how long it may take to respond (default: 10s)"
    command.add_argument("--timeout", type=values.seconds, default=10, metavar="TIME", help=text)
    _add_output_options(command)

    add("demo", demo, "train a small transformer that leaks, and find the cause")
    return parser


def _split_at_program(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Split the arguments of `run` or `diagnose` into heapgraph's own and the program's.

    argparse would read the program's options as ours, and drop its `--`.
    """
    if not arguments or arguments[0] not in OPTIONS_WITH_VALUES:
        return arguments, []
    at = 1
    while at < len(arguments) and arguments[at].startswith("-"):
        at += 2 if arguments[at] in OPTIONS_WITH_VALUES[arguments[0]] else 1
    may_be_saved = arguments[0] == "diagnose" and "-m" not in arguments[:at]
    if may_be_saved and any(map(diagnose.names_snapshots, arguments[at : at + 1])):
        return arguments, []
    return arguments[: at + 1], arguments[at + 1 :]


def parse(arguments: list[str]) -> Namespace:
    """Parse the command line into options, and exit with a message if it is invalid."""
    parser = build_parser()
    ours, programs = _split_at_program(arguments)
    options, extra = parser.parse_known_args(ours)
    # Older releases of argparse miss an optional positional that follows an option.
    for name in ("target", "new"):
        if len(extra) == 1 and not extra[0].startswith("-") and getattr(options, name, "") is None:
            setattr(options, name, extra.pop())
    if options.command == "diagnose" and not any(word.startswith("-") for word in extra):
        options.subjects, extra = options.subjects + extra, []
    if extra:
        command = f"heapgraph {options.command or ''}".strip()
        raise values.InputError(f"unrecognized: {' '.join(extra)} (see `{command} --help`)")
    if options.command is None:
        parser.print_help(sys.stderr)
        parser.exit(2)
    options.arguments = programs
    return options
