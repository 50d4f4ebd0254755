"""`heapgraph run --children` and `--stacks`, and the commands on the directory."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from job_support import command, python, reasons, saved, write
from support import needs_torch

import heapgraph
from heapgraph.capture import ranks
from heapgraph.graph.file import read_facts

PROGRAMS = Path(__file__).with_name("programs")
FOLDER = "heapgraph-snapshots"


def follow(directory, output):
    return command(directory, *shlex.split(output.rpartition("Next: heapgraph ")[2])).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["spawn", *(pytest.param(m, marks=pytest.mark.long) for m in ("fork", "forkserver"))]
)
def test_the_worker_that_leaks_is_named_and_brief_ones_leave_nothing(tmp_path, method):
    program = PROGRAMS / "leaking_worker.py", method, 6
    result = command(tmp_path, "run", "--children", "--interval", "0.3", "--keep", "3", *program)
    assert result.stdout == "[0, 0, 0]\n" and "could not" not in result.stderr, result.stderr
    names = {read_facts(path).name for path in saved(tmp_path)}
    assert names - {"python"} == {"leaking_worker.py", "w0", "w1"}  # the fork server is "python"
    summary = command(tmp_path, "summary", FOLDER).stdout
    assert re.search(r"\n  leaking_worker.py, pid \d+ .*\n(.*\n)? {4,}w0, pid", summary), summary
    assert re.search(r"Grew\n  \+.* w1, pid \d+  seen\[\*\] in work .*\n\n", summary), summary
    assert "stored at leaking_worker.py:19 in work" in follow(tmp_path, summary)
    found = heapgraph.timeline(tmp_path / FOLDER).to_dict()
    assert (
        found["name"] == "w1" and found["digests"] >= 1 and "seen[*]" in found["growing"][0]["name"]
    )


@needs_torch
@pytest.mark.slow
@pytest.mark.long
def test_a_leak_in_one_dataloader_worker(tmp_path):
    command(tmp_path, "run", "--children", "--interval", "1", PROGRAMS / "leaking_loader.py")
    summary = command(tmp_path, "summary", FOLDER).stdout
    assert re.search(r"Grew\n  \+.*steadily  DataLoader worker 1, pid \d+ .*decoded\[\*\]", summary)
    assert "stored at leaking_loader.py:20" in follow(tmp_path, summary)


@needs_torch
@pytest.mark.slow
@pytest.mark.long
def test_each_of_torchruns_ranks_saves_at_its_end(tmp_path):
    write(
        tmp_path / "job.py", "import os, numpy\nkept = numpy.ones(2**20 * int(os.environ['RANK']))"
    )
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 3"
    command(tmp_path, "run", "--children", "--keep", "1", *torchrun.split(), "job.py")
    found = json.loads(command(tmp_path, "summary", FOLDER, "--json").stdout)
    launcher, *ranks = found["processes"]
    assert [(each["rank"], each["parent"]) for each in ranks] == [
        (n, launcher["pid"]) for n in range(3)
    ]
    assert (found["outliers"][0]["rank"], found["outliers"][0]["expression"]) == (
        2,
        "__main__.kept",
    )


def test_other_programs_run_as_they_would_and_their_own_sitecustomize_too(tmp_path):
    write(tmp_path / "site/sitecustomize.py", "MARK = 'mine'")
    write(tmp_path / "broken/resource.py", "raise RuntimeError('not here')")
    source = """
        import os, subprocess, sys
        show = "import sys, sitecustomize; print(sitecustomize.MARK, sys.path[:3], sys.argv)"
        subprocess.run([sys.executable, "-c", show])
        path = os.environ["PYTHONPATH"] + os.pathsep + "broken"
        subprocess.run([sys.executable, "-c", show], env=os.environ | {"PYTHONPATH": path})
        subprocess.run([sys.executable, "-c", "1 / 0"], stderr=sys.stdout)
    """
    write(tmp_path / "job.py", source)
    plain = python(tmp_path, "job.py", env={"PYTHONPATH": "site"})
    ours = command(tmp_path, "run", "--children", "job.py", env={"PYTHONPATH": "site"})
    assert ours.stdout == plain.stdout and plain.stdout.count("mine") == 2
    assert reasons(tmp_path) == ["exit"]
    log = (tmp_path / FOLDER / "uncovered.log").read_text()
    assert log.endswith(f"{sys.executable} RuntimeError('not here')\n") and log.count("\n") == 1


@pytest.mark.slow
def test_workers_that_come_and_go_do_not_fill_the_directory(tmp_path):
    source = """
        import glob, multiprocessing, os, time
        def work():
            while not glob.glob(f"*/*-{os.getpid()}-*.heapgraph"): time.sleep(0.01)
        for epoch in range(4):
            worker = multiprocessing.get_context("fork").Process(target=work, name=str(epoch))
            worker.start(), worker.join()
    """
    write(tmp_path / "job.py", source)
    command(tmp_path, "run", "--children", "--interval", "0.3", "--keep", "1", "job.py")
    assert {read_facts(path).name for path in saved(tmp_path)} == {"job.py", "2", "3"}
    assert len(list((tmp_path / FOLDER).glob("*.gz"))) <= 3


@pytest.mark.slow
def test_the_baseline_follows_the_imports_and_the_exit_does_not_hide_the_leak(tmp_path):
    write(tmp_path / "slow.py", "import time\ntime.sleep(1)\nIS_IMPORTED = [1]")
    source = """
        import glob, numpy as np, time, slow
        def main():
            history = []
            while len(glob.glob("*/*.heapgraph")) < 3:
                history.append(np.ones(2**17, np.uint8)), time.sleep(0.01)
        main()
    """
    write(tmp_path / "job.py", source)
    command(tmp_path, "run", "--interval", "0.1", "job.py")
    first, *_, last, at_exit = saved(tmp_path)
    assert heapgraph.load(first).at("slow.IS_IMPORTED") and "exit" in at_exit.name
    for name in ("summary", "diff"):
        result = command(tmp_path, name, FOLDER)
        assert "history[*] in main" in result.stdout and last.name in result.stderr


@needs_torch
@pytest.mark.slow
def test_stacks_are_recorded_without_a_change_to_the_script(tmp_path):
    source = """
        import importlib.util, sys
        assert importlib.util.find_spec("torch") and "torch" not in sys.modules
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(4, 2**16))
        def step(): return model(torch.ones(64, 4)).detach()
        kept = step()
    """
    write(tmp_path / "job.py", source)
    assert command(tmp_path, "run", "--stacks", "job.py").returncode == 0
    snapshot = heapgraph.load(saved(tmp_path)[0])
    answer = snapshot.retainers(snapshot.storages()[0]).to_dict()
    assert any("job.py:6 in step" in frame for frame in answer["target"]["allocation_stack"])
    assert answer["made_by"]["module"].endswith("0") and not answer["made_by"]["inferred"]


@pytest.mark.slow
@pytest.mark.long
def test_the_recipes_for_ray(tmp_path):
    pytest.importorskip("ray")
    env = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }  # loopback only
    result = command(
        tmp_path, "run", "--children", "--interval", "5", PROGRAMS / "ray_actor.py", env=env
    )
    assert result.returncode == 0, result.stderr
    change = command(tmp_path, "diff", "old.heapgraph", "new.heapgraph").stdout
    assert re.search(r"\+10\.0 MiB  cpu .*scores\[\*\]", change), change
    summary = command(tmp_path, "summary", FOLDER).stdout
    assert re.search(r"Grew\n  \+.* ray::Ranker.*scores\[\*\]", summary), summary


def test_workers_that_only_inherit_memory_do_not_pass_above(tmp_path):
    source = """
        import glob, multiprocessing, os, time
        def work(nbytes):
            own = b"1" * nbytes
            time.sleep(0.2)
            while nbytes and not glob.glob(f"*/*-{os.getpid()}-*.heapgraph"): time.sleep(0.01)
        data = b"1" * 2**27
        for epoch, nbytes in enumerate([0, 2**25, 2**25, 2**25, 0]):
            fork = multiprocessing.get_context("fork")
            worker = fork.Process(target=work, args=(nbytes,), name=str(epoch))
            worker.start(), worker.join()
    """
    write(tmp_path / "job.py", source)
    command(tmp_path, "run", "--children", "--above", "100MB", "--keep", "1", "job.py")
    found = {read_facts(path).name for path in saved(tmp_path) if "above" in path.name}
    assert found == {"job.py", "2", "3"}  # the latest, and the one ended worker that it kept


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ("", -1),
        ("RANK=5 LOCAL_RANK=1 NODE_RANK=1 SLURM_PROCID=1", 5),
        ("LOCAL_RANK=1 NODE_RANK=0", 1),
        ("LOCAL_RANK=1 NODE_RANK=2 LOCAL_WORLD_SIZE=4", 9),
        ("LOCAL_RANK=1 NODE_RANK=2", -1),
        ("SLURM_PROCID=6 SLURM_NTASKS=8 LOCAL_RANK=2", 6),
        ("SLURM_PROCID=0 SLURM_NTASKS=1", -1),
        ("OMPI_COMM_WORLD_RANK=3 SLURM_PROCID=0", 3),
        ("PMI_RANK=2", 2),
        ("RANK=first", -1),
    ],
)
def test_each_launchers_variables_give_the_rank(monkeypatch, variables, rank):
    monkeypatch.setattr(os, "environ", dict(each.split("=") for each in variables.split()))
    monkeypatch.setattr(ranks, "LAUNCHERS", ())  # which other tests may have imported
    assert ranks.rank_number() == rank


@pytest.mark.parametrize("variable", ["SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"])
def test_a_schedulers_ranks_save_at_their_end_and_their_helpers_do_not(tmp_path, variable):
    source = f"""
        import os, subprocess, sys
        if sys.argv[1:] == []:
            for rank in "01":
                env = os.environ | {{"{variable}": rank}}
                subprocess.run([sys.executable, __file__, "rank"], env=env)
        elif sys.argv[1:] == ["rank"]:
            subprocess.run([sys.executable, __file__, "helper"])
    """
    write(tmp_path / "job.py", source)
    command(tmp_path, "run", "--children", "--keep", "1", "job.py")
    assert sorted(read_facts(path).rank for path in saved(tmp_path)) == [-1, 0, 1]


@needs_torch
@pytest.mark.slow
@pytest.mark.long
def test_each_of_lightnings_ranks_saves_at_its_end(tmp_path):
    pytest.importorskip("lightning")
    program = PROGRAMS / "lightning_job.py", "distributed"
    result = command(tmp_path, "run", "--children", *program, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert [path.name[:5] for path in saved(tmp_path)] == ["rank0", "rank1"], result.stderr
