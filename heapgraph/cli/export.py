"""`heapgraph export`: from one file to another."""

import os
from argparse import Namespace

from heapgraph._snapshot import opened
from heapgraph._wording import format_size
from heapgraph.cli.arguments import targets
from heapgraph.cli.terminal import progress, tell
from heapgraph.cli.values import InputError
from heapgraph.graph.atomic import replacing
from heapgraph.graph.file import SUFFIX

FORMATS = (".heapsnapshot", ".dot", SUFFIX)


def check_output(output: str, *inputs: str | None) -> None:
    """Refuse an output path that is an input or has no directory, before the long work starts."""
    real = os.path.realpath(os.path.expanduser(output))
    for path in map(os.path.expanduser, filter(None, inputs)):
        if os.path.exists(real) and os.path.exists(path) and os.path.samefile(real, path):
            raise InputError(f"{output} is the input; write to another file")
    if not os.path.isdir(os.path.dirname(real)):
        raise InputError(f"cannot write {output}: its directory does not exist")


def announce_output(output: str) -> int:
    """Tell the user which file was written and its size, and return the exit status 0."""
    tell(f"wrote {output} ({format_size(os.path.getsize(os.path.expanduser(output)))})")
    return 0


def export(options: Namespace) -> int:
    """Convert a snapshot file to the format that the output's suffix names."""
    suffix = os.path.splitext(options.output)[1].lower()
    check_output(options.output, options.file)
    if suffix not in FORMATS:
        raise InputError(f"{options.output} must end in one of {', '.join(FORMATS)}")
    if options.target is not None and suffix != ".dot":
        raise InputError(f"only a .dot file has a target; a {suffix} file holds the whole heap")
    if options.compress and suffix != SUFFIX:
        raise InputError(f"--compress applies only to a {SUFFIX} file")
    with progress(f"Writing {options.output}"):
        snapshot = opened(options.file, redact=options.redact)
        if suffix == SUFFIX:
            snapshot.save(options.output, compress=options.compress)
        elif suffix == ".dot":
            first = int(targets(snapshot, options.target, None).nodes[0])
            dot = snapshot.to_dot(snapshot.node(first))
            with replacing(options.output) as stream:
                stream.write(dot.encode("utf-8", "backslashreplace"))
        else:
            snapshot.to_heapsnapshot(options.output)
    return announce_output(options.output)
