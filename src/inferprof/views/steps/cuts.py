"""Finds the steps in which a recording begins or ends. The model's whole work is not in them."""

from typing import Any

from inferprof.limits.model import Model
from inferprof.views import Views
from inferprof.views.target.model import FEWEST_LAYERS, MIXERS, served_models


def cut_steps(views: Views) -> str | list[Any]:
    models = served_models(views).by_rank
    if not models or not views.capture.has_files("kernels"):
        return []
    expected = ", ".join(str((rank, *_layers(model))) for rank, model in models.items())
    # Scans may go unrecognised in every step, and attention in all kernels of one phase.
    return f"""
        SELECT DISTINCT rank, step FROM step_layers
        JOIN (VALUES {expected}) AS model(rank, attending, mixing) USING (rank)
        WINDOW own AS (PARTITION BY rank, device)
        QUALIFY step IN (min(step) OVER own, max(step) OVER own)
            AND max(mixers) OVER own >= {FEWEST_LAYERS}
            AND mixers < greatest(least(max(mixers) OVER own, mixing), attending)
            AND (mixers > 0 OR 2 * kernels < max(kernels) OVER own)"""


def _layers(model: Model) -> tuple[int, int]:
    """Those with attention, and those with any mixer."""
    modules = [{operator.module for operator in layer.operators} for layer in model.layers]
    attending = sum("attention" in each for each in modules)
    return attending, sum(not each.isdisjoint(MIXERS) for each in modules)
