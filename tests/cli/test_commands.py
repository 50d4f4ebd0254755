"""The commands that read files."""

import json
import os
import pickle
import pty
import re
import shlex
import shutil
import subprocess
import sys
from argparse import ArgumentTypeError
from pathlib import Path

import pytest
from json_reference import documented
from support import TESTS, needs_torch, run_program, run_python

import heapgraph
from heapgraph.cli import values
from heapgraph.cli.main import main

MIB = 2**20
COMMAND = [sys.executable, "-m", "heapgraph"]
MARKUP = "[bold]secret[/red]\x1b[31m"
pytestmark = pytest.mark.xdist_group("commands")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved")
    (directory / "ranks").mkdir()
    run_program(TESTS / "cli" / "programs" / "save_snapshots.py", MARKUP, cwd=directory)
    return directory


@pytest.fixture
def cli(saved, capsys, monkeypatch):
    monkeypatch.chdir(saved)

    def call(*arguments, status=0):
        returned = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert returned == status, out + err
        if status == 2:
            assert not out and err.startswith("heapgraph: ") and err.count("\n") == 1
            return err
        return documented(out) if "--json" in arguments else out

    return call


def ids_in(text):
    return dict(re.findall(r"(?m)^ +(\d+) +\+?[\d.]+ \w+ +cpu +(\S+)", text))


def test_every_id_of_a_summary_leads_to_its_holder(cli):
    rows = ids_in(cli("summary", "old.heapgraph"))
    assert list(rows.values())[1:3] == ["__main__.large.data", "__main__.small.data"]
    for id, expression in rows.items():
        answer = cli("retainers", "old.heapgraph", id, "--json")
        assert expression in [path["expression"] for path in answer["paths"]]


def test_count_limits_the_rows_and_the_rest_adds_up(cli):
    text = cli("summary", "new.heapgraph", "-n", 1)
    assert list(ids_in(text).values()) == ["__main__.history[*]"]
    assert re.search(r"10\.0 MiB +in \d+ more holders", text)
    assert len(cli("summary", "new.heapgraph", "-n", 2, "--json")["holders"]) == 2


def test_retainers_defaults_to_the_largest_storage(cli):
    snapshot = heapgraph.load("old.heapgraph")
    assert cli("retainers", "old.heapgraph") == f"{snapshot.retainers(snapshot.storages()[0])}\n"


def test_a_type_name_picks_the_instance_with_most_memory(cli):
    answer = cli("retainers", "old.heapgraph", "--json", "Batch")
    assert [path["expression"] for path in answer["paths"]] == ["__main__.large"]
    assert answer["match_count"] == 2
    other = answer["others"][0]["id"]
    assert f"{other}  Batch" in cli("retainers", "old.heapgraph", "Batch")
    assert ".small" in cli("retainers", "old.heapgraph", other)


def test_cycles_give_ids(cli):
    assert cli("cycles", "old.heapgraph") == "No unreachable cycle holds a tensor.\n"
    text = cli("cycles", "new.heapgraph", "--all", "-n", 1)
    id = re.search(r"holds 2\.0 MiB on cpu \(id (\d+)\)", text)[1]
    assert cli("retainers", "new.heapgraph", id, "--json")["verdict"] == "garbage"


def test_diff_is_a_gate(cli):
    files = ("old.heapgraph", "new.heapgraph")
    assert "__main__.history[*]" in ids_in(cli("diff", *files)).values()
    assert not cli("diff", *files, "--fail-above", "7 MiB", "--json", "--device", "cpu")["failed"]
    assert not cli("diff", *files, "--fail-above", "7.1 MiB", "--json")["failed"]
    failed = cli("diff", *files, "--fail-above", "7MB", "--json", "--device", "cpu", status=1)
    assert failed["failed"] and failed["growth_bytes"] == 7 * MIB
    assert [list(holder["retained_bytes"]) for holder in failed["grown"]] == [["cpu"], ["cpu"]]
    cli("diff", *files[::-1], "--fail-above", "0")


def test_a_directory_points_out_the_outlier(cli):
    text = cli("summary", "ranks")
    assert "rank 1 holds 8.0 MiB more in __main__.stragglers[*].data" in text
    assert text.count(" more in ") == 1
    processes = cli("summary", "ranks", "--json")["processes"]
    for process, row in zip(processes, text.splitlines()[1:4], strict=True):
        assert process["resident"] == heapgraph.load(process["file"]).host.resident
        assert f"{process['resident'] / MIB:.1f} MiB resident" in row
    assert ".stragglers" in cli(*shlex.split(text.rpartition("Next: heapgraph ")[2]))
    assert cli("summary", "ranks", "--json")["holders"][0]["bytes"] == [0, 8 * MIB, 0]


def test_a_directory_gives_the_newest_file_and_survives_a_bad_one(cli, tmp_path):
    shutil.copy("new.heapgraph", tmp_path / "a.heapgraph")
    shutil.copy("old.heapgraph", tmp_path / "b.heapgraph")
    (tmp_path / "c.heapgraph").write_bytes(b"")
    assert cli("summary", tmp_path).startswith("a.heapgraph: pid ")
    assert "c.heapgraph" in cli("summary", tmp_path, "--json")["skipped"][0]


def test_export_for_sharing(cli, tmp_path):
    out = tmp_path / "shared.heapgraph"
    cli("export", "old.heapgraph", "-o", out, "--redact")
    assert b"secret" in Path("old.heapgraph").read_bytes() and b"secret" not in out.read_bytes()
    cli("export", "old.heapgraph", "-o", out, "--compress")
    assert out.stat().st_size < os.path.getsize("old.heapgraph") / 2
    assert cli("retainers", out) == cli("retainers", "old.heapgraph")


def test_export_to_other_tools(cli, tmp_path):
    cli("export", "old.heapgraph", "Batch", "-o", tmp_path / "a.dot")
    assert re.match(r"(?s)digraph.*large", (tmp_path / "a.dot").read_text())
    cli("export", "old.heapgraph", "-o", tmp_path / "a.heapsnapshot")
    assert "Batch" in json.loads((tmp_path / "a.heapsnapshot").read_text())["strings"]


def test_report(cli, tmp_path):
    page = tmp_path / "a.html"
    cli("report", "new.heapgraph", "--earlier", "old.heapgraph", "-o", page, "--redact")
    assert "__main__.history" in page.read_text() and "secret" not in page.read_text()


def test_an_input_is_never_overwritten(cli, tmp_path):
    before = Path("old.heapgraph").read_bytes()
    (tmp_path / "link.html").symlink_to(Path("old.heapgraph").resolve())
    assert "input" in cli("export", "old.heapgraph", "-o", "./old.heapgraph", "--redact", status=2)
    assert "input" in cli("report", "old.heapgraph", "-o", tmp_path / "link.html", status=2)
    assert Path("old.heapgraph").read_bytes() == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("summary nowhere", "nowhere does not exist"),
        ("cycles ranks", "is a directory"),
        ("retainers old.heapgraph 99999999999999999999", "no node with id"),
        ("retainers old.heapgraph Batsch", "did you mean Batch?"),
        ("summary old.heapgraph --device cuda", "nothing on device 'cuda', only on cpu"),
        ("summary ranks --device gpu", "nothing on device 'gpu'"),
        ("summary old.heapgraph -n 0", "'0' is not a whole number"),
        ("summary old.heapgraph --jsn", "unrecognized: --jsn"),
        ("diff old.heapgraph new.heapgraph --fail-above lots", "'lots' is not a size"),
        ("export old.heapgraph -o a.png", "must end in one of"),
        ("export old.heapgraph -o nowhere/a.dot", "directory does not exist"),
        ("export old.heapgraph -o a.dot --compress", "--compress applies only"),
        ("report old.heapgraph -o new.heapgraph", "must end in .html"),
        ("run nowhere.py", "cannot run nowhere.py: No such file"),
        ("run --keep 3 a.py", "--interval"),
        ("run --signal KILL a.py", "cannot be caught"),
        ("sumary", "invalid choice"),
    ],
)
def test_bad_input_gets_one_line(cli, command, cause):
    assert cause in cli(*command.split(), status=2)


def test_a_pickle_is_named_and_not_loaded(cli, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "loaded"),)

    (tmp_path / "memory.pickle").write_bytes(pickle.dumps(Marker()))
    assert "torch's memory snapshot" in cli("summary", tmp_path / "memory.pickle", status=2)
    assert "has no .heapgraph file" in cli("summary", tmp_path, status=2)
    assert not (tmp_path / "loaded").exists()


def test_sizes_and_times():
    typed = ["10MB", "10 MiB", "1.5g", "2k", "7", "7 B", ".5kb"]
    assert list(map(values.size, typed)) == [10**7, 10 * MIB, 3 * 2**29, 2048, 7, 7, 500]
    assert list(map(values.seconds, ["30", "5m", "1.5h", "500ms"])) == [30, 300, 5400, 0.5]
    for bad in ("", "-1", "nan", "1e9", "MB", "1 parsec"):
        for read in (values.size, values.seconds):
            with pytest.raises(ArgumentTypeError):
                read(bad)


def test_a_closed_pipe_gets_one_line(saved):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "summary", saved / "old.heapgraph"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, timeout=120)
    os.close(writer)
    assert result.stderr == "heapgraph: the output was closed before all of it was written\n"
    assert result.returncode == 2


def test_a_terminal_gets_the_same_text_in_colour(cli, monkeypatch):
    plain = cli("retainers", "old.heapgraph")
    assert repr(MARKUP) in plain and "\x1b" not in plain
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    subprocess.run([*COMMAND, "retainers", "old.heapgraph"], stdout=theirs, check=True, timeout=120)
    os.write(theirs, b"\0")
    with open(ours, "rb", buffering=0) as terminal:
        shown = b"".join(iter(lambda: terminal.read(1), b"\0")).decode().replace("\r\n", "\n")
    os.close(theirs)
    assert "\x1b[1;31m<- drop this" in shown
    assert re.sub(r"\x1b\[[\d;]*m", "", shown) == plain


def test_reading_needs_no_torch_and_the_demo_says_that_it_does(saved):
    source = """
        import sys
        sys.modules["torch"] = None
        from heapgraph.cli.main import main
        assert (main(["summary", "ranks"]), main(["demo"])) == (0, 2)
    """
    assert run_python(source, cwd=saved).stderr.endswith("needs torch: pip install torch\n")


@needs_torch
@pytest.mark.slow
def test_the_demo_finds_its_leak(tmp_path):
    text = subprocess.check_output([*COMMAND, "demo"], cwd=tmp_path, text=True, timeout=300)
    verdict, path = text.split("$ heapgraph retainers ")
    assert "$ heapgraph diagnose train.py\n" in verdict
    assert "\nheapgraph: 1 leak, from " in verdict, verdict
    ((line, source),) = re.findall(r"train\.py:(\d+) in step\n +(.*)\n.*loss\.detach\(\)", verdict)
    script = Path(heapgraph.__file__).with_name("cli") / "train_demo.py"
    assert script.read_text().splitlines()[int(line) - 1].strip() == source
    assert source == "self.val_losses.append(self.loss())"
    assert f"<- drop these; stored at train.py:{line} in step" in path
    assert not list(tmp_path.iterdir())
