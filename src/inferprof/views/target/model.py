"""The model that limits are for: the one that is named, unless the kernels contradict it."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from inferprof.capture.database import on_device
from inferprof.capture.notices import warning
from inferprof.limits.model import Model
from inferprof.limits.model.architecture import Linear
from inferprof.views import Views, cached_per_model
from inferprof.views.modules.kinds import matmul_sizes
from inferprof.views.modules.rows import kernels_of_step
from inferprof.views.target.layout import rank_layouts
from inferprof.views.target.named_model import Models, named_models

# One layer may be a coincidence of names.
FEWEST_LAYERS = 2
# Engines pad matrices a little.
_PADDING = 1.1
_SIZED = ("qkv_proj", "o_proj", "gate_up_proj", "down_proj", "lm_head")
MIXERS = ("attention", "linear_attention")
_KINDS = {
    "attention": "layers with attention",
    "linear_attention": "layers with linear attention or Mamba",
    "experts_gate_up_proj": "layers with experts",
    "down_proj": "layers with a dense MLP",
    "kv_b_proj": "layers with latent attention",
}


@cached_per_model
def served_models(views: Views) -> Models:
    """Ranks that hold the same part of the model are checked once."""
    named = named_models(views)
    if views.target.model is None:
        return named
    for rank in {id(model): rank for rank, model in reversed(named.by_rank.items())}.values():
        if differences := list(_differences(views, rank, named.by_rank[rank])):
            message = (
                f"The kernels do not fit the model, so it gives no limits: {differences[0]}. "
                "Check --model, --tp and --pp."
            )
            return Models({}, [warning("model_mismatch", message, len(differences))])
    return named


def _differences(views: Views, rank: int, model: Model) -> Iterator[str]:
    """Judged by the step that fits best, since others may be cut or run an encoder too."""
    expected = Counter(
        name for layer in model.layers for name in {o.module for o in layer.operators}
    )
    expected_mixers = expected["attention"] + expected["linear_attention"]
    best = views.rows(
        f"""SELECT step, device, mixers, count(*) OVER (PARTITION BY step) AS devices
        FROM step_layers WHERE rank = {rank} AND layers >= {FEWEST_LAYERS}
        ORDER BY mixers = {expected_mixers} DESC, mixers DESC, step, device LIMIT 1"""
    )
    if not best:
        return
    step, device, mixers, devices = best[0].values()
    modules = f"FROM module_times WHERE {on_device(rank, device)} AND step = {step}"
    seen = f"SELECT map_from_entries(list((module, sound_layers))) {modules}"
    found = Counter(views.value(seen))
    if mixers < expected_mixers and devices > 1:
        yield f"each of a process's {devices} devices has only some of the layers"
    is_cut = mixers < expected_mixers and _is_cut(views, rank, step)
    if mixers not in (expected_mixers, expected["attention"]) and not is_cut:
        yield f"a step has {mixers} layers, and the model {expected_mixers}"
    # A kind of kernel may go unrecognised, but none is seen where there is none.
    for module, words in _KINDS.items():
        if found[module] > expected[module]:
            yield f"a step has {found[module]} {words}, and the model {expected[module]}"
    yield from _shape_differences(views, rank, step, model)


def _is_cut(views: Views, rank: int, step: int) -> bool:
    """The recording ends within a layer, or began late: layers are then counted from the last."""
    layers = views.rows(
        """SELECT own_layer AS layer, count(*) AS kernels FROM placed
        WHERE layer NOT NULL GROUP BY layer ORDER BY layer""",
        placed=kernels_of_step(views, rank, step),
    )
    *earlier, last = (layer["kernels"] for layer in layers)
    goes_on = views.value(
        f"""SELECT true FROM module_times
        WHERE rank = {rank} AND (step > {step} OR step = {step} AND module = 'lm_head') LIMIT 1"""
    )
    begins_late = rank_layouts(views)[rank].stage == 0 and layers[0]["layer"] > 0
    return bool(begins_late or (not goes_on and last < min(earlier)))


def _shape_differences(views: Views, rank: int, step: int, model: Model) -> Iterator[str]:
    """A module's weights in one layer, however many matmuls they are divided among."""
    calls = views.rows(
        f"""SELECT DISTINCT call, module, own_layer AS layer, class, type, input_shapes,
            input_dtypes, input_formats, output_shapes
        FROM (FROM kernels WHERE rank = {rank} AND step = {step} AND class = 'matmul')
        JOIN placed USING (id) WHERE module IN {_SIZED}""",
        placed=kernels_of_step(views, rank, step),
    )
    found: dict[tuple[str, int | None], list[tuple[int, int] | None]] = defaultdict(list)
    for call in calls:
        found[call["module"], call["layer"]].append(matmul_sizes(call))
    seen = defaultdict(set)
    for (module, _), sizes in found.items():
        if None not in sizes:
            seen[module].add(sum(k * n for k, n in filter(None, sizes)))
    for module, weights in seen.items():
        possible = _weights_of(model, module)
        if possible and not any(
            1 / _PADDING <= w / p <= _PADDING for w in weights for p in possible
        ):
            held, expected = min(weights), min(possible)
            yield f"{module} has {held:,} weights on a rank, and the model's {expected:,}"


def _weights_of(model: Model, module: str) -> set[int]:
    """In each kind of layer."""
    groups = (
        [layer.operators for layer in model.layers]
        if module != "lm_head"
        else [tuple(model.operators)]
    )
    own = ([o for o in group if isinstance(o, Linear) and o.module == module] for group in groups)
    return {sum(each.inputs * each.outputs for each in linears) for linears in own} - {0}
