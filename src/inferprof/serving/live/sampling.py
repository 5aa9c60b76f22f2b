"""Asks a server for its metrics again and again, and keeps the answers."""

import asyncio
import gzip
import json
import time
import uuid
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

from inferprof.errors import InputError
from inferprof.readers.metrics import CALL_MARK, FACTS_MARK, FORMAT_VERSION, TIME_MARK
from inferprof.readers.metrics.scrape import Scrape, is_wanted, parse
from inferprof.serving.live.figures import Figures, Monitor
from inferprof.serving.load.client import Client

_ADVICE = (
    "Check the URL. SGLang needs --enable-metrics, llama.cpp --metrics, and MindIE "
    "MIES_SERVICE_MONITOR_MODE=1 and its metrics port."
)
_TIMEOUT_S = 10


class Sampler:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._path: Path | None = None
        self._unwritten: list[str] = []
        # The wall clock may be set while this runs.
        self._epoch_ns = time.time_ns() - time.perf_counter_ns()

    def record_in(self, folder: Path, facts: Mapping[str, Any]) -> Path:
        """The file is made with the first answer, or by `flush`."""
        folder.mkdir(parents=True, exist_ok=True)
        name = f"metrics-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}.prom.gz"
        self._path = folder / name
        self._unwritten = [FACTS_MARK + json.dumps({"version": FORMAT_VERSION, **facts})]
        return self._path

    async def scrape(self, advice: str = _ADVICE) -> Scrape:
        """Raises InputError if there is no answer, or none with a known name in it."""
        url = f"{self._client.root}/metrics"
        asked_ns = self._epoch_ns + time.perf_counter_ns()
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                answer = await self._client.call("GET", "/metrics", advice)
        except TimeoutError:
            raise InputError(f"{url} gave no answer in {_TIMEOUT_S} s.") from None
        time_ns = self._epoch_ns + time.perf_counter_ns()
        lines = list(filter(is_wanted, answer.decode(errors="replace").splitlines()))
        # Parsing takes milliseconds, in which the load's stopwatch must go on.
        scrape = await asyncio.to_thread(parse, lines, time_ns)
        scrape.call_s = (time_ns - asked_ns) / 1e9
        if not scrape.server:
            raise InputError(
                f"{url} has no metrics of vLLM, SGLang, MindIE, llama.cpp or inferprof. {advice}"
            )
        self._unwritten += (f"{TIME_MARK}{time_ns}", f"{CALL_MARK}{time_ns - asked_ns}", *lines)
        self.flush()
        return scrape

    async def follow(
        self, monitor: Monitor, interval_s: float, duration_s: float
    ) -> AsyncIterator[Figures]:
        """After a first answer, which must come, one for each interval whatever the server does."""
        monitor.add(await self.scrape())
        start_s = time.perf_counter()
        while True:
            elapsed_s = time.perf_counter() - start_s
            due_s = min((elapsed_s // interval_s + 1) * interval_s, duration_s)
            await asyncio.sleep(due_s - elapsed_s)
            try:
                figures = monitor.add(await self.scrape("It answered before."))
            except InputError as error:
                figures = Figures(time.time(), error=str(error), verdict="No answer; trying on.")
            yield figures
            if time.perf_counter() - start_s + interval_s / 10 >= duration_s:
                return

    def flush(self) -> None:
        """Each answer is a gzip member of its own, so a killed run leaves a whole file."""
        lines, self._unwritten = self._unwritten, []
        if self._path:
            with self._path.open("ab") as file:
                file.write(gzip.compress("\n".join((*lines, "")).encode(), 1))
