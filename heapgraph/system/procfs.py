"""Reads what Linux says about a process in /proc. On other systems, the answers are empty.

No read releases the GIL, so no other thread meets its descriptor. A `pid` may be "self".
"""

from __future__ import annotations

import os
import sys

from heapgraph.system._process import Mapping, list_folder, parse_maps, read_file


def _fields_in(text: bytes) -> dict[str, str]:
    lines = (line.partition(":") for line in text.decode(errors="replace").split("\n"))
    return {name: value.strip() for name, _, value in lines if name}


def sizes_in(text: bytes) -> dict[str, int]:
    """Return the fields of a file such as `status` that are sizes, in bytes."""
    numbers = ((name, value.partition(" ")) for name, value in _fields_in(text).items())
    return {
        name: int(number) * 1024
        for name, (number, _, unit) in numbers
        if unit == "kB" and number.isdecimal()
    }


def read_status(pid: int | str) -> dict[str, str]:
    """Return the fields of a process's `status`, such as "State"; none if it has ended."""
    return _fields_in(read_file(f"/proc/{pid}/status"))


def read_sizes(pid: int | str = "self") -> dict[str, int]:
    """Return the sizes in a process's `status`, such as "VmRSS", in bytes."""
    return sizes_in(read_file(f"/proc/{pid}/status"))


def machine_memory(root: str = "") -> dict[str, int]:
    """Return the sizes in `meminfo`, in bytes. Tests give a `root` that has a copy of the file."""
    return sizes_in(read_file(f"{root}/proc/meminfo"))


def private_bytes(pid: int) -> int | None:
    """Return the written memory that a process shares with no other, or None if it is not known.

    The kernel takes about 10 ms for each GiB of the process.
    """
    return sizes_in(read_file(f"/proc/{pid}/smaps_rollup")).get("Private_Dirty")


if sys.platform == "linux":

    def resident_total() -> int:
        """Return this process's resident bytes, or 0 if there is no /proc."""
        return read_sizes().get("VmRSS", 0)

    def written_resident(pid: int | str = "self") -> int:
        """Return a process's resident and swapped bytes, without the pages of files."""
        sizes = read_sizes(pid)
        return sizes.get("VmRSS", 0) - sizes.get("RssFile", 0) + sizes.get("VmSwap", 0)

    def machine_bytes() -> int:
        """Return the size of the machine's physical memory."""
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

else:
    import psutil

    def resident_total() -> int:
        return psutil.Process().memory_info().rss

    def written_resident(pid: int | str = "self") -> int:
        try:
            return psutil.Process(None if pid == "self" else int(pid)).memory_info().rss
        except psutil.Error:  # it has ended
            return 0

    def machine_bytes() -> int:
        return psutil.virtual_memory().total


class Stat:
    """The fields of a `stat` file that heapgraph uses."""

    FIELD_COUNT = 36  # after the name, up to the last that is used

    def __init__(self, name: str, fields: list[bytes]) -> None:
        self.name, self.state = name, fields[0].decode()
        self.parent = int(fields[1])
        self.cpu_seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        self.start_time = int(fields[19])  # in clock ticks since the machine started
        self.resident = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
        self.stack_start = int(fields[25])
        self.exit_signal = int(fields[35])


def read_stat(pid: int, thread: int | None = None) -> Stat | None:
    """Read the `stat` of a process or of one of its threads. Returns None if that has ended."""
    folder = f"/proc/{pid}" if thread is None else f"/proc/{pid}/task/{thread}"
    head, _, rest = read_file(f"{folder}/stat").rpartition(b") ")
    fields = rest.split()
    if len(fields) < Stat.FIELD_COUNT or fields[0] == b"Z":
        return None
    return Stat(head.partition(b"(")[2].decode(errors="replace"), fields)


def read_maps(pid: int | str = "self") -> bytes:
    """Return the text of a process's `maps`, for `parse_maps`."""
    return read_file(f"/proc/{pid}/maps")


def read_mappings(pid: int | str = "self") -> list[Mapping]:
    """Return a process's mappings in ascending order."""
    return parse_maps(read_maps(pid))


def unreserved_mappings() -> list[tuple[int, int]]:
    """Return the bounds of this process's mappings that were made with MAP_NORESERVE.

    The kernel takes about 10 ms for each GiB of the process.
    """
    record, *pieces = read_file("/proc/self/smaps").split(b"\nVmFlags:")  # each record's last line
    found = []
    for flags, _, following in (piece.partition(b"\n") for piece in pieces):
        if b"nr" in flags.split():
            start, end = record.partition(b" ")[0].split(b"-")
            found.append((int(start, 16), int(end, 16)))
        record = following
    return found


def threads_of(pid: int | str) -> set[str]:
    """Return the ids of a process's threads."""
    return set(list_folder(f"/proc/{pid}/task"))


def children_of(pid: int) -> list[int]:
    """Return the pids of the processes that any thread of a process has started."""
    folder = f"/proc/{pid}/task"
    lists = (read_file(f"{folder}/{thread}/children") for thread in list_folder(folder))
    return [int(child) for children in lists for child in children.split()]


def process_title() -> str:
    """Return the first word of this process's command line, which it may have overwritten."""
    return os.fsdecode(read_file("/proc/self/cmdline").partition(b"\0")[0])


def initial_variable_names(pid: int | str = "self") -> list[bytes] | None:
    """Return the names of the environment variables that a process started with, if known."""
    text = read_file(f"/proc/{pid}/environ")
    is_known = text or os.path.exists(f"/proc/{pid}/environ")
    return [entry.partition(b"=")[0] for entry in text.split(b"\0")] if is_known else None


def maps_locked_file() -> bool:
    """Tell whether this process maps a file that may have a lock which lasts as long as it does."""
    locks = [line.split() for line in read_file("/proc/locks").splitlines()]
    inodes = {each[-3].rpartition(b":")[2] for each in locks if {b"FLOCK", b"OFDLCK"} & set(each)}
    maps = read_file("/proc/self/maps") if inodes else b""
    return any(b" %s " % inode in maps for inode in inodes)


def executable_of(pid: int | str = "self") -> str:
    """Return the path of the program that a process runs. Raises OSError."""
    return os.readlink(f"/proc/{pid}/exe")


def exec_fingerprint(pid: int) -> bytes:
    """Return bytes that change whenever a process calls exec."""
    return read_file(f"/proc/{pid}/auxv")


def root_of(pid: int) -> str:
    """Return a path to the root directory as a process sees it. Without access, it is our own."""
    return root if os.path.isdir(root := f"/proc/{pid}/root") else ""


def own_descriptors() -> str:
    """Return a new spelling of the folder that lists a process's descriptors; nothing if none does.

    The dynamic linker takes a path that it has seen for the same library, whatever is there now.
    """
    steps = f"{int.from_bytes(os.urandom(4)):032b}".replace("0", "/").replace("1", "./")
    return f"/proc/self/fd/{steps}" if sys.platform == "linux" else ""


def listed_parent() -> int:
    """Return the pid under which /proc lists this process's parent, in whichever namespace."""
    return int(read_status("self").get("PPid") or os.getppid())


def initial_variable(pid: int, name: str) -> str:
    """Return the value that an environment variable had when a process started, or nothing."""
    text = b"\0" + read_file(f"/proc/{pid}/environ")
    return os.fsdecode(text.partition(f"\0{name}=".encode())[2].partition(b"\0")[0])


def current_system_call(pid: int) -> tuple[int, list[int]] | None:
    """Return the number and arguments of the system call in which a main thread is blocked.

    Returns None if it is in none, or the kernel does not say, as gVisor does not.
    """
    words = read_file(f"/proc/{pid}/syscall").split()
    if not words or not words[0].isdigit():
        return None
    return int(words[0]), [int(word, 16) for word in words[1:]]


def descriptors_of(pid: int) -> tuple[int, int, int] | None:
    """Return a process's number of open files and its soft and hard limits, or None if unknown."""
    _, _, rest = read_file(f"/proc/{pid}/limits").partition(b"\nMax open files")
    limits, names = rest.split()[:2], list_folder(f"/proc/{pid}/fd")
    if not names or len(limits) < 2 or not all(map(bytes.isdigit, limits)):
        return None
    soft, hard = map(int, limits)
    return sum(int(name) < soft for name in names), soft, hard


def is_in_pid_namespace() -> bool:
    """Return whether this process has other pids than the host's, as in a container."""
    try:
        return os.readlink("/proc/self/ns/pid") != "pid:[4026531836]"  # the kernel's first
    except OSError:
        return False


def ptrace_scope() -> int:
    """Return how strictly Yama limits ptrace, from 0, which is not at all, to 3."""
    return int(read_file("/proc/sys/kernel/yama/ptrace_scope") or 0)
