"""Each request's latencies."""

from inferprof.analysis.tables.choices import Sort, values_in
from inferprof.capture.database import literal
from inferprof.errors import InputError
from inferprof.table import Table
from inferprof.text.slo import Slo
from inferprof.views import Views

_COLUMNS = (
    *("id", "start_ms", "input_tokens", "output_tokens", "queue_ms", "ttft_ms", "tpot_ms"),
    *("e2e_ms", "outside_ms", "outcome", "status", "error", "cached_tokens"),
    *("client_ttft_ms", "client_e2e_ms"),
)
_AT_THE_CLIENT = {
    "ttft_ms": "client_ttft_ms",
    "tpot_ms": "nullif(client_e2e_ms - client_ttft_ms, 0) / nullif(output_tokens - 1, 0)",
    "e2e_ms": "client_e2e_ms",
}
_UNTIL_CUT_MS = """(SELECT 1000 * min(period[2]) - arrival_ns / 1e6
    FROM (SELECT value::DOUBLE[] AS period FROM metadata WHERE key = 'period_s')
    WHERE arrival_ns / 1e9 BETWEEN period[1] - 0.001 AND period[2])"""
"""Null for a request sent after its stage's end. The first may be rounded to before its start."""
_AT_LEAST = {"ttft_ms": f"if(ttft_ms IS NULL, {_UNTIL_CUT_MS}, NULL)", "e2e_ms": _UNTIL_CUT_MS}
"""The latencies that were still growing when a load generator's time limit cut a request."""


def requests(views: Views, slo: Slo | None = None, sort: str | None = None) -> Table:
    require_requests(views)
    verdict = f", {meets(slo)} AS meets_slo" if slo else ""
    source = "FROM request_latencies"
    if views.target.model is not None:
        source = ", ttft_limit_ms, tpot_limit_ms FROM request_limits"
    query = f"SELECT {', '.join(_COLUMNS)}{verdict} {source}"
    # Those that were there before the recording come first; numbers for ids sort as numbers.
    order = "start_ms NULLS FIRST, length(id), id"
    if sort:
        rising = ("id", "start_ms", "outcome", "status", "error")
        order = f"{Sort.parse(sort, views.table(query).columns, rising).sql}, {order}"
    return views.table(f"FROM ({query}) ORDER BY {order}")


def meets(slo: Slo) -> str:
    """SQL over `request_latencies`. A single token has no TPOT, so it meets any such bound."""
    within = " AND ".join(
        f"(if(client_e2e_ms IS NULL, {name}, {_AT_THE_CLIENT[name]}) <= {bound!r}"
        f"{' OR output_tokens = 1' * (name == 'tpot_ms')})"
        for name, bound in slo.bounds_ms.items()
    )
    beyond = (
        f"{_AT_LEAST[name]} > {ms!r}" for name, ms in slo.bounds_ms.items() if name in _AT_LEAST
    )
    # If a timely first token does not let a cut request pass, a late one must not fail it.
    decided = within if slo.bounds_ms.keys() == {"ttft_ms"} else "NULL"
    return f"""CASE WHEN outcome != 'partial' THEN outcome = 'complete' AND {within}
        WHEN status = 'incomplete'
            THEN if({" OR ".join(("false", *beyond))}, false, {decided}) END"""


def require_requests(views: Views, request: str | None = None) -> None:
    if not views.value("SELECT true FROM requests LIMIT 1"):
        raise InputError(
            f"The capture holds no requests: it is {values_in(views, 'format', 'sources')}. "
            "Add a service profile, OTLP spans or a serving benchmark's detailed result."
        )
    if request is None or views.value(f"SELECT true FROM requests WHERE id = {literal(request)}"):
        return
    raise InputError(f"No request has the id {request}. Ids: {values_in(views, 'id', 'requests')}.")
