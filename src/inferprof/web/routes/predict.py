"""Predictions: a deployment under a load, others that meet a target, and the capture changed."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from inferprof.api.explorer import Explorer
from inferprof.api.prediction import predict, size
from inferprof.api.replay import changed_sizes, whatif
from inferprof.errors import InputError
from inferprof.web.routes.answers import as_json, as_kept_json
from inferprof.web.routes.parameters import ThePicked, TheWorkspace
from inferprof.web.workspace import require_built_in, require_hub_id

router = APIRouter()

_PREFIX = "case_"
_CLIENTS = tuple(2**power for power in range(11))
_EXAMPLE: dict[str, Any] = {
    "model": "Qwen/Qwen3-8B",
    "chip": "h100",
    "concurrency": 32,
    "input_len": 1024,
    "output_len": 256,
}
_MODELS = Path(__file__).parents[1] / "models"
"""It holds the example's sizes, so that the page opens without a network."""
_LAYOUT = ("tp", "dp", "ep", "pp", "replicas")
_Milliseconds = Annotated[float, Query(gt=0, le=10**9)]


@dataclass
class _Asked:
    """Named apart from `chip`, `model` and `tp`, which are those of the capture."""

    case_model: str | None = None
    case_chip: str | None = None
    case_framework: str | None = None
    case_precision: str | None = None
    case_tp: int | None = None
    case_dp: int | None = None
    case_ep: int | None = None
    case_pp: int | None = None
    case_replicas: int | None = None
    case_concurrency: int | None = None
    case_input_len: int | None = None
    case_output_len: int | None = None


def _case(
    workspace: TheWorkspace, picked: ThePicked, asked: Annotated[_Asked, Depends()]
) -> dict[str, Any]:
    given = {
        each.name.removeprefix(_PREFIX): value
        for each in fields(asked)
        if (value := getattr(asked, each.name)) not in (None, "")
    }
    if "model" in given:
        require_hub_id(given["model"], "--model")
    if "chip" in given:
        require_built_in(given["chip"])
    case = _EXAMPLE | workspace.usual_case(picked) | given
    return case | ({"models": _MODELS} if case["model"] == _EXAMPLE["model"] else {})


_TheCase = Annotated[dict[str, Any], Depends(_case)]


@router.get("/case")
def usual_case(workspace: TheWorkspace, picked: ThePicked) -> Response:
    own = workspace.usual_case(picked)
    return as_json(_EXAMPLE | own | {"is_example": "model" not in own})


@router.get("/predict")
def prediction(case: _TheCase) -> Response:
    [predicted] = predict(**case)
    loads = sorted({*_CLIENTS, case["concurrency"]})
    curve = [
        row | {"concurrency": clients}
        for clients in loads
        for row in predict(**case | {"concurrency": clients})
    ]
    steps = list(predict(explain=True, **case))
    return as_json({"predicted": predicted, "curve": curve, "modules": steps})


@router.get("/size")
def deployments(case: _TheCase, ttft_ms: _Milliseconds, tpot_ms: _Milliseconds) -> Response:
    searched = (*_LAYOUT, "concurrency")
    fixed = {name: value for name, value in case.items() if name not in searched}
    found = size(ttft_ms=ttft_ms, tpot_ms=tpot_ms, **fixed)
    return as_json({"rows": list(found), "obstacle": found.obstacle})


@router.get("/whatif")
def replay(
    workspace: TheWorkspace,
    picked: ThePicked,
    set: Annotated[list[str] | None, Query(max_length=20)] = None,
) -> Response:
    changes = {key: value for key, _, value in (each.partition("=") for each in set or ())}
    if "chip" in changes:
        require_built_in(changes["chip"])
    # No other spelling of a key may name a file.
    if odd := [key for key in changes if key != key.strip().lower().replace("-", "_")]:
        raise InputError(f"'{odd[0]}' is not a change that the viewer makes.")
    if changes:
        return as_json(_replayed(workspace.explorer(picked), changes))
    explorer = workspace.explorer(replace(picked, chip=None))  # No chip changes what was measured.
    return as_kept_json(explorer, ["as measured"], lambda: _replayed(explorer, {}))


def _replayed(explorer: Explorer, changes: dict[str, str]) -> dict[str, Any]:
    replayed = whatif(explorer, changes)
    rows = list(replayed)
    points = _points(explorer, rows, changes)
    return {"rows": rows, "assumptions": replayed.assumptions, "points": points}


def _points(
    explorer: Explorer, rows: list[dict[str, Any]], changes: dict[str, str]
) -> list[dict[str, Any]]:
    """The mean decode step as a speed for each user and for each device, before and after."""
    whole = next((r for r in rows if (r["phase"], r["module"]) == ("decode", None)), None)
    [steps] = explorer.sql(
        """SELECT avg(requests) AS batch,
            bool_and((requests > 0 AND decode_tokens = requests) IS true) AS is_plain
        FROM step_times WHERE phase = 'decode'"""
    )
    # With drafts, a step gives a request an unknown number of tokens.
    if whole is None or not steps["is_plain"]:
        return []
    layout, *others = explorer.sql(
        "SELECT DISTINCT tp, pp FROM rank_layouts JOIN steps USING (rank) WHERE phase = 'decode'"
    )
    if others or layout["pp"] > 1 or (sizes := changed_sizes(changes)) is None:
        return []
    before = {"batch": steps["batch"], "tp": layout["tp"]}
    after = before | sizes
    return [
        {
            "name": name,
            "tokens_per_s_per_user": 1e6 / whole[f"{name}_us"],
            "tokens_per_s_per_device": 1e6 / whole[f"{name}_us"] * each["batch"] / each["tp"],
        }
        for name, each in (("measured", before), ("predicted", after))
        if whole[f"{name}_us"]
    ]
