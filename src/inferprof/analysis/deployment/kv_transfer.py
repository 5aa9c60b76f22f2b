"""What it costs to move KV caches from a prefill server to a decode server."""

from typing import TypedDict

import numpy as np

from inferprof.analysis.deployment.instances import Instance
from inferprof.capture.intervals import Coverage
from inferprof.text.durations import duration
from inferprof.views import Views, per_capture


class KvTransfer(TypedDict):
    host_us: float | None
    """In the ranges that move a cache, on the rank that spends longest in them."""
    device_us: float | None
    """In the copies and sends launched there, likewise."""
    bytes: int | None
    """Moved by those of all ranks. What one sends and another receives counts twice."""
    gb_per_s: float | None
    handover_us: float | None
    """The median time from a request's prefill to its first decode under another scheduler."""


@per_capture
def kv_transfer(views: Views) -> KvTransfer | None:
    host_us = max(_covered_us(views, "FROM spans WHERE category = 'kv_transfer'"), default=None)
    handover_us = _handover_us(views)
    if host_us is None and handover_us is None:
        return None
    copies = "FROM kernels WHERE operation = 'kv_transfer'"
    moved_bytes = views.value(f"SELECT sum(bytes)::BIGINT {copies}")
    sized_us = sum(_covered_us(views, f"{copies} AND bytes NOT NULL"))
    return KvTransfer(
        host_us=host_us,
        device_us=max(_covered_us(views, copies), default=None),
        bytes=moved_bytes,
        gb_per_s=moved_bytes / sized_us / 1000 if sized_us else None,
        handover_us=handover_us,
    )


def _covered_us(views: Views, events: str) -> list[float]:
    """On each rank. Ranges nest and copies overlap, so their union counts."""
    found = views.arrays(
        f"""SELECT coalesce(rank, -1) AS rank, start_ns, start_ns + duration_ns AS end_ns
        {events} AND end_ns NOT NULL"""
    )
    unions = (
        Coverage(found["start_ns"][own], found["end_ns"][own])
        for own in (found["rank"] == rank for rank in np.unique(found["rank"]))
    )
    return [float((each.end_ns - each.start_ns).sum() / 1000) for each in unions]


def _handover_us(views: Views) -> float | None:
    if not views.capture.has_files("step_requests"):
        return None
    handover_us: float | None = views.value(
        """WITH stays AS (
            SELECT arg_max(rank, start_ns) FILTER (work = 'prefill') AS reader,
                max(start_ns + host_ns) FILTER (work = 'prefill') AS read_ns,
                arg_min(rank, start_ns) FILTER (work = 'decode') AS decoder,
                min(start_ns) FILTER (work = 'decode') AS decoding_ns
            FROM request_steps GROUP BY request)
        SELECT median(decoding_ns - read_ns) / 1000 FROM stays
        WHERE reader != decoder AND decoding_ns >= read_ns"""
    )
    return handover_us


def kv_transfer_lines(transfer: KvTransfer | None, servers: list[Instance]) -> list[str]:
    if transfer is None:
        pools = {"prefill", "decode"} <= {server["role"] for server in servers}
        return ["KV transfer: not recorded. Python stacks would show the host's part."] * pools
    facts = []
    if transfer["host_us"] is not None:
        facts.append(f"{duration(transfer['host_us'])} on a rank's host")
    if transfer["device_us"] is not None:
        facts.append(f"{duration(transfer['device_us'])} on its device")
    if transfer["bytes"] and transfer["gb_per_s"]:
        facts.append(f"{transfer['bytes'] / 1e6:,.1f} MB at {transfer['gb_per_s']:,.1f} GB/s")
    if transfer["handover_us"] is not None:
        facts.append(f"{duration(transfer['handover_us'])} from a request's prefill to its decode")
    return [f"KV transfer: {', '.join(facts)}."]
