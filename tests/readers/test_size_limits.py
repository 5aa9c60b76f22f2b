"""Each stated limit on size, just below and just above, with memory and processor time capped."""

import json
import subprocess
import sys

from support.ascend import write_table
from support.kineto import Kineto
from support.limits import CHIP, MODEL

from inferprof.simulate.constants import FITTED_FILE

MIB = 2**20
# Writes each file as its start, padding and end, gives it to its command, and prints the outcomes.
CAPPED = """
import contextlib, io, json, pathlib, pkgutil, resource, sys
from inferprof.cli.app import main
from inferprof.errors import InputError
resource.setrlimit(resource.RLIMIT_DATA, (3000 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
def read_profiler_config(path):
    pkgutil.resolve_name("inferprof.serving.live.profilers:FileProfiler")(path, None)
def read_text(path):
    pkgutil.resolve_name("inferprof.cli.tokens:_read_text")(None, path)
outcomes = []
for path, start, size, end, command in json.load(sys.stdin):
    with open(path, "w") as file:
        file.write(start)
        whole, rest = divmod(size - len(start + end), 2**20)
        file.writelines([" " * 2**20] * whole + [" " * rest, end])
    err = io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(err):
        try:
            if isinstance(command, str):
                pkgutil.resolve_name(command)(pathlib.Path(path))
                sys.exit()
            main([word.format(path=pathlib.Path(path)) for word in command])
        except InputError as error:
            outcomes.append((2, str(error)))
        except SystemExit as stop:
            outcomes.append((stop.code or 0, err.getvalue()))
    pathlib.Path(path).unlink()
print(json.dumps(outcomes))
"""
TRACE = Kineto().kernel("k", 0, 1, note="PAD").text().split("PAD")
ROCPROF = {
    "agents": [],
    "kernel_symbols": [],
    "strings": {},
    "buffer_records": {"kernel_dispatch": [{"start_timestamp": 1, "end_timestamp": 2}]},
}
ESTIMATE = ["estimate", "--chip=h100", "--batch=1", "--input-len=1", "--output-len=1", "--model"]
RANKS, ITS_FOLDER = ["ranks", "{path}"], ["ranks", "{path.parent}"]
STEP_TIMES = "Step,Computing,Communication(Not Overlapped),Communication,Free\n1,10,2,3,4\n"
# Start, end, limit, how far from it to stay, and command.
READERS = {
    "trace.json": (*TRACE, 32 * MIB, 2 * MIB, RANKS),
    "requests.json": ('{"ttfts": [0.1]', "}", 128 * MIB, 1, ["requests", "{path}"]),
    "metrics.txt": (
        'vllm:num_requests_running 1\nvllm:num_requests_waiting{a="',
        '"} 1\n',
        32 * MIB,
        9,
        ["report", "{path}"],
    ),
    "rocprof.json": (json.dumps({"rocprofiler-sdk-tool": [ROCPROF]}), "", 512 * MIB, 1, RANKS),
    "step_trace_time.csv": (STEP_TIMES, "", 512 * MIB, 1, RANKS),
    "matmuls.csv": (
        "batch,m,n,k,dtype\n1,1,1,1,bf16\n",
        "",
        64 * MIB,
        1,
        ["plan", "--cases", "{path}"],
    ),
    "chip.toml": (CHIP, "", MIB, 1, ["chips", "{path}"]),
    "constants.toml": (
        FITTED_FILE.read_text(),
        "",
        MIB,
        1,
        "inferprof.simulate.constants:read_fitted",
    ),
    "config.json": (json.dumps(MODEL), "", 16 * MIB, 1, [*ESTIMATE, "{path}"]),
    "quant_model_description.json": (
        '{"model_quant_type": "W8A8"}',
        "",
        64 * MIB,
        1,
        [*ESTIMATE, "{path.parent}/config.json"],
    ),
    "mindie.json": ('{"BackendConfig": {}}', "", MIB, 1, "inferprof.mindie.config:read_config"),
    "prompts.jsonl": (
        '{"prompt": "a"}',
        "",
        128 * MIB,
        1,
        "inferprof.engine.request_lines:read_lines",
    ),
    "profiler.json": ("{}", "", MIB, 1, "__main__:read_profiler_config"),
    "text.txt": ("a", "", 16 * MIB, 1, "__main__:read_text"),
}
COMPANIONS = {
    "communication.json": ("{}", "", 256 * MIB, 1, ITS_FOLDER),
    "communication_matrix.json": ("{}", "", 256 * MIB, 1, ITS_FOLDER),
    "profiler_metadata.json": ("{}", "", 16 * MIB, 1, ITS_FOLDER),
}


def below_and_above(readers, folder):
    """Each reader's exit status and messages for the two sizes."""
    for name in readers:
        (folder / name).mkdir(exist_ok=True)
    runs = [
        (str(folder / name / name), start, size, end, command)
        for name, (start, end, limit, margin, command) in readers.items()
        for size in (limit - margin, limit + margin)
    ]
    capped = subprocess.run(
        [sys.executable, "-c", CAPPED], input=json.dumps(runs), capture_output=True, text=True
    )
    assert capped.returncode == 0, capped.stderr
    outcomes = json.loads(capped.stdout)
    return zip(readers, outcomes[::2], outcomes[1::2], strict=True)


def test_a_file_just_below_its_limit_is_read_and_one_just_above_is_refused(tmp_path):
    (quantised := tmp_path / "quant_model_description.json").mkdir()
    (quantised / "config.json").write_text(json.dumps(MODEL))
    for name, below, above in below_and_above(READERS, tmp_path):
        assert below[0] == 0, (name, below)
        assert above[0] == 2, (name, above)
        assert name in above[1]
        assert "limit" in above[1] or "too large" in above[1]


def test_a_companion_just_above_its_limit_is_left_out_with_a_warning(tmp_path):
    collective = ("hcom_allReduce__1_0_1", "hcom_allReduce_", "HCCL", 0, 5)
    for name in COMPANIONS:
        write_table(tmp_path / name / "kernel_details.csv", [collective])
    for name, below, above in below_and_above(COMPANIONS, tmp_path):
        assert (below[0], name in below[1], above[0]) == (0, False, 0)
        assert f"{name} is too large" in above[1]
