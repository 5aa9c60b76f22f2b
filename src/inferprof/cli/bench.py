"""`inferprof bench`: load any OpenAI-compatible server."""

import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from inferprof.cli.emit import emit, note, warn
from inferprof.cli.load import (
    INTERRUPTED,
    Url,
    json_object,
    parse_loads,
    progress_bars,
    warn_of_doubts,
)
from inferprof.cli.options import ApiKey, Format, FormatOption, Output, SloOption, Top
from inferprof.errors import InputError
from inferprof.table import Table
from inferprof.text.durations import duration
from inferprof.text.slo import Slo

if TYPE_CHECKING:
    from inferprof.serving.load.arrivals import Load
    from inferprof.serving.load.measurement import Measurement
    from inferprof.serving.load.run import Workload

_OVERVIEW = (
    *("concurrency", "rate", "succeeded", "failed", "meets_slo", "slo_share"),
    *("output_tokens_per_s", "ttft_p90_ms", "tpot_p90_ms", "e2e_p90_ms"),
)


def bench(
    url: Url,
    model: Annotated[
        str | None, typer.Option(help="The served name.", show_default="the server's first")
    ] = None,
    chat: Annotated[bool, typer.Option("--chat", help="Use /v1/chat/completions.")] = False,
    concurrency: Annotated[
        str | None, typer.Option(metavar="N,...", help="Requests in flight.", show_default="8")
    ] = None,
    rate: Annotated[
        str | None, typer.Option(metavar="R,...", help="Poisson arrivals per second instead.")
    ] = None,
    requests: Annotated[
        int | None, typer.Option("--requests", "-n", min=1, max=10**6, help="Requests per load.")
    ] = None,
    duration: Annotated[
        float, typer.Option(min=0, help="Seconds of arrivals per rate, without --requests.")
    ] = 15,
    input_len: Annotated[
        int, typer.Option(min=1, max=10**7, help="Tokens per random prompt.")
    ] = 128,
    output_len: Annotated[int, typer.Option(min=1, help="Tokens per answer.")] = 64,
    prompts: Annotated[
        Path | None, typer.Option(metavar="FILE.jsonl", help="Send these requests instead.")
    ] = None,
    turns: Annotated[
        int, typer.Option(min=1, max=1000, help="Requests per conversation, each with its history.")
    ] = 1,
    prefix_len: Annotated[
        int, typer.Option(min=0, max=10**7, help="Tokens of a shared prefix, before --input-len.")
    ] = 0,
    prefixes: Annotated[
        int, typer.Option(min=1, max=10**6, help="How many different shared prefixes there are.")
    ] = 1,
    replay: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Repeat a capture's arrivals and lengths.")
    ] = None,
    speed: Annotated[float, typer.Option(min=0.001, help="Replay this many times as fast.")] = 1,
    extra_body: Annotated[
        str, typer.Option(metavar="JSON", help="Fields to add to every request.")
    ] = "{}",
    warmup: Annotated[int, typer.Option(min=0, help="Unmeasured requests to send first.")] = 2,
    seed: Annotated[int | None, typer.Option(help="Repeat a run's prompts and arrivals.")] = None,
    slo: SloOption = None,
    attainment: Annotated[
        float, typer.Option(min=0, max=1, help="The share of requests that must meet --slo.")
    ] = 0.9,
    min_goodput: Annotated[
        str | None,
        typer.Option(
            metavar="R|P%", help="Exit 1 unless R requests a second, or P% of all, meet --slo."
        ),
    ] = None,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Find the highest rate that meets --slo.")
    ] = False,
    timeout: Annotated[float, typer.Option(min=0.001, help="Seconds allowed per request.")] = 600,
    api_key: ApiKey = None,
    profile: Annotated[
        bool,
        typer.Option("--profile", help="Call /start_profile and /stop_profile around the run."),
    ] = False,
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Record the requests as a capture.")
    ] = None,
    format: FormatOption = Format.TABLE,
    output: Output = None,
    top: Top = None,
) -> None:
    """Load any OpenAI-compatible server, and measure its latency and throughput.

    Example: inferprof bench http://127.0.0.1:8000 --concurrency 16 --record run/
    """
    from inferprof.serving.live.interrupts import run_until_interrupted
    from inferprof.serving.load.client import Endpoint
    from inferprof.serving.load.conversations import Sharing
    from inferprof.serving.load.measurement import Goal
    from inferprof.serving.load.prompts import read_requests
    from inferprof.serving.load.run import Workload, benchmark

    if sweep and (not slo or concurrency or "," in (rate or "")):
        raise InputError("--sweep needs --slo, and takes at most one --rate to start from.")
    sharing = Sharing(turns, prefix_len, prefixes) if turns > 1 or prefix_len else None
    if replay and (concurrency or rate or sweep or prompts or sharing):
        raise InputError("--replay sets the arrivals and the lengths. Leave out what else does.")
    if sharing and prompts:
        raise InputError("--turns and --prefix-len make random prompts. Leave out --prompts.")
    floor = _goodput_floor(min_goodput, slo)
    endpoint = Endpoint(url, model, chat, api_key, timeout, json_object(extra_body))
    workload = Workload(
        loads=[_replay_of(replay, speed)] if replay else parse_loads(concurrency, rate),
        input_tokens=input_len,
        output_tokens=output_len,
        listed=read_requests(prompts, output_len) if prompts else [],
        sharing=sharing,
        requests=requests,
        duration_s=duration,
        warmup=warmup,
        seed=seed,
        goal=Goal(Slo.parse(slo), attainment) if slo else None,
        sweep=sweep,
        profile=profile,
        record=record,
    )
    if record and any(record.rglob("client-*.json*")):
        warn(
            f"{record} already holds a run. Both are kept, each in a file of its own. Opened as a "
            "whole, the folder shows them together, and says how to pick one."
        )
    measurements: list[Measurement] = []

    async def run() -> None:
        measurements.extend(await benchmark(endpoint, workload, progress, warn))

    with progress_bars() as progress:
        if run_until_interrupted(run()):
            raise typer.Exit(INTERRUPTED)
    table = Table.from_dicts(each.row() for each in measurements)
    if format is Format.TABLE:
        _show(list(table), top)
    if output or format is not Format.TABLE:
        emit(table, format, output, top)
    warn_of_doubts(measurements, workload)
    if not any(measurement.successes for measurement in measurements):
        raise InputError("No request succeeded. The warnings above give the server's reasons.")
    if floor:
        _apply_floor(list(table), *floor)
    _conclude(measurements, workload, gated=not floor)


def _goodput_floor(text: str | None, slo: list[str] | None) -> tuple[str, float] | None:
    """The column that --min-goodput bounds, and its least value."""
    if text is None:
        return None
    if not slo:
        raise InputError("--min-goodput needs --slo, which says what a good request is.")
    number = text.strip().removesuffix("%")
    is_share = number != text.strip()
    with suppress(ValueError):
        if 0 <= (least := float(number)) <= (100 if is_share else sys.float_info.max):
            return ("slo_share", least / 100) if is_share else ("goodput_per_s", least)
    raise InputError(
        f"--min-goodput takes requests a second or a share, as 2.5 or 95%, not '{text}'."
    )


def _apply_floor(rows: Sequence[dict[str, Any]], column: str, least: float) -> None:
    best = max((row[column] for row in rows if row[column] is not None), default=None)
    if best is None:
        note("Failed: the goodput is not known.")
        raise typer.Exit(1)
    if best < least:
        shown = "{:.1%} of the requests" if column == "slo_share" else "{:.4g} requests/s"
        note(f"Failed: goodput is {shown.format(best)}, below {shown.format(least)}.")
        raise typer.Exit(1)


def _replay_of(path: Path, speed: float) -> "Load":
    from inferprof.cli.opening import open_profile
    from inferprof.serving.load.arrivals import Arrival, Replay

    rows = list(open_profile([path]).requests())
    known = [
        row
        for row in rows
        if row["start_ms"] is not None and row["input_tokens"] and row["output_tokens"]
    ]
    if not known:
        raise InputError(f"{path} has no request with an arrival and both lengths to replay.")
    if math.isnan(speed):
        raise InputError("--speed takes a number, such as 2.")
    if len(known) < len(rows):
        warn(f"Not replayed, for want of an arrival or a length: {len(rows) - len(known):,}.")
    first_ms = known[0]["start_ms"]
    arrivals = (
        Arrival(
            (row["start_ms"] - first_ms) / 1000 / speed, row["input_tokens"], row["output_tokens"]
        )
        for row in known
    )
    return Replay(tuple(arrivals))


def _show(rows: Sequence[dict[str, Any]], top: int | None) -> None:
    from inferprof.serving.load.measurement import LATENCIES, STATISTICS

    if len(rows) > 1:
        ordered = sorted(rows, key=lambda row: row["rate"] or row["concurrency"])
        emit(Table.from_dicts(ordered, _OVERVIEW), Format.TABLE, top=top)
        return
    [row] = rows
    tokens_per_s = row["output_tokens_per_s"]
    print(
        f"{row['succeeded']:,} of {row['requests']:,} requests succeeded in "
        f"{duration(1e6 * row['duration_s'])}: {row['requests_per_s']:.2f} requests/s"
        + (f", {tokens_per_s:,.1f} output tokens/s" if tokens_per_s else "")
    )
    if row["slo_share"] is not None:
        print(f"{row['slo_share']:.1%} met the SLO: goodput {row['goodput_per_s']:.2f} requests/s")
    latencies = (
        {"latency": name, **{f"{each}_ms": row[f"{name}_{each}_ms"] for each in STATISTICS}}
        for name in LATENCIES
    )
    if row["succeeded"]:
        print()
        emit(Table.from_dicts(latencies), Format.TABLE)


def _conclude(measurements: "Sequence[Measurement]", workload: "Workload", *, gated: bool) -> None:
    if workload.goal is None:
        return
    is_judged = any(measurement.is_judged for measurement in measurements)
    if not is_judged:
        warn(f"{workload.goal.slo} cannot be judged, as a latency that it bounds is not known.")
    if len(measurements) == 1 and not workload.sweep:
        if gated and is_judged and not measurements[0].meets_goal:
            warn(f"This load does not meet {workload.goal.slo}. --min-goodput makes that exit 1.")
        return
    met = [measurement.load for measurement in measurements if measurement.meets_goal]
    if not met:
        meets = "meets" if is_judged else "is known to meet"
        note(f"No load that was tried {meets} {workload.goal.slo}.")
        raise typer.Exit(1 if gated else 0)
    beyond = " Every load did, so the limit is higher." if len(met) == len(measurements) else ""
    note(f"The highest load that meets {workload.goal.slo} is {max(met)}.{beyond}")
    missed = {each.load for each in measurements if each.is_judged and not each.meets_goal}
    ordered = sorted({*missed, max(met)})
    if lower := ordered[: ordered.index(max(met))]:
        warn(f"A lower load missed it, so do not rely on that: {', '.join(map(str, lower))}.")
    if any(each.repeats for each in measurements if each.load == max(met)):
        warn(f"{max(met)} may have met it only because its prompts had been sent before.")
