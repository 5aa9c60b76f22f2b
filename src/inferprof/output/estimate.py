"""What an estimate comes to, in a few lines under its table."""

from collections.abc import Iterator

from inferprof.limits.model.estimate import USABLE_SHARE, Estimate
from inferprof.table import Table
from inferprof.text.durations import duration
from inferprof.text.escapes import printable


def summary(estimate: Estimate, operators: Table) -> Iterator[str]:
    model = estimate.stages[0]
    active = f", {_billions(model.active_parameters)} active"
    sizes = ", ".join(f"{name.upper()} {size}" for name, size in model.layout._asdict().items())
    yield (
        f"{_billions(model.parameters)} parameters"
        f"{active if model.active_parameters < model.parameters else ''}"
        f"{f'; {sizes}' if model.layout.devices > 1 else ''}"
    )
    for phase, title in (("prefill", "Prefill of the batch"), ("decode", "Mean decode step")):
        rows = [row for row in operators if row["phase"] == phase]
        limit_us, predicted_us = (
            sum(row[column] or 0 for row in rows) for column in ("limit_us", "predicted_us")
        )
        yield (
            f"{title}: limit {duration(limit_us)}, predicted {duration(predicted_us)} "
            f"({rows[0]['tokens_per_s']:,.0f} tokens/s)"
        )
    yield "Norms, activations, sampling and the host are not counted."


def doubts(estimate: Estimate) -> Iterator[str]:
    model, chip = estimate.stages[0], estimate.chip
    if model.context_tokens and estimate.length > model.context_tokens:
        yield (
            f"--input-len and --output-len come to {estimate.length:,} tokens, more than the "
            f"model's context of {model.context_tokens:,}. A server would refuse such requests."
        )
    if model.layout.devices > 1 and chip.link_gb_per_s is None:
        yield (
            f"The link of {printable(chip.name)} is not known, so communication is not counted. "
            "A chip file can give link_gb_per_s."
        )
    if model.judged_by_fields:
        yield (
            "The model's family is not a known one. By its fields it has "
            f"{_billions(model.parameters)} parameters; check that against the published size."
        )


def memory(estimate: Estimate) -> str:
    model, chip = estimate.fullest, estimate.chip
    devices, which = model.layout.devices, "the fullest" if model.layout.pp > 1 else "each"
    where = printable(chip.name) + (f", on {which} of {devices} ranks" if devices > 1 else "")
    verdict = "Fits" if estimate.fits else "Does not fit"
    return (
        f"{verdict} in {USABLE_SHARE:.0%} of the {_gib(chip.memory_bytes)} of {where}: "
        f"{_gib(model.weight_bytes)} of weights and {_gib(estimate.kv_bytes(model))} of KV cache.\n"
        f"With {model.precisions}, {estimate.most_requests:,} requests of this length fit."
    )


def _billions(parameters: int) -> str:
    return f"{parameters / 1e9:,.2f} B"


def _gib(size_bytes: float) -> str:
    return f"{size_bytes / 2**30:,.1f} GiB"
