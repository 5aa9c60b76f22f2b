"""Clients wait much longer for their first token than the engine takes."""

from collections.abc import Iterator

from inferprof.analysis.findings.base import Command, Finding
from inferprof.analysis.findings.run import Run
from inferprof.text.durations import duration

_SHARE_OF_TTFT = 0.5
# Tokens that the engine made but did not stream also delay the first that a client sees.
_OUTSIDE_MS = "least(client_ttft_ms - ttft_ms, outside_ms)"


def outside_engine(run: Run) -> Iterator[Finding]:
    if not run.views.capture.has_files("requests"):
        return
    [evidence] = run.views.rows(
        f"""SELECT median({_OUTSIDE_MS} / client_ttft_ms) AS share_of_ttft,
            1000 * median({_OUTSIDE_MS}) AS median_us
        FROM request_latencies WHERE outcome = 'complete' AND client_ttft_ms > 0
            AND ttft_ms NOT NULL"""
    )
    if (evidence["share_of_ttft"] or 0) >= _SHARE_OF_TTFT:
        yield Finding(
            "outside_engine",
            "First tokens are held up outside the engine",
            f"At the median, {duration(evidence['median_us'])} or {evidence['share_of_ttft']:.0%} "
            "of a client's time to first token is not in the server's record.",
            evidence,
            run.covered_us(f"arrival_ns - (1e6 * {_OUTSIDE_MS})::BIGINT", _OUTSIDE_MS),
            Command("requests", {"sort": "outside_ms"}),
        )
