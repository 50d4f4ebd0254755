"""Reads what Linux says of one process or thread in its `stat` file."""

from typing import NamedTuple

from heapgraph.capture._walker import read_file

POSITIONS = (1, 19, 21, 25, 35)  # of `Stat`'s numbers, among the fields after the name
RUNNABLE, ZOMBIE = b"R", b"Z"


class Stat(NamedTuple):
    name: str
    state: bytes
    parent: int
    start_time: int
    resident_pages: int
    stack_start: int
    exit_signal: int


def read_stat(pid: int, thread: str = "") -> Stat | None:
    """None if it has ended, or the system has no /proc."""
    text = read_file(f"/proc/{pid}/task/{thread}/stat" if thread else f"/proc/{pid}/stat")
    head, _, rest = text.rpartition(b") ")
    fields = rest.split()
    if len(fields) <= max(POSITIONS) or fields[0] == ZOMBIE:
        return None
    name = head.partition(b"(")[2].decode(errors="replace")
    return Stat(name, fields[0], *(int(fields[at]) for at in POSITIONS))
