"""The kernels as arrays in the program's order, with all about them that no model changes.

Another model's reading starts from these, and so need not go through the store again.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferprof.capture.database import literal, on_device
from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Flags, Narrow, distinct, narrow, opening, ordered
from inferprof.views import Views, cached_per_capture
from inferprof.views.kernels.groups import SHARED_CALLS, has_shapes
from inferprof.views.modules import roles
from inferprof.views.modules.cpu_calls import working_calls
from inferprof.views.modules.kinds import KIND, Kinds, kinds_of
from inferprof.views.modules.stacks import Frames, module_frames
from inferprof.views.steps.chunks import KERNELS_AT_ONCE, for_each

NO_STEP = NO_CALL = -1
_BY_OPERATION = " ".join(
    f"WHEN {literal(name)} THEN {ord(role)}" for name, role in roles.OF_OPERATION.items()
)
_Columns = Mapping[str, NDArray[Any]]


class Sequence(NamedTuple):
    """A step's kernels, with a letter and a stream for each."""

    roles: str
    streams: bytes


class Works(NamedTuple):
    """What the kernels' limits depend on, if any shapes are recorded."""

    of_kernel: Narrow
    own_work: NDArray[np.uint64]
    """As in `hashed_kernels`; 0 for what is no compute kernel."""
    shared_call: Integers
    """The call, if it has several kernels."""


class Run(NamedTuple):
    """Some steps of one device. A device without steps has one, which may hold several passes."""

    rank: int
    device: int | None
    may_be_misnamed: bool
    steps: Integers
    edges: Integers
    """Where each step's kernels begin, and the last one's end."""
    sequences: list[Sequence]
    in_sequences: Integers | None
    """Each kernel's place in the joined sequences, unless they have a letter for each kernel."""
    ids: Narrow
    duration_ns: Narrow
    computes: Flags
    matmuls: Narrow
    """Their places among the kernels."""
    matmul_kinds: Narrow
    named: dict[str, Integers]
    """By module, the places of the kernels that a Python stack puts there."""
    compiled_graphs: Integers
    works: Works | None


class _Reader(NamedTuple):
    views: Views
    kinds: Kinds
    frames: Mapping[int, Frames]
    on_cpus: bool
    is_own: bool
    """Whether inferprof's engine named the kernels, and no profiler."""
    has_shapes: bool
    shared_calls: Mapping[int, Integers]
    sequences: dict[Sequence, Sequence]
    """Equal ones are then held, and stored, once."""


@cached_per_capture
def runs_of(views: Views) -> list[Run]:
    """By rank, and by the order in which its devices began."""
    steps = _steps_by_device(views)
    has_stacks = views.value("SELECT true FROM spans WHERE category = 'python' LIMIT 1")
    ranks = {rank for rank, _ in steps}
    with_shapes = has_shapes(views)
    reader = _Reader(
        views,
        kinds_of(views),
        {rank: module_frames(views, rank) if has_stacks else Frames({}) for rank in ranks},
        not views.value("SELECT true FROM devices WHERE platform IS DISTINCT FROM 'cpu'"),
        bool(views.value("SELECT true FROM sources WHERE format = 'inferprof engine recording'")),
        with_shapes,
        _shared_calls(views) if with_shapes else {},
        {},
    )
    parts = [(*device, each) for device, rows in steps.items() for each in _step_ranges(rows)]
    return for_each(parts, lambda part: _read(reader, *part))


def _steps_by_device(views: Views) -> dict[tuple[int, int | None], list[dict[str, Any]]]:
    """One that is in none of its rank's steps runs no model."""
    found = defaultdict(list)
    for row in views.rows(
        """SELECT rank, device, step, kernels,
            min(start_ns) FILTER (step NOT NULL) OVER own AS began_ns
        FROM device_times WINDOW own AS (PARTITION BY rank, device)
        QUALIFY count(step) OVER own > 0 OR count(step) OVER (PARTITION BY rank) = 0
        ORDER BY rank, began_ns, device, step"""
    ):
        found[row["rank"], row["device"]].append(row)
    return found


def _step_ranges(rows: list[dict[str, Any]]) -> Iterator[str]:
    steps = [row for row in rows if row["step"] is not None]
    if not steps:
        yield "true"
    counts = np.cumsum([row["kernels"] for row in steps]) // KERNELS_AT_ONCE
    for _, group in groupby(zip(counts, steps, strict=True), lambda pair: pair[0]):
        numbers = [row["step"] for _, row in group]
        yield f"step BETWEEN {numbers[0]} AND {numbers[-1]}"


def _shared_calls(views: Views) -> dict[int, Integers]:
    """By rank."""
    found = views.arrays(f"SELECT rank, list(call) AS calls FROM ({SHARED_CALLS}) GROUP BY rank")
    return dict(zip(found["rank"].tolist(), found["calls"], strict=True))


def _read(reader: _Reader, rank: int, device: int | None, steps: str) -> Run:
    where = f"{on_device(rank, device)} AND {steps}"
    kernels = _kernels(reader, where)
    firsts, kind = distinct(kernels["hashed"])
    kind = np.searchsorted(reader.kinds.hashes, kernels["hashed"][firsts])[kind]
    letters, opens = _roles(kernels, kind, reader.kinds), opening(kernels["step"])
    is_matmul = (letters == ord(roles.MATMUL)) | (letters == ord(roles.FINISHER))
    sequences, in_sequences = partial(_sequences, reader.sequences), None
    if reader.on_cpus and kernels["has_operator"].any():
        calls = working_calls(reader.views, where, kernels["id"], opens.cumsum(), letters)
        found = sequences(calls.letters, kernels["stream"][calls.first], opens[calls.first])
        in_sequences = calls.of_operator
    else:
        found = sequences(letters, kernels["stream"], opens)
    launch_ns = np.where(kernels["replayed"], -1, kernels["launch_ns"])
    return Run(
        rank,
        device,
        not (reader.on_cpus or reader.is_own),
        kernels["step"][opens],
        np.append(np.flatnonzero(opens), len(opens)),
        found,
        in_sequences,
        narrow(kernels["id"]),
        narrow(kernels["duration_ns"]),
        kernels["computes"],
        narrow(np.flatnonzero(is_matmul)),
        narrow(kind[is_matmul]),
        reader.frames[rank].named(launch_ns, is_matmul),
        np.flatnonzero(reader.kinds.is_compiled_graph[kind]),
        _works(kernels, reader.shared_calls.get(rank)) if reader.has_shapes else None,
    )


def _kernels(reader: _Reader, where: str) -> _Columns:
    """Launches keep the program's order, where starts on several streams do not."""
    own_work = "if(computes, hash(call_of(kernels)), 0)::UBIGINT AS own_work"
    found = reader.views.arrays(
        f"""SELECT id, coalesce(step, {NO_STEP}) AS step, coalesce(start_ns, id) AS start_ns,
            coalesce(launch_ns, -1) AS launch_ns, coalesce(duration_ns, 0) AS duration_ns,
            coalesce(stream, -1) AS stream, coalesce(call, {NO_CALL}) AS call, {KIND} AS hashed,
            operator_id NOT NULL AS has_operator,
            coalesce(replayed, false) AS replayed, kind IS NOT DISTINCT FROM 'compute' AS computes,
            (CASE WHEN draft THEN {ord(roles.DRAFT)}
                ELSE CASE operation {_BY_OPERATION} ELSE 0 END END)::UTINYINT AS role,
            {own_work if reader.has_shapes else ""}
        FROM kernels WHERE {where}"""
    )
    launch_ns, start_ns = found["launch_ns"], found["start_ns"]
    keys = (launch_ns, start_ns) if launch_ns.min(initial=0) >= 0 else (start_ns,)
    order = ordered(*keys, found["id"])
    order = order[ordered(found["step"][order])]
    return {name: np.asarray(column).take(order) for name, column in found.items()}


def _roles(kernels: _Columns, kind: Integers, kinds: Kinds) -> NDArray[np.uint8]:
    letters = np.where(kernels["role"] > 0, kernels["role"], kinds.roles[kind])
    # What a plain matmul call launches after its first matmul kernel only finishes that one.
    multiplies = (letters == ord(roles.MATMUL)) & kinds.one_matmul_a_call[kind]
    goes_on = ~opening(kernels["call"]) & (kernels["call"] != NO_CALL)
    letters[1:][multiplies[1:] & multiplies[:-1] & goes_on[1:]] = ord(roles.FINISHER)
    return letters


def _sequences(
    known: dict[Sequence, Sequence], letters: NDArray[np.uint8], stream: Integers, opens: Flags
) -> list[Sequence]:
    text, lanes = letters.tobytes().decode(), distinct(stream)[1].astype(np.uint8).tobytes()
    edges = pairwise([*np.flatnonzero(opens).tolist(), len(opens)])
    found = (Sequence(text[start:stop], lanes[start:stop]) for start, stop in edges)
    return [known.setdefault(each, each) for each in found]


def _works(kernels: _Columns, shared_calls: Integers | None) -> Works:
    call = np.full(len(kernels["call"]), NO_CALL)
    if shared_calls is not None:
        is_shared = kernels["computes"] & np.isin(kernels["call"], shared_calls)
        call[is_shared] = kernels["call"][is_shared]
    firsts, numbers = distinct(kernels["own_work"], call)
    return Works(narrow(numbers), kernels["own_work"][firsts], call[firsts])
