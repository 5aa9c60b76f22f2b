"""How much of a step's time `modules` places rightly, and what finding the modules costs.

    python benchmarks/modules.py accuracy CAPTURE=MODEL[:TP]...
    python benchmarks/modules.py speed

The truth comes from what the capture knows apart from the kernels' order: a matmul's recorded shape
against the model's, or the name that inferprof's engine gave it. The capture is then exported with
all operators, shapes and stacks removed, and the engine's names replaced, and read again.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import inputs
import measuring

import inferprof
from inferprof.limits.layout import Layout
from inferprof.limits.model import Config, read_model
from inferprof.limits.model.architecture import Linear
from inferprof.views.modules.kinds import matmul_sizes
from inferprof.views.modules.names import PROJECTIONS

# By the class that a kernel's own operator gives it.
_OF_CLASS = {name: name for name in ("attention", "norm", "rope", "kv_cache", "activation")}
_KERNELS = "SELECT *, module FROM kernels WHERE step NOT NULL AND kind = 'compute'"


def _truth(kernel: dict, by_sizes: dict) -> set[str]:
    """The modules that the kernel may have; none if the capture does not know."""
    if kernel["name"] in PROJECTIONS:
        return {kernel["name"]}
    if kernel["class"] == "matmul":
        return by_sizes.get(matmul_sizes(kernel), set())
    return (
        {_OF_CLASS[kernel["class"]]}
        if kernel["operator"] and kernel["class"] in _OF_CLASS
        else set()
    )


def _sizes(model: str) -> dict:
    name, _, tp = model.partition(":")
    by_sizes = {}
    for each in read_model(Config.load(name), Layout(int(tp or 1))).operators if name else ():
        if isinstance(each, Linear):
            # An eager model multiplies by Q, K and V, and by the gate and the up-projection, apart.
            parts = {"qkv_proj": (1, 3), "gate_up_proj": (1, 2)}.get(each.module, (1,))
            for count in parts:
                by_sizes.setdefault((each.inputs, each.outputs // count), set()).add(each.module)
    return by_sizes


def _stripped(kernels: list[dict], path: Path) -> Path:
    """Only names, streams and times, with each step as one graph replay."""
    events, origin_ns = [], min(kernel["start_ns"] for kernel in kernels)
    for step in sorted({kernel["step"] for kernel in kernels}):
        host = {"ph": "X", "pid": 1, "tid": 1, "ts": 10 * step, "dur": 5}
        events.append(host | {"cat": "user_annotation", "name": "step[DECODE bs=1]"})
        launch = {
            "cat": "cuda_runtime",
            "name": "cudaGraphLaunch",
            "args": {"correlation": step + 1},
        }
        events.append(host | launch | {"ts": 10 * step + 1, "dur": 1})
    for kernel in kernels:
        name = "gemm" if kernel["name"] in PROJECTIONS else kernel["name"]
        times = {
            "ts": (kernel["start_ns"] - origin_ns) / 1000 + 1e5,
            "dur": kernel["duration_ns"] / 1000,
        }
        linked = {"correlation": kernel["step"] + 1, "device": 0, "stream": kernel["stream"]}
        events.append(
            {"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, "args": linked} | times
        )
    path.write_text(json.dumps({"traceEvents": events}))
    return path


def accuracy(cases: list[str], folder: Path) -> None:
    for number, case in enumerate(cases):
        capture, _, model = case.partition("=")
        first_rank = "rank = (SELECT min(rank) FROM kernels)"
        kernels = list(
            inferprof.open(capture).sql(f"{_KERNELS} AND {first_rank} ORDER BY start_ns, id")
        )
        blind = inferprof.open(_stripped(kernels, folder / f"{number}.json"))
        found = blind.sql("SELECT module FROM kernels ORDER BY id")
        by_sizes, times_ns = _sizes(model), Counter()
        for kernel, (module,) in zip(kernels, found.rows(), strict=True):
            truth = _truth(kernel, by_sizes)
            times_ns["unknown" if not truth else "right" if module in truth else "wrong"] += kernel[
                "duration_ns"
            ]
            times_ns["other"] += kernel["duration_ns"] * (module == "other")
        known_ns = times_ns["right"] + times_ns["wrong"]
        whole_ns = known_ns + times_ns["unknown"]
        print(
            f"{Path(capture).name}: the truth is known for {known_ns / whole_ns:.0%} of the time; "
            f"{times_ns['right'] / known_ns:.2%} of that is right; "
            f"other {times_ns['other'] / whole_ns:.2%}"
        )


def speed(folder: Path) -> None:
    inputs.write_kernel_details(path := folder / "kernel_details.csv", 5 * 10**6)
    cache = folder / "cache"
    imported = measuring.inferprof("sql", path, "SELECT count(*) FROM kernels", cache=cache)
    print(f"Import of 5 M kernels  {imported}")
    # Every report makes these two passes, with or without modules.
    for name, query in (
        (
            "Steps and groups",
            "SELECT (SELECT count(*) FROM step_times), count(*) FROM kernel_groups",
        ),
        ("Layers and modules", "SELECT count(*) FROM module_times"),
        ("Their limits", "SELECT count(*) FROM module_limits"),
    ):
        cost = measuring.inferprof("sql", path, query, "--chip", "ascend-910b2", cache=cache)
        print(f"{name:22} {cost}  {cost.seconds / imported.seconds:.2f} of the import")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        if sys.argv[1] == "speed":
            speed(Path(temporary))
        else:
            accuracy(sys.argv[2:], Path(temporary))
