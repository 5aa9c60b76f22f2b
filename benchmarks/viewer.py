"""How fast the viewer answers on a capture of 5 million kernels, against its cold import.

    python benchmarks/viewer.py [--table kernel_details.csv]

The kernels are opened alone, then with a server's requests and a baseline of the same size, and
then also with a model that gives every step a limit. Last, they are two ranks.
The viewer is started several times, and the later starts find in the cache what the first worked
out. Each of them is followed at once by a click on another page in Chromium, which must be on the
PATH, and the last by a visit to every page. A page's time runs from the click until it is drawn,
and its data is all that it fetched from /api. Before it picks an order of
compared executions, a change, a chip or a layout, the script takes a second, as a user would.
It types a model's id at ten keys a second, and that model's configuration is in the hub's cache.
It also pastes the id that makes the most work, within a second, and jumps to the slowest pages.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import inputs
from measuring import inferprof
from playwright.sync_api import Page, sync_playwright

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.service_files import write_raw
from support.service_simulation import EPOCH_NS, Scenario, Simulation

_KERNELS = 5_000_000
_REQUESTS = 1720  # They last as long as the kernels.
_OF_KERNELS = {
    "Model": "/model",
    "Model, one cell": "/model?module=o_proj&layer=4",
    "Model, one step": "/model?step=9000",
    "Ranks": "/ranks",
    "Steps": "/steps",
    "Steps, sorted, page 40": "/steps?sort=duration_us:desc&page=40",
    "One step": "/steps?rank=0&step=9000",
    "Operators by type": "/operators?alone=1",
    "Operators by shape": "/operators?alone=1&by=shape",
    "Operators, filtered": "/operators?alone=1&by=name&filter=name=norm",
    "Executions": "/operators?alone=1&by=call",
    "See more, page 3": "/operators?alone=1&by=call&filter=type==MatMulV2&page=3",
    "Kernels of one cell": "/operators?alone=1&by=call&filter=module==o_proj&filter=layer==4",
    "Timeline, all": "/timeline",
    "Timeline, 10 s": "/timeline?from=100e9&to=110e9",
    "Timeline, 200 ms": "/timeline?from=100e9&to=100.2e9",
    "Timeline, all, searched": "/timeline?search=swiglu",
    "One kernel": "/timeline?from=0&to=1e6&event=kernel_0_0_40000_2",
    "Predict": "/predict",
    "Planner": "/planner",
}
_OF_SECOND_STAGE = {
    "Model, one step": "/model?rank=1&step=4000",
    "One step": "/steps?rank=1&step=4000",
    "Kernels of a later cell": "/operators?by=call&filter=module==o_proj&filter=layer==40",
}
_OF_A_SERVER = {
    "Requests": "/requests",
    "Requests, sorted, page 9": "/requests?sort=e2e_ms:desc&page=9",
    "One request": "/requests?id=cmpl-000900",
    "Compare": "/compare",
    "Operators, compared": "/operators",
    "Executions, compared": "/operators?by=call",
}
_OF_PAIRS = {
    "Compared, page 2": "/operators?by=call&page=2",
    **{
        f"Compared, by {sort}": f"/operators?by=call&sort={sort}"
        for sort in ("diff_duration_us:desc", "name:asc", "diff_efficiency:desc", "layer:desc")
    },
    "Compared, of one phase": "/operators?by=call&phase=decode",
    "Compared, of all kinds": "/operators?by=call&kind=all",
    "Compared, of one cell": "/operators?by=call&filter=module==o_proj&filter=layer==4",
    "Operators of one module, compared": "/operators?filter=module==o_proj",
}
_WHAT_IFS = {
    f"What if {name} is {value}": f"/predict?set_{name}={value}"
    for name, value in (("chip", "h200"), ("batch", 8), ("tp", 2))
}
_OTHER_CHIPS = ("ascend-910b4", "ascend-910b3", "h100")  # Many kernels beat the first one's limits.
# Its layers have the table's shapes.
_MODEL = {
    "model_type": "starcoder2",
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 1,
    **dict.fromkeys(("hidden_size", "intermediate_size", "vocab_size"), 4096),
}
_MODEL_ID = "benchmark/dense-36"
# The kernels do not show that each attention and each MLP is a layer, so they are all read again.
_ONE_PART_MODEL = _MODEL | {
    "model_type": "nemotron_h",
    "num_hidden_layers": 72,
    "hybrid_override_pattern": "*-" * 36,
}
_ONE_PART_MODEL_ID = "benchmark/one-part-72"
_FIRST_CLICKS = ("Steps", "Ranks", "Operators by type", "Timeline, all", "Predict", "Requests")
_JUMPS = (
    *("Model", "Timeline, all", "Compare", "Compared, by diff_efficiency:desc"),
    *("Compared, by layer:desc", "Compared, of one cell", "Operators of one module, compared"),
)
_CHOOSING_MS = 1000
_GO = """async (url) => {
    const { go } = await import("/static/address.js");
    performance.clearResourceTimings();
    go(url);
}"""
_DATA_BYTES_ONCE_DRAWN = """async () => {
    if (document.querySelector("main").ariaBusy === "true") {
        await new Promise((done) => addEventListener("shown", done, { once: true }));
    }
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.getEntriesByType("resource")
        .filter((each) => each.name.includes("/api/"))
        .reduce((bytes, each) => bytes + each.decodedBodySize, 0);
}"""


def write_service(folder: Path, start_ns: int, seed: int) -> Path:
    scenario = Scenario(
        "vLLM", _REQUESTS, 32, (50, 250), arrival_gap_us=150_000, chunk_tokens=128, seed=seed
    )
    run, later_ns = Simulation(scenario), start_ns - EPOCH_NS
    events = [
        each._replace(start_ns=each.start_ns + later_ns, end_ns=each.end_ns + later_ns)
        for each in run.events
    ]
    return write_raw(folder, events, run.parents)


def write_ranks(table: Path, folder: Path) -> Path:
    """Two, each with the first half of the table's kernels."""
    for rank in (0, 1):
        (own := folder / f"rank-{rank}").mkdir(parents=True)
        (own / f"profiler_info_{rank}.json").write_text(json.dumps({"rank_id": rank}))
        with table.open("rb") as whole, (own / "kernel_details.csv").open("wb") as half:
            half.writelines(islice(whole, 1 + _KERNELS // 2))
    return folder


def write_model(cache: Path, hub_id: str, model: dict) -> Path:
    """As a download leaves it."""
    repository, commit = cache / "hub" / f"models--{hub_id.replace('/', '--')}", "0" * 40
    config = repository / "snapshots" / commit / "config.json"
    for path, text in ((repository / "refs" / "main", commit), (config, json.dumps(model))):
        path.parent.mkdir(parents=True)
        path.write_text(text)
    return config


@contextmanager
def started(arguments: list, cache: Path) -> Iterator[str]:
    """Yields the viewer's address."""
    # With a chip, every kernel is joined to its limit, which is the slower case.
    options = ("--chip", "ascend-910b2", "--port", "0", "--no-browser")
    command = [sys.executable, "-m", "inferprof", "ui", *arguments, *options]
    environment = {**os.environ, "INFERPROF_CACHE": str(cache), "HF_HUB_CACHE": str(cache / "hub")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as ui:
        try:
            yield ui.stdout.readline().strip()
        finally:
            ui.terminate()


def tell(name: str, since: float, page: Page | None = None) -> None:
    data_bytes = page.evaluate(_DATA_BYTES_ONCE_DRAWN) if page else 0
    print(
        f"  {name:60} {time.perf_counter() - since:6.2f} s {data_bytes / 1e3:6,.0f} kB", flush=True
    )


def view(arguments: list, cache: Path, visits: dict[str, str]) -> None:
    start_first(arguments, cache)
    for name in (name for name in _FIRST_CLICKS if name in visits):
        with opened(arguments, cache) as page:
            visit(page, {f"{name}, at once": visits[name]})
    if "--baseline" in arguments and "--model" not in arguments:
        for name in _JUMPS:
            with forgetting(cache), opened(arguments, cache) as page:
                paste_model(page)
                jump = {f"Straight to {name}": (visits | _OF_PAIRS)[name]}
                visit(page, jump, f"model={_ONE_PART_MODEL_ID}", _CHOOSING_MS)
    with opened(arguments, cache) as page:
        explore(page, visits, arguments)


@contextmanager
def forgetting(cache: Path) -> Iterator[None]:
    """Removes what was worked out meanwhile."""
    before = set(cache.glob(derived := "entries/derived-*/*/"))
    yield
    for entry in set(cache.glob(derived)) - before:
        shutil.rmtree(entry)


def paste_model(page: Page) -> None:
    entry = page.locator("#model")
    for action in (entry.hover, entry.click, partial(entry.fill, _ONE_PART_MODEL_ID)):
        action()
        page.wait_for_timeout(_CHOOSING_MS / 3)
    since = time.perf_counter()
    entry.press("Enter")
    tell("Overview for that model, pasted", since, page)


def view_stages(ranks: Path, cache: Path) -> None:
    start_first([ranks], cache)
    with opened([ranks], cache) as page:
        pick(page, pp="2")
        visit(page, _OF_KERNELS | _OF_SECOND_STAGE, "pp=2")


def start_first(arguments: list, cache: Path) -> None:
    since = time.perf_counter()
    with started(arguments, cache):
        tell("First start", since)


@contextmanager
def opened(arguments: list, cache: Path) -> Iterator[Page]:
    """A new browser, in which a new viewer has just shown its first page."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        page.wait_for_timeout(2000)  # Chromium is busy for a while after its own start.
        since = time.perf_counter()
        with started(arguments, cache) as url:
            page.goto(url, wait_until="domcontentloaded")
            tell("Cached start to Overview", since, page)
            yield page


def explore(page: Page, visits: dict[str, str], arguments: list) -> None:
    pairs = _OF_PAIRS if "--baseline" in arguments else {}

    def visit_all(picked: str) -> None:
        visit(page, visits, picked)
        visit(page, pairs, picked, _CHOOSING_MS)

    visit_all("")
    if "--model" in arguments:
        try_changes(page)
    search_layouts(page)
    pick_chips(page)
    visit_all(f"chip={_OTHER_CHIPS[-1]}")
    if pairs and "--model" not in arguments:
        pick(page, model=_MODEL_ID, dp="2", tp="2", pp="2")
        visit_all(f"model={_MODEL_ID}")
        pick(page, model=_ONE_PART_MODEL_ID)
        visit_all(f"model={_ONE_PART_MODEL_ID}")


def visit(page: Page, visits: dict[str, str], picked: str = "", pause_ms: int = 0) -> None:
    for name, path in visits.items():
        page.wait_for_timeout(pause_ms)
        since = time.perf_counter()
        page.evaluate(_GO, f"{path}{'&' if '?' in path else '?'}{picked}")
        tell(f"{name}, that {picked.partition('=')[0]}" if picked else name, since, page)
        assert not page.locator(".problem, .empty").all_inner_texts(), path


def try_changes(page: Page) -> None:
    page.evaluate(_GO, "/predict")
    page.get_by_label("Other chip").focus()
    visit(page, _WHAT_IFS, pause_ms=_CHOOSING_MS)


def search_layouts(page: Page) -> None:
    since = time.perf_counter()
    visit(page, {"Predict, with both targets": "/predict?ttft_ms=2000&tpot_ms=50"})
    page.wait_for_selector("text=Searching the layouts", state="detached")
    tell("The same to the end of its search", since, page)


def pick_chips(page: Page) -> None:
    page.evaluate(_GO, "/overview")
    page.focus("#chip")
    for chip in _OTHER_CHIPS:
        page.wait_for_timeout(_CHOOSING_MS)
        page.evaluate("performance.clearResourceTimings()")
        since = time.perf_counter()
        page.select_option("#chip", chip)
        tell(f"Overview for {chip}", since, page)
        assert chip in page.locator(".stack").first.inner_text()
    page.wait_for_timeout(_CHOOSING_MS)


def pick(page: Page, **texts: str) -> None:
    page.evaluate(_GO, "/overview")
    for field, text in texts.items():
        entry = page.locator(f"#{field}")
        entry.press_sequentially(text, delay=max(100, _CHOOSING_MS / len(text)))
        page.evaluate("performance.clearResourceTimings()")
        since = time.perf_counter()
        entry.press("Enter")
        tell(f"Overview for {field} {text}", since, page)
        assert f"{field}=" in page.url
        assert not page.locator(".problem").count()
    page.wait_for_timeout(_CHOOSING_MS)


def measure(table: Path, scratch: Path) -> None:
    cache = scratch / "cache"
    model = write_model(cache, _MODEL_ID, _MODEL)
    write_model(cache, _ONE_PART_MODEL_ID, _ONE_PART_MODEL)

    def read(*paths: Path) -> tuple[float, dict]:
        query = "SELECT count(step) AS in_steps, min(start_ns) AS start_ns FROM kernels"
        cost = inferprof("sql", *paths, query, "--format", "json", cache=cache)
        return cost.seconds, json.loads(cost.output)[0]

    print("Kernels alone")
    table_seconds, kernels = read(table)
    print(f"  {'Cold import':60} {table_seconds:6.2f} s")
    view([table], cache, _OF_KERNELS)
    print("With requests and a baseline")
    run, baseline = (
        write_service(scratch / f"run-{seed}", kernels["start_ns"], seed) for seed in (0, 1)
    )
    (baseline / table.name).symlink_to(table.resolve())
    # The table is in the cache by now, so this reads the server's log and joins the two.
    join_seconds, kernels = read(table, run)
    assert kernels["in_steps"] > 0.99 * _KERNELS
    read(baseline)
    print(f"  {'Cold import':60} {table_seconds + join_seconds:6.2f} s")
    view([table, run, "--baseline", baseline], cache, _OF_KERNELS | _OF_A_SERVER)
    print("With a model too")
    view([table, run, "--baseline", baseline, "--model", model], cache, _OF_KERNELS | _OF_A_SERVER)
    print("As two ranks, put in a pipeline")
    read(ranks := write_ranks(table, scratch / "ranks"))
    view_stages(ranks, cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path, help="where to keep the 1.7 GB input for reuse")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        table = options.table or Path(temporary, "kernel_details.csv")
        if not table.exists():
            inputs.write_kernel_details(table, _KERNELS)
        measure(table, Path(temporary))


if __name__ == "__main__":
    main()
