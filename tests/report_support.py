"""The browser and the third-party reader that judge the report and the exports."""

import importlib.util
import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from support import TESTS

READER = TESTS.parent / ".ci" / "node_modules" / "chrome-devtools-mcp"
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
HOSTILE = '</script><img src=x onerror="window.hacked=1"><!--'

needs_graphviz = pytest.mark.skipif(
    importlib.util.find_spec("pygraphviz") is None, reason="needs the html extra"
)


def require(present, what):
    if not present:
        pytest.skip(f"needs {what}: run .ci/install-system-tools")


@contextmanager
def chromium():
    """One window for all the visits, since a new one costs as much again as a tab."""
    api = pytest.importorskip("playwright.sync_api")
    require(shutil.which("chromium"), "Chromium")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        window = browser.new_context()
        window.new_page()  # which keeps it open
        yield window
        browser.close()


@contextmanager
def visit(browser, path, part="", size=(1360, 900), color_scheme="light"):
    """The page. Leaving it checks that it logged nothing, fetched nothing and ran no heap text."""
    page = browser.new_page()
    page.set_viewport_size({"width": size[0], "height": size[1]})
    page.emulate_media(color_scheme=color_scheme)
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    try:
        page.set_default_timeout(10_000)
        page.goto(path.as_uri() + part)
        yield page
        assert (complaints, set(requests)) == ([], {path.as_uri()})
        assert page.evaluate("[window.hacked ?? 0, document.images.length]") == [0, 0]
    finally:
        page.close()


def chosen(page, section="holders"):
    """The answer beside a list of holders."""
    return page.locator(f"#{section} .panel")


def drawer(page):
    """The answer that a link has opened."""
    return page.locator("#drawer:visible .panel")


def marks(panel):
    return panel.locator(".marked code").all_inner_texts()


def is_on_first_screen(page, element):
    box, (width, height) = element.first.bounding_box(), page.viewport_size.values()
    is_inside = box["x"] + box["width"] <= width and 0 <= box["y"] <= height - box["height"]
    return is_inside and page.evaluate("scrollY") == 0


def alarms(page):
    """What is red or says "drop", on the page or in any answer that the page can show."""
    return page.evaluate("""() => {
      const answers = document.createElement("div");
      const templates = document.querySelectorAll(".view template");
      answers.append(...[...templates].map((each) => each.content.cloneNode(true)));
      document.querySelector("main").append(answers);
      const isRed = (colour) => {
        const [r, g, b, alpha = 1] = colour.match(/[\\d.]+/g)?.map(Number) ?? [];
        return alpha > 0 && r > 1.5 * g && r > 1.2 * b && g < 1.3 * b;
      };
      const found = [...document.querySelectorAll("main *")].filter((element) => {
        const { color, backgroundColor, fill } = getComputedStyle(element);
        const own = [...element.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE);
        const says = own.some((node) => /\\bdrop/i.test(node.data)) && !element.matches("script");
        return says || [color, backgroundColor, fill].some(isRed);
      });
      answers.remove();
      return found.map((element) => element.textContent);
    }""")


def colour_of(element):
    return element.first.evaluate("(e) => getComputedStyle(e).getPropertyValue('--tone')")


def dead_links(page):
    """The keys that the current view leads to, and that have neither an answer nor a command."""
    return page.evaluate("""() => {
      const view = document.querySelector(".view");
      const known = new Set([
        ...[...view.querySelectorAll("template")].map((each) => each.dataset.key),
        ...Object.keys({ ...pageData(view, "commands"), ...pageData(view, "process-commands") }),
      ]);
      const wanted = [
        ...[...view.querySelectorAll("a[href^='#answer=']")].map((a) => a.getAttribute("href").slice(8)),
        ...[...view.querySelectorAll("[data-choice]")].map((each) => each.dataset.choice),
        ...storagesOf(view).map(({ key }) => key),
        ...pageData(view, "icicles").flatMap(({ cells }) => cells.map((cell) => cell.at(-1))).filter(Boolean),
      ];
      return wanted.filter((key) => !known.has(key));
    }""")


CONTRAST = """() => {
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const light = (colours) => {
    for (context.fillStyle of colours) context.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...context.getImageData(0, 0, 1, 1).data].map((value) =>
      value <= 10 ? value / 3294 : ((value / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const ratios = [...document.querySelectorAll("main :not(svg *), nav *")]
    .filter((e) => e.checkVisibility() && e.firstChild?.nodeType === Node.TEXT_NODE)
    .map((element) => {
      const behind = [];
      for (let e = element; e; e = e.parentElement) {
        behind.unshift(getComputedStyle(e).backgroundColor);
      }
      const ratio = light(behind) / light([getComputedStyle(element).color]);
      return Math.max(ratio, 1 / ratio);
    });
  return Math.min(...ratios);
}"""


def check_legible_in_both_themes(page):
    backgrounds = set()
    for _ in range(2):
        assert 4.5 <= page.evaluate(CONTRAST) < 21
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.click("#theme")
    assert len(backgrounds) == 2


def read_with_devtools(path, ids):
    """What the engine of Chrome's DevTools makes of the nodes with these ids."""
    require(shutil.which("node") and READER.is_dir(), "the DevTools engine")
    script = TESTS / "report_devtools.cjs"
    result = subprocess.run(
        ["node", "--require", script, "--eval", "readSnapshot()", READER, path],
        input=json.dumps(ids),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stdout + result.stderr
    return json.loads(result.stdout)
