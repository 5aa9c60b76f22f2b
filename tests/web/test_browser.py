import csv
import re

import pytest
from playwright.sync_api import expect
from support.kineto import Kineto
from support.limits import toy_model
from support.pages import card, fact, link, settled, tile
from support.runs import write_benchmark
from support.tiny_tokenizers import byte_level
from support.viewer import FORMULA, MARKUP, running, workspace_of, write_trace

import inferprof
from inferprof.engine.demo import SHIPPED_RECORDING


@pytest.fixture(scope="module")
def recording():
    with running(workspace_of(SHIPPED_RECORDING)) as url:
        yield url


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    after, before = write_trace(folder / "after.json", 150), write_trace(folder / "before.json")
    byte_level(folder)
    with running(workspace_of(after, before, tokenizer=folder)) as url:
        yield url


def test_from_a_request_to_its_step_its_kernel_and_the_plan(page, recording):
    page.goto(recording)
    expect(card(page, "Where the time went")).to_contain_text("hardware limit")
    link(page, "All requests").click()
    expect(card(page, "Waterfall").locator(".request-bar")).to_have_count(8)
    expect(card(page, "Waterfall")).to_contain_text("decode beside a prefill")
    link(page, "long-prompt").click()
    link(page, "prefill").click()
    expect(card(page, "Its requests")).to_contain_text("long-prompt")
    link(page, "linear").click()
    link(page, "gate_up_proj").click()
    # SmolLM2 has a hidden size of 576, and gate and up projections of 1536 each.
    expect(fact(page, "Input shapes")).to_contain_text(",576;3072,576")
    limit, rows = fact(page, "Limit").inner_text(), fact(page, "Input shapes").inner_text()
    link(page, "Plan this matmul").click()
    expect(page.get_by_label("M", exact=True)).to_have_value(rows.partition(",")[0])
    expect(page.get_by_label("N", exact=True)).to_have_value("3072")
    expect(tile(page, "Limit")).to_have_text(limit)
    page.go_back()
    page.reload()
    expect(fact(page, "Limit")).to_have_text(limit)


@pytest.mark.charts
def test_steps_are_drawn_with_their_limit_and_a_point_leads_to_its_step(page, recording):
    page.goto(f"{recording}/steps?phase=prefill")
    expect(page.locator(".legendtext")).to_have_text(["prefill", "limit"])
    expect(card(page, "Stages of a step")).to_contain_text("forward")
    point = page.locator(".scatterlayer .point").first
    point.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text("Step 0 on rank 0")
    point.click(force=True)
    expect(page.get_by_role("heading", level=1)).to_have_text("Steps / step 0")
    link(page, "Requests").click()
    expect(card(page, "TTFT").locator(".main-svg").first).to_be_visible()


def test_the_critical_path_is_in_the_order_that_its_heading_says(page, recording):
    page.goto(f"{recording}/ranks")
    path = card(page, "Critical path")
    expect(path.locator("[aria-sort=descending]")).to_have_text("Total")
    longest_us = max(row["total_us"] for row in inferprof.open(SHIPPED_RECORDING).critical_path())
    expect(path.locator("tbody tr").first).to_contain_text(f"{longest_us / 1000:.2f} ms")


def test_a_stall_leads_to_the_step_with_the_long_prompt(page, recording):
    page.goto(recording)
    finding = card(page, "What to do first").locator("li", has_text="Decoding stalls")
    finding.get_by_role("link", name="See the evidence").click()
    steps = inferprof.open(SHIPPED_RECORDING).steps()
    longest = max(steps, key=lambda step: step["prefill_tokens"])
    expect(page.locator("tr.meant .row-link")).to_have_text([str(longest["step"])])


def test_the_bars_of_requests_can_be_downloaded(page, recording):
    def downloaded(title):
        with page.expect_download() as download:
            page.get_by_label(f"Download {title}").click()
        return list(csv.DictReader(download.value.path().read_text().splitlines()))

    page.goto(recording)
    assert {row["metric"] for row in downloaded("Where requests wait")} == {"ttft", "tpot"}
    page.goto(f"{recording}/requests")
    page.locator("main a[href*='id=']").first.click()
    assert {"prefill", "decode"} <= {row["activity"] for row in downloaded("Where its time went")}


def first_line(page, title):
    with page.expect_download() as download:
        page.get_by_label(f"Download {title}").click()
    return next(csv.reader(download.value.path().read_text("utf-8").splitlines()))


CHART_COLUMNS = {
    "requests": {
        "Distribution of TPOT": ["TPOT in ms", "requests"],
        "Load over time": ["Time in s", "requests"],
        "KV cache use over time": ["Time in s", "Share"],
    },
    "steps": {"Step time against batch size": ["Tokens in the batch", "Step time in ms"]},
    "operators": {
        "Share by type": ["Time in us"],
        "Roofline": ["Work per byte moved (FLOP/B)", "FLOP/s"],
    },
}


@pytest.mark.parametrize("path", CHART_COLUMNS)
def test_a_chart_s_download_names_its_figures_and_their_units(page, recording, path):
    page.goto(f"{recording}/{path}")
    for title, names in CHART_COLUMNS[path].items():
        assert first_line(page, title) == ["series", *names, "description"]


def test_a_page_keeps_its_tables_and_numbers_if_plotly_does_not_load(browser, recording):
    with browser.new_page() as page:
        page.route("**/plotly.min.js", lambda route: route.abort())
        page.goto(f"{recording}/steps")
        expect(page.get_by_role("alert")).to_have_text("The charts did not load. Reload the page.")
        expect(card(page, "Every step")).to_contain_text("decode")
        assert "Step time in ms" in first_line(page, "Step time against batch size")


def test_a_figure_is_rounded_as_the_commands_round_it(page, recording):
    page.goto(f"{recording}/overview")
    written = page.evaluate("async () => (await import('/static/format.js')).microseconds(903.515)")
    assert written == f"{903.515:.2f} µs"


def test_paging_sorting_filtering_and_export(page, compared):
    page.goto(f"{compared}/operators?by=name&alone=1")
    names = card(page, "Time by name").locator(".row-link")
    expect(names.nth(2)).to_have_text(FORMULA)
    link(page, "Next").click()
    expect(names.first).to_have_text("kernel_37")  # after three others and kernels 59 to 38
    link(page, "Total").press("Enter")
    expect(names.first).to_have_text("kernel_00")
    expect(link(page, "Total")).to_be_focused()
    page.get_by_label("Filter text").fill("CMD")
    page.keyboard.press("Enter")
    expect(names).to_have_text([FORMULA])
    with page.expect_download() as download:
        link(page, "Export CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert [(row["name"], float(row["total_us"])) for row in rows] == [("'" + FORMULA, 12 * 40)]
    link(page, "See more").click()
    expect(card(page, "Executions")).to_contain_text("Rows 1\N{EN DASH}12 of 12")


def test_long_names_are_shown_where_they_differ(page, compared):
    page.goto(f"{compared}/tokens")
    names = [f"void at::native::{'x' * 90}_MT{size}_{'y' * 90}" for size in ("32x32", "64x32")]
    kept = page.evaluate(
        """async (names) => {
            const { clipped } = await import("/static/dom.js");
            return names.map((name) => clipped(name, names).childNodes[1].textContent);
        }""",
        names,
    )
    assert kept == ["xx_MT32x32_yyyy", "xx_MT64x32_yyyy"]


@pytest.mark.charts
def test_markup_in_a_name_stays_text(page, compared):
    page.goto(f"{compared}/operators?alone=1")
    expect(card(page, "Share by type")).to_contain_text(MARKUP)
    slices = card(page, "Share by type").locator(".slice")
    expect(slices.first).to_be_visible()
    slices.nth(1).dispatch_event("mouseover")
    expect(page.locator(".hovertext")).to_contain_text("<b>bold</b>")
    link(page, "Overview").click()
    expect(card(page, "Top operators")).to_contain_text(MARKUP)
    expect(page.locator("main script, main img, main b")).to_have_count(0)


def test_comparing_with_a_baseline(page, compared):
    page.goto(f"{compared}/compare")
    expect(card(page, "Operators").locator("tbody tr")).to_have_count(1)
    expect(card(page, "Operators")).to_contain_text(re.compile(r"aten::mm.*slower.*\+50\.00 µs"))
    fold = "async () => (await import('/static/format.js')).signed('diff_share', 16668.559)"
    assert page.evaluate(fold) == "16,670-fold"
    link(page, "Side by side").click()
    totals = card(page, "Time by type").locator("tbody tr").first.locator(".sides").nth(2)
    # Twelve matmuls of 100.5 us on average, and then of 150.5.
    expect(totals.locator("span")).to_have_text(["1.21 ms", "1.81 ms", "+600.00 µs"])


def test_the_timeline_searches_zooms_and_keeps_its_place(page, compared):
    page.goto(f"{compared}/timeline")
    page.get_by_role("searchbox").fill("kernel_41")
    page.keyboard.press("Enter")
    expect(fact(page, "Duration")).to_have_text("21.00 µs")
    expect(page).to_have_url(re.compile("from="))
    settled(page)
    canvas = page.get_by_label("Timeline", exact=True)
    canvas.press("ArrowRight")
    expect(page.locator("aside h3")).to_have_text("kernel_42")
    before = page.url
    canvas.press("s")
    expect(page).not_to_have_url(before)
    shared = page.url
    page.reload()
    expect(page.locator("aside h3")).to_have_text("kernel_42")
    assert page.url == shared
    canvas.click(position={"x": 500, "y": 44})  # the first track
    expect(fact(page, "Step")).to_have_text("8")
    expect(fact(page, "Phase")).to_have_text("decode")


def test_ink_follows_busy_time_and_a_gap_tells_its_length(page, compared):
    page.set_viewport_size({"width": 440, "height": 900})
    page.goto(f"{compared}/timeline?from=0&to=12e6")
    line = page.locator("time-line")
    expect(line.locator("canvas")).to_have_attribute("width", "414")
    ink = line.evaluate(
        """({ canvas, tracks, axis }) => {
            const [left, y] = [axis.x(0), tracks.at(-1).top + 10];
            const { data } = canvas.getContext("2d").getImageData(left, y, axis.width - left, 1);
            return data.filter((_, at) => at % 4 === 3).reduce((a, b) => a + b) / data.length / 64;
        }"""
    )
    # A step of 1,000 us has kernels of 150.5, 50 and 40, and five of 15.25 on average.
    assert ink == pytest.approx(0.317, abs=0.04)
    page.goto(f"{compared}/timeline?from=0&to=2e6")
    x, y = line.evaluate("({ tracks, axis }) => [axis.x(850_000), tracks.at(-1).top + 10]")
    line.hover(position={"x": x, "y": y})
    expect(page.locator(".tooltip")).to_contain_text("A gap of 317.50 µs")  # 702.5 to 1,020


def test_the_planner_explains_and_its_map_leads_to_other_sizes(page, compared):
    page.goto(f"{compared}/planner?k=1")
    expect(tile(page, "Plan")).to_have_text("k_one_mul")
    page.get_by_label("K", exact=True).fill("128")
    page.keyboard.press("Enter")
    expect(card(page, "Path through the decision tree")).to_contain_text("K = 1 (it is 128)")
    page.get_by_title(re.compile("^m 8192, batch 1:")).click()
    expect(page.get_by_label("M", exact=True)).to_have_value("8192")
    expect(page.locator(".tiles")).to_contain_text("branch matmul")


def test_tokens_follow_the_typing(page, compared):
    page.goto(f"{compared}/tokens")
    page.get_by_label("Text", exact=True).fill("hi <b")
    expect(page.locator(".token > span")).to_have_text(["hi", "·", "<", "b"])
    page.reload()
    expect(page.locator(".token > small").first).to_have_text("258")  # after 2 + 256 others


def test_a_finding_leads_to_its_evidence(page, compared):
    page.goto(f"{compared}/overview?chip=h200")
    finding = card(page, "What to do first").locator("li", has_text="-bound").first
    saving = re.search(r"up to (.*),", finding.locator(".badge").inner_text())[1]
    finding.get_by_role("link", name="See the evidence").click()
    expect(page).to_have_url(re.compile(r"/(steps|operators)\?chip=h200"))
    expect(tile(page, "Could save")).to_have_text(saving)


def test_a_page_without_data_says_what_to_record(page, compared):
    page.goto(f"{compared}/requests")
    expect(page.locator("main")).to_contain_text("inferprof bench URL --record DIR")


def test_a_picked_chip_goes_along_and_the_theme_is_kept(page, compared):
    page.goto(compared)
    page.get_by_label("Chip").select_option("h200")
    expect(card(page, "Notices")).to_contain_text("Limits are for h200")
    expect(page.locator("main p.row")).to_contain_text("on NVIDIA H100")
    expect(link(page, "Steps")).to_have_attribute("href", "/steps?chip=h200")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_the_html_report_stands_alone(page, cli, tmp_path):
    report = tmp_path / "report.html"
    assert cli("report", write_trace(tmp_path / "trace.json"), "--html", report).status == 0
    page.goto(report.as_uri())
    rows = card(page, "Longest operators by type").locator("tbody tr")
    expect(rows.nth(1).locator("td")).to_contain_text([MARKUP, "12", "600.00 µs"])
    expect(page.locator("script, img, link, a")).to_have_count(0)
    expect(card(page, "Verdict")).to_contain_text("an unknown model on h100, at TP 1.")
    expect(page.locator("main")).not_to_contain_text("`")


def test_the_html_report_of_requests_alone_states_its_chip_and_layout(page, cli, tmp_path):
    requests, report = write_benchmark(tmp_path / "run.json", [100] * 4), tmp_path / "report.html"
    options = ("--chip", "h100", "--model", toy_model(tmp_path), "--tp", 2)
    assert cli("report", requests, *options, "--html", report).status == 0
    page.goto(report.as_uri())
    stated = re.compile(r"config.json on h100.\s+Layout: TP 2, from --tp")
    expect(card(page, "Verdict")).to_contain_text(stated)


def test_typing_goes_on_while_the_planner_answers(page, compared):
    page.goto(f"{compared}/planner?batch_a=32&batch_b=1&bias=0")
    expect(page.get_by_label("Bias")).not_to_be_checked()
    page.get_by_label("M", exact=True).select_text()
    for key in ("3", "Tab", *"4096", "Tab", *"1024"):
        page.keyboard.press(key, delay=60)
    page.get_by_title(re.compile("^m 4, batch 64:")).click()
    expect(page).to_have_url(
        re.compile(r"(?=.*n=4096)(?=.*k=1024)(?=.*batch_a=64)(?=.*batch_b=1\b)")
    )
    settled(page)
    # The map's own cell is the plan, and the keyboard moves from it.
    own = page.locator(".map a[aria-current]")
    assert own.get_attribute("title").endswith(tile(page, "Predicted").inner_text())
    own.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.get_by_label("M", exact=True)).to_have_value("8")
    page.get_by_label("N", exact=True).fill("")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("Give N.")


def test_a_table_keeps_its_scroll_and_outlives_the_baseline(page, compared):
    page.set_viewport_size({"width": 700, "height": 900})
    page.goto(f"{compared}/operators?by=name")
    scroller = card(page, "Time by name").locator(".scroller")
    scroller.evaluate("table => table.scrollLeft = 150")
    link(page, "Mean").dispatch_event("click")
    expect(page.locator("th[aria-sort]")).to_have_text("Mean")
    assert scroller.evaluate("table => table.scrollLeft") == 150
    page.get_by_label("Without the baseline").check()
    expect(page.locator("th[aria-sort]")).to_have_text("Total")


@pytest.mark.parametrize(
    ("field", "route"),
    [("#chip", "ready"), *(("#model", f"{each}-ready") for each in ("model", "baseline", "calls"))],
)
def test_the_next_report_is_prepared_while_a_target_is_picked(page, compared, field, route):
    page.goto(f"{compared}/overview")
    with page.expect_response(f"**/api/{route}") as prepared:
        page.focus(field)
    assert prepared.value.ok


def test_the_next_choice_is_prepared_for(page, compared):
    with page.expect_response("**/api/calls-ready*") as prepared:
        page.goto(f"{compared}/operators?by=call")
    assert prepared.value.ok
    page.goto(f"{compared}/predict")
    with page.expect_response("**/api/whatif-ready") as prepared:
        page.get_by_label("Other chip").focus()
    assert prepared.value.ok


def test_the_model_page_for_another_chip_is_fetched_while_its_report_is_read(page, compared):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    with page.expect_response("**/api/modules*by=layer*"):
        page.goto(f"{compared}/overview?chip=h200")
    assert sum("/api/modules" in url for url in asked) == 2
    with page.expect_response("**/api/kernels-ready*") as prepared:
        page.locator("#to-model").click()
    expect(page.get_by_role("heading", name="Model", exact=True)).to_be_visible()
    assert (prepared.value.ok, sum("/api/modules" in url for url in asked)) == (True, 2)


def test_a_wide_table_fits_a_laptop_and_shows_the_rest_on_request(page, compared):
    page.set_viewport_size({"width": 1280, "height": 900})
    page.goto(f"{compared}/operators?by=call&alone=1&sort=stream:asc")
    scroller = card(page, "Executions").locator(".scroller")
    overflow = "table => table.scrollWidth - table.clientWidth"
    more = page.get_by_role("button", name=re.compile(r"Show \d+ more columns"))
    expect(more).to_be_visible()
    assert f" {scroller.locator('th[hidden]').count()} " in more.inner_text()
    assert scroller.evaluate(overflow) <= 1
    expect(page.locator("th[aria-sort]")).to_be_in_viewport()
    more.press("Enter")
    expect(page.get_by_role("button", name="Show only the columns that fit")).to_be_focused()
    expect(scroller.locator("th[hidden]")).to_have_count(0)
    assert scroller.evaluate(overflow) > 100
    link(page, "Duration").click()
    expect(page.locator("th[aria-sort]")).to_have_text("Duration")
    expect(scroller.locator("th[hidden]")).to_have_count(0)


def test_a_refused_layout_keeps_its_field_and_stays_behind(page, recording):
    page.expected_errors.append("400")
    page.goto(f"{recording}/overview?tp=2")  # the model has 9 heads
    expect(page.get_by_role("alert")).to_contain_text("--tp")
    expect(page.get_by_label("TP")).to_have_value("2")
    expect(link(page, "Steps")).to_have_attribute("href", "/steps")


def hold_back_overviews(page):
    """Until the next page is loaded. A route would outlast the test, as tests share the tab."""
    page.evaluate(
        """() => {
            const ask = fetch;
            fetch = (url) => (url.startsWith("/api/overview") ? new Promise(() => {}) : ask(url));
        }"""
    )


def test_a_refused_layout_leaves_the_chip_that_was_picked_before(page, recording):
    page.expected_errors.append("400")
    page.goto(f"{recording}/overview?chip=h100")
    page.get_by_label("TP").fill("2")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("--tp")
    expect(link(page, "Steps")).to_have_attribute("href", "/steps?chip=h100")
    hold_back_overviews(page)
    page.get_by_label("TP").fill("3")
    link(page, "Steps").click()
    expect(page).to_have_url(f"{recording}/steps?chip=h100&tp=3")


def test_a_choice_goes_along_with_a_click_that_does_not_wait_for_it(page, recording):
    page.goto(f"{recording}/overview")
    expect(card(page, "Where the time went")).to_be_visible()
    hold_back_overviews(page)
    page.select_option("#chip", "h100")
    with page.expect_download() as saved:
        link(page, "Save as HTML").click()
    assert "h100" in saved.value.path().read_text()
    link(page, "Steps").click()
    expect(page).to_have_url(f"{recording}/steps?chip=h100")


def test_a_slow_click_outlasts_the_answer_to_what_was_typed(page, compared):
    page.goto(f"{compared}/planner")
    page.get_by_label("K", exact=True).fill("512")
    page.get_by_title(re.compile("^m 4, batch 64:")).hover()
    with page.expect_response("**/api/*k=512*"):
        page.mouse.down()
    page.wait_for_timeout(300)
    page.mouse.up()
    expect(page).to_have_url(re.compile(r"(?=.*k=512)(?=.*m=4\b)(?=.*batch_a=64)"))


def test_the_overview_shows_where_long_names_differ(page, tmp_path):
    trace = Kineto()
    for number, tile_size in enumerate(("32x16", "64x16")):
        name = f"Cijk_{'Alik_Bljk_' * 9}MT{tile_size}{'_LDSB1' * 50}"
        trace.kernel(name, 100 * number + 10, 50 - number, at=100 * number)
    with running(workspace_of(trace.save(tmp_path / "t.json"))) as url:
        page.goto(url)
        names = card(page, "Top operators").locator("td:first-child")
        starts = [re.compile(f"^Cijk_Alik_…ik_Bljk_MT{size}x16") for size in (32, 64)]
        expect(names).to_have_text(starts)


def test_tokens_neither_cut_a_text_in_silence_nor_bring_the_example_back(page, compared):
    page.goto(f"{compared}/tokens?chat=0")
    expect(page.get_by_label("In the chat template")).not_to_be_checked()
    text = page.get_by_label("Text", exact=True)
    text.fill("a" * 4005)
    expect(page.get_by_role("alert")).to_contain_text("4,005 characters, and only the first 4,000")
    assert len(text.input_value()) == 4005
    text.fill("")
    expect(tile(page, "Characters")).to_have_text("0")
    page.reload()
    expect(tile(page, "Characters")).to_have_text("0")
