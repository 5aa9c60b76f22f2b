"""What speculative decoding costs and gives."""

from collections import defaultdict
from statistics import fmean
from typing import TypedDict

from inferprof.limits.model import Batch, Requests
from inferprof.text.durations import duration
from inferprof.views import Views, cached_per_capture, per_target
from inferprof.views.requests.limits import pass_limit_us
from inferprof.views.steps.batches import batch_of
from inferprof.views.steps.rows import TimedStep, timed_steps
from inferprof.views.target.chips import chips
from inferprof.views.target.layout import rank_layouts
from inferprof.views.target.model import served_models

_MOST_STEPS_COSTED = 50
_FEWEST_PLAIN_STEPS = 3


class Speculation(TypedDict):
    steps: int
    """Of the rank that has most."""
    step_us: float
    draft_us: float | None
    verified_tokens: float | None
    """Per request and step, as are the accepted ones."""
    accepted_tokens: float | None
    """With the one token that a step without speculation would give."""
    accepted_source: str | None
    most_speedup: float | None
    """If a step without speculation took as long as the verification does."""
    speedup: float | None
    """If it took as long as steps that had no draft to verify, or else were shorter than the
    verification by as much as its limit is."""
    pays: bool | None


@per_target
def speculation(views: Views) -> Speculation | None:
    if not (steps := _speculating_steps(views)):
        return None
    if not any(step["draft_us"] for step in steps):
        steps = _with_drafts_found(views, steps)
    step_us = fmean(step["duration_us"] or 0 for step in steps)
    draft_us = fmean(step["draft_us"] or 0 for step in steps) or None
    counted = [step for step in steps if step["decode_tokens"] and step["requests"]]
    requests = sum(step["requests"] or 0 for step in counted)
    verified = sum(step["decode_tokens"] or 0 for step in counted) / requests if counted else None
    accepted, source = _accepted(views, steps[0]["rank"], step_us)
    if accepted is not None and not 1 <= accepted <= (verified or accepted):
        accepted = source = None  # these requests are not those of these steps
    most = speedup = pays = None
    if accepted is not None:
        most = accepted * max(1 - (draft_us or 0) / step_us, 0)
        share = _measured_plain_share(counted) or _plain_share_of_limit(views, counted)
        # An unmarked draft hides in what is taken for the verification.
        speedup = most * share if share and draft_us else None
        pays = False if most <= 1 else None if speedup is None else speedup > 1
    return Speculation(
        steps=len(steps),
        step_us=step_us,
        draft_us=draft_us,
        verified_tokens=verified,
        accepted_tokens=accepted,
        accepted_source=source,
        most_speedup=most,
        speedup=speedup,
        pays=pays,
    )


@cached_per_capture
def _speculating_steps(views: Views) -> list[TimedStep]:
    """Of the rank that has most."""
    decodes = [s for s in timed_steps(views) if s["phase"] == "decode" and s["duration_us"]]
    by_rank: dict[int, list[TimedStep]] = {}
    for step in filter(_speculates, decodes):
        by_rank.setdefault(step["rank"], []).append(step)
    found = max(by_rank.values(), key=len, default=[])
    if not found or any(step["draft_us"] for step in found):
        return found
    # An unmarked search that finds no draft leaves a plain step, whose token counts as accepted.
    return [step for step in decodes if step["rank"] == found[0]["rank"]]


def _with_drafts_found(views: Views, steps: list[TimedStep]) -> list[TimedStep]:
    """No range marks a draft model, but the order of the kernels may show it."""
    if not views.capture.has_files("kernels"):
        return steps
    query = f"""SELECT device, step, duration_ns / 1000 FROM module_times
        WHERE rank = {steps[0]["rank"]} AND module = 'draft'"""
    drafts_us = {(device, step): time_us for device, step, time_us in views.table(query).rows()}
    return [step | {"draft_us": drafts_us.get((step["device"], step["step"]))} for step in steps]


def _speculates(step: TimedStep) -> bool:
    several = step["requests"] and (step["decode_tokens"] or 0) > step["requests"]
    return bool(step["draft_us"] or several)


def _accepted(views: Views, rank: int, step_us: float) -> tuple[float | None, str | None]:
    """A request's first token comes of its prefill, and the others of its decode steps."""
    complete = "FROM request_latencies WHERE outcome = 'complete' AND output_tokens > 0"
    if not views.capture.has_files("requests") or views.value(
        "SELECT true FROM notices WHERE code = 'tokens_from_steps'"
    ):
        return None, None
    if listed := views.value(
        f"""SELECT sum(output_tokens - 1) / sum(steps) FROM ({complete}) JOIN (
            SELECT request AS id, count(DISTINCT step) AS steps FROM step_requests
            WHERE phase = 'decode' GROUP BY ALL) USING (id)"""
    ):
        return listed, "each request's steps"
    # Steps that read exactly these requests' prompts served these requests and no others.
    if totalled := views.value(
        f"""SELECT tokens / nullif(turns, 0) FROM
            (SELECT sum(input_tokens) AS prompts, sum(output_tokens - 1) AS tokens {complete})
        JOIN (SELECT sum(prefill_tokens) AS prompts, sum(requests - prefill_requests) AS turns
            FROM steps WHERE rank = {rank}) USING (prompts)"""
    ):
        return totalled, "the requests' and the steps' totals"
    tpot_ms = views.value(f"SELECT median(tpot_ms) {complete}")
    if not tpot_ms or rank_layouts(views)[rank].layout.pp > 1:
        return None, None
    return step_us / 1000 / tpot_ms, "a step's length over the median TPOT"


def _measured_plain_share(steps: list[TimedStep]) -> float | None:
    """An n-gram search often finds no draft, and such steps show what a plain one takes."""
    own_us = [(step["duration_us"] or 0) - (step["draft_us"] or 0) for step in steps]
    plain_us = defaultdict(list)
    for step, time_us in zip(steps, own_us, strict=True):
        if step["decode_tokens"] == step["requests"]:
            plain_us[step["requests"]].append(time_us)
    usual_us = {
        size: fmean(times) for size, times in plain_us.items() if len(times) >= _FEWEST_PLAIN_STEPS
    }
    pairs = [
        (usual_us[step["requests"]], time_us)
        for step, time_us in zip(steps, own_us, strict=True)
        if step["requests"] in usual_us and time_us > 0
    ]
    if 2 * len(pairs) <= len(steps):
        return None
    return min(sum(plain for plain, _ in pairs) / sum(own for _, own in pairs), 1)


def _plain_share_of_limit(views: Views, steps: list[TimedStep]) -> float | None:
    """The limit of these steps with one token for each request, over their own limit."""
    if not steps:
        return None
    model = served_models(views).by_rank.get(steps[0]["rank"])
    if model is None or (found := chips(views).get(steps[0]["rank"])) is None:
        return None
    plain_us = own_us = 0.0
    for batch in filter(None, map(batch_of, steps[:: len(steps) // _MOST_STEPS_COSTED + 1])):
        requests, tokens, kv_tokens, _ = batch.decode
        plain = Requests.alike(requests, requests, kv_tokens - tokens + requests)
        plain_us += pass_limit_us(model, Batch(decode=plain), found.chip)
        own_us += pass_limit_us(model, batch, found.chip)
    return plain_us / own_us if own_us else None


def speculation_lines(found: Speculation | None) -> list[str]:
    if found is None:
        return []
    draft_us, verified = found["draft_us"], found["verified_tokens"]
    drafting = f"{duration(draft_us)} of it drafting" if draft_us else "its draft not marked"
    cost = f"Speculation: a step takes {duration(found['step_us'])}, {drafting}"
    if verified:
        cost += f", and verifies {verified:.1f} tokens a request."
    else:
        cost += ". It has no limit without the verified tokens (SGLang's detailed_annotations)."
    if (accepted := found["accepted_tokens"]) is None:
        return [cost, "Whether that pays is not known without these steps' requests."]
    gain = f"A step gives a request {accepted:.2f} tokens, by {found['accepted_source']}."
    if found["speedup"] is not None:
        speed = f"about {found['speedup']:.2f}"
    else:
        speed = f"at most {found['most_speedup']:.2f}"
    verdict = {True: "It pays: decoding", False: "It does not pay: decoding", None: "Decoding"}
    return [cost, f"{gain} {verdict[found['pays']]} is {speed} times as fast as without."]
