"""Gives every kernel its layer and module. Steps with the same sequence are worked out once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from inferprof.capture.database import literal, on_device
from inferprof.capture.intervals import Integers
from inferprof.limits.matmul import recorded_matmul
from inferprof.views import Views
from inferprof.views.modules import roles
from inferprof.views.modules.advice import Advice, Doubts, LateStep, Sizes, advice_of
from inferprof.views.modules.cpu_calls import working_calls
from inferprof.views.modules.hints import Hints
from inferprof.views.modules.layers import Labels, label_step
from inferprof.views.modules.misnamed import misnamed, recount
from inferprof.views.modules.names import CODES, MODULES, OTHER
from inferprof.views.modules.numbering import NO_LAYER
from inferprof.views.modules.stacks import Frames, module_frames
from inferprof.views.steps.chunks import KERNELS_AT_ONCE, for_each
from inferprof.views.target.named_model import named_models

# On Ascend a name may be unique to one call, and the type says as much.
_NAME = "if(unit IS NULL, name, type)"
_KIND = f"hash(class, {_NAME}, type, if(class = 'matmul', input_shapes, NULL))"
_BY_OPERATION = " ".join(
    f"WHEN {literal(name)} THEN {ord(role)}" for name, role in roles.OF_OPERATION.items()
)
_MATMUL_CALLS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::_scaled_mm")
# Their places may be alike, where their shapes are not.
_DOUBTFUL = [CODES[name] for name in (OTHER, "router", "shared_gate_up_proj", "shared_down_proj")]
_COMPILED_GRAPH = "## Call CompiledFxGraph"
_EMBEDDING = pa.array(["embedding"])
_Columns = Mapping[str, NDArray[Any]]


class _Kinds(NamedTuple):
    """The distinct kernels, by the order of their hashes."""

    hashes: NDArray[np.uint64]
    roles: NDArray[np.uint8]
    one_matmul_a_call: NDArray[np.bool_]
    is_compiled_graph: NDArray[np.bool_]
    """On a CPU, its own time is that of generated code from all layers."""
    sizes: Callable[[int], Sizes | None]


class _Device(NamedTuple):
    rank: int
    number: int | None
    kinds: _Kinds
    advice: Advice
    doubts: Doubts
    frames: Frames
    is_cpu: bool
    label: Callable[[str, bytes, Hints], Labels]
    """`label_step`, which remembers the sequences of all devices."""


def place_kernels(views: Views) -> tuple[Any, dict[int, Doubts]]:
    """The rows of `rank_modules`, and each rank's doubts."""
    kinds, models = _kinds(views), named_models(views).by_rank
    has_stacks = views.value("SELECT true FROM spans WHERE category = 'python' LIMIT 1")
    on_cpus = not views.value("SELECT true FROM devices WHERE platform IS DISTINCT FROM 'cpu'")
    tables, label, doubts = [], cache(label_step), {}
    for rank, devices in _steps_by_device(views).items():
        frames = module_frames(views, rank) if has_stacks else Frames({})
        advice, doubts[rank] = advice_of(models.get(rank)), Doubts()
        end, has_begun = 0, False
        for device, rows in devices.items():
            own = _Device(rank, device, kinds, advice, doubts[rank], frames, on_cpus, label)
            conditions = [f"{on_device(rank, device)} AND {each}" for each in _step_ranges(rows)]
            found = for_each(conditions, partial(_place, views, own))
            # With device_map, the first device has the embedding and the others go on from it.
            embeds = any(pc.any(pc.is_in(each["module"], _EMBEDDING)).as_py() for each in found)
            if has_begun and not embeds:
                found = [_numbered_from(end, each) for each in found]
            tables += found
            end = 1 + max(pc.max(each["own_layer"]).as_py() or -1 for each in found)
            has_begun = has_begun or embeds
    return pa.concat_tables(tables) if tables else [], doubts


def _steps_by_device(views: Views) -> dict[int, dict[int | None, list[dict[str, Any]]]]:
    """By rank, with the devices in the order in which they began.

    One that is in none of its rank's steps runs no model.
    """
    found: dict[int, dict[int | None, list[dict[str, Any]]]] = defaultdict(dict)
    for row in views.rows(
        """SELECT rank, device, step, kernels,
            min(start_ns) FILTER (step NOT NULL) OVER own AS began_ns
        FROM device_times WINDOW own AS (PARTITION BY rank, device)
        QUALIFY count(step) OVER own > 0 OR count(step) OVER (PARTITION BY rank) = 0
        ORDER BY rank, began_ns, device, step"""
    ):
        found[row["rank"]].setdefault(row["device"], []).append(row)
    return found


def _numbered_from(first_layer: int, placed: Any) -> Any:
    layers = pc.add(placed["own_layer"], first_layer)
    return placed.set_column(placed.column_names.index("own_layer"), "own_layer", layers)


def _step_ranges(rows: list[dict[str, Any]]) -> Iterator[str]:
    """A device without steps is taken as one sequence, which may hold several passes."""
    steps = [row for row in rows if row["step"] is not None]
    if not steps:
        yield "true"
    counts = np.cumsum([row["kernels"] for row in steps]) // KERNELS_AT_ONCE
    for _, group in groupby(zip(counts, steps, strict=True), lambda pair: pair[0]):
        numbers = [row["step"] for _, row in group]
        yield f"step BETWEEN {numbers[0]} AND {numbers[-1]}"


def _kinds(views: Views) -> _Kinds:
    rows = views.rows(
        f"""SELECT DISTINCT ON (hashed) {_KIND} AS hashed, class, {_NAME} AS label, type,
            input_shapes, input_dtypes, input_formats, output_shapes
        FROM kernel_groups ORDER BY hashed"""
    )
    named = {(row["class"], row["label"] or "", row["type"]) for row in rows}
    role_of = {key: ord(roles.role_of(*key)) for key in named}
    return _Kinds(
        np.array([row["hashed"] for row in rows], np.uint64),
        np.array(
            [role_of[row["class"], row["label"] or "", row["type"]] for row in rows], np.uint8
        ),
        np.array([row["type"] in _MATMUL_CALLS for row in rows], bool),
        np.array([(row["label"] or "").startswith(_COMPILED_GRAPH) for row in rows], bool),
        cache(lambda kind: matmul_sizes(rows[kind])),
    )


def matmul_sizes(kernel: Mapping[str, Any]) -> Sizes | None:
    """If its shapes are recorded."""
    if kernel["class"] != "matmul" or not kernel["input_shapes"]:
        return None
    described = ("type", "input_shapes", "input_dtypes", "input_formats", "output_shapes")
    problem = recorded_matmul(*(kernel[name] for name in described))
    return (problem.k, problem.n) if problem else None


def _kernels(views: Views, where: str) -> _Columns:
    """In the program's order. Launches keep that, where starts on several streams do not."""
    found = views.arrays(
        f"""SELECT id, coalesce(step, -1) AS step, coalesce(start_ns, id) AS start_ns,
            coalesce(launch_ns, -1) AS launch_ns, coalesce(duration_ns, 0) AS duration_ns,
            coalesce(stream, -1) AS stream, coalesce(call, id) AS call, {_KIND} AS hashed,
            coalesce(operator_id, -1) AS operator_id,
            coalesce(replayed, false) AS replayed, kind IS NOT DISTINCT FROM 'compute' AS computes,
            (CASE WHEN draft THEN {ord(roles.DRAFT)}
                ELSE CASE operation {_BY_OPERATION} ELSE 0 END END)::UTINYINT AS role
        FROM kernels WHERE {where}"""
    )
    launch_ns, start_ns = found["launch_ns"], found["start_ns"]
    keys = (start_ns, launch_ns) if launch_ns.min(initial=0) >= 0 else (start_ns,)
    order = np.lexsort((found["id"], *keys, found["step"]))
    return {name: np.asarray(column)[order] for name, column in found.items()}


def _roles(kernels: _Columns, kind: Integers, kinds: _Kinds) -> NDArray[np.uint8]:
    letters = np.where(kernels["role"] > 0, kernels["role"], kinds.roles[kind])
    # What a plain matmul call launches after its first matmul kernel only finishes that one.
    multiplies = (letters == ord(roles.MATMUL)) & kinds.one_matmul_a_call[kind]
    again = multiplies[1:] & multiplies[:-1] & (np.diff(kernels["call"]) == 0)
    letters[1:][again] = ord(roles.FINISHER)
    return letters


def _place(views: Views, device: _Device, where: str) -> Any:
    kernels = _kernels(views, where)
    kind = np.searchsorted(device.kinds.hashes, kernels["hashed"])
    letters = _roles(kernels, kind, device.kinds)
    step = np.cumsum(np.diff(kernels["step"], prepend=kernels["step"][:1]) != 0)
    if device.is_cpu and (kernels["operator_id"] >= 0).any():
        first, of_calls, call = working_calls(views, where, kernels["id"], step, letters)
        found = _by_sequence(of_calls, kernels["stream"][first], step[first], device)
        module, layer = found[0][call], found[1][call]
    else:
        module, layer = _by_sequence(letters, kernels["stream"], step, device)
    is_matmul = (letters == ord(roles.MATMUL)) | (letters == ord(roles.FINISHER))
    doubtful = is_matmul & np.isin(module, _DOUBTFUL)
    module[doubtful] = _by_sizes(kind[doubtful], module[doubtful], device)
    device.frames.apply(module, np.where(kernels["replayed"], -1, kernels["launch_ns"]), is_matmul)
    is_graph = device.kinds.is_compiled_graph[kind]
    module[is_graph], layer[is_graph] = CODES[OTHER], NO_LAYER
    layer[np.isin(module, (CODES["vision"], CODES["lm_head"]))] = NO_LAYER
    duration_ns, weight = kernels["duration_ns"], np.ones(len(step))
    if not device.is_cpu and (wrong := misnamed(step, layer, module, duration_ns)).any():
        in_layers = layer >= 0
        whole_ns, sound_ns = (
            np.bincount(step, duration_ns * each) for each in (in_layers, in_layers & ~wrong)
        )
        weight = np.where(in_layers, (whole_ns / np.maximum(sound_ns, 1))[step] * ~wrong, 1)
        module[wrong] = CODES[OTHER]
        recount(step, layer, wrong)
    columns = {
        "id": kernels["id"],
        "rank": np.full(len(step), device.rank),
        "device": pa.repeat(pa.scalar(device.number, pa.int64()), len(step)),
        "computes": kernels["computes"],
        "step": pa.array(kernels["step"], mask=kernels["step"] < 0),
        "duration_ns": duration_ns,
        "own_layer": pa.array(layer.astype(np.int64), mask=layer < 0),
        "module": pa.DictionaryArray.from_arrays(module.astype(np.int8), MODULES),
        "weight": weight,
    }
    return pa.table(columns)


def _by_sequence(
    letters: NDArray[np.uint8], stream: Integers, step: Integers, device: _Device
) -> tuple[NDArray[np.uint8], NDArray[np.int16]]:
    hints = device.advice.hints
    text = letters.tobytes().decode()
    lanes = pa.array(stream).dictionary_encode().indices.to_numpy().astype(np.uint8).tobytes()
    edges = [0, *(np.flatnonzero(np.diff(step)) + 1).tolist(), len(step)]
    found = [
        device.label(text[start:stop], lanes[start:stop], hints) for start, stop in pairwise(edges)
    ]
    device.doubts.alike.intersection_update(*{each.alike for each in found})
    layers = [each.layers for each in found]
    embeds = [CODES["embedding"] in each.modules for each in found[:2]]
    if (found[0].begins_late or embeds == [False, True]) and CODES["lm_head"] in found[0].modules:
        late = LateStep(int(layers[0].max()) + 1, int(max(each.max() for each in layers)) + 1)
        if any(map(_is_whole, found[1:])):
            missing = late.missing()
        else:
            missing = late.missing(device.advice.layers)
            device.doubts.late_steps.add(late)
        layers[0] = np.where(layers[0] < 0, layers[0], layers[0] + missing).astype(np.int16)
    return np.concatenate([each.modules for each in found]), np.concatenate(layers)


def _is_whole(step: Labels) -> bool:
    return not step.begins_late and CODES["lm_head"] in step.modules and step.layers.max() >= 0


def _by_sizes(kind: Integers, module: NDArray[np.uint8], device: _Device) -> NDArray[np.uint8]:
    """A matmul belongs to the model's one module that has its sizes, if there is such a one."""
    pairs, places = np.unique(kind * len(MODULES) + module, return_inverse=True)
    found = []
    for own, code in (divmod(pair, len(MODULES)) for pair in pairs.tolist()):
        if sizes := device.kinds.sizes(own):
            device.doubts.matmuls.add((sizes, code))
        found.append(device.advice.by_sizes.get(sizes, code) if sizes else code)
    return np.array(found, np.uint8)[places]
