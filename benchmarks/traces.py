"""How fast operator profiles are read, beside the tools that people use today.

    python benchmarks/traces.py [kineto] [large] [ascend] [tiny] [--hta-python PYTHON]

HolisticTraceAnalysis needs pandas 2, so it lives in an environment of its own:
    python -m venv hta && hta/bin/pip install HolisticTraceAnalysis==0.5.0 'pandas<3'
"""

import argparse
import gzip
import json
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import inputs
from measuring import Cost, inferprof, median, run

_JSON_LOAD = "import json, os, sys; data = json.load(open(sys.argv[1])); os._exit(0)"
_READ_CSV = "import pandas, os, sys; data = pandas.read_csv(sys.argv[1]); os._exit(0)"
_HTA = (
    "import sys; from hta.trace_analysis import TraceAnalysis;"
    "TraceAnalysis(trace_dir=sys.argv[1]).get_gpu_kernel_breakdown(visualize=False)"
)


def report(path: Path, totals: inputs.Totals | None = None) -> Cost:
    """With an empty cache."""
    cache = path.parent.with_name("cache")
    shutil.rmtree(cache, ignore_errors=True)
    cost = inferprof("report", path, "--format", "json", cache=cache)
    classes = json.loads(cost.output)["classes"]
    assert totals is None or totals.kernel_ns == sum(round(c["total_us"] * 1000) for c in classes)
    return cost


def cached_ops(path: Path, totals: inputs.Totals) -> Cost:
    cache = path.parent.with_name("cache")
    cost = inferprof("ops", path, "--kind", "all", "--format", "json", cache=cache)
    assert sum(group["count"] for group in json.loads(cost.output)) == totals.kernels
    return cost


def in_turns(contenders: dict[str, Callable[[], Cost]], rounds: int) -> Cost:
    """The machine's speed drifts, so each is held against the first in the same round."""
    costs = [[contender() for contender in contenders.values()] for _ in range(rounds)]
    for name, own in zip(contenders, zip(*costs, strict=True), strict=True):
        ratios = [cost.seconds / each[0].seconds for each, cost in zip(costs, own, strict=True)]
        spread = f"{min(ratios):.3g} to {max(ratios):.3g}"
        print(f"  {name:24} {median(own)}  {statistics.median(ratios):.3g}x the first ({spread})")
    return median([first for first, *_ in costs])


def kineto(path: Path, totals: inputs.Totals, options: argparse.Namespace) -> Cost:
    print(f"Kineto trace, 500 MB, {totals.events:,} events, {totals.kernels:,} kernels")
    packed = path.with_suffix(".json.gz")
    with path.open("rb") as text, gzip.open(packed, "wb", compresslevel=6) as copy:
        shutil.copyfileobj(text, copy)
    contenders = {
        "report, cold": lambda: report(path, totals),
        "ops, cached": lambda: cached_ops(path, totals),
        "report, cold, gzipped": lambda: report(packed, totals),
        "json.load": lambda: run(sys.executable, "-c", _JSON_LOAD, path),
    }
    cold = in_turns(contenders, options.rounds)
    packed.unlink()
    if options.hta_python:
        peer = run(options.hta_python, "-c", _HTA, path.parent)
        print(f"  HolisticTraceAnalysis    {peer}  {peer.seconds / cold.seconds:.3g}x the first")
    path.unlink()
    return cold


def large(path: Path, at_500_mb: Cost | None) -> None:
    totals = inputs.write_kineto(path, 5 * 10**9)
    print(f"Kineto trace, 5 GB, {totals.events:,} events, {totals.kernels:,} kernels")
    cold = report(path, totals)
    growth = f"  {cold.seconds / at_500_mb.seconds:.1f}x the time of 500 MB" if at_500_mb else ""
    print(f"  report, cold             {cold}{growth}")
    path.unlink()


def ascend(path: Path, rounds: int) -> None:
    totals = inputs.write_kernel_details(path, 10**6)
    print(f"Ascend kernel table, {path.stat().st_size / 1e6:.0f} MB, {totals.kernels:,} rows")
    contenders = {
        "report, cold": lambda: report(path, totals),
        "ops, cached": lambda: cached_ops(path, totals),
        "pandas.read_csv": lambda: run(sys.executable, "-c", _READ_CSV, path),
    }
    in_turns(contenders, rounds)


def tiny(folder: Path) -> None:
    folder.mkdir()
    for rank in range(100):
        inputs.write_kineto(folder / f"rank{rank}.json", 1, rank=rank, stacks=False, layers=1)
    print("100 traces of 9 kernels")
    cache = folder.with_name("tiny-cache")
    for name, command in (
        ("import, cold", lambda: inferprof("sql", folder, "SELECT 1", cache=cache)),
        ("report, cold", lambda: report(folder)),
    ):
        before, cost = os.times(), command()
        cpu_seconds = sum(os.times()[2:4]) - sum(before[2:4])
        print(f"  {name:24} {cost}  {cpu_seconds:.1f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["kineto", "large", "ascend", "tiny"])
    parser.add_argument("--repeat", type=Path, help="a real trace, gzipped, to repeat to 500 MB")
    parser.add_argument("--hta-python", help="the Python that has HolisticTraceAnalysis")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary, "input")).mkdir()
        trace, at_500_mb = folder / "rank0.json", None
        if "kineto" in options.cases:
            write = (
                partial(inputs.repeat_kineto, options.repeat)
                if options.repeat
                else inputs.write_kineto
            )
            at_500_mb = kineto(trace, write(trace, 500 * 10**6), options)
        if "large" in options.cases:
            large(trace, at_500_mb)
        if "ascend" in options.cases:
            ascend(folder / "kernel_details.csv", options.rounds)
        if "tiny" in options.cases:
            tiny(folder / "ranks")


if __name__ == "__main__":
    main()
