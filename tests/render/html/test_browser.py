"""The report of one snapshot and the cycle page, as someone with a mouse or a keyboard meets them."""

import html
import re
import shlex
from dataclasses import replace

import pytest
from report_support import (
    HOSTILE,
    check_legible_in_both_themes,
    chosen,
    dead_links,
    drawer,
    is_on_first_screen,
    marks,
    needs_graphviz,
    visit,
)
from support import TESTS, needs_torch, run_program, run_python

import heapgraph
from heapgraph._wording import format_size
from heapgraph.cli.main import main

pytestmark = pytest.mark.xdist_group("report")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    run_program(TESTS / "programs" / "report_job.py", HOSTILE, cwd=folder)
    later, earlier = (str(folder / f"{name}.heapgraph") for name in ("later", "earlier"))
    assert main(["report", later, "--earlier", earlier, "-o", str(folder / "report.html")]) == 0
    return folder


@pytest.fixture
def page(browser, folder):
    with visit(browser, folder / "report.html") as page:
        yield page


def test_an_answer_is_about_its_whole_row(page):
    assert "1.0 MiB garbage" in page.inner_text(".device")
    assert page.inner_text("#holders .holder .size") == "20.0 MiB"
    assert marks(chosen(page)) == ["__main__.job.history[*]"]
    assert "stored at report_job.py:" in chosen(page).locator(".marked").inner_text()
    assert "Releasing these 5 entries frees 20.0 MiB on cpu." in chosen(page).inner_text()
    assert dead_links(page) == []


@pytest.mark.parametrize("size", [(1366, 657), (800, 800)])
def test_growth_is_on_the_first_screen(browser, folder, size):
    with visit(browser, folder / "report.html", size=size) as page:
        assert page.inner_text("h1") == "Undecided"
        assert "2 snapshots cannot tell a leak from warm-up" in page.inner_text("#diagnosis")
        assert page.inner_text("#growth > .headline") == "+13.0 MiB on cpu"
        assert page.inner_text("#growth .holder .size") == "+12.0 MiB"
        assert "frees 12.0 MiB on cpu" in chosen(page, "growth").locator(".outcome").inner_text()
        for part in ("h3", ".marked", ".outcome", "tr.cut"):
            assert is_on_first_screen(page, chosen(page, "growth").locator(part))
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_holder_shows_every_path_and_the_cut(page):
    page.locator("#holders .holder", has_text="2.0 MiB").first.click()
    assert sorted(chosen(page).locator("tr.cut .name").all_inner_texts()) == [
        ".pinned",
        "['again']",
    ]
    assert "Releasing both frees 2.0 MiB on cpu" in chosen(page).inner_text()


def test_holders_by_keyboard(page):
    first, second = page.locator("#holders .holder code").all_inner_texts()[:2]
    page.focus("#holders .holder")
    page.keyboard.press("ArrowDown")
    assert chosen(page).locator("h3").inner_text() == second
    page.keyboard.press("Home")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.querySelector('h3').textContent") == first


def test_the_view_and_the_theme_outlast_a_reload_back_and_sending(browser, folder, page):
    def view(page):
        theme = page.evaluate("getComputedStyle(document.documentElement).colorScheme")
        shown = (chosen(page).locator("h3"), page.locator(".chosen code"))
        return *(each.inner_text() for each in shown), page.input_value("#storages input"), theme

    start = view(page)
    page.locator("#holders .holder").nth(2).click()
    page.click("#theme")
    after_choice = view(page)
    assert after_choice[0] != start[0] and after_choice[3] == "dark"
    page.click(".cell:has-text('.history')")
    page.fill("#storages input", "history[1]")
    page.click("#storages tbody a")
    last = view(page)
    assert last == (after_choice[0], "__main__.job.history", "history[1]", "dark")

    page.reload()
    with visit(browser, folder / "report.html", "#" + page.url.partition("#")[2]) as sent:
        for each in (page, sent):
            assert view(each) == last and marks(drawer(each)) == ["__main__.job.history[1]"]
        assert 0 <= sent.locator("#storages").bounding_box()["y"] < 900
    page.go_back()
    assert view(page) == last and not drawer(page).count()
    page.go_back()
    page.go_back()
    assert view(page) == after_choice
    page.go_back()
    assert view(page) == (*start[:3], "dark")


def test_an_address_that_means_nothing_gives_the_first_view(browser, folder):
    part = "#holders=x&box=1e9&device=%22&sort=99&folds=a&process=7&answer=__proto__&at=%3Cb%3E"
    with visit(browser, folder / "report.html", part) as page:
        assert marks(chosen(page)) == ["__main__.job.history[*]"]
        assert page.inner_text(".chosen code") == "All on cpu"
        assert drawer(page).inner_text() == "This report has no such answer."


def test_it_works_inside_another_page(browser, folder):
    """As experiment trackers show it."""
    text = html.escape((folder / "report.html").read_text(encoding="utf-8"))
    outer = (
        f'<meta charset=utf-8><iframe sandbox=allow-scripts width=1300 height=800 srcdoc="{text}">'
    )
    (folder / "outer.html").write_text(f"{outer}</iframe>", encoding="utf-8")
    with visit(browser, folder / "outer.html") as page:
        inner = page.frame_locator("iframe")
        inner.locator("#holders .holder", has_text="pinned").click()
        assert "__main__.job.pinned" in marks(chosen(inner))


def test_icicle_zooms_by_mouse_and_keyboard(page):
    history = page.locator(".cell", has_text=".history")
    width = page.locator(".cells").bounding_box()["width"]
    assert history.bounding_box()["width"] / width == pytest.approx(20 / 34, abs=0.01)
    history.click()
    assert history.bounding_box()["width"] == pytest.approx(width)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert page.inner_text(".chosen code") == "__main__.job.history[*]"
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert "Releasing it frees 4.0 MiB on cpu." in drawer(page).inner_text()
    page.keyboard.press("Escape")
    assert not drawer(page).count()
    page.keyboard.press("Escape")
    assert page.inner_text(".chosen code") == "__main__.job.history"
    page.click(".measures >> text=Python objects")
    assert page.inner_text(".chosen code") == "All Python objects"


def test_a_double_click_ends_on_the_box_and_its_answer(page):
    page.dblclick(".cell:has-text('.history')")
    assert page.inner_text(".chosen code") == "__main__.job.history"
    assert "frees 20.0 MiB on cpu" in drawer(page).inner_text()


def test_the_box_of_smaller_storages_leads_to_those_storages(page):
    box = page.evaluate(
        "storagesOf(document.querySelector('.view')).find((s) => s.path.includes('chain')).cell"
    )
    page.evaluate("box => address.change({ box })", box)
    page.click(".contents .more")
    every = page.locator(".contents a").evaluate_all("(links) => links.map((a) => a.href)")
    page.locator(".cell", has_text="smaller storages").first.click()
    assert page.inner_text(".chosen code") == "smaller storages" and not drawer(page).count()
    page.click(".contents .more")
    listed = page.locator(".contents a").evaluate_all("(links) => links.map((a) => a.href)")
    assert [each.partition("#")[2] for each in listed] == [e.partition("#")[2] for e in every[200:]]
    unlisted = format_size(16 * (2100 - len(every)))
    assert f"Not shown: {unlisted} in storages that are too small" in page.inner_text(".contents")


def test_a_link_of_the_top_bar_takes_the_focus_to_its_section(page):
    for name in ("Owners", "Holders", "Storages"):
        page.locator("nav a", has_text=name).press("Enter")
        page.keyboard.press("Tab")
        assert page.evaluate("document.activeElement.closest('section')?.ariaLabel") == name
    assert page.locator("#storages input:focus").count()
    assert 0 <= page.locator("#storages").bounding_box()["y"] < 450


@pytest.mark.parametrize("size", [(1366, 657), (700, 800)])
def test_an_open_answer_covers_no_link_and_marks_its_row(browser, folder, size):
    is_uncovered = """(link) => {
      const { right, top, height } = link.getClientRects()[0];
      return link.contains(document.elementFromPoint(right - 2, top + height / 2));
    }"""
    with visit(browser, folder / "report.html", "#at=storages&search=history", size=size) as page:
        links = page.locator("#storages tbody a")
        for link in (links.nth(4), links.nth(3)):
            link.click()
            assert marks(drawer(page)) == [link.inner_text()]
            current = page.locator("#storages tr:has([aria-current=true]) a")
            assert current.all_inner_texts() == [link.inner_text()]
            uncovered = [link, *page.locator("nav a, #theme").all()]
            assert all(each.evaluate(is_uncovered) for each in uncovered)
        page.keyboard.press("Escape")
        assert page.inner_text(":focus") == link.inner_text() and not current.count()


def test_escape_does_not_erase_the_search(page):
    page.fill("#storages input", "history")
    page.click("#storages tbody a")
    page.focus("#storages input")
    page.keyboard.press("Escape")
    assert page.input_value("#storages input") == "history" and not drawer(page).count()


def test_storages_are_searched_and_sorted(page, folder):
    storages = heapgraph.load(folder / "later.heapgraph").storages()
    assert f"Not shown: {len(storages) - 2000} more storages" in page.inner_text("#storages")
    rows = page.locator("#storages tbody tr")
    page.click("#storages .more")
    assert rows.count() == 215
    page.fill("#storages input", "FLOAT32 history")
    assert page.inner_text("#storages [role=status]") == "5 of 2,000 match, 20.0 MiB"
    page.fill("#storages input", "torch.float32 __main__.job.history[*]")
    assert page.inner_text("#storages [role=status]") == "5 of 2,000 match, 20.0 MiB"
    page.fill("#storages input", "mib")
    page.click("#storages th >> text=Size")
    assert rows.first.locator("td").first.inner_text() == "1.0 MiB"


def test_a_shape_finds_only_itself_however_it_is_written(page):
    exact = ["[8, 64]", "8,64", "8, 64", "(8, 64)", "8x64", "8 X 64", "torch.Size([8, 64])"]
    expected = {query: ["[8, 64]"] for query in [*exact, "uint8[8,64]", "shaped [8, 64] cpu"]}
    expected |= {query: ["[64]"] for query in ["(64,)", "[64]", "torch.Size([64])", "SHAPED[5]"]}
    expected |= {"[8, 64,": ["[8, 64, 2]", "[8, 64]"], "[8, 9]": []}
    for query, shapes in expected.items():
        page.fill("#storages input", query)
        found = page.locator("#storages tbody td:nth-child(3)").all_inner_texts()
        assert found == [f"uint8{shape}" for shape in shapes], query
    for query in "()", "[]", "torch.Size([])":
        page.fill("#storages input", f"__main__ {query}")
        (row,) = page.locator("#storages tbody tr").all_inner_texts()
        assert "__main__.SCALAR" in row, query


def test_a_storage_leads_to_its_own_answer_and_from_there_to_its_holders(page):
    page.fill("#storages input", "2.0 MiB uint8")
    page.click("#storages tbody a")
    assert sorted(marks(drawer(page))) == ["__main__.ALIAS['again']", "__main__.job.pinned"]
    page.click("#drawer .close")
    page.fill("#storages input", "history[3]")
    page.click("#storages tbody a")
    assert marks(drawer(page)) == ["__main__.job.history[3]"]
    drawer(page).locator("a").click()
    assert marks(drawer(page)) == ["__main__.job.history[*]"]


def test_an_answer_that_is_left_out_has_a_command_that_prints_it(page, capsys):
    key = page.evaluate("Object.keys(pageData(document, 'commands')).findLast((k) => k[0] == 's')")
    page.evaluate("key => address.change({ answer: key })", key)
    program, *arguments = shlex.split(drawer(page).locator(".command").inner_text())
    assert program == "heapgraph" and main(arguments) == 0
    assert "16 B on cpu, uint8[16], is kept alive" in capsys.readouterr().out
    assert "It is held like this storage" in drawer(page).inner_text()
    assert "16 B on cpu, uint8[16], is kept alive" in drawer(page).inner_text()

    commands = page.evaluate("pageData(document, 'commands')")
    keys = {stub[2]: key for key, stub in commands.items() if not stub[4]}  # with no example
    for is_whole, what in ((True, "it"), (False, "the answer for the largest part of it")):
        page.evaluate("key => address.change({ answer: key })", keys[is_whole])
        assert f"This prints {what}:" in drawer(page).inner_text()


def test_a_cycle_that_holds_an_array_is_listed(page):
    assert "A cycle holds 1.0 MiB on cpu" in page.inner_text("#cycles .cycle h3")
    page.click("#cycles a")
    assert marks(drawer(page)) == ["Knot.me"]


def test_the_ledger_has_each_part_and_leads_to_its_owners(page, folder):
    parts = heapgraph.load(folder / "later.heapgraph").host.parts
    rows = [row.split("\t") for row in page.locator("#resident tbody tr").all_inner_texts()]
    assert {row[0] for row in rows} >= set(map(format_size, parts.values()))
    page.click("#resident tr:has-text('Python objects') a")
    assert page.inner_text(".chosen code") == "All Python objects"


def test_keys_stay_text(page):
    page.fill("#storages input", "onerror")
    assert HOSTILE in page.inner_text("#storages tbody")
    page.fill("#storages input", "ud800")
    assert r"['\ud800\x1b\\N&amp;']" in page.inner_text("#storages tbody")


def test_sizes_are_written_as_in_the_terminal(page):
    sizes = [0, 1023, 1024, 1280, 1792, 2**20 - 1, 2**20 - 60, 5 * 2**30, 2**52]
    assert page.evaluate("sizes => sizes.map(formatSize)", sizes) == list(map(format_size, sizes))


@needs_graphviz
def test_drawings_pan_and_zoom(page):
    svg = chosen(page).locator("svg")

    def view():
        return [float(number) for number in svg.get_attribute("viewBox").split()]

    whole = view()
    chosen(page).locator("[data-zoom=in]").click()
    zoomed = view()
    assert zoomed[2] < whole[2]
    svg.hover(position={"x": 40, "y": 60})
    page.mouse.down()
    svg.hover(position={"x": 90, "y": 60})
    page.mouse.up()
    assert view()[0] < zoomed[0]
    svg.press("0")
    assert view() == whole
    svg.press("ArrowDown")
    assert view()[1] > whole[1]


def test_text_is_legible_in_both_themes(page):
    check_legible_in_both_themes(page)


def test_a_heap_without_storages_has_no_empty_sections(browser, tmp_path):
    run_python("import heapgraph; heapgraph.snapshot().to_html('r.html')", cwd=tmp_path)
    with visit(browser, tmp_path / "r.html") as page:
        assert page.inner_text("h1") == "Undecided"
        assert page.inner_text(".chosen code") == "All Python objects"
        links = page.locator("nav a").all_inner_texts()
        assert links == ["Diagnosis", "Totals", "Owners", "Resident", "Types"]


def test_a_leak_of_python_objects_comes_before_a_small_array(browser, tmp_path):
    source = """
        import heapgraph, numpy
        small, log = numpy.zeros(10), {f"request {n}": [str(n) * 200] for n in range(40_000)}
        heapgraph.snapshot().to_html('r.html')
    """
    run_python(source, cwd=tmp_path)
    with visit(browser, tmp_path / "r.html", size=(1366, 657)) as page:
        assert marks(chosen(page)) == ["__main__.log[*]"]
        assert is_on_first_screen(page, chosen(page).locator(".outcome"))
        top, *cells = page.evaluate("pageData(document, 'icicles')[0].cells")
        assert cells[0][2] == "__main__.log"
        assert sum(cell[1] for cell in cells if cell[5] == "rest") < 0.2 * top[1]


def test_a_leak_in_a_class_has_a_headline_and_a_box_that_leads_to_it(browser, tmp_path):
    source = """
        import heapgraph

        class Service:
            replies = []

        earlier = heapgraph.snapshot()
        Service.replies += [bytes(2**20) for _ in range(40)]
        heapgraph.snapshot().to_html("report.html", earlier=earlier)
    """
    run_python(source, cwd=tmp_path)
    with visit(browser, tmp_path / "report.html", "#at=owners&device=python") as page:
        assert re.match(r"\+40\.\d MiB of Python objects", page.inner_text("#growth > .headline"))
        page.dblclick(".cell:has(code:text-is('__main__.Service'))")
        assert "Why is its largest part, .replies, alive?" in page.inner_text(".chosen")
        assert marks(drawer(page)) == ["__main__.Service.replies"]


def test_native_growth_has_the_headline_where_it_is_more_than_that_of_objects(browser, tmp_path):
    source = """
        import ctypes, heapgraph
        malloc = ctypes.CDLL(None).malloc
        malloc.restype = ctypes.c_void_p
        earlier = heapgraph.snapshot()
        replies = [bytes(2**20) for _ in range(20)]
        for _ in range(2400):
            ctypes.memset(malloc(2**16), 1, 2**16)
        heapgraph.snapshot().to_html("report.html", earlier=earlier)
    """
    run_python(source, cwd=tmp_path)
    with visit(browser, tmp_path / "report.html") as page:
        headline = page.locator("#growth > .headline")
        assert headline.inner_text().startswith("Native memory grew by")
        assert is_on_first_screen(page, headline)
        headline.locator("a").click()
        assert "no object was found to own" in page.inner_text(":focus")


def test_a_wrong_earlier_snapshot_gets_the_warning_of_diff(browser, tmp_path):
    source = """
        import heapgraph, numpy, os
        first = heapgraph.snapshot()
        kept = numpy.zeros(2**20)
        first.to_html("reverse.html", earlier=heapgraph.snapshot())
        if not os.fork():
            heapgraph.snapshot().save("other.heapgraph")
            os._exit(0)
        os.wait()
        first.to_html("other.html", earlier=heapgraph.load("other.heapgraph"))
    """
    run_python(source, cwd=tmp_path)
    for name, warning in {"reverse": "in reverse order", "other": "of different processes"}.items():
        with visit(browser, tmp_path / f"{name}.html", size=(1366, 657)) as page:
            assert is_on_first_screen(page, page.locator(".note", has_text=warning))


def test_devices_allocators_and_notes_come_from_the_file(browser, folder):
    run_python(
        "import heapgraph, numpy; a = numpy.zeros(999); heapgraph.snapshot().save('a.heapgraph')",
        cwd=folder,
    )
    graph = heapgraph.load(folder / "a.heapgraph").graph
    sizes = {"reserved": 3 * 2**30, "tensors": 2**30, "cached": 2**31}
    facts = replace(graph.facts, devices=[HOSTILE], allocators={HOSTILE: sizes}, notes=[HOSTILE])
    heapgraph.Snapshot(replace(graph, facts=facts)).to_html(folder / "device.html")
    with visit(browser, folder / "device.html") as page:
        assert "2.0 GiB cached free" in page.inner_text(".device:has-text('reserved')")
        assert page.inner_text(".note") == page.inner_text(".measures button") == HOSTILE


@needs_torch
@needs_graphviz
@pytest.mark.slow
def test_cycle_page_made_in_a_gc_callback(program, browser, tmp_path):
    assert program("cycle_page", HOSTILE).stderr.endswith("has occurred 5 times.\n")
    with visit(browser, tmp_path / "cycle.html", color_scheme="dark") as page:
        assert page.inner_text("h1") == "6 reference cycles hold 26.0 KiB on cpu"
        first, second = page.locator(".cycle h3").all_inner_texts()
        assert first.endswith("5 like cycles hold 20.0 KiB on cpu")
        assert second.endswith("A cycle holds 6.0 KiB on cpu")
        assert HOSTILE in page.inner_text("tr.cut")
        assert page.text_content(".arrow.cut").startswith("['</script><img")
        page.hover(".box.tensor")
        assert "in make_knot" in page.inner_text("#tip")
