"""Everything that has a start and a length, as events with the same columns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from inferprof.capture.database import literal
from inferprof.views import Views, per_capture

if TYPE_CHECKING:
    from inferprof.analysis.timeline.path_track import StepPath

Source = Literal["request", "step", "span", "kernel"]
HostDetail = Literal["stages", "operators", "python"]

_CATEGORIES = {
    "stages": ["stage", "range"],
    "operators": ["stage", "range", "instant", "operator", "api"],
    "python": ["stage", "range", "instant", "operator", "api", "python"],
}


@dataclass(frozen=True)
class Scope:
    """Which tracks are shown, and the text whose matches stand out."""

    rank: int | None = None
    host: HostDetail = "stages"
    search: str = ""
    path: "StepPath | None" = None
    """It gets a track, and its kernels stand out in place of the text's matches."""

    @property
    def of_rank(self) -> str:
        return "true" if self.rank is None else f"coalesce(rank = {self.rank:d}, true)"

    @property
    def matches(self) -> str:
        if self.path and not self.search.strip():
            return f"coalesce(id IN (SELECT unnest({list(self.path.kernel_ids)}::BIGINT[])), false)"
        return self.matching("name", "class", "type")

    def matching(self, *columns: str) -> str:
        if not (text := self.search.strip()):
            return "false"
        # One column at a time, the store tests each distinct text only once.
        found = (
            f"contains(lower({column}::VARCHAR), lower({literal(text)}))" for column in columns
        )
        return f"(({' OR '.join(found)}) IS TRUE)"


def events(scope: Scope) -> dict[Source, str]:
    """Queries for rank, `track`, `tag`, name, `class`, type, id, start_ns, duration_ns and `cuts`.

    Starts count from the capture's. `tag` tells apart events of one rank that have equal times.
    """
    of_rank = scope.of_rank
    return {
        "request": """
            SELECT NULL::BIGINT AS rank, {'name': 'Requests'} AS track, requests.id AS tag,
                requests.id AS name,
                'request' AS class, coalesce(arrival_ns, origin_ns()) - origin_ns() AS start_ns,
                coalesce(requests.end_ns, arrival_ns + e2e_ns, first_token_ns, arrival_ns)
                    - origin_ns() - start_ns AS duration_ns,
                [scheduled_ns - origin_ns(),
                    coalesce(first_token_ns, arrival_ns + ttft_ns) - origin_ns()]
                    AS cuts, NULL AS type, NULL::BIGINT AS id
            FROM requests WHERE duration_ns NOT NULL""",
        "step": f"""
            SELECT rank, {{'name': 'Steps'}} AS track, step::VARCHAR AS tag,
                CASE phase WHEN 'other' THEN 'step' ELSE phase END || ' ' || step AS name,
                phase AS class, round(start_us * 1000)::BIGINT AS start_ns,
                round(duration_us * 1000)::BIGINT AS duration_ns, NULL AS cuts,
                NULL AS type, NULL::BIGINT AS id,
                round(nullif(measured_us, duration_us) * 1000)::BIGINT AS recorded_ns
            FROM step_times WHERE start_us NOT NULL AND duration_us NOT NULL AND {of_rank}""",
        "span": f"""
            SELECT rank, {{'host thread': thread, 'process': process}} AS track, thread AS tag,
                name, category AS class, start_ns - origin_ns() AS start_ns, duration_ns,
                NULL AS cuts, NULL AS type, NULL::BIGINT AS id
            FROM spans WHERE category IN {_CATEGORIES[scope.host]} AND {of_rank}""",
        "kernel": f"""
            SELECT rank, {{'device': device, 'stream': stream}} AS track, stream AS tag, name,
                class, start_ns - origin_ns() AS start_ns, duration_ns, NULL AS cuts, type, id
            FROM kernels WHERE start_ns NOT NULL AND {of_rank}""",
    }


def _together(scope: Scope) -> str:
    return " UNION ALL ".join(
        f"""SELECT '{source}' AS source, rank, tag::VARCHAR AS tag, name, class,
            type::VARCHAR AS type, start_ns, duration_ns
        FROM ({query})"""
        for source, query in events(scope).items()
    )


@per_capture
def extent_ns(views: Views) -> tuple[int, int] | None:
    """From the first start to the last end; None if nothing has a time."""
    first_ns, last_ns = views.rows(
        f"""SELECT min(start_ns) AS first, max(start_ns + duration_ns) AS last
        FROM ({_together(Scope())})""",
    )[0].values()
    return None if first_ns is None else (first_ns, max(last_ns, first_ns + 1))


def find(views: Views, scope: Scope, from_ns: int, *, backwards: bool) -> dict[str, Any]:
    """The `count` of matches, and the `event` that is next after a time, going round at the end."""
    place = f"{'-' * backwards}(start_ns - {from_ns:d})"
    return views.rows(
        f"""SELECT count(*) AS count,
            arg_min(struct_pack(source, rank, tag, start_ns, duration_ns),
                CASE WHEN {place} > 0 THEN {place} ELSE {place} + {2**62} END) AS event
        FROM ({_together(scope)}) WHERE {scope.matches}""",
    )[0]
