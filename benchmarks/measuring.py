"""Runs a command in a process of its own and takes its time and peak memory, workers included."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_SECONDS_BETWEEN_SAMPLES = 0.1


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s {self.peak_mb:7,.0f} MB"


def run(*command: str | Path, cache: Path | None = None) -> Cost:
    environment = {**os.environ, "INFERPROF_CACHE": str(cache)} if cache else None
    started = time.perf_counter()
    with (
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process,
        ThreadPoolExecutor(1) as watcher,
    ):
        together = watcher.submit(_peak_bytes_with_workers, psutil.Process(process.pid))
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        raise SystemExit(f"{' '.join(map(str, command))} failed")
    largest_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(seconds, max(largest_bytes, together.result()) / 1e6, output)


def _peak_bytes_with_workers(main: psutil.Process) -> int:
    peak = 0
    while main.is_running():
        with suppress(psutil.Error):
            family = (main, *main.children(recursive=True))
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(_SECONDS_BETWEEN_SAMPLES)
    return peak


def inferprof(*arguments: str | Path, cache: Path) -> Cost:
    return run(sys.executable, "-m", "inferprof", *arguments, cache=cache)


def median(costs: list[Cost]) -> Cost:
    return sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]
