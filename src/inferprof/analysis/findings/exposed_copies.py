"""Memory copies during which nothing else runs."""

from collections.abc import Iterator

from inferprof.analysis.findings.base import Command, Finding, short
from inferprof.analysis.findings.run import Run, total
from inferprof.text.durations import duration

_SHARE = 0.1


def exposed_copies(run: Run) -> Iterator[Finding]:
    busy_us, compute_us, communication_us = (
        total(run.device_times, f"{name}_us")
        for name in ("busy", "compute", "exposed_communication")
    )
    exposed_us = (busy_us - compute_us - communication_us) / max(run.devices, 1)
    if exposed_us < _SHARE * run.mean_rank_us:
        return
    [most] = run.views.rows(
        """SELECT name, count(*) AS copies, sum(bytes)::BIGINT AS bytes,
            sum(duration_ns) / 1000 AS total_us
        FROM kernels WHERE kind = 'memory' GROUP BY name ORDER BY total_us DESC, name LIMIT 1"""
    )
    rate = f" at {most['bytes'] / most['total_us'] / 1e3:,.1f} GB/s" if most["bytes"] else ""
    copies = "1 copy" if most["copies"] == 1 else f"{most['copies']:,} copies"
    between_devices = any(sign in most["name"] for sign in ("DtoD", "PtoP", "Memset"))
    yield Finding(
        "exposed_copies",
        "Copies are not hidden behind compute",
        f"For {duration(exposed_us)}, {exposed_us / run.mean_rank_us:.0%} of the time, only copies "
        f"ran. Most of it is {short(most['name'])}: {copies}{rate}.",
        {
            "exposed_us": exposed_us,
            "name": most["name"],
            "copies": most["copies"],
            "bytes": most["bytes"],
        },
        exposed_us,
        Command("ops", {"kind": "memory", "by": "name"}),
        advice="device_copies" if between_devices else "host_copies",
    )
