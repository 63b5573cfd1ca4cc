"""The report in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from report.samples import HOSTILE, LABELS

pytestmark = pytest.mark.slow

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Each plot's size on the page, and how many of its marks have a size and aren't white or grey.
DRAWN = """plots => plots.map(svg => [
    svg.getBoundingClientRect().width,
    [...svg.querySelectorAll('path, use, image')].filter(mark => {
        const box = mark.getBoundingClientRect(), style = getComputedStyle(mark);
        const coloured = /rgb\\((0, 114, 178|213, 94, 0)\\)/.test(style.fill + style.stroke);
        return box.width + box.height > 0 && (coloured || mark.tagName == 'image');
    }).length,
])"""


def test_the_report_draws_offline_on_a_desk_and_a_phone(folder):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert browser, "This test needs Chromium on the PATH, as from `apt-get install chromium`."
    address, requests, errors = (folder / "report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser, args=FLAGS).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(address)
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            plots = page.eval_on_selector_all(".plot svg", DRAWN)
            assert len(plots) == 37 and all(280 < size < 420 and marks for size, marks in plots), plots
            assert page.evaluate("document.documentElement.scrollWidth") == width
        assert HOSTILE in page.locator("td").all_inner_texts()
        assert LABELS["low"] in page.locator(".confusion_matrix text").all_text_contents()
        assert page.locator("img, script, td b").count() == 0 and page.title().startswith("Predicting churn")
    assert errors == [] and [url for url in requests if not url.startswith("data:")] == [address]
