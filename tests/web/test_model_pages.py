"""The pages on the model, the ranks and predictions. Times are microseconds."""

import csv
import re
import tomllib
from importlib.resources import files
from threading import Event

import pytest
from playwright.sync_api import expect
from support.kineto import Kineto
from support.layers import ALL_REDUCE, ATTENTION, GEMM, MLP, gemm, numbered, write_replays
from support.limits import H100, step_name, toy_model
from support.pages import card, link, settled, tile
from support.viewer import running

import inferprof
from inferprof.limits.target import Target
from inferprof.views.modules.names import MODULES
from inferprof.web.workspace import Workspace

LAYERS = 4


def write_ranks(folder, o_proj_us):
    """Rank 1 is 10 us slower before each all-reduce of attention, and rank 0 waits there."""
    for rank in (0, 1):
        waiting = (*ALL_REDUCE[:2], 19 - 10 * rank)
        layer = [*ATTENTION[:-1], gemm("o_proj", o_proj_us + 10 * rank), waiting, *MLP, ALL_REDUCE]
        steps, mark = [numbered([layer] * LAYERS)] * 3, step_name(contexts=[500] * 4)
        write_replays(folder / f"{rank}.json", steps, mark, rank, deviceProperties=[H100])
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return toy_model(tmp_path_factory.mktemp("model"), num_hidden_layers=LAYERS)


@pytest.fixture(scope="module")
def viewer(tmp_path_factory, model):
    after, before = (write_ranks(tmp_path_factory.mktemp("run"), us) for us in (50, 20))
    profile = inferprof.open(after, model=model, tp=2)
    with running(Workspace("run", profile, inferprof.open(before), tokenizer="none")) as url:
        yield url


def row_of(region, name):
    return region.locator("tbody tr").filter(has_text=re.compile(f"^{name}"))


def test_from_the_overview_to_a_layer_its_kernels_and_the_timeline(page, viewer):
    page.goto(viewer)
    link(page, "See it layer by layer").click()
    # The mean rank takes 55 us in each of four layers, which is 30 more than before.
    expect(row_of(card(page, "Modules"), "o_proj")).to_contain_text("220.00 µs+120.00 µs")
    page.get_by_title(re.compile("^o_proj in layer 2")).click()
    expect(page.get_by_role("status")).to_contain_text(re.compile(r"55.00 µs, .* \+30.00 µs on"))
    link(page, "Its kernels").click()
    expect(card(page, "Executions")).to_contain_text("of 6")
    page.go_back()
    page.get_by_role("link", name="Layer 2 of step").click()
    expect(page.locator(".keys")).to_contain_text("matmul")
    settled(page)
    canvas = page.get_by_label("Timeline", exact=True)
    names = page.locator("time-line").evaluate(
        "line => line.tracks.filter((t) => t.source === 'model').flatMap((t) => t.marks)"
        ".map((mark) => [mark.name, mark.duration_ns])"
    )
    # A layer is 4 + 30 + 3 + 2 + 20 us, then 69 with its all-reduce, and 4 + 80 + 3 + 40 + 9.
    assert ["layer 2", 264_000] in names
    assert ["gate_up_proj", 80_000] in names
    box = canvas.bounding_box()
    page.keyboard.down("Shift")
    page.mouse.move(box["x"] + 300, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 900, box["y"] + 100)
    page.mouse.up()
    page.keyboard.up("Shift")
    expect(page.locator(".card.measured")).to_contain_text("matmul")
    first, last = map(int, re.search(r"range=(\d+)_(\d+)", page.url).groups())
    with page.expect_download() as download:
        page.get_by_label("Download The measured range").click()
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    # Kernels follow each other without a gap.
    assert sum(float(row["total_us"]) for row in rows) == pytest.approx((last - first) / 1000)


def test_the_timeline_s_legend_names_the_modules_and_no_two_share_a_colour(page, viewer):
    page.goto(f"{viewer}/timeline?from=1300000&to=1500000")
    modules = page.locator(".keys .legend", has_text="Modules").locator("span")
    expect(modules).to_contain_text(["all_reduce", "gate_up_proj", "o_proj"])
    expect(modules.filter(has_text="layer")).to_have_count(0)
    rules = tomllib.loads((files("inferprof.readers.kernels") / "classes.toml").read_text())
    shades = """async (names) => {
        const { colour, resolved } = await import("/static/colours.js");
        return names.map((name) => resolved(colour(name)));
    }"""
    for names in ({rule["class"] for rule in rules["rule"]} | {"other"}, MODULES):
        assert len(set(page.evaluate(shades, list(names)))) == len(names)


def test_a_finding_marks_the_row_that_it_means(page, viewer):
    page.goto(viewer)
    finding = card(page, "What to do first").locator("li", has_text="gate_up_proj takes")
    finding.get_by_role("link", name="See the evidence").click()
    expect(page.locator("tr.meant")).to_have_text([re.compile("^gate_up_proj320.00 µs")])


def test_the_critical_path_stands_out_on_the_slower_rank(page, viewer):
    page.goto(f"{viewer}/timeline?from=1300000&to=1500000")
    page.get_by_role("button", name="Critical path").click()
    expect(page.locator(".chip")).to_contain_text("critical path of step 1 on rank 0")
    settled(page)
    on_path, stretches = (
        page.locator("time-line").evaluate(
            "(line, source) => line.tracks.filter((track) => track.source === source)"
            ".flatMap((track) => track.marks).filter((m) => m.matches).map((m) => m.duration_ns)",
            source,
        )
        for source in ("kernel", "path")
    )
    assert (on_path.count(60_000), on_path.count(50_000)) == (LAYERS, 0)
    assert sum(stretches) == 1_183_000  # the whole step
    drawn = page.url
    page.get_by_role("button", name="Zoom in").click()
    expect(page).not_to_have_url(drawn)
    zoomed = page.url.replace("path=0_1&", "")
    page.locator(".chip").click()
    expect(page).to_have_url(zoomed)


@pytest.mark.charts
def test_the_ranks_page_shows_who_waits(page, viewer):
    page.goto(f"{viewer}/ranks")
    expect(card(page, "Layout").locator("tbody td").nth(1)).to_have_text("2")
    waiting = page.get_by_title("rank 0 waited 120.00 µs for rank 1")
    expect(waiting).to_be_visible()
    expect(page.locator(".legendtext")).to_have_text(["all_reduce", "the link's limit"])
    with page.expect_download() as download:
        page.get_by_label("Download Bus bandwidth against size").click()
    heading = download.value.path().read_text().splitlines()[0]
    assert heading == '"series","Size in bytes","Bus bandwidth in GB/s","description"'
    # 4 tokens of 1,000 numbers of 2 bytes.
    expect(row_of(card(page, "Collectives"), "all_reduce")).to_contain_text("8 kB")
    # Eight all-reduces in each of three steps take 9 us, and on rank 0 half of them 10 more.
    expect(card(page, "Collectives").locator("tfoot tr")).to_contain_text(
        ["All48552.00 µs432.00 µs120.00 µs", "Mean of 2 ranks276.00 µs216.00 µs60.00 µs"]
    )
    expect(card(page, "Critical path")).to_contain_text("compute")
    page.get_by_title(re.compile("^Step 2 on rank 1")).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Steps / step 2")
    expect(tile(page, "Step time")).to_have_text("1.17 ms")  # 4 layers of 264 us, and 117 more
    link(page, "Steps").click()
    expect(card(page, "Every step").locator("tbody tr").first).to_contain_text("1.18 ms")


@pytest.mark.charts
def test_a_change_to_the_capture_is_drawn_beside_it(page, viewer):
    page.goto(f"{viewer}/predict")
    whole = row_of(card(page, "What if, on run"), "whole step")
    expect(whole).to_contain_text("1.18 ms")  # 4 layers of 264 us, 117 outside them, and a gap
    page.get_by_label("Other chip").select_option("b200")
    expect(whole.locator("td").last).to_contain_text("-")
    expect(page.get_by_label("Clients")).to_have_attribute("placeholder", "4")
    with page.expect_download() as download:
        page.get_by_label("Download Throughput against speed").click()
    points = csv.reader(download.value.path().read_text().splitlines())
    [star] = [list(map(float, row[1:3])) for row in points if row[0].startswith("measured")]
    # The steps take 1,183, 1,183 and 1,173 us, for 4 requests on 2 devices.
    assert star == pytest.approx([3e6 / 3539, 3e6 / 3539 * 4 / 2])
    expect(page.locator(".legendtext")).to_have_text(
        ["this deployment", "measured, decode only", "with the change"]
    )


def test_the_what_if_says_when_its_rows_overlap(page, viewer, tmp_path):
    caption = "the modules add up to more than the whole step"
    page.goto(f"{viewer}/predict")
    expect(row_of(card(page, "What if, on run"), "whole step")).to_be_visible()
    expect(card(page, "What if, on run")).not_to_contain_text(caption)
    trace = Kineto(deviceProperties=[H100]).range(step_name(contexts=[500] * 4), 0, 200)
    trace.kernel(GEMM, 20, 100, at=5, stream=7).kernel(ALL_REDUCE[0], 60, 100, at=10, stream=8)
    profile = inferprof.open(trace.save(tmp_path / "t.json"))
    with running(Workspace("run", profile, tokenizer="none")) as url:
        page.goto(f"{url}/predict")
        expect(row_of(card(page, "What if, on run"), "whole step")).to_contain_text("140.00 µs")
        expect(card(page, "What if, on run")).to_contain_text(caption)


def test_a_layer_of_a_pipeline_takes_what_it_takes_on_its_own_stage(tmp_path):
    for rank in (0, 1):
        write_replays(tmp_path / f"{rank}.json", [numbered([ATTENTION + MLP] * 4)] * 2, rank=rank)
    cells = inferprof.open(tmp_path, tp=1, pp=2).modules("layer")
    times = {row["layer"]: row["per_step_us"] for row in cells if row["module"] == "gate_up_proj"}
    assert times == dict.fromkeys(range(8), 80)


def test_predict_starts_from_the_types_that_the_viewer_was_given(tmp_path, model):
    target = {"model": model, "weight_dtype": "fp8", "kv_dtype": "fp8"}
    opened = inferprof.open(write_ranks(tmp_path, 20), tp=2, **target)
    for profile in (opened, None):
        workspace = Workspace("", profile, tokenizer="none", target=Target.of(**target))
        case = workspace.usual_case(Target())
        assert (case["precision"], case["kv_dtype"]) == ("fp8", "fp8")


def test_the_saved_report_has_the_layers_and_the_collectives(page, viewer, tmp_path):
    (saved := tmp_path / "report.html").write_bytes(
        page.request.get(f"{viewer}/api/report.html").body()
    )
    page.goto(saved.as_uri())
    expect(card(page, "Verdict")).to_contain_text(
        re.compile(r"config.json on h100.\s+Layout: TP 2")
    )
    expect(page.get_by_title("o_proj in layer 3: 55.00 µs")).to_be_visible()
    expect(
        row_of(card(page, "Collectives, summed over the ranks"), r"\s*all_reduce")
    ).to_contain_text("552.00 µs")


def test_without_a_capture_it_opens_the_predict_page(page, model):
    workspace = Workspace("", None, tokenizer="none", target=Target.of(model=model))
    with running(workspace) as url:
        page.goto(url)
        expect(page.locator("nav a")).to_have_text(["Predict", "Planner", "Tokens"])
        page.get_by_label("Clients").fill("8")
        page.keyboard.press("Enter")
        load = {"concurrency": 8, "input_len": 1024, "output_len": 256}
        (printed,) = inferprof.predict(model=model, chip="h100", **load)
        expect(tile(page, "Output tokens/s")).to_have_text(f"{printed['output_tokens_per_s']:,.0f}")
        trade_off = card(page, "Throughput against speed")
        expect(trade_off).not_to_contain_text("frontier")
        page.get_by_label("Target TTFT").fill("1")
        page.get_by_label("Target TPOT").fill("50")
        page.get_by_label("Target TTFT").fill("1000")
        page.keyboard.press("Enter")
        expect(card(page, "Deployments that meet the target")).to_contain_text("vllm serve")
        expect(trade_off).to_contain_text("the frontier has the most clients that meet the target")
        link(page, "Planner").click()
        expect(tile(page, "Plan")).to_be_visible()


def test_a_prediction_is_shown_while_the_layouts_are_searched(page, model, monkeypatch):
    may_answer, asked_ms = Event(), []

    def held_search(**case):
        asked_ms.append(case["tpot_ms"])
        may_answer.wait(60)
        return inferprof.size(**case)

    monkeypatch.setattr("inferprof.web.routes.predict.size", held_search)
    load = {"model": model, "chip": "h100", "input_len": 1024, "output_len": 256}
    (printed,) = inferprof.predict(**load, concurrency=32)
    with running(Workspace("", None, tokenizer="none", target=Target.of(model=model))) as url:
        page.goto(f"{url}/predict?ttft_ms=1000&tpot_ms=50")
        expect(tile(page, "Output tokens/s")).to_have_text(f"{printed['output_tokens_per_s']:,.0f}")
        found = card(page, "Deployments that meet the target")
        expect(found).to_contain_text("Searching")
        for tpot_ms in ("40", "0.001"):
            page.get_by_label("Target TPOT").fill(tpot_ms)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        may_answer.set()
        expect(found).to_contain_text("TPOT is in the way")
    assert asked_ms == [50, 0.001]


def test_a_late_what_if_does_not_make_the_page_miss_its_search(page, viewer, monkeypatch):
    may_answer = Event()

    def held_search(**case):
        if case["tpot_ms"] < 1:
            may_answer.wait(60)
        return inferprof.size(**case)

    monkeypatch.setattr("inferprof.web.routes.predict.size", held_search)
    page.goto(f"{viewer}/predict?ttft_ms=1000&tpot_ms=50")
    found = card(page, "Deployments that meet the target")
    expect(found).to_contain_text("vllm serve")
    late = []
    page.route("**/api/whatif?*", lambda route: late.append(route), times=1)
    page.get_by_label("Other chip").select_option("b200")
    page.get_by_label("Other chip").select_option("")
    page.get_by_label("Target TPOT").fill("0.001")
    page.keyboard.press("Enter")
    expect(found).to_contain_text("Searching")
    with page.expect_event("requestfinished", lambda request: "whatif?" in request.url):
        late[0].continue_()
    may_answer.set()
    expect(found).to_contain_text("TPOT is in the way")


def test_the_live_page_follows_the_server(page):
    history = [{"time_s": 10, "running": 3, "tpot_ms": 20.0, "verdict": "Keeping up."}]
    with running(Workspace("", None, tokenizer="none", live=history)) as url:
        page.goto(url)
        expect(tile(page, "Running")).to_have_text("3")
        page.get_by_label("Download Requests").focus()
        history.append({"time_s": 11, "running": 7, "tpot_ms": 25.0, "verdict": "Slower."})
        expect(tile(page, "TPOT")).to_have_text("25.00 ms")
        with page.expect_download() as download:
            page.keyboard.press("Enter")
        page.goto("about:blank")
    lines = download.value.path().read_text().splitlines()
    assert [line.split(",")[1:3] for line in lines[1:]] == [["-1", "3"], ["0", "7"]]


@pytest.mark.charts
def test_a_live_chart_keeps_its_zoom_and_its_hidden_series(page):
    history = [{"time_s": at, "running": at, "waiting": 1} for at in range(9)]
    with running(Workspace("", None, tokenizer="none", live=history)) as url:
        page.goto(url)
        page.locator(".legendtoggle").last.click()
        expect(page.locator(".scatterlayer .trace")).to_have_count(1)
        area = page.locator(".nsewdrag").bounding_box()
        page.mouse.move(area["x"] + area["width"] / 2, area["y"] + 40)
        page.mouse.down()
        page.mouse.move(area["x"] + area["width"] - 5, area["y"] + 40, steps=3)
        page.mouse.up()
        history.append({"time_s": 9, "running": 7, "waiting": 1})
        expect(tile(page, "Running")).to_have_text("7")
        expect(page.locator(".scatterlayer .trace")).to_have_count(1)
        shown = page.locator(".js-plotly-plot").evaluate("plot => plot.layout.xaxis.range")
        assert shown[0] == pytest.approx(-4, abs=0.1)  # the middle of the first 8 s
        page.goto("about:blank")


def test_a_step_with_unrecorded_time_and_its_tiny_kernels(page, shared_data):
    profile = inferprof.open(shared_data / "gpu" / "sglang-mi300x-decode-graph")
    [step] = profile.steps()
    with running(Workspace("run", profile, tokenizer="none")) as url:
        page.goto(url)
        finding = card(page, "What to do first").locator("li", has_text="tiny kernels")
        finding.get_by_role("link", name="See the evidence").click()
        expect(page.locator("tr.meant").first).to_be_visible()
        expect(page.locator("tr.meant", has_text="aten::mm")).to_have_count(0)
        page.goto(f"{url}/timeline")
        line = page.locator("time-line")
        page.wait_for_function("() => document.querySelector('time-line')?.tracks.length")
        place = """({ tracks, axis }, source) => [
            axis.x(1e3 * MIDDLE), tracks.find((each) => each.source === source).top + 10]"""
        middle_us = step["start_us"] + step["duration_us"] / 2
        for source, words in {"step": "decode, 9.77 ms", "kernel": "not recorded"}.items():
            x, y = line.evaluate(place.replace("MIDDLE", str(middle_us)), source)
            line.hover(position={"x": x, "y": y})
            expect(page.locator(".tooltip")).to_contain_text(words)
        page.goto("about:blank")


@pytest.mark.charts
def test_sorting_a_table_leaves_the_chart_beside_it_as_the_user_set_it(page, viewer):
    page.goto(f"{viewer}/steps")
    shown = page.locator(".scatterlayer .trace")
    expect(shown).to_have_count(2)  # the steps and their limit
    page.locator(".legendtoggle").last.click()
    expect(shown).to_have_count(1)
    link(page, "Busy").click()
    expect(page.locator("th[aria-sort]")).to_have_text("Busy")
    expect(shown).to_have_count(1)
    link(page, "Time").click()
    expect(page.locator(".xtitle")).to_have_text("Start of the step")
    expect(shown).to_have_count(2)
