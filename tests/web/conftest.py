import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.requirements import missing

expect.set_options(timeout=30_000)
# Even when headless, Chromium draws its own controls in each window, for a second of CPU.
_NO_BROWSER_UI = [
    "--disable-features=InitialWebUI,PreloadTopChromeWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup"
]
_NO_CHARTS = {
    "content_type": "text/javascript",
    "body": "Plotly = { react(plot) { plot.on = () => {} }, purge() {} }",
}


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        missing("Chromium is not installed, so the viewer is not tested in a browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_NO_BROWSER_UI)


@pytest.fixture
def page(browser, request):
    """A tab. The test fails if it logs an error, opens a dialog or asks another host.

    Loading plotly.js takes longer than most tests, so only those marked `charts` draw any.
    """
    faults = []

    def check(asked):
        if not asked.url.startswith(("http://127.0.0.1:", "file:")):
            faults.append(asked.url)

    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        page = context.new_page()
        if not request.node.get_closest_marker("charts"):
            page.route("**/plotly.min.js", lambda route: route.fulfill(**_NO_CHARTS))
        page.expected_errors = []
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", check)
        yield page
    assert [each for each in faults if not any(e in str(each) for e in page.expected_errors)] == []
