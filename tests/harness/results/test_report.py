import shutil
from pathlib import Path

import pytest

from harness.results import drawing
from harness.results.report import LINKS, Links, page, write_report
from harness.results.store import Store
from tests.support.stored import AWKWARD, cell, put, scoring, table

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def opened(study):
    """The report in a real browser. It must ask for nothing but itself, and raise no error."""
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    if not CHROMIUM:
        pytest.skip("needs chromium")
    store, tables = study
    store.files.write(LINKS, Links(prefix="http://127.0.0.1:5000/runs/", runs={"j1": "abc"}).model_dump_json().encode())
    address, requests, errors = Path(write_report(store, tables)).as_uri(), [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        tab = browser.new_page()
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda message: errors.append(message.text))
        tab.goto(address)
        yield tab
        browser.close()
    assert (requests, errors) == ([address], [])


def test_headings_sort_with_empty_cells_last(opened):
    def values():
        return opened.locator("#table-2 tbody td:last-child button").all_inner_texts()

    for expected in (["18.00", "9.00", "0.00", "-"], ["0.00", "9.00", "18.00", "-"]):
        opened.locator("#table-2 thead button").last.click()
        assert values() == expected
    opened.locator("#table-2 thead button").last.click()
    assert opened.locator("[aria-sort]").count() == 0


def test_a_cell_shows_its_config_and_run_as_text(opened):
    opened.locator("#table-2 tbody tr").nth(1).locator("td button").first.click()
    assert f'"{AWKWARD[0]}": "{AWKWARD[0]}"' in opened.locator("dialog pre").inner_text()
    assert "Paired difference from the best: -10.00" in opened.locator("dialog").inner_text()
    assert opened.locator("dialog a").get_attribute("href") == "http://127.0.0.1:5000/runs/abc"
    assert opened.locator("b").count() == 0
    opened.keyboard.press("Escape")
    assert opened.locator("#table-1 tbody th").all_inner_texts()[:2] == AWKWARD[:2]
    assert AWKWARD[0] in opened.locator("svg text").all_text_contents()


@pytest.mark.parametrize("width", [390, 1366])
def test_the_page_fits_the_screen_and_its_figures_load(opened, width):
    opened.set_viewport_size({"width": width, "height": 800})
    assert opened.evaluate("document.documentElement.scrollWidth") <= width
    assert opened.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [True] * 3


def test_a_rerun_draws_nothing(study, monkeypatch):
    first = page(study[1])
    monkeypatch.delattr(drawing, "png")
    assert page(study[1]) == first


def test_the_report_keeps_the_stores_other_tables(tmp_path):
    store = Store(tmp_path)
    put(store, "a", scoring(clean=12.5), {"figures/notes.txt": b"not a picture"})
    store.write_table(table([cell("a", method="STD")], "earlier"))
    assert "12.50" in Path(write_report(store, [])).read_text()
