"""The report of a job's tensors: views, odd keys, a long graph, like layers, and a saving."""

import pytest
from report_support import alarms, dead_links, drawer, is_on_first_screen, marks, visit
from support import TESTS, needs_torch, run_program

pytestmark = [needs_torch, pytest.mark.slow, pytest.mark.xdist_group("report of tensors")]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensors")
    run_program(TESTS / "render/html/programs/tensors.py", cwd=folder)
    return folder / "tensors.html"


@pytest.fixture
def page(browser, report):
    with visit(browser, report, size=(1366, 657)) as page:
        yield page


def found(page, query):
    """The tensors of the rows that a search finds."""
    page.fill("#storages input", query)
    return page.locator("#storages tbody td:nth-child(3)").all_inner_texts()


def test_a_saving_is_on_the_first_screen_and_is_no_problem(page):
    card = page.locator(".finding.saving")
    assert page.inner_text("h1") == "Undecided" and is_on_first_screen(page, card)
    assert "Could save 64.0 MiB: __main__.teacher is in eval mode" in card.inner_text()
    assert card.locator(".source").inner_text().startswith("teacher = nn.Sequential(")
    assert "requires_grad_(False)" in card.locator(".remedy").inner_text()
    assert alarms(page) == [] and dead_links(page) == []
    card.locator("a").click()
    assert marks(drawer(page)) == ["__main__.targets"]


def test_a_split_tensor_is_found_by_its_shape_and_by_its_views(page):
    for rows in (20485, 20486, 20487):
        assert found(page, f"[{rows}, 3]") == [f"float32[{rows}, 3] +21"]
    assert found(page, "(5, 3)") == ["float32[20485, 3] +21"]
    assert len(found(page, "torch.Size([1024, 3])")) == 3


def test_a_path_that_is_copied_from_a_row_finds_that_row(page):
    tensors = found(page, "by_shape")
    paths = page.locator("#storages tbody a").all_inner_texts()
    assert len(paths) == 3
    for path, tensor in zip(paths, tensors, strict=True):
        for query in (path, path.removeprefix("__main__."), f" {path} "):
            assert found(page, query) == [tensor], query
    for query in ("by_shape[(8,64)]", "[(8, 64)]", "cpu by_shape[(8, 64)] [5]"):
        assert found(page, query) == ["float16[5]"], query


def test_a_dtype_or_a_number_finds_only_itself(page):
    for query in ("float16", "torch.float16", "float16[5]", "FLOAT16 (5,)"):
        assert found(page, query) == ["float16[5]"], query
    assert found(page, "bfloat16") == ["bfloat16[5]"]
    assert found(page, "6 B int8") == ["int8[6]"] and found(page, "0 B by_shape") == []


def test_merged_layers_leave_out_the_other_and_have_a_figure_for_each(page):
    merged, last = (page.locator(".modules tr", has_text=name) for name in ("5 times", "[5]"))
    assert merged.locator("code").inner_text() == "[0-4]"
    each = page.locator(".modules th").all_inner_texts().index("Each")
    assert merged.locator("td").all_inner_texts()[each : each + 2] == ["257.0 KiB", "1.3 MiB"]
    widths = [row.locator(".bar span").bounding_box()["width"] for row in (merged, last)]
    assert widths[1] > 2 * widths[0]


def test_the_objects_of_a_graph_are_called_autograd_nodes(page):
    row = page.locator("#holders .holder", has_text="__main__.total.grad_fn")
    assert row.locator(".hint").inner_text().endswith(" 4,501 autograd nodes")


def test_no_advice_is_to_record_what_was_being_recorded(page):
    text = page.inner_text("#modules")
    assert "inferred" in text and "record_allocations" not in text
