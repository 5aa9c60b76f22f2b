"""Every kernel with its limit, as SQL. What it joins is computed once and kept in the cache."""

from collections.abc import Mapping
from pathlib import Path

import duckdb

from inferprof.analysis.notices import Notice
from inferprof.analysis.tallies import tallied
from inferprof.capture import cache
from inferprof.capture.database import read_parquet
from inferprof.capture.store import Capture

AMOUNTS = ("limit_us", "predicted_us", "flops", "moved_bytes")
"""The columns that add up over kernels."""
LIMIT_TEXTS = ("bound", "plan", "limit_note")

# All that a call's cost depends on, by the name of its field in `limits.operators.Call`.
CALL_FIELDS = {
    **{name: name for name in ("type", "input_shapes", "input_dtypes", "input_formats")},
    **{name: name for name in ("input_strides", "output_shapes", "output_dtypes", "hf32")},
    "kernel_class": "class",
    "kernel_name": "CASE WHEN class = 'matmul' AND unit IS NULL THEN name END",
    "input_values": "CASE WHEN class IN ('attention', 'rope', 'indexing') THEN input_values END",
}
CALL_KEY = f"hash({', '.join(CALL_FIELDS.values())})"
# Older profilers cut durations to whole microseconds.
_LONGEST_US = "duration_ns / 1000 + (duration_ns % 1000 = 0)::INT"


def limited_kernels(capture: Capture) -> str:
    """A query for `kernels` with AMOUNTS and LIMIT_TEXTS, which are null without a limit.

    `bound` is compute or memory; `plan` is that of a matmul on Ascend. `limit_note` marks a kernel
    that took less than its limit: `cached` if the chip's cache can explain it, else `exceeded`.
    """
    return over_costs(capture.once(_stored).files)


def limited_tallies(capture: Capture) -> str:
    """A query for all kernels, as `tallied_with_limits` gives them."""
    return read_parquet(capture.once(_stored).files["tallies"])


def tallied_with_limits(limited: str) -> str:
    """Some of `limited_kernels`, `tallied` also by LIMIT_TEXTS, with AMOUNTS summed."""
    return tallied(limited, *LIMIT_TEXTS, *(f"sum({name}) AS {name}" for name in AMOUNTS))


def kernel_notices(capture: Capture) -> list[Notice]:
    return list(capture.once(_stored).facts["notices"])


def over_costs(files: Mapping[str, list[Path]], kernels: str = "FROM kernels") -> str:
    """Kernels that do one piece of work together share its cost in proportion to their times."""
    if "costs" not in files:
        amounts = (f"NULL::DOUBLE AS {name}" for name in AMOUNTS)
        texts = (f"NULL::VARCHAR AS {name}" for name in LIMIT_TEXTS)
        return f"SELECT *, {', '.join([*amounts, *texts])} FROM ({kernels})"
    costs, calls, steps = (read_parquet(files[name]) for name in ("costs", "calls", "steps"))
    return f"""
        WITH keyed AS (
            SELECT kernels.*,
                CASE kind WHEN 'compute' THEN coalesce(steps.key, calls.key, {CALL_KEY}) END AS key,
                coalesce(duration_ns / nullif(coalesce(steps.whole_ns, calls.whole_ns), 0), 1)
                    AS part
            FROM ({kernels}) AS kernels
            LEFT JOIN ({calls}) AS calls USING (rank, call)
            LEFT JOIN ({steps}) AS steps USING (rank, step, class))
        SELECT keyed.* EXCLUDE (key, part),
            {", ".join(f"part * costs.{name} AS {name}" for name in AMOUNTS)}, bound, plan,
            CASE WHEN part * costs.cached_limit_us > {_LONGEST_US} THEN 'exceeded'
                WHEN part * costs.limit_us > duration_ns / 1000 THEN 'cached' END AS limit_note
        FROM keyed LEFT JOIN ({costs}) AS costs USING (rank, key)"""


def _stored(capture: Capture) -> cache.Entry:
    def build(folder: Path) -> cache.Entry:
        from inferprof.analysis.kernel_costs import store_costs

        return store_costs(capture, folder)

    code = cache.code_version("analysis", "limits"), duckdb.__version__
    return capture.derive([*code, capture.setup, *_given(capture)], build)


def _given(capture: Capture) -> list[object]:
    """What the user's chip and model files hold now. Without them, nothing is imported."""
    if capture.setup.chip is None and capture.setup.model is None:
        return []
    from inferprof.analysis.chips import chips
    from inferprof.analysis.served_model import served_model

    return [capture.once(chips), capture.once(served_model)]
