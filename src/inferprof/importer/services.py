"""Joins an operator capture to a service capture of the same run: kernels go to its steps."""

from collections.abc import Sequence

from inferprof.capture import database
from inferprof.capture.cache import Entry
from inferprof.capture.writer import TableWriter
from inferprof.importer.clients import (
    LOAD_GENERATORS,
    WITH_SERVERS_IDS,
    format_of,
    withhold_throughput,
)
from inferprof.importer.ranks import Placed

# Clocks agree if this much of the shorter capture lies in the longer, and of the kernels in steps.
_AGREEMENT = 0.5
_SLICE_KERNELS = 500_000


def joinable_service(capture: TableWriter, parts: Sequence[Entry]) -> Placed | None:
    """The part whose steps the others' kernels ran in. Its ranks are theirs, so they stay."""
    services = [part for part in parts if not _has_kernels(part) and _has_schedulers(capture, part)]
    operators = [part for part in parts if _has_kernels(part)]
    if not services or not operators:
        return None
    causes = (_disagreement(capture, services[0], part) for part in operators)
    cause = "there are several service captures" if services[1:] else next(filter(None, causes), "")
    if cause:
        message = (
            f"Kernels are not joined to the service's steps, and have ranks of their own: {cause}."
        )
        capture.warn("kernels_not_joined", message, len(operators))
        return None
    service = Placed(services[0])
    service.ranks = {device.rank: device.rank for device in service.devices}
    return service


def _has_kernels(part: Entry) -> bool:
    return any(device["kernels"] for device in part.facts["devices"])


def _scan(part: Entry, table: str) -> str:
    return f"({database.scan(table, part.files.get(table, []))})"


def _has_schedulers(capture: TableWriter, part: Entry) -> bool:
    return bool(capture.value(f"SELECT count(scheduler) FROM {_scan(part, 'steps')}"))


def _disagreement(capture: TableWriter, service: Entry, operators: Entry) -> str | None:
    hosts = [{each["host"] for each in part.facts["devices"]} for part in (service, operators)]
    path = operators.facts["path"]
    if None not in hosts[0] | hosts[1] and hosts[0].isdisjoint(hosts[1]):
        return f"{path} is from another host"
    overlap, inside = capture.rows(
        f"""
        WITH steps AS (
            SELECT start_ns, max(start_ns + host_ns) OVER (ORDER BY start_ns) AS end_ns,
                host_ns IS NULL AS open FROM {_scan(service, "steps")}),
        served AS (
            SELECT min(start_ns) AS from_ns, max(coalesce(end_ns, start_ns)) AS to_ns FROM steps),
        launches AS (
            SELECT coalesce(launch_ns, start_ns) AS at_ns FROM {_scan(operators, "kernels")})
        SELECT (least(max(at_ns), max(to_ns)) - greatest(min(at_ns), min(from_ns)) + 1)
                / (least(max(at_ns) - min(at_ns), max(to_ns - from_ns)) + 1),
            avg((open OR at_ns <= end_ns)::INTEGER) FILTER (at_ns BETWEEN from_ns AND to_ns)
        FROM launches ASOF LEFT JOIN steps ON at_ns >= start_ns, served"""
    )[0]
    if not inside or overlap < _AGREEMENT:
        return f"{path} is from another time, or on another clock"
    return f"by its clock, most of {path} ran between steps" if inside < _AGREEMENT else None


def join_kernels(capture: TableWriter) -> None:
    """The service's steps replace those that the operator capture marks or suggests."""
    for table in ("steps", "spans", "devices"):
        capture.view(f"all_{table}", capture.scan(table))
    capture.execute(
        """
        -- Under a single scheduler, a rank whose worker was not recorded ran the same steps.
        CREATE TABLE workers AS
        WITH service AS (SELECT DISTINCT rank, scheduler FROM all_steps WHERE scheduler NOT NULL)
        SELECT rank, rank AS like_rank FROM service
        UNION SELECT rank, 0 FROM all_devices ANTI JOIN service USING (rank)
        WHERE (SELECT count(DISTINCT scheduler) FROM service) = 1;

        -- A scheduler may run ahead, so a rank takes a step up when its busiest thread does.
        CREATE TABLE taken_up AS
        WITH stages AS (FROM all_spans WHERE category = 'stage'),
        busiest AS (
            SELECT rank, process, thread FROM stages GROUP BY rank, process, thread
            QUALIFY row_number() OVER (PARTITION BY rank ORDER BY sum(duration_ns) DESC) = 1),
        begun AS (
            SELECT rank, step, min(start_ns) AS from_ns
            FROM stages JOIN busiest USING (rank, process, thread) GROUP BY ALL)
        SELECT workers.rank, step, coalesce(from_ns, start_ns) AS from_ns,
            CASE WHEN step = max(step) OVER (PARTITION BY workers.rank)
                THEN start_ns + coalesce(host_ns, 0) END AS last_ns
        FROM (FROM all_steps WHERE scheduler NOT NULL) AS service
        LEFT JOIN begun USING (rank, step) JOIN workers ON like_rank = service.rank"""
    )
    _give_kernels_their_steps(capture)
    capture.rewrite(
        "steps",
        """SELECT service.* REPLACE (workers.rank AS rank)
        FROM all_steps AS service JOIN workers ON like_rank = service.rank WHERE scheduler NOT NULL
        UNION ALL FROM all_steps ANTI JOIN workers USING (rank)""",
    )
    capture.rewrite(
        "devices",
        """SELECT *, coalesce(platform, device::VARCHAR) AS hardware FROM all_devices
        QUALIFY hardware NOT NULL OR count(hardware) OVER (PARTITION BY rank) = 0""",
    )
    capture.note(
        "kernels_joined",
        "Kernels are joined to the service's steps by the host's clock. Workers are paired with "
        "ranks in the order of data-parallel rank, host and pid.",
    )


def _give_kernels_their_steps(capture: TableWriter) -> None:
    """Only times are sorted, a slice at a time: whole rows would take five times as long."""
    for path in capture.files.pop("kernels"):
        stored = database.read_parquet([path])
        counters = capture.counters_in("kernels", stored)
        for first in range(0, capture.value(f"SELECT count(*) {stored}") or 1, _SLICE_KERNELS):
            capture.execute(
                f"""CREATE OR REPLACE VIEW slice AS {stored}
                WHERE file_row_number BETWEEN {first} AND {first + _SLICE_KERNELS - 1};

                CREATE OR REPLACE TABLE kernel_steps AS SELECT id, step AS served_step
                FROM (SELECT id, rank, coalesce(launch_ns, start_ns) AS at_ns FROM slice) AS times
                ASOF JOIN taken_up ON times.rank = taken_up.rank AND at_ns >= from_ns
                WHERE coalesce(at_ns <= last_ns, true)"""
            )
            step = "CASE WHEN rank IN (SELECT rank FROM workers) THEN served_step ELSE step END"
            joined = "FROM slice LEFT JOIN kernel_steps USING (id)"
            new = capture.write("kernels", f"SELECT * REPLACE ({step} AS step) {joined}", counters)
            capture.id_offsets[new] = capture.id_offsets.get(path, 0)


def warn_of_double_counting(capture: TableWriter, parts: Sequence[Entry]) -> None:
    """Only `bench` and guidellm keep the ids that tie a client's requests to the server's."""
    formats = {format_of(capture, part) for part in parts if "requests" in part.files}
    formats -= WITH_SERVERS_IDS
    if len(formats) > 1:
        message = (
            f"Requests come from {' and '.join(sorted(formats))}. Any that both recorded count "
            "twice; open one at a time for their percentiles."
        )
        capture.warn("requests_twice", message, len(formats))
        if formats - LOAD_GENERATORS:
            withhold_throughput(capture)
