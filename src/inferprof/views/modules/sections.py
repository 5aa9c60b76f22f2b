"""Names the kernels of one section of a layer. `roles` says what the letters mean.

A layer has three sections around its mixer, which is attention or what stands in for it: the input
(a norm and the projections), the output, and the feed-forward part.
"""

import re
from collections.abc import Sequence

from inferprof.views.modules.names import COLLECTIVES, EXPERTS, MIXERS, OTHER, PROJECTIONS

Modules = list[str]
_PREPARES = ""
"""Stands for a copy's module until that of its neighbour is known."""

_ANYWHERE = {
    "N": "norm",
    "R": "rope",
    "K": "kv_cache",
    "J": "kv_cache",
    "I": "indexer",
    "o": "lora",
    "r": "all_reduce",
    "d": "dispatch",
    "c": "combine",
    "x": "communication",
    "u": "communication",
    "P": "communication",
    "q": "quantize",
    "z": "copy",
    "y": _PREPARES,
    "A": "attention",
    "Q": "attention",
    "h": "attention",
    "L": "linear_attention",
    "Z": OTHER,
}
_OF_EXPERTS = re.compile("[Gtedc]")
_GATED_OUTPUT = re.compile("[^M]*M[kqyz]*[gw][gwqyz]*M[^M]*")


def outside_layers(roles: str, default: str) -> Modules:
    """Before the first layer or after the output head, only collectives keep their own names."""
    return [
        _ANYWHERE[role] if role in "rxuP" else OTHER if role in "MGkZ" else default
        for role in roles
    ]


def by_role_alone(roles: str) -> Modules:
    """Where no layer is found, no matmul has a place."""
    known = _ANYWHERE | {"a": "activation", "t": "router", "e": "experts_other", "y": OTHER}
    return [(known | {"E": "embedding", "S": "sampling"}).get(role, OTHER) for role in roles]


def layer_input(roles: str, mixer: str, *, latent: bool, expands: bool) -> Modules:
    matmuls = _places(roles, "M")
    names = ["qkv_proj"] * len(matmuls)
    if latent:
        names = _latent_projections(roles, matmuls, expands=expands)
    first = matmuls[0] if matmuls else len(roles)
    after = "linear_attention" if mixer == "L" else "indexer" if "I" in roles else "rope"
    defaults = ["norm"] * first + [after] * (len(roles) - first)
    return _filled(roles, dict(zip(matmuls, names, strict=True)), defaults)


def _latent_projections(roles: str, matmuls: Sequence[int], *, expands: bool) -> Modules:
    """Down to the latents, then their norms, then up: first the query and last the keys.

    Engines mostly fuse the two down-projections, and the query's is the costlier.
    """
    norm = roles.find("N", matmuls[0]) if matmuls else -1
    down = sum(place < norm for place in matmuls) if norm >= 0 else 1
    up = len(matmuls) - down
    if expands and (down, up) == (2, 1):  # the query has no latent of its own
        return ["qkv_proj", "kv_a_proj_with_mqa", "kv_b_proj"]
    further = "indexer" if "I" in roles else "kv_a_proj_with_mqa"
    names = ["q_a_proj", "kv_a_proj_with_mqa", *[further] * down][:down]
    keys = "kv_b_proj" if expands else further if down > 1 else "kv_a_proj_with_mqa"
    later = [*[further] * (up - 2), keys]
    if matmuls and matmuls[-1] < roles.rfind("I"):  # the indexer comes last
        later.reverse()
    names += ["q_b_proj", *later][:up]
    return names[: len(matmuls)]


def mixer(roles: str, *, latent: bool) -> Modules:
    """From a layer's first attention kernel to its last."""
    own = _ANYWHERE[roles[-1]]
    matmuls = dict.fromkeys(
        _places(roles, "M"), "kv_b_proj" if latent and "L" not in roles else own
    )
    return _filled(roles, matmuls, [own] * len(roles))


def layer_output(roles: str, mixer: str, *, latent: bool, expands: bool) -> Modules:
    """In decode, latent attention's result is still to be expanded by `kv_b_proj`."""
    matmuls = _places(roles, "M")
    names = dict.fromkeys(matmuls[:-1], "kv_b_proj" if expands else "o_proj")
    names |= dict.fromkeys(matmuls[-1:], "o_proj")
    # An output gate multiplies the layer's input, and the model's limits count it so.
    if expands and len(matmuls) == 3 and "g" in roles[matmuls[1] :]:
        names[matmuls[1]] = "qkv_proj"
    elif not latent and _GATED_OUTPUT.fullmatch(roles):
        names[matmuls[0]] = "qkv_proj"
    last = matmuls[-1] if matmuls else len(roles)
    defaults = [_ANYWHERE[mixer]] * last + ["norm"] * (len(roles) - last)
    return _filled(roles, names | _closing_all_reduce(roles, last), defaults)


def feed_forward(roles: str, streams: bytes, *, grouped: bool) -> Modules:
    """`grouped` says whether this step's expert matmuls can be told by their names."""
    work = _places(roles, "MG")
    if not work:
        return by_role_alone(roles)
    first, last = work[0], max([work[-1], *_places(roles, "ec")])
    if _OF_EXPERTS.search(roles):
        names, within = _experts(roles, streams, grouped=grouped), "experts_other"
    else:
        names, within = dict.fromkeys(work, "gate_up_proj"), "activation"
        if len(work) > 1:  # else the recording ends before the rest
            names[last] = "down_proj"
    defaults = ["norm"] * first + [within] * (last - first) + ["norm"] * (len(roles) - last)
    defaults[last] = within
    return _filled(roles, names | _closing_all_reduce(roles, last), defaults)


def _experts(roles: str, streams: bytes, *, grouped: bool) -> dict[int, str]:
    routed = _places(roles, "G")
    names = {place: EXPERTS[at % 2] for at, place in enumerate(routed)}
    if len(routed) == 3:  # the gate and the up-projection are not fused
        names = dict(zip(routed, (EXPERTS[0], *EXPERTS), strict=True))
    pairs = _matmul_pairs(roles, streams)
    for pair in () if grouped else _routed_pairs(roles, streams, pairs):
        names.update(zip(pair, EXPERTS, strict=True))
    for up, down in pairs:
        names.setdefault(up, "shared_gate_up_proj")
        names.setdefault(down, "shared_down_proj")
    rest = [place for place in _places(roles, "M") if place not in names]
    if len(rest) == 3 and routed and rest[1] < routed[0] and routed[-1] < rest[2]:
        # After the router, tokens are projected to the experts' narrower width, and then back.
        names |= dict.fromkeys(rest[1:], "experts_other")
        del rest[1:]
    elif pairs and len(rest) == 2 and re.search("G[^M]*r[yz]*e", roles):
        # The same, with the projection back after the all-reduce.
        names[rest.pop()] = "experts_other"
    # Beside the router, a shared expert may have a gate of its own. More cannot be placed.
    is_too_late = "t" in roles and not pairs and re.search("M(?![^M]*g)[^t]*$", roles)
    names |= dict.fromkeys(rest, OTHER if len(rest) > 2 or (is_too_late and rest[1:]) else "router")
    by_role = {"t": "router", "g": "router", "F": "router", "S": "router", "a": "activation"}
    if EXPERTS[0] not in names.values() and "e" in roles and "d" not in roles:
        by_role["?"] = OTHER  # the experts' matmuls are among these
    return names | {at: by_role[role] for at, role in enumerate(roles) if role in by_role}


def _routed_pairs(
    roles: str, streams: bytes, pairs: list[tuple[int, int]]
) -> list[tuple[int, int]]:
    """Where their names do not tell. They follow the choice, and their results are gathered."""
    if not pairs:  # the activation is fused into the first
        return [
            (each.start(1), each.start(2)) for each in re.finditer("e[qyzw]*(M)[^Mt]*(M)", roles)
        ]
    if "d" not in roles:  # else the choice may be another micro-batch's
        choice = roles.find("t")
        pairs = [pair for pair in pairs if pair[0] > choice]
        if choice >= 0:  # what runs on another stream is a shared expert
            pairs = [pair for pair in pairs if streams[pair[0]] == streams[choice]] or pairs
    gathered = [pair for pair in pairs if re.match("[^M]*[ec]", roles[pair[1] + 1 :])]
    # In a loop over the experts, each runs the same kernels.
    is_loop = len(pairs) > 2 or (not gathered and len({roles[up:down] for up, down in pairs}) == 1)
    return pairs if is_loop else gathered[-1:] or pairs[:1]


def _matmul_pairs(roles: str, streams: bytes) -> list[tuple[int, int]]:
    """Two matmuls of one stream with an activation between them."""
    for between in ("a", "w?"):
        pairs = []
        for stream in dict.fromkeys(streams):
            places = [at for at, each in enumerate(streams) if each == stream]
            own = "".join(roles[at] for at in places)
            found = re.finditer(f"M[^MGtedcg]*[{between}][^MGtedc]*M", own)
            pairs += [(places[each.start()], places[each.end() - 1]) for each in found]
        if pairs:
            return sorted(pairs)
    # With the activation fused away, a shared expert is still known by its own stream.
    choice = re.search("[te]", roles)
    aside = [at for at in _places(roles, "M") if choice and streams[at] != streams[choice.start()]]
    return [(aside[0], aside[1])] if len(aside) == 2 else []


def _closing_all_reduce(roles: str, after: int) -> dict[int, str]:
    """A lone collective after a projection that is cut by rows sums the ranks' results."""
    places = [place for place in _places(roles, "rxuP") if place > after]
    return {places[0]: "all_reduce"} if [roles[at] for at in places] == ["u"] else {}


def output_head(roles: str) -> Modules:
    """After the last layer: a norm, the logits, and what picks the tokens."""
    matmuls = _places(roles, "M")
    if not matmuls:
        norm_ends = roles.rfind("N") + 1
        rest = outside_layers(roles[norm_ends:], "sampling" if "S" in roles else OTHER)
        return [*_filled(roles[:norm_ends], {}, ["norm"] * norm_ends), *rest]
    end = matmuls[0] + len(re.findall("^M[Mk]*", roles[matmuls[0] :])[0])
    # After the norm, the rows are picked that tokens will be sampled from.
    norm_ends = len(re.findall("^(?:.*N[wy?]*?(?=y*[^w]|$))?", roles[: matmuls[0]])[0])
    defaults = ["norm"] * norm_ends + ["sampling"] * (end - norm_ends)
    head = dict.fromkeys((place for place in matmuls if place < end), "lm_head")
    return [*_filled(roles[:end], head, defaults), *outside_layers(roles[end:], "sampling")]


def _places(roles: str, wanted: str) -> list[int]:
    return [at for at, role in enumerate(roles) if role in wanted]


def _filled(roles: str, named: dict[int, str], defaults: Sequence[str]) -> Modules:
    """Those not `named` go by their role, by what they serve, or else by the default for there."""
    modules, matmul = [], OTHER
    for at, role in enumerate(roles):
        if role in "MG":
            matmul = named.get(at, OTHER)
        modules.append(
            matmul if role in "MGk" else named.get(at, _ANYWHERE.get(role, defaults[at]))
        )
    served = None
    for at in reversed(range(len(roles))):
        if modules[at] != _PREPARES:
            served = modules[at]
        elif served in COLLECTIVES or (at and modules[at - 1] in COLLECTIVES):
            modules[at] = "copy"
        elif served in (*PROJECTIONS, *EXPERTS, *MIXERS, "router"):
            modules[at] = "quantize"
        else:
            modules[at] = served or ("quantize" if defaults[at] == "rope" else defaults[at])
    return modules
