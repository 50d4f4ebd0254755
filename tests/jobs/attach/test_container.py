"""From the host into a container, which the test makes from namespaces."""

import json
import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from job_support import command, needs_injection, needs_root, saved

import heapgraph
from heapgraph.system.procfs import children_of, read_status

pytestmark = [needs_injection, needs_root, pytest.mark.xdist_group("container")]

SERVICE = {
    "shop/__init__.py": "",
    "shop/sessions.py": """\
class Sessions:
    def __init__(self):
        self.carts = {}

    def open(self, number):
        self.carts[number] = bytearray(b"x" * 2**16)
""",
    "shop/__main__.py": """\
import itertools, os, select, sys
from shop.sessions import Sessions

sessions, is_worker, modules = Sessions(), not os.fork(), set(sys.modules)
if is_worker:
    print("ready", flush=True)
for number in itertools.count():
    if select.select([0], [], [], 0.01)[0]:
        break
    if is_worker:
        sessions.open(number)
assert set(sys.modules) == modules and (is_worker or not os.wait()[1])
""",
    "shop-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: shop\nVersion: 1\n",
    "shop-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "shop-1.dist-info/RECORD": "",
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """The pids, on the host, of a service and of its worker, which leaks."""
    folder = tmp_path_factory.mktemp("container")
    with zipfile.ZipFile(wheel := folder / "shop-1-py3-none-any.whl", "w") as archive:
        for name, text in SERVICE.items():
            archive.writestr(name, text)
    venv.create(folder / "srv", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "srv/bin/python", "install", "-q"]
    subprocess.run([*pip, "--no-index", wheel], check=True, capture_output=True)
    namespaces = [
        "unshare",
        "--mount",
        "--pid",
        "--net",
        "--ipc",
        "--uts",
        "--cgroup",
        "--kill-child",
    ]
    script = ["sh", Path(__file__).with_name("programs") / "container.sh", folder, sys.base_prefix]
    with subprocess.Popen(
        [*namespaces, *script, "/srv/bin/python", "-m", "shop"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={"PATH": "/usr/bin:/usr/sbin"},
        text=True,
    ) as process:
        try:
            assert (line := process.stdout.readline()) == "ready\n", line
            (pid,) = children_of(process.pid)
            assert read_status(pid)["NSpid"].endswith("\t1")
            for kind in ("mnt", "pid", "user"):
                assert not os.path.samefile(f"/proc/{pid}/ns/{kind}", f"/proc/self/ns/{kind}")
            yield pid, *children_of(pid)
            assert (process.communicate("\n", timeout=60)[0], process.returncode) == ("", 0)
        finally:
            process.kill()


def test_the_files_arrive_outside_with_the_hosts_pids(service, tmp_path):
    result = command(tmp_path, "attach", "--children", service[0], "--timeout", "2m")
    assert sorted(result.stdout.split()) == list(map(str, saved(tmp_path))), result.stderr
    main, worker = map(heapgraph.load, result.stdout.split())
    assert (main.to_dict()["pid"], worker.to_dict()["pid"]) == service
    assert worker.to_dict()["parent"] == service[0]
    assert [child.pid for child in main.host.children] == [service[1]]
    assert {path.stat().st_uid for path in saved(tmp_path)} == {0}


@pytest.mark.slow
def test_one_command_from_outside_gives_the_line(service, tmp_path):
    result = command(tmp_path, "diagnose", "--pid", service[0], "--for", "15s", "--json")
    (problem,) = json.loads(result.stdout)["problems"]
    line = "shop/sessions.py:6 in open (shop 1)"
    assert (problem["pid"], problem["lines"][0]) == (service[1], line), problem
    assert problem["source"][line] == 'self.carts[number] = bytearray(b"x" * 2**16)'
