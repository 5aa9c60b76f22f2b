"""The verdict's second half: which modules of a phase have most to gain."""

from collections.abc import Sequence

from inferprof.analysis.findings.run import total
from inferprof.analysis.findings.slow_modules import worth_fusing, worth_tuning
from inferprof.analysis.modules.table import ModuleRow
from inferprof.text.durations import duration
from inferprof.views.modules.names import COLLECTIVES, EXPERTS, OTHER, PROJECTIONS

_NAMED = 3
_WORTH_NAMING = 0.01
_WORTH_FUSING = 0.1
_FAR_FROM_LIMIT = 2


def gains(modules: Sequence[ModuleRow]) -> tuple[float | None, list[str], str]:
    """What good kernels would save in a step, the modules to name, and the sentences."""
    if not modules:
        return None, [], ""
    whole_us, steps = total(modules), modules[0]["steps"] or 1
    # A collective's time above the link's is mostly waiting, which no better kernel removes.
    apart = (*COLLECTIVES, OTHER)
    # A module that beats its limit has no efficiency, and that limit says nothing about it.
    known = [
        row
        for row in modules
        if None not in (row["gain_us"], row["efficiency"]) and row["module"] not in apart
    ]
    known_us = total(known, "limited_us")
    gain_us = total(known, "gain_us") / steps
    best = [
        row
        for row in modules
        if worth_tuning(row) and (row["gain_us"] or 0) >= _WORTH_NAMING * whole_us
    ]
    best = _most_to_gain(best)
    where = " in a step" * bool(modules[0]["steps"])
    sentences = []
    if best:
        each = (f"{row['module']} {duration((row['gain_us'] or 0) / steps)}" for row in best)
        sentences.append(f"Most to gain{where}: {', '.join(each)}.")
    tiny = _most_to_gain([row for row in known if worth_fusing(row)])
    if (tiny_us := total(tiny, "gain_us")) > max(total(best, "gain_us"), _WORTH_FUSING * whole_us):
        sentences.append(
            f"The tiny kernels of {', '.join(row['module'] for row in tiny)} take "
            f"{duration(tiny_us / steps)} more{where} than fused ones."
        )
    if sentences:
        return gain_us, [row["module"] for row in best], " ".join(sentences) + _furthest(modules)
    if 2 * known_us > whole_us:
        share = known_us / whole_us
        return (
            gain_us,
            [],
            f"Little is left to gain from faster kernels, in the {share:.0%} of their time that "
            "has a limit." + _furthest(modules),
        )
    longest = modules[:_NAMED]
    shares = (f"{row['module']} {row['share'] or 0:.0%}" for row in longest)
    advice = f"The largest shares of kernel time: {', '.join(shares)}."
    return None, [row["module"] for row in longest], advice


def _most_to_gain(modules: Sequence[ModuleRow]) -> list[ModuleRow]:
    return sorted(modules, key=lambda row: -(row["gain_us"] or 0))[:_NAMED]


def _furthest(modules: Sequence[ModuleRow]) -> str:
    """A matmul that no known kernel does better may still be far from what the chip allows."""
    matmuls = [
        (1 / row["efficiency"], row["module"])
        for row in modules
        if row["efficiency"] and row["module"] in (*PROJECTIONS, *EXPERTS)
        if (row["share"] or 0) >= _WORTH_NAMING * _NAMED
    ]
    far = [each for each in sorted(matmuls, reverse=True)[:2] if each[0] >= _FAR_FROM_LIMIT]
    named = " and ".join(f"{module} ({times:.1f} times)" for times, module in far)
    return f" The matmuls furthest from their limit: {named}." if far else ""
