import shutil
from functools import cache

import pytest
from playwright.sync_api import expect, sync_playwright
from support.requirements import missing

expect.set_options(timeout=30_000)
_BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser")
_NO_CHARTS = {
    "body": "Plotly = { react(plot) { plot.on = () => {} }, purge() {} }",
    "content_type": "text/javascript",
}


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, _BROWSERS)), None)
    if path is None:
        missing("Chromium is not installed, so the viewer is not tested in a browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def tabs(browser):
    """Gives the tab with charts or the one without. A new one costs more than most tests."""

    @cache
    def tab(with_charts):
        page = browser.new_page()
        if not with_charts:
            page.route("**/plotly.min.js", lambda route: route.fulfill(**_NO_CHARTS))
        return page

    return tab


@pytest.fixture
def page(tabs, request):
    """A blank tab. The test fails if it logs an error, opens a dialog or asks another host.

    Loading plotly.js takes longer than most tests, so only those marked `charts` draw any.
    """
    faults = []

    def check(asked):
        if not asked.url.startswith(("http://127.0.0.1:", "file:")):
            faults.append(asked.url)

    def refuse(dialog):
        faults.append(dialog)
        dialog.dismiss()

    listeners = {
        "console": lambda message: message.type == "error" and faults.append(message.text),
        "pageerror": lambda error: faults.append(error),
        "dialog": refuse,
        "request": check,
    }
    page = tabs(bool(request.node.get_closest_marker("charts")))
    page.set_viewport_size({"width": 1400, "height": 900})
    page.expected_errors = []
    for event, listener in listeners.items():
        page.on(event, listener)
    yield page
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    page.evaluate("location.host && localStorage.clear()")
    page.goto("about:blank")
    assert [each for each in faults if not any(e in str(each) for e in page.expected_errors)] == []
