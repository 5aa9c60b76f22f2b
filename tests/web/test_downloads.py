"""Files and tabs that are asked for before the page shows what was typed. Times are in us."""

import csv

import pytest
from playwright.sync_api import expect
from support.limits import toy_model
from support.pages import card, link, settled, tile
from support.viewer import running, write_trace

import inferprof
from inferprof.web.workspace import Workspace


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    profile = inferprof.open(write_trace(folder / "after.json", 150), model=toy_model(folder))
    baseline = inferprof.open(write_trace(folder / "before.json"))
    with running(Workspace("run", profile, baseline, tokenizer="none")) as url:
        yield url


def type_in(page, label, text):
    page.get_by_label(label, exact=True).select_text()
    page.keyboard.type(text)


def rows_of(download):
    return list(csv.DictReader(download.path().read_text("utf-8").splitlines()))


def saved(page, target, **how):
    with page.expect_download() as download:
        target.click(**how)
    return rows_of(download.value)


def hold_back_answers(page):
    """Until the page's `answer()` is called."""
    page.evaluate(
        """() => {
            const [ask, held] = [fetch, new Promise((done) => (window.answer = done))];
            fetch = (url) => held.then(() => ask(url));
        }"""
    )


@pytest.fixture
def downloads(page):
    begun = []

    def note(download):
        begun.append(download)

    page.on("download", note)
    yield begun
    page.remove_listener("download", note)


def module_export(page):
    return card(page, "Modules").get_by_role("link", name="Export CSV")


def kernels_us(step):
    """What `write_trace` runs in a step."""
    return 150 + step % 2 + 50 + 40 + sum((n + 1) / 2 for n in range(5 * step, 5 * step + 5))


def total_us(rows):
    return sum(float(row["total_us"]) for row in rows)


@pytest.mark.parametrize("how", [{}, {"delay": 300}, {"button": "middle"}], ids=str)
def test_an_export_is_of_the_step_that_was_typed(page, viewer, downloads, how):
    page.goto(f"{viewer}/model?alone=1")
    type_in(page, "Step", "3")
    assert total_us(saved(page, module_export(page), **how)) == kernels_us(3)
    assert len(downloads) == 1


def test_an_export_by_keyboard_waits_for_a_slow_answer(page, viewer):
    page.goto(f"{viewer}/model?alone=1")
    type_in(page, "Step", "4")
    hold_back_answers(page)
    page.keyboard.press("Enter")
    with page.expect_download() as download:
        module_export(page).press("Enter")
        page.evaluate("answer()")
    assert total_us(rows_of(download.value)) == kernels_us(4)


def test_an_export_applies_the_filter_that_was_typed(page, viewer):
    page.goto(f"{viewer}/operators?by=name&alone=1")
    type_in(page, "Filter text", "kernel_41")
    rows = saved(page, link(page, "Export CSV"))
    assert [(row["name"], float(row["total_us"])) for row in rows] == [("kernel_41", 21)]
    expect(card(page, "Time by name").locator(".row-link")).to_have_text(["kernel_41"])


def test_a_comparison_is_exported_as_it_was_just_grouped(page, viewer):
    page.goto(f"{viewer}/compare?by=name")
    expect(link(page, "Export CSV")).to_be_visible()
    hold_back_answers(page)
    page.get_by_label("Operators by").select_option("class")
    with page.expect_download() as download:
        link(page, "Export CSV").click()
        page.evaluate("answer()")
    assert "matmul" in {row["name"] for row in rows_of(download.value)}


def test_a_plan_s_file_is_for_the_size_that_was_typed(page, viewer):
    page.goto(f"{viewer}/planner")
    type_in(page, "K", "1")
    rows = saved(page, page.get_by_label("Download Pipeline times"))
    assert "k_one_mul" in {row["variant"] for row in rows}  # It is legal only for K = 1.


def test_a_chart_s_file_has_the_clients_that_were_typed(page, viewer):
    page.goto(f"{viewer}/predict")
    type_in(page, "Clients", "37")
    rows = saved(page, page.get_by_label("Download Throughput against speed"))
    assert any(row["description"].startswith("37 clients") for row in rows)


def test_a_file_waits_for_the_search_that_a_typed_target_starts(page, viewer):
    page.goto(f"{viewer}/predict?ttft_ms=1000")
    type_in(page, "Target TPOT, ms", "50")
    rows = saved(page, page.get_by_label("Download Throughput against speed"))
    assert "frontier, at full load" in {row["series"] for row in rows}
    type_in(page, "Target TPOT, ms", "5")
    rows = saved(page, page.get_by_label("Download Deployments"))
    assert 0 < max(float(row["predicted_tpot_ms"]) for row in rows) <= 5


@pytest.mark.parametrize("step", ["99", "3e"])
def test_a_refused_step_saves_nothing(page, viewer, downloads, step):
    page.expected_errors.append("400")
    page.goto(f"{viewer}/model?alone=1")
    type_in(page, "Step", step)
    module_export(page).click()
    settled(page)
    type_in(page, "Step", "5")
    page.keyboard.press("Enter")
    # A file of the refused click would have come before this one.
    saved(page, module_export(page))
    assert [total_us(rows_of(each)) for each in downloads] == [kernels_us(5)]


def test_a_chart_that_outlasts_a_refused_value_is_not_saved(page, viewer, downloads):
    page.expected_errors.append("400")
    page.goto(f"{viewer}/predict")
    type_in(page, "Tokens in", "-5")
    page.get_by_label("Download Throughput against speed").click()
    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.get_by_label("Download Throughput against speed")).to_be_visible()
    saved(page, page.get_by_label("Download The changed steps"))
    assert [each.suggested_filename for each in downloads] == ["the-changed-steps.csv"]


def test_a_later_value_is_not_saved_in_place_of_the_one_that_was_asked_for(page, viewer, downloads):
    page.goto(f"{viewer}/model?alone=1")
    type_in(page, "Step", "3")
    hold_back_answers(page)
    module_export(page).click()
    type_in(page, "Step", "6")
    with page.expect_download():
        module_export(page).click()
        page.evaluate("answer()")
    link(page, "Planner").click()
    expect(tile(page, "Plan")).to_be_visible()
    assert [total_us(rows_of(each)) for each in downloads] == [kernels_us(6)]


def test_the_report_is_saved_for_each_chip_that_is_picked_meanwhile(page, viewer):
    page.goto(f"{viewer}/overview")
    expect(link(page, "Save as HTML")).to_be_visible()
    hold_back_answers(page)
    for chip in ("h200", "b200"):
        page.get_by_label("Chip").select_option(chip)
        with page.expect_download() as download:
            link(page, "Save as HTML").click()
        assert f"on {chip}" in download.value.path().read_text("utf-8")


def test_no_report_is_saved_for_a_refused_layout(page, viewer):
    page.expected_errors.append("400")
    page.goto(f"{viewer}/overview")
    type_in(page, "TP", "7")
    with page.expect_download() as download:
        link(page, "Save as HTML").click()
    assert download.value.failure()


def test_a_new_tab_gets_the_layout_that_was_typed(browser, viewer):
    with browser.new_context() as context:
        page = context.new_page()
        page.route("**/plotly.min.js", lambda route: route.abort())
        page.goto(f"{viewer}/overview")
        type_in(page, "TP", "2")
        hold_back_answers(page)
        with context.expect_page() as opened:
            page.locator("#to-model").click(button="middle")
        expect(opened.value).to_have_url(f"{viewer}/model?tp=2")


def test_the_menu_of_a_link_offers_no_old_address(page, viewer):
    page.goto(f"{viewer}/overview")
    type_in(page, "TP", "2")
    hold_back_answers(page)
    page.locator("#to-model").click(button="right")
    expect(page.locator("#to-model")).to_have_attribute("href", "/model?tp=2")
    page.goto(f"{viewer}/model")
    type_in(page, "Step", "3")
    page.evaluate("addEventListener('contextmenu', (event) => (window.menu = event))")
    module_export(page).click(button="right")
    assert page.evaluate("menu.defaultPrevented")
