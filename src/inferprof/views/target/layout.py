"""How each rank's replica is spread over devices: the user's word, else the capture's."""

from collections import Counter
from typing import Any, NamedTuple

from inferprof.capture.notices import Notice, warning
from inferprof.errors import InputError
from inferprof.limits.layout import Layout
from inferprof.views import Views, per_capture, per_model


class RankLayout(NamedTuple):
    layout: Layout
    stage: int
    tp_group: int | None
    instance: str | None
    source: str
    """What it was taken from, in words."""
    assumed: bool
    """Whether nothing showed the tensor-parallel size, and it is that of the job."""
    overruled: dict[str, int]
    """The sizes that the capture shows, where the user gives others."""


@per_model
def rank_layouts(views: Views) -> dict[int, RankLayout]:
    ranks = views.rows(
        """SELECT rank, min(COLUMNS(
            ['instance', 'world_size', 'tp', 'dp', 'ep', 'pp', 'stage', 'layout_source']))
        FROM (FROM devices UNION ALL BY NAME SELECT DISTINCT rank FROM steps)
        GROUP BY rank ORDER BY rank"""
    )
    for name in Layout._fields:
        if (size := views.target.given.get(name, 1)) < 1:
            raise InputError(f"--{name} is {size}; it must be at least 1.")
    counts = Counter(row["instance"] for row in ranks)
    firsts = {row["instance"]: row["rank"] for row in reversed(ranks)}
    found, world_size = {}, _world_size(views)
    for row in ranks:
        if len(counts) > 1:
            devices, place = counts[row["instance"]], row["rank"] - firsts[row["instance"]]
        else:
            devices, place = world_size or least_ranks(views), row["rank"]
            if len(ranks) > 1 and not (row["world_size"] or row["tp"] or world_size):
                devices = _at_one_time(views).get(row["rank"], devices)
        # The job's own count comes first: ranks may be missing, or be those of separate runs.
        found[row["rank"]] = _of_rank(views, row, row["world_size"] or devices, place)
    return found


@per_capture
def least_ranks(views: Views) -> int:
    """Of a job with one server: by its highest recorded rank, or by one that a collective names."""
    found = views.value(
        """SELECT max(ranks) FROM (
            SELECT rank + 1 AS ranks FROM devices UNION ALL SELECT rank + 1 FROM steps
            UNION ALL SELECT TRY_CAST(value AS INT) FROM metadata WHERE key = 'least_ranks')"""
    )
    return int(found or 1)


def given_sizes(views: Views) -> dict[str, int]:
    return {name: size for name, size in views.target.given.items() if name in Layout._fields}


def _world_size(views: Views) -> int | None:
    """Older exports have it only here."""
    recorded = views.metadata.get("world_size", "")
    return int(recorded) if recorded.isdecimal() else None


def _of_rank(views: Views, recorded: dict[str, Any], devices: int, place: int) -> RankLayout:
    given = given_sizes(views)
    shown = {name: recorded[name] for name in Layout._fields if recorded[name]}
    stored = {name: views.metadata.get(name, "") for name in Layout._fields}  # by `record`
    if told := {name: int(size) for name, size in stored.items() if size.isdecimal() and int(size)}:
        shown |= told
        recorded = recorded | {"layout_source": "the server's settings"}
    overruled = {name: size for name, size in shown.items() if given.get(name, size) != size}
    if "tp" in shown and "tp" not in given:
        is_whole = shown.keys() >= {"dp", "pp"}
        devices = max(Layout(**shown).devices, 1 if is_whole else devices)
        wanted = Layout(**shown | given)
        # The same devices are divided in another way, unless the sizes leave room for the TP.
        if (is_whole or wanted.devices > devices) and not devices % max(wanted.dp * wanted.pp, 1):
            shown["tp"] = devices // max(wanted.dp * wanted.pp, 1)
    sizes = shown | given
    by_groups = devices > 1 and not sizes.keys() & {"tp", "dp"} and recorded["rank"] in _lone(views)
    if by_groups:
        sizes |= {"tp": 1, "dp": max(devices // sizes.get("pp", 1), 1)}
    assumed = "tp" not in sizes
    sizes.setdefault("tp", max(devices // (sizes.get("dp", 1) * sizes.get("pp", 1)), 1))
    layout = Layout(**sizes)
    stage = recorded["stage"]
    if stage is None or stage >= layout.pp or recorded["pp"] not in (None, layout.pp):
        # vLLM numbers a data-parallel group's stages in a row, and SGLang a stage's groups.
        is_sglang = views.metadata.get("framework", "").startswith("SGLang")
        stage = place // (layout.tp * (layout.dp if is_sglang else 1)) % layout.pp
    tp_group = None if assumed or layout.tp == 1 else place // layout.tp
    is_counted = recorded["world_size"] or _world_size(views)
    sources = [
        *(f"--{name}" for name in given),
        *[recorded["layout_source"] or "the capture"] * bool(shown.keys() - given.keys()),
        *["the job's number of ranks" if is_counted else "the highest rank seen"] * assumed,
        *["steps with no all-reduce"] * by_groups,
    ]
    source = " and ".join(sources)
    return RankLayout(layout, stage, tp_group, recorded["instance"], source, assumed, overruled)


@per_capture
def _at_one_time(views: Views) -> dict[int, int]:
    """How many ranks ran while each did, where some never met: later profiles of one worker.

    Collectives would show a job of several ranks, whose clocks may differ.
    """
    if views.value("SELECT true FROM kernels WHERE kind = 'communication' LIMIT 1"):
        return {}
    found = views.rows(
        """WITH spans AS (
            SELECT rank, min(start_ns) AS from_ns, max(end_ns) AS to_ns
            FROM (SELECT rank, start_ns, start_ns + duration_ns AS end_ns FROM kernels
                UNION ALL SELECT rank, start_ns, start_ns + coalesce(host_ns, 0) FROM steps)
            GROUP BY rank HAVING from_ns NOT NULL)
        SELECT own.rank, count(*) AS ranks FROM spans AS own
        JOIN spans AS other ON other.from_ns <= own.to_ns AND other.to_ns >= own.from_ns
        GROUP BY own.rank HAVING ranks < (SELECT count(*) FROM spans)"""
    )
    return {row["rank"]: row["ranks"] for row in found}


@per_capture
def _lone(views: Views) -> set[int]:
    """Ranks that keep pace with data-parallel groups, and sum nothing with any other rank."""
    ranks = views.rows(
        """SELECT rank FROM kernels JOIN steps USING (rank, step)
        WHERE phase != 'other' OR is_dummy(steps.name) GROUP BY rank
        HAVING bool_or(operation = 'dispatch' OR is_dummy(steps.name))
            AND count(*) FILTER (operation IN ('all_reduce', 'reduce_scatter', 'other')) = 0"""
    )
    return {row["rank"] for row in ranks}


def layout_notices(views: Views) -> list[Notice]:
    return _overruled_notices(views) + _assumed_notices(views)


def _overruled_notices(views: Views) -> list[Notice]:
    """An option holds for every server of the capture, though it may be meant for one."""
    for each in rank_layouts(views).values():
        for name, size in each.overruled.items():
            whose = f"Server '{each.instance}'" if each.instance else "The capture"
            message = (
                f"{whose} shows {name.upper()} {size}, but its limits follow "
                f"--{name} {getattr(each.layout, name)}."
            )
            return [warning("layout_overruled", message)]
    return []


def _assumed_notices(views: Views) -> list[Notice]:
    assumed = [each.layout for each in rank_layouts(views).values() if each.assumed]
    if not assumed or {"dp", "pp"} & views.target.given.keys():
        return []
    layout = max(assumed)
    if layout.devices > 1:
        evidence = f"The capture shows {layout.devices} ranks"
    elif views.value("SELECT true FROM kernel_groups WHERE kind = 'communication' LIMIT 1"):
        evidence = "The capture has collectives but shows no other rank"
    else:
        return []
    message = f"{evidence}, so limits assume --tp {layout.tp}. Set it if wrong."
    return [warning("tp_assumed", message)]


def layout_rows(views: Views) -> list[dict[str, Any]]:
    return [
        {"rank": rank, **each._asdict(), **each.layout._asdict()}
        for rank, each in rank_layouts(views).items()
    ]
