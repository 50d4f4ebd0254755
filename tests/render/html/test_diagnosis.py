"""The first screen of a job's report is its diagnosis, and nothing else on the page contradicts it."""

import functools
import re
import shutil
from dataclasses import replace

import pytest
from report_support import (
    alarms,
    check_legible_in_both_themes,
    chosen,
    dead_links,
    drawer,
    is_on_first_screen,
    marks,
    visit,
)
from support import TESTS, run_program

import heapgraph
from heapgraph.cli.main import main
from heapgraph.graph import file
from heapgraph.graph.gpu_record import GpuRecord

pytestmark = pytest.mark.xdist_group("report of a diagnosis")
MIB, LAPTOP = 2**20, (1366, 657)
OUTPUTS = "__main__.job.outputs[*]"


def written(source):
    output = source.with_suffix(".html")
    assert main(["report", str(source), "-o", str(output)]) == 0
    return output


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Runs one of the jobs of programs/job.py, once, and gives the folder of its snapshots."""
    folder = tmp_path_factory.mktemp("jobs")

    @functools.cache
    def run(name):
        # With any `env` it gets a new interpreter, which malloc's figures need.
        run_program(TESTS / "render/html/programs/job.py", name, cwd=folder, env={})
        return folder / name

    return run


@pytest.fixture(scope="module")
def opened(browser, job):
    report = functools.cache(lambda name: written(job(name)))
    return lambda name, size=LAPTOP: visit(browser, report(name), size=size)


def timeline_rows(page):
    """Each row's rate or shape, and its sizes, by its name."""
    rows = (text.split("\n") for text in page.locator("#timeline .holder").all_inner_texts())
    return {name: (pace, sizes) for pace, name, sizes in rows}


def test_stored_outputs_are_the_leak_although_malloc_has_kept_more(browser, job, opened):
    with opened("outputs") as page:
        card = page.locator(".finding.problem")
        assert page.inner_text("h1") == "1 leak" and is_on_first_screen(page, card)
        title, summary, _, line, source, advice = filter(None, card.inner_text().split("\n"))
        assert re.match(r"Leak: \+[\d.]+ MiB/\w+ on cpu\.", title)
        assert summary == f"{OUTPUTS} keeps 6 x ndarray, 48.0 MiB."
        (problem,) = heapgraph.diagnose(job("outputs")).problems
        assert (line.strip(), advice) == (problem.lines[0], problem.advice)
        assert source == "job.outputs.append(np.ones(MIB))"
        assert "malloc_trim" not in page.inner_text("main") and dead_links(page) == []
        check_legible_in_both_themes(page)
        card.locator("a").click()
        assert "Dropping these 6 entries frees 48.0 MiB" in drawer(page).inner_text()

    with visit(browser, written(max(job("outputs").iterdir())), size=LAPTOP) as page:
        assert page.inner_text("h1") == "Undecided" and alarms(page) == []
        assert is_on_first_screen(page, page.get_by_text("That takes 4 of one process."))
        assert marks(chosen(page)) == [OUTPUTS]
        assert is_on_first_screen(page, chosen(page).locator(".outcome"))
        assert "malloc_trim" in page.inner_text("#resident .remedy")


def test_a_healthy_job_has_no_red_no_drop_and_no_advice(opened):
    with opened("healthy") as page:
        assert page.inner_text("h1").startswith("Healthy: nothing is growing")
        assert alarms(page) == [] and 'class="remedy"' not in page.content()
        assert "Releasing it frees 8.0 MiB" in chosen(page).inner_text()
        check_legible_in_both_themes(page)


def test_only_a_problems_memory_is_red(opened):
    with opened("uneven_ranks") as page:
        assert "drop" in alarms(page)
        page.fill("#storages input", "outputs[2]")
        page.click("#storages tbody a")
        assert drawer(page).locator(".marked .mark").inner_text() == "drop"
        page.fill("#storages input", "job.table")
        page.click("#storages tbody a")
        assert marks(drawer(page)) == ["__main__.job.table"]
        assert "drop" not in drawer(page).inner_text().lower()


def test_the_page_opens_on_the_worker_that_leaks_with_malloc(job, opened):
    (problem,) = heapgraph.diagnose(job("native_worker")).problems
    with opened("native_worker") as page:
        assert f"pid {problem.pid} " in page.inner_text(".origin")
        card = page.locator(".finding.problem")
        assert f"pid {problem.pid}." in card.inner_text() and is_on_first_screen(page, card)
        assert "in other malloc blocks" in card.inner_text()
        assert card.locator(".remedy code").inner_text() == "memray run --native"
        page.select_option("nav select", "0")
        assert chosen(page).locator("h3").inner_text() == "__main__.job.weights"
        assert alarms(page) == [card.locator("summary").inner_text()]


def test_the_page_opens_on_the_rank_that_grows_and_the_other_leads_to_it(opened):
    with opened("uneven_ranks") as page:
        assert "rank 1" in page.inner_text(".origin") and marks(chosen(page)) == [OUTPUTS]
        page.select_option("nav select", "0")
        assert "in job.py, rank 1" in page.inner_text(".finding.problem")
        assert "Releasing it frees 64.0 MiB" in chosen(page).inner_text()
        page.click(".finding >> text=The whole path")
        assert marks(drawer(page)) == [OUTPUTS]
        page.click(".finding >> text=That process")
        assert "rank 1" in page.inner_text(".origin")


@pytest.mark.parametrize(("size", "open_cards"), [(LAPTOP, 3), ((1366, 400), 1)])
def test_many_problems_with_long_names_fit_the_first_screen(opened, size, open_cards):
    with opened("many_leaks", size) as page:
        assert page.inner_text("h1") == "5 leaks"
        assert is_on_first_screen(page, page.locator("#diagnosis"))
        assert page.locator("#diagnosis .source:visible").count() == open_cards
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.click("text=2 more problems")
        assert "job.fifth[*]" in page.locator(".finding.problem").last.inner_text()


def test_a_row_of_the_timeline_and_its_answer_have_one_figure(opened):
    with opened("leak") as page:
        assert timeline_rows(page)[OUTPUTS][1].endswith("8.0 MiB to 40.0 MiB")
        for section in ("timeline", "holders"):
            assert "frees 40.0 MiB" in chosen(page, section).inner_text()
        assert "40.0 MiB" in page.inner_text(".finding.problem")


def test_a_list_has_one_unit_of_rate(opened):
    with opened("leak") as page:
        for rates in ("#timeline .holder .size", ".problem > summary"):
            units = re.findall(r"iB/(\w+)", " ".join(page.locator(rates).all_inner_texts()))
            assert len(units) >= 2 and len(set(units)) == 1


def test_a_holder_that_fell_to_nothing_is_not_level(opened):
    with opened("healthy") as page:
        rows = timeline_rows(page)
        assert rows["__main__.job.first_batch"] == ("fell", "cpu \N{MIDDLE DOT} 4.0 MiB to 0 B")
        assert rows["__main__.job.weights"][0] == "level"


def test_a_mark_in_a_cycle_names_its_owner(opened):
    with opened("healthy") as page:
        page.click("#cycles a")
        assert marks(drawer(page)) == ["Node.children['all'][0]"]


def test_an_earlier_run_and_damaged_files_are_said_to_be_left_out(browser, job, tmp_path):
    folder = shutil.copytree(job("healthy"), tmp_path / "both")
    for path in job("leak").iterdir():
        graph = file.load(path)
        facts = replace(graph.facts, created=graph.facts.created - 3600)
        file.save(replace(graph, facts=facts), folder / path.name)
    for name in ("a", "b"):
        (folder / f"{name}.heapgraph").write_bytes(b"cut short")
    with visit(browser, written(folder), size=LAPTOP) as page:
        assert page.inner_text("h1").startswith("Healthy") and OUTPUTS not in page.content()
        for text in ("2 files were skipped", "An earlier run, of 1 process, was left out."):
            assert is_on_first_screen(page, page.locator(".note", has_text=text))


def test_no_advice_is_to_watch_workers_that_were_watched(job, opened, capsys):
    with opened("brief_workers") as page:
        assert "child processes' own memory" in page.inner_text(".finding.problem")
        assert main(["timeline", str(job("brief_workers"))]) == 0
        for text in (page.inner_text("main"), capsys.readouterr().out):
            assert "--children" not in text and "Run the job under" not in text


def test_a_gpu_that_fills_has_its_problem_and_its_ledger(browser, job, tmp_path):
    (folder := tmp_path / "gpu").mkdir()
    for number, path in enumerate(sorted(job("healthy").iterdir()), 1):
        graph, used = file.load(path), (300 + 200 * number) * MIB
        record = GpuRecord("cuda:0", 8000 * MIB, used, 8000 * MIB - used, used)
        facts = replace(graph.facts, gpus=[record], allocators={"cuda:0": {"cached": 100 * MIB}})
        file.save(replace(graph, facts=facts), folder / path.name)
    with visit(browser, written(folder), size=LAPTOP) as page:
        assert "on cuda:0. At this rate the GPU is full in" in page.inner_text(".finding.problem")
        chosen(page, "timeline").locator("a").click()
        assert 0 <= page.locator("#gpu").bounding_box()["y"] < 100
    with visit(browser, written(folder / path.name), size=LAPTOP) as page:
        assert is_on_first_screen(page, page.locator("#gpu"))
        assert page.locator("#gpu td:first-child").all_inner_texts() == ["1.2 GiB", "100.0 MiB"]
