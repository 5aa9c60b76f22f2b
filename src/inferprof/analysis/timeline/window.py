"""What a window of time can show: its longest events one by one, and the others merged."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from inferprof.analysis.timeline.model_tracks import model_marks
from inferprof.analysis.timeline.sources import Scope, Source, events
from inferprof.capture.database import literal
from inferprof.views import Views

MARK_FIELDS = (
    *("lane", "start_ns", "duration_ns", "name", "class", "matches"),
    *("tag", "cuts", "count", "busy_ns", "zooms", "held_up", "recorded_ns"),
)

# A source has at most this many single marks in a window, and as many merged ones.
_MARKS: dict[Source, int] = {"request": 400, "step": 1500, "span": 2500, "kernel": 4000}
_NARROWEST_PIXELS = 3
_NAME_CHARACTERS = 80
Mark = dict[str, Any]


def window(views: Views, scope: Scope, from_ns: int, to_ns: int, pixels: int) -> dict[str, Any]:
    """`tracks` whose `marks` are lists of `fields`. Marks that overlap are in different lanes.

    A mark with a `count` is merged from that many events, `busy_ns` in all, named for the longest.
    One that `zooms` is a layer or a module, which has no details of its own. A request is
    `held_up` from start to end of each step in which its next token waited for a prompt. A step
    has `recorded_ns` if the rest of its length may hold work that is missing from the capture.
    """
    in_window = f"start_ns <= {to_ns:d} AND start_ns + duration_ns >= {from_ns:d}"
    on_path = [
        dict(mark)
        for mark in (scope.path.marks if scope.path else ())
        if scope.rank in (None, mark["rank"])
        and from_ns - mark["duration_ns"] <= mark["start_ns"] <= to_ns
    ]
    tracks = _tracks("path", on_path)
    for source, query in events(scope).items():
        visible = f"FROM ({query}) WHERE {in_window}"
        marks = _marks(views, scope, visible, _MARKS[source], to_ns - from_ns, pixels)
        if source == "kernel" and marks:
            tracks += _tracks("model", model_marks(views, scope, from_ns, to_ns))
        if source == "request":
            _add_hold_ups(views, marks, from_ns, to_ns, (to_ns - from_ns) // pixels)
        tracks += _tracks(source, marks)
    tracks.sort(key=lambda track: -1 if track["rank"] is None else track["rank"])
    return {"fields": MARK_FIELDS, "tracks": tracks}


def _add_hold_ups(
    views: Views, marks: Sequence[Mark], from_ns: int, to_ns: int, least_ns: int
) -> None:
    by_id = {mark["tag"]: mark for mark in marks if "tag" in mark}
    if not (by_id and views.capture.has_files("step_requests")):
        return
    wanted = f"[{', '.join(map(literal, by_id))}]"
    for row in views.rows(
        f"""SELECT request, list([start_ns - origin_ns(), end_ns - origin_ns()]) AS held_up
        FROM (SELECT request, rank, min(step) AS first, max(step) AS last,
                max(step) FILTER (phase = 'prefill') AS last_prefill
            FROM step_requests WHERE request IN {wanted} GROUP BY ALL)
        JOIN host_steps USING (rank)
        WHERE phase IN ('prefill', 'mixed') AND step > coalesce(last_prefill, first - 1)
            AND step <= last AND end_ns - start_ns >= {least_ns:d}
            AND start_ns - origin_ns() <= {to_ns:d} AND end_ns - origin_ns() >= {from_ns:d}
        GROUP BY request"""
    ):
        by_id[row["request"]]["held_up"] = row["held_up"]


def _tracks(source: str, marks: Sequence[Mark]) -> list[dict[str, Any]]:
    by_track = defaultdict(list)
    for mark in marks:
        by_track[mark["rank"], _label(mark["track"])].append(mark)
    return [
        {"source": source, "rank": rank, "label": label, **_in_lanes(own)}
        for (rank, label), own in sorted(by_track.items(), key=lambda item: _natural(item[0]))
    ]


def _marks(
    views: Views, scope: Scope, visible: str, most: int, length_ns: int, pixels: int
) -> list[Mark]:
    tracks, count, cut_ns = views.rows(
        f"""SELECT approx_count_distinct(hash(rank, track)) AS tracks, count(*) AS count,
            max(duration_ns, {most + 1})[-1] AS cut_ns FROM ({visible})""",
    )[0].values()
    if not count:
        return []
    singles = f"""SELECT * REPLACE ({_shortened("name")} AS name),
        {scope.matches} AS matches FROM ({visible})"""
    if count <= most:
        return views.rows(singles)
    cut_ns = max(cut_ns, length_ns * _NARROWEST_PIXELS // pixels)
    bin_ns = max(1, length_ns // max(1, min(pixels // _NARROWEST_PIXELS, most // tracks)))
    merged = f"""
        SELECT rank, track, min(start_ns) AS start_ns,
            max(start_ns + duration_ns) - min(start_ns) AS duration_ns, count(*) AS count,
            sum(duration_ns)::BIGINT AS busy_ns,
            {_shortened("arg_max(name, duration_ns)")} AS name,
            arg_max(class, duration_ns) AS class, bool_or({scope.matches}) AS matches
        FROM ({visible}) AS events WHERE events.duration_ns <= {cut_ns}
        GROUP BY rank, track, events.start_ns // {bin_ns}"""
    return views.rows(f"FROM ({singles}) WHERE duration_ns > {cut_ns}") + views.rows(merged)


def _shortened(name: str) -> str:
    """Long names differ at either end."""
    half = _NAME_CHARACTERS // 2
    ends = f"left({name}, {half}) || '…' || right({name}, {half})"
    return f"if(length({name}) > {_NAME_CHARACTERS}, {ends}, {name})"


def _label(track: dict[str, Any]) -> str:
    if "name" in track:
        return str(track["name"])
    known = [f"{name} {number}" for name, number in track.items() if number is not None]
    words = ", ".join(known) or next(iter(track))
    return words[0].upper() + words[1:]


def _natural(track: tuple[int | None, str]) -> tuple[int, str]:
    """Stream 9 before stream 10."""
    return len(track[1]), track[1]


def _in_lanes(marks: Sequence[Mark]) -> dict[str, Any]:
    """Each event takes the first free lane, so one that is nested lies under its parent.

    A merged mark goes under the events that hold its middle. Merged marks may overlap each other.
    """
    starts: list[list[int]] = []
    ends: list[list[int]] = []

    def free_lane(time_ns: int) -> int:
        for lane, lane_starts in enumerate(starts):
            before = bisect_right(lane_starts, time_ns) - 1
            if before < 0 or ends[lane][before] <= time_ns:
                return lane
        return len(starts)

    for mark in sorted(marks, key=lambda m: ("count" in m, m["start_ns"], -m["duration_ns"])):
        if "count" in mark:
            mark["lane"] = free_lane(mark["start_ns"] + mark["duration_ns"] // 2)
            continue
        lane = mark["lane"] = free_lane(mark["start_ns"])
        if lane == len(starts):
            starts.append([])
            ends.append([])
        starts[lane].append(mark["start_ns"])
        ends[lane].append(mark["start_ns"] + mark["duration_ns"])
    in_order = sorted(marks, key=lambda mark: mark["start_ns"])
    return {
        "lanes": max(mark["lane"] for mark in marks) + 1,
        "marks": [[mark.get(name) for name in MARK_FIELDS] for mark in in_order],
    }
