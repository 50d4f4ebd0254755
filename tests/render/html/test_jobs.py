"""`report DIRECTORY`: the timeline, and ranks side by side."""

import shlex

import pytest
from report_support import (
    check_legible_in_both_themes,
    chosen,
    dead_links,
    drawer,
    is_on_first_screen,
    marks,
    visit,
)

from heapgraph.cli.main import main

LEAK = "__main__.seen['secret key'][*]"
pytestmark = pytest.mark.xdist_group("report of a job")


@pytest.fixture
def report(program, tmp_path):
    def write(ranks, snapshots, *options):
        program("ranks", ranks, snapshots)
        output = tmp_path / "job.html"
        assert main(["report", str(tmp_path / "job"), "-o", str(output), *options]) == 0
        return output

    return write


def click_band(page, name):
    """With the mouse, near the right end of the band."""
    band = page.locator(f'.chart polygon[data-tip^="{name}"]')
    band.scroll_into_view_if_needed()
    x, y = band.evaluate("""(band) => {
      const middle = band.points.length / 2;
      const [top, bottom] = [band.points[middle - 1], band.points[middle]];
      const point = new DOMPoint(top.x - 10, (top.y + bottom.y) / 2).matrixTransform(band.getScreenCTM());
      return [point.x, point.y];
    }""")
    page.mouse.click(x, y)


def test_a_band_of_the_timeline_gives_its_holder(browser, report):
    with visit(browser, report(1, 6), size=(1366, 657)) as page:
        assert LEAK in page.inner_text(".finding.problem")
        assert marks(chosen(page, "timeline")) == [LEAK]
        assert "frees 12.0 MiB on cpu" in chosen(page, "timeline").inner_text()
        click_band(page, "__main__.weights")
        assert marks(chosen(page, "timeline")) == ["__main__.weights"]
        assert not page.locator("#timeline .holder", has_text="words").count()  # small, and level
        click_band(page, "Python objects")
        rows = page.locator("#timeline .list")
        row, box = rows.locator("[aria-selected=true]").bounding_box(), rows.bounding_box()
        assert rows.evaluate("(rows) => rows.scrollTop") > 0
        assert 0 <= round(row["y"] - box["y"]) < box["height"]
        chosen(page, "timeline").locator("a").click()
        assert 0 <= page.locator("#resident").bounding_box()["y"] < 300
        assert dead_links(page) == [] and not page.locator("#processes, nav select").count()
        check_legible_in_both_themes(page)


def test_two_snapshots_are_compared(browser, report):
    with visit(browser, report(1, 2)) as page:
        assert page.inner_text("h1") == "Undecided"
        assert page.inner_text("#growth > .headline") == "+3.0 MiB on cpu"
        assert "2 snapshots are too few" in page.inner_text("#timeline")
        assert "frees 2.0 MiB on cpu" in chosen(page, "growth").inner_text()


def test_ranks_are_compared_and_each_has_its_report(browser, report):
    with visit(browser, report(3, 5)) as page:
        assert "rank 1" in page.inner_text(".origin") and LEAK in page.inner_text(".problem")
        assert page.inner_text("#processes .pin") == f"rank 1 holds 10.0 MiB more in {LEAK}"
        headings = page.locator("#processes table").last.locator("th").all_inner_texts()
        assert headings == ["rank 0", "rank 1", "rank 2", "Holder"]
        page.click("#processes tr:has-text('__main__.weights') td:nth-child(3) a")
        assert "rank 2" in page.inner_text(".origin") and marks(drawer(page)) == [
            "__main__.weights"
        ]
        page.reload()
        assert page.input_value("nav select") == "2" and marks(drawer(page)) == ["__main__.weights"]
        page.select_option("nav select", "0")
        assert "rank 0" in page.inner_text(".origin") and "rank 1" in page.inner_text(".problem")
        assert dead_links(page) == [] and not drawer(page).count()
        page.go_back()
        page.go_back()
        assert "rank 1" in page.inner_text(".origin") and marks(chosen(page, "timeline")) == [LEAK]
        check_legible_in_both_themes(page)

        click_band(page, "Python objects")
        page.click("#processes a:has-text('steadily')")
        assert marks(chosen(page, "timeline")) == [LEAK]
        page.set_viewport_size({"width": 700, "height": 800})
        for link in page.locator("nav a, #theme").all():
            link.click(trial=True)  # nothing covers it
        assert page.eval_on_selector("nav", "(bar) => bar.scrollWidth <= bar.clientWidth")


@pytest.mark.slow
@pytest.mark.long
def test_of_many_ranks_the_rest_get_commands(browser, report, capsys):
    with visit(browser, report(10, 1)) as page:
        outlier = page.locator("#processes .pin")
        assert outlier.inner_text() == "rank 1 holds 2.0 MiB more in __main__.seen['secret key'][0]"
        assert is_on_first_screen(page, outlier)
        assert marks(chosen(page)) == ["__main__.seen['secret key'][0]"]
        assert page.locator("nav option").count() == 8
        page.click("#processes tr:has-text('__main__.weights') td:nth-child(10) a")
        _, *arguments = shlex.split(drawer(page).locator(".command").inner_text())
        assert arguments[1].endswith("9-0.heapgraph") and main(arguments) == 0
        assert "Dropping it frees 8.0 MiB" in capsys.readouterr().out


def test_redacting_covers_the_timeline_and_the_comparison(report):
    text = report(2, 2, "--redact").read_text(encoding="utf-8")
    assert "__main__.seen[&lt;redacted&gt;]" in text and "secret key" not in text


def test_earlier_does_not_go_with_a_directory(tmp_path, capsys):
    assert main(["report", str(tmp_path), "--earlier", "a", "-o", str(tmp_path / "r.html")]) == 2
    assert "--earlier goes with one file" in capsys.readouterr().err


def test_ranks_that_saved_one_after_another_are_one_run(browser, report):
    with visit(browser, report(3, 1)) as page:
        assert "from 3 snapshots of 3 processes" in page.inner_text("#diagnosis")
        assert page.locator("nav option").count() == 3 and "earlier run" not in page.content()
