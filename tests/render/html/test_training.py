"""The report of a job that has a model: its optimizer, its modules and its peak."""

import pytest
from report_support import (
    alarms,
    check_legible_in_both_themes,
    chosen,
    colour_of,
    dead_links,
    drawer,
    is_on_first_screen,
    marks,
    visit,
)
from support import TESTS, needs_torch, run_program

import heapgraph
from heapgraph.cli.main import main
from heapgraph.graph.redact import redact

pytestmark = [needs_torch, pytest.mark.slow, pytest.mark.xdist_group("training report")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    printed = run_program(TESTS / "render/html/programs/training.py", cwd=folder).stdout
    (folder / "printed").write_text(printed)
    return folder


@pytest.fixture
def page(browser, folder):
    with visit(browser, folder / "training.html", size=(1366, 657)) as page:
        yield page


def test_one_snapshot_of_stored_graphs_opens_on_the_leak_and_its_line(page):
    card = page.locator(".finding.problem")
    assert page.inner_text("h1") == "1 leak" and is_on_first_screen(page, card)
    assert "keeps 8 results with their autograd graphs, 48.0 MiB" in card.inner_text()
    assert card.locator(".source").inner_text().startswith("losses += [model(batch)")
    assert "loss.detach()" in card.locator(".remedy").inner_text()
    assert marks(chosen(page)) == ["__main__.losses[*]"]
    for part in ("h3", ".marked", ".outcome"):
        assert is_on_first_screen(page, chosen(page).locator(part))
    assert dead_links(page) == []
    check_legible_in_both_themes(page)


def test_an_optimizers_tensors_have_boxes_and_names_that_lead_to_their_answers(page):
    page.click(".cell:has-text('Adam')")
    assert page.locator(".cell:has-text('exp_avg'):has-text('256.0 KiB')").count() == 6
    page.click(".contents .more")
    assert page.locator(".contents tr").count() == 6 * 3
    name = page.inner_text(".contents a")
    assert name.startswith("__main__.optimizer.state[<Parameter ") and ".weight>]['exp_avg" in name
    page.click(".contents a")
    assert drawer(page).locator("h3").inner_text() == name
    assert "256.0 KiB on cpu, float32[256, 256], is kept alive" in drawer(page).inner_text()


def test_the_model_has_a_box_although_the_optimizer_shares_its_parameters(page):
    page.click(".cell:has(code:text-is('__main__.model'))")
    assert "771.0 KiB" in page.inner_text(".chosen")
    assert "all of it also held from elsewhere" in page.inner_text(".chosen")


def test_modules_fold_and_lead_to_the_answer_for_each_role(page):
    rows, top = page.locator(".modules tbody tr:visible"), page.locator(".modules tbody tr").first
    headings = page.locator(".modules th").all_inner_texts()
    assert "Sequential, 3 times" in rows.nth(1).inner_text()
    top.locator("td").nth(headings.index("activations")).locator("a").click()
    assert marks(drawer(page)) == ["__main__.losses[*]"]
    assert "frees 48.0 MiB on cpu" in drawer(page).inner_text()
    page.keyboard.press("Escape")
    top.locator("button").click()
    page.reload()
    assert rows.locator(".fold").all_inner_texts()[1:] == ["In no module"]


def test_a_saved_peak_has_what_the_live_one_prints(browser, folder):
    printed = (folder / "printed").read_text()
    assert main(["report", str(folder / "peak.heapgraph"), "-o", str(folder / "peak.html")]) == 0
    for name in ("peak.html", "live-peak.html"):
        with visit(browser, folder / name, size=(1366, 657)) as page:
            assert page.inner_text("h1") == printed.splitlines()[0]
            advice = chosen(page, "peak").locator(".outcome")
            assert all(line in printed for line in advice.all_inner_texts())
            assert "Drop state['secret key'] after training.py:" in advice.nth(1).inner_text()
            assert is_on_first_screen(page, advice.last) and dead_links(page) == []


def test_a_peak_with_nothing_idle_opens_on_its_parts(browser, folder):
    with visit(browser, folder / "tidy-peak.html", size=(1366, 657)) as page:
        assert page.inner_text("h1").startswith("The peak is ") and alarms(page) == []
        for part in (page.locator("#peak .legend"), page.get_by_text("Nothing above 1%")):
            assert is_on_first_screen(page, part)
        figure = page.inner_text("#peak .legend li:has-text('activations') b")
        row = page.locator("#holders .holder", has_text="loss in").first
        assert row.locator(".size").inner_text() != figure
        for place in (row, chosen(page)):
            assert f"part of the {figure} of activations" in place.inner_text()
        column = page.locator(".modules th").all_inner_texts().index("activations")
        assert page.locator(".modules tfoot td").nth(column).inner_text() == figure


def test_a_role_has_one_colour_everywhere(browser, folder):
    with visit(browser, folder / "tidy-peak.html") as page:
        places = "#peak .legend li", "#holders .holder", ".modules th"
        colours = [
            {colour_of(page.locator(place, has_text=role)) for place in places}
            for role in ("parameters", "optimizer state", "activations")
        ]
        assert list(map(len, colours)) == [1, 1, 1] and len(set.union(*colours)) == 3


def test_a_part_of_the_peak_leads_to_its_answer(browser, folder):
    with visit(browser, folder / "live-peak.html") as page:
        part = page.locator("#peak .legend a:has-text('optimizer state')")
        part.click()
        assert (
            f"{part.locator('b').inner_text()} on cpu, in 18 storages" in drawer(page).inner_text()
        )
        assert marks(drawer(page)) == ["__main__.optimizer"]
        assert "<operator>" in page.inner_text("#holders")


def test_memory_in_no_module_is_not_blamed_on_constants_of_libraries(page):
    page.locator(".modules tbody tr").last.locator("a").last.click()
    assert "__main__.batch" in marks(drawer(page)) and "numpy" not in drawer(page).inner_text()


def test_every_column_of_the_modules_fits_a_narrow_window(browser, folder):
    with visit(browser, folder / "training.html", size=(800, 800)) as page:
        assert page.eval_on_selector(".modules .scroll", "(e) => e.scrollWidth <= e.clientWidth")


def test_a_redacted_peak_has_no_keys(folder):
    graph = heapgraph.load(folder / "peak.heapgraph").graph
    assert "secret key" in repr(graph.facts)
    assert "secret key" not in repr(redact(graph).facts)
