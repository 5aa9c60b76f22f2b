"""Predictions for deployments that have not run: `predict` and `size`."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inferprof.errors import InputError, one_of
from inferprof.limits.dtypes import parse_dtype
from inferprof.limits.matmul.cases import typed_column
from inferprof.simulate import case_files
from inferprof.simulate.case import Arrival, Case
from inferprof.simulate.constants import read_fitted
from inferprof.simulate.deployment import Catalogue
from inferprof.simulate.launch import launch_with_notes
from inferprof.simulate.prediction import ModuleStep, Prediction, explanation, prediction
from inferprof.simulate.simulation import simulate
from inferprof.simulate.sizing import Search, Tried
from inferprof.table import Table

if TYPE_CHECKING:
    from inferprof.api.profile import Profile

PathName = str | os.PathLike[str]
_CASE_FIELDS = tuple(each.name for each in fields(Case))
_SEARCHED = ("tp", "dp", "ep", "pp", "replicas", "max_batch_size")


def predict(
    *,
    cases: PathName | None = None,
    models: PathName | None = None,
    requests: "Profile | PathName | None" = None,
    constants: PathName | None = None,
    explain: bool = False,
    **case: Any,
) -> Table:
    """A deployment's TTFT, TPOT, throughput and memory under a load, as one row.

    The keywords are the options of `inferprof predict`: `model`, `chip`, `tp`, `concurrency`,
    `input_len` and so on. With `explain` the rows are the steps by module instead. With `cases`,
    each row of that file is predicted, and the keywords fill what it leaves out.
    """
    catalogue, given = catalogue_of(models, constants), _given(case)
    if cases is not None:
        if explain or requests is not None:
            raise InputError("--explain and --requests are for one deployment, not for --cases.")
        return _predict_file(Path(cases), given, catalogue)
    if requests is not None and given.keys() & {"concurrency", "rate", "input_len", "output_len"}:
        raise InputError("--requests is the whole load. Leave out its lengths, clients and rate.")
    simulation = simulate(Case(**given), catalogue, () if requests is None else _arrivals(requests))
    if explain:
        return Table.of(ModuleStep, explanation(simulation, catalogue))
    return Table.of(Prediction, [prediction(simulation, catalogue)])


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    for name in options:
        one_of("keyword", name, _CASE_FIELDS)
    return {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in options.items()
        if value is not None
    }


def catalogue_of(models: PathName | None, constants: PathName | None) -> Catalogue:
    if models is not None and not Path(models).is_dir():
        raise InputError(f"--models {os.fspath(models)} is not a folder.")
    fitted = None if constants is None else read_fitted(Path(constants))
    return Catalogue(None if models is None else Path(models), fitted)


def _arrivals(requests: "Profile | PathName") -> list[Arrival]:
    from inferprof.api.profile import Profile, open

    profile = requests if isinstance(requests, Profile) else open(requests)
    arrivals = [
        Arrival(
            row["start_ms"], row["input_tokens"], row["output_tokens"], row["cached_tokens"] or 0
        )
        for row in profile.requests()
        if row["start_ms"] is not None and row["input_tokens"] and row["output_tokens"]
    ]
    if not arrivals:
        raise InputError("No request of the capture has its start and its token counts recorded.")
    return arrivals


def _predict_file(path: Path, given: Mapping[str, Any], catalogue: Catalogue) -> Table:
    Case(**given)  # a wrong option is an error, and no row's reason
    file = case_files.read_case_file(path, given)

    def predicted(cells: Mapping[str, str]) -> Mapping[str, Any]:
        try:
            case = case_files.parse_case(cells, given, catalogue)
            return prediction(simulate(case, catalogue), catalogue)
        except InputError as error:
            return {"reason": str(error)}

    results = file.read_each(predicted)
    texts = zip(*(record.cells for record in file.records), strict=True)
    own = {
        name: [case_files.typed_cell(name, cell) for cell in cells]
        if case_files.is_known(name)
        else typed_column(name, cells)
        for name, cells in zip(file.columns, texts, strict=True)
        if name not in Prediction.__annotations__  # an earlier result, read again
    }
    rows = ({**{name: own[name][at] for name in own}, **row} for at, row in enumerate(results))
    return Table.from_dicts(rows, (*own, *Prediction.__annotations__))


class Deployments(Table):
    """The rows of `size`. If there are none, `obstacle` says which limit is in the way."""

    obstacle: str | None = None


def size(
    *,
    ttft_ms: float,
    tpot_ms: float,
    chip: PathName | Sequence[PathName],
    precision: str | Sequence[str] | None = None,
    price: Mapping[str, float] | None = None,
    max_devices: int = 64,
    models: PathName | None = None,
    constants: PathName | None = None,
    **case: Any,
) -> Deployments:
    """The deployments whose mean TTFT and TPOT meet the targets, best first.

    The keywords are the options of `inferprof size`. `price` is a device's, per hour, by chip.
    """
    catalogue, given = catalogue_of(models, constants), _given(case)
    if fixed := [name for name in given if name in _SEARCHED or name.startswith("prefill_")]:
        raise InputError(f"size searches for {fixed[0]} itself. Leave it out.")
    for name, value in {"ttft-ms": ttft_ms, "tpot-ms": tpot_ms, "max-devices": max_devices}.items():
        if not value > 0:
            raise InputError(f"--{name} is {value}; it must be above 0.")
    names = [os.fspath(each) for each in ([chip] if isinstance(chip, str | os.PathLike) else chip)]
    chips = {catalogue.chip(name).name: name for name in names}
    if not chips:
        raise InputError("--chip is missing.")
    prices = _prices(price or {}, chips, catalogue)
    Case(**given).require("model", "input_len", "output_len")
    asked = [
        _in_precision(each, dtype, catalogue)
        for each in (Case(**given, chip=name) for name in chips.values())
        for dtype in ([precision] if isinstance(precision, str) else precision)
        or catalogue.usual_precisions(each)
    ]
    search = Search(catalogue, ttft_ms, tpot_ms, max_devices)
    rows = [_deployment(each, prices, catalogue) for each in search.deployments(asked)]
    rows = _ranked(rows, has_load=bool(given.keys() & {"concurrency", "rate"}))
    columns = (
        *_CASE_FIELDS,
        *Prediction.__annotations__,
        "cost_per_million_tokens",
        "frontier",
        "launch",
    )
    table = Deployments(columns, lambda: ([row[name] for name in columns] for row in rows))
    table.obstacle = None if rows else search.obstacle()
    return table


def _in_precision(case: Case, precision: str | None, catalogue: Catalogue) -> Case:
    """Weights in narrow floats go with a KV cache in fp8."""
    dtype = precision and parse_dtype(precision, "--precision")
    narrow = dtype in ("fp8", "fp4") and "fp8" in catalogue.chip(case.chip).dtypes
    kv_dtype = case.kv_dtype or ("fp8" if narrow else None)
    return replace(
        case, precision=dtype, kv_dtype=kv_dtype, framework=catalogue.framework(case).name
    )


def _prices(
    price: Mapping[str, float], chips: Mapping[str, str], catalogue: Catalogue
) -> dict[str, float]:
    """By the chip's name as it was given."""
    prices = {}
    for name, per_hour in price.items():
        own = name if name in chips else catalogue.chip(name).name
        if own not in chips:
            raise InputError(f"--price names {name}, which is no --chip.")
        if not 0 < per_hour < math.inf:
            raise InputError(f"--price of {name} is {per_hour}; it must be above 0.")
        prices[chips[own]] = per_hour
    if prices and (unpriced := [name for name in chips.values() if name not in prices]):
        raise InputError(f"Give --price {unpriced[0]}=PER_HOUR too, so that all can be ranked.")
    return prices


def _deployment(tried: Tried, prices: Mapping[str, float], catalogue: Catalogue) -> dict[str, Any]:
    predicted = tried.predicted
    case = replace(tried.case, kv_dtype=predicted["served_kv_dtype"])
    per_hour = prices.get(case.chip or "")
    launch, notes = launch_with_notes(case, catalogue)
    return {
        **asdict(case),
        **predicted,
        "reason": " ".join(filter(None, (predicted["reason"], *notes))) or None,
        "cost_per_million_tokens": per_hour
        and per_hour / 3600 * 1e6 / predicted["tokens_per_s_per_device"],
        "launch": launch,
    }


def _ranked(rows: list[dict[str, Any]], *, has_load: bool) -> list[dict[str, Any]]:
    """A row is on the frontier if every row that ranks before it has a longer TPOT."""

    def rank(row: Mapping[str, Any]) -> tuple[float, ...]:
        expense = row["cost_per_million_tokens"] or (
            row["devices"] if has_load else -row["tokens_per_s_per_device"]
        )
        return expense, row["predicted_tpot_ms"] or 0

    quickest_ms = math.inf
    rows = list(
        {
            (row["launch"], row["chip"], row["precision"], row["devices"]): row for row in rows
        }.values()
    )
    rows.sort(key=rank)
    for row in rows:
        row["frontier"] = (row["predicted_tpot_ms"] or 0) < quickest_ms
        quickest_ms = min(quickest_ms, row["predicted_tpot_ms"] or 0)
    return rows
