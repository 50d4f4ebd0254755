"""The verdict on saved snapshots, and that the other commands agree with it."""

import json
import re
import shlex
import shutil
from dataclasses import replace

import pytest
from json_reference import documented
from support import TESTS, needs_torch, run_program, run_python

import heapgraph
from heapgraph.cli.main import main
from heapgraph.graph import file
from heapgraph.results.base import details_of

PROGRAM = TESTS / "diagnoses/programs/jobs.py"
LINES = {
    match[1]: f"jobs.py:{number}"
    for number, line in enumerate(PROGRAM.read_text().splitlines(), 1)
    if (match := re.search(r"# the line of (\w+)$", line))
}
HEALTHY = ("warm_up", "working_memory", "filling_deque", "filling_cache", "log_of_numbers")
HEALTHY += ("small_after_large", "filling_with_booleans", "threads_at_start")
MIB = 2**20
pytestmark = pytest.mark.xdist_group("diagnoses")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """A folder with the program, and a directory of six snapshots for each of its jobs."""
    folder = tmp_path_factory.mktemp("jobs")
    shutil.copy(PROGRAM, folder)
    run_program("jobs.py", cwd=folder)
    return folder


def output(capsys, *arguments):
    status = main(list(map(str, arguments)))
    return status, capsys.readouterr().out


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_gets_a_few_plain_lines_from_every_command(name, jobs, capsys):
    status, text = output(capsys, "diagnose", jobs / name)
    assert status == 0 and text.startswith("heapgraph: healthy") and text.count("\n") <= 3
    assert not re.search("drop|heapgraph [a-z]", text)
    assert output(capsys, "diff", jobs / name, "--fail-above", "1MB")[0] == 0
    for command in ("summary", "timeline"):
        text = output(capsys, command, jobs / name)[1]
        assert "heapgraph: healthy" in text and "Next:" not in text


@pytest.mark.parametrize("name", LINES)
def test_a_mistake_is_one_problem_with_its_line_first(name, jobs):
    diagnosis = heapgraph.diagnose(jobs / name)
    (problem,) = diagnosis.problems
    assert diagnosis.verdict == "problems" and problem.lines[0].startswith(f"{LINES[name]} in ")
    assert problem.kind == ("garbage" if name == "cycles" else "leak") and problem.advice
    assert f"# the line of {name}" in str(diagnosis)
    assert len(json.dumps(diagnosis.to_dict(), indent=2)) < 10_000


def test_the_figures_of_a_leak_are_true_and_its_rows_are_one_problem(jobs):
    diagnosis = heapgraph.diagnose(jobs / "trials")
    (problem,) = diagnosis.problems
    times = heapgraph.timeline(jobs / "trials").to_dict()["times"]
    assert (problem.device, problem.nbytes, problem.bytes_per_call) == ("cpu", 6 * 3 * MIB, None)
    assert problem.bytes_per_second == pytest.approx(12 * MIB / (times[-1] - times[1]), rel=0.5)
    assert problem.retention.freed_bytes["cpu"] >= problem.holder.retained_bytes["cpu"]
    assert "6 Net are alive" in str(problem)


def test_the_other_commands_lead_to_the_same_problem(jobs, capsys):
    status, text = output(capsys, "diagnose", jobs / "responses")
    wanted = text.rpartition("The whole path: ")[2].strip()
    assert status == 1 and LINES["responses"] in output(capsys, *shlex.split(wanted)[1:])[1]
    for command in ("summary", "timeline", "diff"):
        assert output(capsys, command, jobs / "responses")[1].endswith(f"Next: {wanted}\n")
        content = documented(output(capsys, command, jobs / "responses", "--json")[1])
        assert content["verdict"] == "problems"


def test_the_gate_counts_objects_and_starts_after_warm_up(jobs, capsys):
    _, text = output(capsys, "diff", jobs / "responses", "--json")
    assert json.loads(text)["growth_bytes"] == pytest.approx(4 * 2 * MIB, rel=0.01)
    *_, old, new = sorted((jobs / "responses").iterdir())
    assert output(capsys, "diff", old, new, "--fail-above", "1MiB")[0] == 1
    assert output(capsys, "diff", old, new, "--fail-above", "1MiB", "--device", "cpu")[0] == 0


def test_a_bounded_container_is_a_problem_only_if_it_will_not_fit(jobs, tmp_path):
    (note,) = heapgraph.diagnose(jobs / "filling_deque").notes
    assert "6 of at most 777 entries" in note and "about 777." in note
    for path in (jobs / "filling_deque").iterdir():
        graph = file.load(path)
        facts = replace(graph.facts, host=graph.facts.host | {"limit": 500 * MIB})
        file.save(replace(graph, facts=facts), tmp_path / path.name)
    (problem,) = heapgraph.diagnose(tmp_path).problems
    assert "at most 777 entries" in str(problem) and "limit of 500.0 MiB" in str(problem)


@pytest.mark.parametrize(
    ("name", "contents"),
    [("one_value", "(key) keeps 360,000 x int"), ("small_integers", "has 1,200,000 entries")],
)
def test_a_table_is_described_by_what_there_is_more_of(name, contents, jobs):
    (problem,) = heapgraph.diagnose(jobs / name).problems
    assert contents in str(problem) and problem.advice.startswith("Remove each entry")


@pytest.mark.parametrize(
    ("name", "sentence"),
    [
        ("threads", "It has 2,400 threads in wait_for_ever (jobs.py), and had 1,200 only "),
        ("prefetchers", "It has 15 threads in Prefetcher.fill (jobs.py), and had 6 only "),
        ("pools", "It has 18 threads in _worker (thread.py), and had 9 only "),
    ],
)
def test_threads_that_never_end_are_counted(name, sentence, jobs):
    (problem,) = heapgraph.diagnose(jobs / name).problems
    assert sentence in str(problem) and problem.advice.startswith("Let each thread end")


def test_a_native_leak_beside_a_larger_one_is_not_taken_for_its_padding(jobs):
    arrays, native = heapgraph.diagnose(jobs / "native_beside_arrays").problems
    assert arrays.nbytes == 96 * MIB and native.holder is None
    assert native.nbytes == pytest.approx(15 * MIB, rel=0.1)


@needs_torch
@pytest.mark.slow
def test_many_stored_graphs_are_one_leak_with_what_their_nodes_have_in_malloc(tmp_path):
    source = """
        import heapgraph, torch
        weights, losses = torch.ones(4, 4, requires_grad=True), []
        for number in range(5):
            for _ in range(3000):
                losses.append(torch.stack([x.view(2, 2).permute(1, 0) for x in weights]).sum())
            heapgraph.snapshot_in_background(f"{number}.heapgraph").result()
    """
    run_python(source, cwd=tmp_path, env={})
    first, *_, last = map(heapgraph.load, sorted(tmp_path.iterdir()))
    assert last.diff(first).bytes_by_part["other malloc blocks"] > 8 * MIB
    (problem,) = heapgraph.diagnose(tmp_path).problems
    assert "15,000" in str(problem) and "detach()" in problem.advice


def test_free_space_that_grows_beside_a_leak_is_told_as_part_of_it(jobs):
    (problem,) = heapgraph.diagnose(jobs / "gaps").problems
    assert re.search(r"free space has also gained 1\d\d\.\d MiB", str(problem))


def test_free_space_that_grows_with_a_bounded_container_is_a_problem_only_if_it_will_not_fit(
    jobs, tmp_path
):
    diagnosis = heapgraph.diagnose(jobs / "filling_with_gaps")
    assert diagnosis.verdict == "healthy" and "in the gaps between those" in diagnosis.notes[1]
    for path in (jobs / "filling_with_gaps").iterdir():
        graph = file.load(path)
        facts = replace(graph.facts, host=graph.facts.host | {"limit": 3000 * MIB})
        file.save(replace(graph, facts=facts), tmp_path / path.name)
    (problem,) = heapgraph.diagnose(tmp_path).problems
    assert "in malloc's free space" in str(problem)


def test_a_container_that_its_code_trims_is_undecided_until_it_is_full(jobs, capsys):
    status, text = output(capsys, "diagnose", jobs / "evicting")
    assert status == 3 and "seems to hold it to a length" in text


@pytest.mark.parametrize("count", [1, 2, 3])
def test_too_few_snapshots_are_never_healthy(count, jobs):
    for name in ("warm_up", "responses"):
        diagnosis = heapgraph.diagnose(sorted((jobs / name).iterdir())[-count:])
        assert diagnosis.verdict == "undecided" and "That takes 4" in diagnosis.notes[0]


def test_an_earlier_run_is_left_out_and_a_device_narrows_it(jobs, tmp_path):
    for name in ("responses", "warm_up"):  # in the order in which they ran
        for path in (jobs / name).iterdir():
            graph = file.load(path)
            facts = replace(graph.facts, lineage=graph.facts.lineage[:1])
            file.save(replace(graph, facts=facts), tmp_path / f"{name}{path.name}")
    diagnosis = heapgraph.diagnose(tmp_path)
    assert diagnosis.verdict == "healthy" and "earlier run" in diagnosis.notes[-1]
    assert heapgraph.diagnose(jobs / "responses", device="cpu").verdict == "healthy"


def test_source_text_is_shown_only_while_the_file_is_unchanged(jobs, tmp_path):
    graph = file.load(max((jobs / "cycles").iterdir()))
    assert str(jobs) in graph.facts.folders and b"# the line" not in bytes(graph.text)
    for path in (jobs / "responses").iterdir():
        graph = file.load(path)
        facts = replace(graph.facts, folders=[str(tmp_path)])
        file.save(replace(graph, facts=facts), tmp_path / path.name)

    def source():
        return details_of(heapgraph.diagnose(tmp_path).problems[0]).source

    assert not source()
    copy = shutil.copy2(jobs / "jobs.py", tmp_path)
    assert source()
    (tmp_path / "jobs.py").write_text("\n" + PROGRAM.read_text())
    assert not source()
    shutil.copystat(jobs / "jobs.py", copy)  # as if it was edited between import and snapshot
    assert not source()


@pytest.mark.parametrize(("source", "error"), [(3, TypeError), ([], ValueError), ([3], TypeError)])
def test_bad_input(source, error):
    with pytest.raises(error, match=r"not a int|no snapshot"):
        heapgraph.diagnose(source)
