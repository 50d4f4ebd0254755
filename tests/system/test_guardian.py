"""The process that kills a program whose command has been killed."""

import signal
import subprocess
import sys

import pytest
from job_support import wait_until

from heapgraph.system import guardian
from heapgraph.system.remote import is_alive

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def test_workers_are_killed_although_their_parent_dies_as_it_is_stopped(monkeypatch):
    send = guardian.send

    def send_and_hang_up(pid, number):
        if (pid, number) == (parent.pid, signal.SIGSTOP):
            parent.kill()
            parent.wait()
        else:
            send(pid, number)

    monkeypatch.setattr(guardian, "send", send_and_hang_up)
    with subprocess.Popen("sleep 60 & echo $!; wait", shell=True, stdout=subprocess.PIPE) as parent:
        worker = int(parent.stdout.readline())
        guardian.kill_with_descendants(parent.pid)
    wait_until(lambda: not is_alive(worker), 10)
