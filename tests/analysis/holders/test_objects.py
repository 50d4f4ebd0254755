"""The holders of Python objects."""

import json
import re
import subprocess
import sys

import pytest
from support import run_python

SERVICE = """
    import array, functools, io, logging, os, sys, tracemalloc, types, heapgraph, numpy
    log = logging.getLogger("service")
    audit = types.SimpleNamespace(text="a" * 5000, by_id={}, sizes=array.array("d"))
    audit.body, audit.stream, audit.page, audit.ones = bytearray(), io.BytesIO(), io.StringIO(), []
    length = functools.cache(len)
    heapgraph.snapshot().save("old")
    tracemalloc.start()
    for number in range(200):
        audit.by_id[number] = {"text": os.urandom(20_000).hex()}
        length(audit.by_id[number]["text"])
        audit.text += "b" * 20_000
        audit.sizes.extend([0.0] * 2000)
        audit.body += bytes(10_000)
        audit.stream.write(bytes(7000))
        audit.page.write(str(number).zfill(6000))
        audit.ones += [1] * 600
        logging.getLogger(f"request.{number}")
    print(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    heapgraph.snapshot().save("new")
"""
pytestmark = pytest.mark.xdist_group("service")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """The folder of its two snapshots, and the bytes that tracemalloc saw it gain."""
    folder = tmp_path_factory.mktemp("service")
    return folder, int(run_python(SERVICE, cwd=folder).stdout)


def command(service, *arguments):
    words = [sys.executable, "-m", "heapgraph", *arguments]
    return subprocess.run(words, cwd=service[0], capture_output=True, text=True)


def test_the_rows_add_up_and_the_overview_has_those_that_matter(service):
    import heapgraph

    snapshot = heapgraph.load(service[0] / "new")
    rows, text = snapshot.holders("python"), str(snapshot)
    assert sum(row.retained_bytes["python"] for row in rows) == snapshot.to_dict()["object_bytes"]
    assert re.search(r"7\.\d MiB  python  __main__\.(audit\.by_id|length).*shared with", text), text
    assert re.search(r"3\.8 MiB  python  __main__\.audit\.text  \(str\)", text), text
    assert "numpy" not in text and all("python" not in h.retained_bytes for h in snapshot.holders())
    answer = snapshot.retainers(rows[0])
    assert len(answer.cut) >= 200 and answer.freed_bytes["python"] >= 200 * 40_000, answer


def test_a_diff_has_what_grew_in_place_and_charges_a_registry(service):
    result = command(service, "diff", "old", "new", "--device", "python", "--json")
    change = json.loads(result.stdout)
    rows = {row["path"]["expression"]: row for row in change["grown"]}
    for name in ("text", "sizes", "body", "stream", "page", "ones"):
        own = [row for place, row in rows.items() if place.startswith(f"__main__.audit.{name}")]
        assert sum(row["retained_bytes"]["python"] for row in own) > 900_000
    assert not [place for place in rows if place.startswith("<native")]
    assert change["grown"][0]["shared_bytes"]["python"] >= 195 * 40_000  # some may reuse addresses
    assert rows["logging.Logger.manager.loggerDict[*]"]["count"] >= 200
    assert change["bytes_by_device"]["python"] == pytest.approx(service[1], rel=0.03)


def test_the_gate_counts_objects(service):
    gate = ("diff", "old", "new", "--fail-above", "5MB")
    assert command(service, *gate).returncode == 1
    assert command(service, *gate, "--device", "python").returncode == 1


def test_the_command_line_takes_a_path_and_the_device(service):
    text = command(service, "retainers", "new", "__main__.audit.by_id[*]").stdout
    assert "Dropping these 200 entries frees" in text and "stored at <string>:10 in" in text, text
    assert "audit.text" in command(service, "summary", "new", "--device", "python").stdout
    wrong = command(service, "retainers", "new", "__main__.audit.txt")
    assert wrong.returncode == 2 and 'has no ".txt"' in wrong.stderr
