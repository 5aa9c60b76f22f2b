"""The verdict: what was captured and where its time went, as plain data."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from inferprof.analysis.deployment import deployment, deployment_lines
from inferprof.analysis.findings import finding_notices, findings
from inferprof.analysis.kernels.ops import ops
from inferprof.analysis.kernels.selection import KernelQuery, Selection
from inferprof.analysis.ledger import ledger
from inferprof.analysis.ledger.host import host_of
from inferprof.analysis.ledger.requests import request_ledger
from inferprof.analysis.ledger.steps import device_steps
from inferprof.analysis.modules.notices import module_notices
from inferprof.analysis.modules.table import has_layers, module_rows
from inferprof.analysis.report.phases import known, phases
from inferprof.analysis.report.top_operators import top_operators
from inferprof.analysis.report.verdict import verdicts
from inferprof.analysis.requests.limits import latency_limits
from inferprof.analysis.requests.summary import serving, summarised
from inferprof.analysis.steps.notices import step_notices
from inferprof.analysis.tables.notices import capture_notices, kernel_notices
from inferprof.capture.notices import warning
from inferprof.limits.chips import load_chip
from inferprof.limits.layout import Layout
from inferprof.text.slo import Slo
from inferprof.views import Views
from inferprof.views.ranks.rows import collective_times, rank_times
from inferprof.views.steps.rows import has_step_limits, step_queues
from inferprof.views.target.chips import chips
from inferprof.views.target.layout import given_sizes

TOP_OPERATORS = 6
_Records = Sequence[Mapping[str, Any]]


def report(views: Views, slo: Slo | None = None) -> dict[str, Any]:
    with ThreadPoolExecutor(1) as beside:
        # These are the store's work, and the rest is mostly Python's, which has a single core.
        limits_said = beside.submit(kernel_notices, views)
        beside.submit(host_of, views)
        beside.submit(step_queues, views)
        beside.submit(collective_times, views)
        served = beside.submit(serving, views, slo)
        waits = beside.submit(request_ledger, views)
        has_step_limits(views)  # The longest chain of work begins with these.
        devices = rank_times(views)
        has_layers(views)  # Finding modules takes too much memory to run beside the ledger.
        operators = beside.submit(_operators, views)
        steps_said = beside.submit(step_notices, views)
        beside.submit(latency_limits, views)
        modules_said = beside.submit(module_notices, views)
        parts, found = ledger(views), findings(views)
    said = [*capture_notices(views), *limits_said.result(), *finding_notices(views)]
    said += (each for each in (*steps_said.result(), *modules_said.result()) if each not in said)
    if slo and not served.result():
        said.append(warning("slo_unused", "--slo is not judged, as no single request is recorded."))
    return {
        "capture": _overview(views, devices),
        "verdict": verdicts(views),
        "layout": _layout(views),
        "deployment": deployment(views) | {"summary": deployment_lines(views)},
        "modules": module_rows(views),
        "requests": served.result() or summarised(views),
        "time": _time(_without_strays(views, devices)),
        "phases": phases(views),
        **operators.result(),
        "ranks": devices,
        "findings": found,
        "ledger": parts,
        "request_ledger": waits.result(),
        "notices": sorted(said, key=lambda notice: notice["level"] != "warning"),
    }


def _operators(views: Views) -> dict[str, list[dict[str, Any]]]:
    if not any(device["kernels"] for device in rank_times(views)):
        return {"classes": [], "operators": []}
    return {
        "classes": list(ops(views, "class", KernelQuery(Selection(kind="all")))),
        "operators": top_operators(views, TOP_OPERATORS),
    }


def _overview(views: Views, devices: _Records) -> dict[str, Any]:
    sources = views.rows("SELECT format, count(*) AS count FROM sources GROUP BY 1 ORDER BY 1")
    hardware = views.rows(
        "SELECT DISTINCT platform FROM devices WHERE platform NOT NULL ORDER BY 1"
    )
    # A chip that was asked about is not one that the capture ran on.
    recorded = views.rows("SELECT chip FROM devices") if views.target.chip else devices
    asked = views.target.chip
    limiting = [load_chip(asked)] if asked else [each.chip for each in chips(views).values()]
    return {
        "formats": {row["format"]: row["count"] for row in sources},
        "platforms": [row["platform"] for row in hardware],
        "chips": sorted(set(known(recorded, "chip"))),
        "limit_chips": sorted({chip.name for chip in limiting}),
        "model": views.target.model or views.metadata.get("model"),
        "target": views.target.given,
        "levels": sorted(set(known(devices, "level"))),
        "ranks": len({device["rank"] for device in devices}),
        "kernels": sum(device["kernels"] for device in devices),
    }


def _layout(views: Views) -> dict[str, Any]:
    """That of the first rank, and under `instances` that of each server, if there are several."""
    instances = views.rows(
        """SELECT instance, tp, dp, ep, pp, source, assumed, list(rank ORDER BY rank) AS ranks
        FROM rank_layouts GROUP BY ALL ORDER BY ranks"""
    )
    unknown = dict.fromkeys(("tp", "dp", "ep", "pp", "source", "assumed"))
    first = {name: instances[0][name] for name in unknown} if instances else unknown
    if not instances and views.target.model:  # Requests have limits, though no rank is recorded.
        given = given_sizes(views)
        source = " and ".join(f"--{name}" for name in given) or "the default"
        first = Layout(**given)._asdict() | {"source": source, "assumed": not given}
    return first | {"instances": instances if len(instances) > 1 else []}


def _without_strays(views: Views, devices: _Records) -> _Records:
    """A device that is in none of its rank's steps would halve the means."""
    stepping = {(each.rank, each.device) for each in device_steps(views) if each.device is not None}
    ranks = {rank for rank, _ in stepping}
    return [d for d in devices if d["rank"] not in ranks or (d["rank"], d["device"]) in stepping]


def _time(devices: _Records) -> dict[str, float | None] | None:
    """The mean device's span, in parts that add up to it."""
    timed = [device for device in devices if device["span_us"] is not None]
    if not timed:
        return None

    def mean(column: str, among: _Records = timed) -> float:
        return float(sum(device[column] for device in among) / len(timed))

    blind = [device for device in timed if device["idle_us"] is None]
    rest_us = mean("span_us") - mean("busy_us")
    copies_us = mean("busy_us") - mean("compute_us") - mean("exposed_communication_us")
    return {
        "span_us": mean("span_us"),
        "busy_us": mean("busy_us"),
        "compute_us": mean("compute_us"),
        "communication_us": mean("communication_us"),
        "exposed_communication_us": mean("exposed_communication_us"),
        "exposed_copies_us": round(copies_us, 6) + 0.0,
        "idle_us": None if blind else rest_us,
        "idle_or_unrecorded_us": rest_us if blind else None,
        "kernel_sum_us": sum(known(timed, "kernel_sum_us")) / len(timed),
    }
