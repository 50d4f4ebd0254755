"""The allocator's segments in the report, in a browser."""

import pytest
from report_support import check_legible_in_both_themes, chromium, dead_links, drawer, marks, visit


@pytest.mark.parametrize("allocator", ["", "expandable_segments:True"])
def test_segments_add_up_and_each_block_leads_to_its_answer(program, tmp_path, allocator):
    reserved, released = map(int, program("report", allocator=allocator).stdout.split())
    with chromium() as browser, visit(browser, tmp_path / "report.html") as page:

        def drawn(selector):
            sizes = "blocks => blocks.map((b) => Number(b.getAttribute('style').split(':')[1]))"
            return sum(page.locator(f".segment > {selector}").evaluate_all(sizes))

        assert (drawn("*"), drawn(".releasable")) == (reserved, released)
        assert drawn("[data-tip$='__main__.scores[*]']") == 16 * 2**20
        page.locator(".segment > [data-tip$='__main__.scores[*]']").last.click()
        (mark,) = marks(drawer(page))
        assert (
            mark.startswith("__main__.scores[")
            and "frees 2.0 MiB on cuda:0" in drawer(page).inner_text()
        )
        page.keyboard.press("Escape")
        page.click("#segments .legend a:has-text('counters')")
        assert "these 300 entries frees 150.0 KiB on cuda:0" in drawer(page).inner_text()
        if not allocator:
            assert (
                page.inner_text("#segments .pin") == "16.0 MiB in __main__.scores[*] pins 144.0 MiB"
            )
        assert dead_links(page) == []
        check_legible_in_both_themes(page)
