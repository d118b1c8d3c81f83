"""The report in Chromium, offline."""

import base64
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from ktray.report import finish_run
from tests.explain.awkward import NAMES, make_awkward_run
from tests.served_models import copy_run

pytestmark = pytest.mark.slow

QUIET_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
FIND_OVERFLOWS = """[document.documentElement, ...document.querySelectorAll('.scrolls, pre')]
    .filter(box => box.scrollWidth > box.clientWidth).map(box => box.tagName)"""
FIND_CUT_OFF_TEXTS = """[...document.querySelectorAll('text')].filter(text => {
    const box = text.getBoundingClientRect();
    const picture = text.ownerSVGElement.getBoundingClientRect();
    return box.left < picture.left || box.right > picture.right || box.bottom > picture.bottom;
}).map(text => text.textContent)"""


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_FLAGS.split())


@pytest.fixture(scope="module", params=["all models", "awkward names"])
def report(request, finished_run, tmp_path_factory):
    """Return a report that is alone in its folder, and whether its skills have awkward names."""
    place = tmp_path_factory.mktemp("browser") / "run"
    awkward = request.param == "awkward names"
    run = make_awkward_run(place) if awkward else copy_run(finished_run, place)
    finish_run(run)
    return Path(shutil.copy(run.report.path, tmp_path_factory.mktemp("sent"))), awkward


@pytest.mark.parametrize("width", [1366, 768, 375])
def test_the_report_opens_offline_without_errors_and_fits_the_screen(browser, report, width):
    file, awkward = report
    events = []
    requests = []
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    for event in ("console", "pageerror", "dialog", "requestfailed"):
        page.on(event, lambda happened: events.append(happened))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    assert 0 < page.locator("#conclusion").bounding_box()["y"] < 150
    page.click("summary")
    assert events == []
    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
    assert page.evaluate(FIND_OVERFLOWS) == []
    scales = page.evaluate("[...document.images].map(image => image.width / image.naturalWidth)")
    assert len(scales) >= 11
    assert all(0.6 < scale < 1.3 for scale in scales)
    if awkward:
        assert set(NAMES) <= set(page.locator("bdi").all_inner_texts())


def test_no_text_is_cut_off_at_the_edge_of_a_picture(browser, report):
    page = browser.new_page(offline=True)
    file, _ = report
    page.goto(file.as_uri())
    for source in page.evaluate("[...document.images].map(image => image.src)"):
        page.set_content(base64.b64decode(source.partition(",")[2]).decode())
        assert page.locator("text").count() > 5
        assert page.evaluate(FIND_CUT_OFF_TEXTS) == []
