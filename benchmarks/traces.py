"""How fast operator profiles are read, beside the tools that people use today.

    python benchmarks/traces.py [kineto] [large] [ascend] [--hta-python PYTHON]

HolisticTraceAnalysis needs pandas 2, so it lives in an environment of its own:
    python -m venv hta && hta/bin/pip install HolisticTraceAnalysis==0.5.0 'pandas<3'
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import inputs
from measuring import Cost, inferprof, median, run

_ROUNDS = 5
_JSON_LOAD = "import json, os, sys; data = json.load(open(sys.argv[1])); os._exit(0)"
_READ_CSV = "import pandas, os, sys; data = pandas.read_csv(sys.argv[1]); os._exit(0)"
_HTA = (
    "import sys; from hta.trace_analysis import TraceAnalysis;"
    "TraceAnalysis(trace_dir=sys.argv[1]).get_gpu_kernel_breakdown(visualize=False)"
)


def ops(path: Path, totals: inputs.Totals, *, cold: bool) -> Cost:
    cache = path.parent.with_name("cache")
    if cold:
        shutil.rmtree(cache, ignore_errors=True)
    cost = inferprof("ops", path, "--kind", "all", "--format", "json", cache=cache)
    groups = json.loads(cost.output)
    assert sum(group["count"] for group in groups) == totals.kernels
    assert sum(round(group["total_us"] * 1000) for group in groups) == totals.kernel_ns
    return cost


def beside(peer_name: str, peer_code: str, path: Path, totals: inputs.Totals) -> Cost:
    """Cold, repeated and the peer take turns, since the machine's speed drifts."""
    rounds = [
        (
            ops(path, totals, cold=True),
            ops(path, totals, cold=False),
            run(sys.executable, "-c", peer_code, path),
        )
        for _ in range(_ROUNDS)
    ]
    names = ("inferprof ops, cold", "inferprof ops, repeated", peer_name)
    for name, costs in zip(names, zip(*rounds, strict=True), strict=True):
        ratios = [each[0].seconds / cost.seconds for each, cost in zip(rounds, costs, strict=True)]
        spread = f"{min(ratios):.3g} to {max(ratios):.3g}"
        print(
            f"  {name:23} {median(costs)}  cold takes {statistics.median(ratios):.3g}x ({spread})"
        )
    return median([cold for cold, *_ in rounds])


def kineto(folder: Path, hta_python: str | None) -> Cost:
    path = folder / "rank0.json"
    totals = inputs.write_kineto(path, 500 * 10**6)
    print(f"Kineto trace, 500 MB, {totals.events:,} events, {totals.kernels:,} kernels")
    cold = beside("json.load", _JSON_LOAD, path, totals)
    if hta_python:
        peer = run(hta_python, "-c", _HTA, folder)
        print(f"  HolisticTraceAnalysis   {peer}  cold takes {cold.seconds / peer.seconds:.3g}x")
    path.unlink()
    return cold


def large(folder: Path, at_500_mb: Cost | None) -> None:
    path = folder / "rank0.json"
    totals = inputs.write_kineto(path, 5 * 10**9)
    print(f"Kineto trace, 5 GB, {totals.events:,} events, {totals.kernels:,} kernels")
    cold = ops(path, totals, cold=True)
    growth = f"  {cold.seconds / at_500_mb.seconds:.1f}x the time of 500 MB" if at_500_mb else ""
    print(f"  inferprof ops, cold     {cold}{growth}")
    path.unlink()


def ascend(folder: Path) -> None:
    path = folder / "kernel_details.csv"
    totals = inputs.write_kernel_details(path, 10**6)
    print(f"Ascend kernel table, {path.stat().st_size / 1e6:.0f} MB, {totals.kernels:,} rows")
    beside("pandas.read_csv", _READ_CSV, path, totals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["kineto", "large", "ascend"])
    parser.add_argument("--hta-python", help="the Python that has HolisticTraceAnalysis")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "input")
        folder.mkdir()
        at_500_mb = kineto(folder, options.hta_python) if "kineto" in options.cases else None
        if "large" in options.cases:
            large(folder, at_500_mb)
        if "ascend" in options.cases:
            ascend(folder)


if __name__ == "__main__":
    main()
