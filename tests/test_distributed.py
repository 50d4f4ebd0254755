"""Many ranks."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
from support import TESTS, needs_torch, outputs_shown_in, run_python

import heapgraph
from heapgraph.analysis.overview.comparison import compare
from heapgraph.cli.main import main
from heapgraph.results.comparison import Digest, HolderDigest

MIB = 2**20


@pytest.mark.long
@needs_torch
@pytest.mark.slow
def test_two_ranks_under_torchrun(tmp_path):
    shutil.copy(TESTS / "programs" / "two_ranks.py", tmp_path / "job.py")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    job = ["-m", "heapgraph", "run", "-o", "run", "job.py"]
    result = subprocess.run(
        [sys.executable, *torchrun, f"--master-port={port}", *job],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert result.returncode == 0, result.stderr
    text, failed = json.loads(result.stdout.splitlines()[-1])
    outlier = "rank 1 holds 80.0 MiB more in __main__.STRAGGLERS[*]"
    assert [shown in text + "\n" for shown in outputs_shown_in("jobs.md")] == [True]
    assert outlier in text and text.count(" more in ") == 1

    assert [bool(process["file"]) for process in failed["processes"]] == [True, False]
    assert "Not a directory" in failed["processes"][1]["error"]
    assert [(o["rank"], o["excess_bytes"]) for o in failed["outliers"]] == [(1, 80 * MIB)]

    for directory in (tmp_path / "all", tmp_path / "run"):
        files = sorted(directory.iterdir())
        assert [path.name[:6] for path in files] == ["rank0-", "rank1-"]
        assert [heapgraph.load(path).to_dict()["rank"] for path in files] == [0, 1]
        command = [sys.executable, "-m", "heapgraph", "summary", directory]
        assert outlier in subprocess.check_output(command, text=True, timeout=120)


def test_without_a_process_group_there_is_one_rank(tmp_path):
    source = """
        import numpy, heapgraph
        kept = numpy.ones(2**20)
        print(heapgraph.distributed.snapshot_all("."))
    """
    text = run_python(source, cwd=tmp_path).stdout
    (path,) = tmp_path.iterdir()
    assert text.startswith("1 rank\n") and str(path) in text and "__main__.kept" in text


def rank(number, ceiling=0, **mib):
    holders = {name: HolderDigest(name, "", size * MIB, 0) for name, size in mib.items()}
    return Digest(number, 100, None, None, {"cpu": sum(mib.values()) * MIB}, holders, ceiling * MIB)


def outliers(*digests):
    found = compare(digests).to_dict()["outliers"]
    return [(o["rank"], o["expression"], o["excess_bytes"] // MIB) for o in found]


def test_outliers_stand_well_above_the_median():
    ranks = [rank(0, model=100), rank(1, model=105), rank(2, model=100, log=3), rank(3, model=140)]
    assert outliers(*ranks) == [(3, "model", 40), (2, "log", 3)]


@needs_torch
def test_a_rank_that_is_caught_inside_forward_has_neither_grown_nor_stands_out(tmp_path, capsys):
    source = """
        import os, torch, heapgraph

        def save(rank, number):
            os.environ["RANK"] = str(rank)
            heapgraph.snapshot(native=False).save(f"{rank}-{number}.heapgraph")

        class Model(torch.nn.Module):
            def forward(self):
                hidden = torch.ones(2**22)
                save(0, 1)

        if os.fork():
            save(0, 0)
            Model()()
            os.wait()
        else:
            save(1, 0)
            kept = torch.ones(2**20)
            save(1, 1)
    """
    run_python(source, cwd=tmp_path)
    assert main(["summary", str(tmp_path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["holders"][0]["expression"].startswith("hidden in Model.forward")
    assert [each["expression"] for each in found["outliers"]] == ["__main__.kept"]
    assert [each["growth"] and each["growth"]["bytes"] for each in found["processes"]] == [
        None,
        4 * MIB,
    ]


def test_a_holder_that_a_digest_left_out_is_not_taken_for_empty():
    ranks = [rank(0, ceiling=9, model=50), rank(1, model=50, cache=9, log=30)]
    assert outliers(*ranks) == [(1, "log", 21)]
    assert compare(ranks).to_dict()["holders"][1]["bytes"] == [None, 30 * MIB]


def test_many_ranks_fit_a_screen_and_a_failed_one_is_shown():
    ranks = [rank(number, model=10) for number in range(511)] + [Digest(511, 1, error="no room")]
    text = str(compare(ranks))
    assert len(text.splitlines()) < 25 and "failed: no room" in text
    assert compare(ranks).to_dict()["holders"][0]["bytes"][-2:] == [10 * MIB, None]
