"""Joins what a load generator saw of its requests to the server's record of them."""

from collections.abc import Sequence

from inferprof.capture import database
from inferprof.capture.cache import Entry
from inferprof.capture.writer import TableWriter
from inferprof.importer.contexts import supply_context_lengths

CLIENT_FORMAT = "inferprof client recording"
WITH_SERVERS_IDS = {CLIENT_FORMAT, "guidellm result"}
LOAD_GENERATORS = {*WITH_SERVERS_IDS, "aiperf result", "serving benchmark result"}

# Only durations cross over, so the two machines' clocks need not agree.
_JOINED = """
    WITH named AS (
        -- vLLM's engine appends the prompt's number to the id that the client is told.
        SELECT *, if(id IN (SELECT id FROM sent), id, regexp_replace(id, '-0$', '')) AS told
        FROM served),
    -- An id that was used twice does not say which request is which.
    pairs AS (
        SELECT told, sent.* EXCLUDE (id) FROM named JOIN sent ON told = sent.id
        QUALIFY count(*) OVER (PARTITION BY told) = 1)
    SELECT named.* REPLACE (
            if(pairs.status = 'error', NULL, pairs.first_token_ns - pairs.arrival_ns)
                AS client_ttft_ns,
            if(pairs.status = 'error', NULL, pairs.end_ns - pairs.arrival_ns) AS client_e2e_ns,
            if(pairs.status = 'error', 'error', named.status) AS status,
            coalesce(named.error, pairs.error) AS error),
        pairs.told NOT NULL AS paired
    FROM named LEFT JOIN pairs USING (told)"""


def join_clients(capture: TableWriter, parts: Sequence[Entry]) -> None:
    """Leaves one row per request. With no server's requests at hand, the client's stand alone."""
    formats = [(part, format_of(capture, part)) for part in parts if "requests" in part.files]
    clients = (part for part, format in formats if format in WITH_SERVERS_IDS)
    sent = [file for part in clients for file in part.files["requests"]]
    served = [file for file in capture.files["requests"] if file not in sent]
    if not sent:
        return
    if capture.files["steps"] and capture.files["kernels"] and not served:
        supply_context_lengths(capture, database.scan("requests", sent))
    if all(format in LOAD_GENERATORS for _, format in formats):  # Each sent its own requests.
        return
    if not capture.value(f"SELECT count(*) FROM ({database.scan('requests', served)})"):
        return
    capture.stage("sent", database.scan("requests", sent))
    capture.stage("served", database.scan("requests", served))
    capture.stage("joined", _JOINED)
    capture.stage("unpaired", "FROM sent WHERE id NOT IN (SELECT told FROM joined WHERE paired)")
    capture.rewrite("requests", "FROM joined UNION ALL BY NAME FROM unpaired")
    _explain(capture)


def format_of(capture: TableWriter, part: Entry) -> str:
    sources = database.scan("sources", part.files.get("sources", []))
    return str(capture.value(f"SELECT format FROM ({sources})"))


def withhold_throughput(capture: TableWriter) -> None:
    message = "Throughput is unknown, as requests may count twice. Open one source alone for it."
    capture.warn("throughput_unknown", message)


def _explain(capture: TableWriter) -> None:
    # guidellm gives an answered request no status.
    answered = "SELECT count(*) FROM unpaired WHERE status IS DISTINCT FROM 'error'"
    if unpaired := capture.value(answered):
        message = (
            f"Answered requests that match none of the server's: {unpaired:,}. They are listed "
            "with the client's times, and count twice if the server recorded them under other ids."
        )
        capture.warn("client_requests_unpaired", message, unpaired)
    if count := capture.value("SELECT count(*) FROM joined WHERE NOT paired"):
        message = (
            f"Requests that only the server recorded, such as a warm-up: {count:,}. "
            "They have no time outside the engine."
        )
        capture.note("server_requests_unpaired", message, count)
        if unpaired:
            withhold_throughput(capture)
