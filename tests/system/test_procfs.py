"""The readers of /proc, against psutil and the standard library."""

import mmap
import os
import resource
import subprocess
import sys

import numpy as np
import pytest

from heapgraph.system import procfs
from heapgraph.system._process import parse_maps

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
psutil = pytest.importorskip("psutil")


@pytest.fixture
def sleeper(tmp_path):
    """A process whose name would mislead a reader that splits its `stat` at spaces or brackets."""
    (program := tmp_path / "a) Z (b").symlink_to("/bin/sleep")
    with subprocess.Popen(["sleep", "600"], executable=program) as process:
        yield psutil.Process(process.pid)
        process.kill()


def test_another_process_is_read_as_psutil_reads_it(sleeper):
    stat = procfs.read_stat(sleeper.pid)
    assert (stat.name, stat.parent) == ("a) Z (b", os.getpid())
    assert sleeper.pid in procfs.children_of(os.getpid())
    assert procfs.threads_of(sleeper.pid) == {str(thread.id) for thread in sleeper.threads()}
    assert procfs.executable_of(sleeper.pid) == sleeper.exe()
    sleeper.suspend()
    os.waitid(os.P_PID, sleeper.pid, os.WSTOPPED | os.WNOWAIT)
    limits = sleeper.rlimit(resource.RLIMIT_NOFILE)
    assert procfs.descriptors_of(sleeper.pid) == (sleeper.num_fds(), *limits)
    assert procfs.read_sizes(sleeper.pid)["VmSize"] == sleeper.memory_info().vms
    theirs = [each.addr.split("-") for each in sleeper.memory_maps(grouped=False)]
    ours = [(each.start, each.end) for each in procfs.read_mappings(sleeper.pid)]
    assert ours == [(int(start, 16), int(end, 16)) for start, end in theirs]


def test_a_process_that_has_ended_gives_empty_answers(sleeper):
    sleeper.kill()
    os.waitid(os.P_PID, sleeper.pid, os.WEXITED | os.WNOWAIT)
    assert procfs.read_stat(sleeper.pid) is None and procfs.read_mappings(sleeper.pid) == []
    unused = 2**22 + 1
    assert procfs.read_status(unused) == {} and procfs.descriptors_of(unused) is None


@pytest.mark.parametrize("name", ["two  words", "[heap]", os.fsdecode(b"\xff.bin")])
def test_a_mapping_has_its_files_path_and_offset(name, tmp_path):
    (path := tmp_path / name).write_bytes(bytes(3 * mmap.PAGESIZE))
    with open(path, "rb") as stream:
        mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ, offset=mmap.PAGESIZE)
    start = np.frombuffer(mapped, np.uint8).ctypes.data
    (found,) = [each for each in procfs.read_mappings() if each.start == start]
    assert (found.end - start, found.offset) == (2 * mmap.PAGESIZE, mmap.PAGESIZE)
    assert (found.access, found.inode, found.path) == ("r--s", path.stat().st_ino, str(path))


def test_a_nameless_mapping_does_not_run_into_the_next_line():
    text = b"1000-2000 rw-p 00000000 00:00 0\n3000-4000 ---p 00000000 00:00 0 \n5000-6000 r"
    assert [(each.start, each.path) for each in parse_maps(text)] == [(0x1000, ""), (0x3000, "")]
