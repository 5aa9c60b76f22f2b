"""Finds the layers in one step's kernels. `roles` says what the letters mean.

Each layer has one mixer, so the mixers are the anchors of the repeating sequence, and `gaps` names
what lies between them. No period is assumed, so layers of different kinds may follow each other.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferprof.views.modules import sections, side_by_side
from inferprof.views.modules.drafts import with_drafts
from inferprof.views.modules.gaps import Gap, Place, Section, Style, cut, input_matmuls
from inferprof.views.modules.hints import ALL_HINTS, Attention, Hints, alike
from inferprof.views.modules.names import CODES, OTHER
from inferprof.views.modules.neighbours import settled
from inferprof.views.modules.numbering import NO_LAYER, numbered
from inferprof.views.modules.plain_cache import name_cache

_MIXER = re.compile("[AQL]+")
# Between two layers' mixers lie at least an output projection, a norm and an input projection.
_ANOTHER_LAYER = re.compile("[GZ]|M[^M]*[Nru][^M]*M|M.*M.*M")
_SPELLED_OUT_ATTENTION = re.compile("M[^MNaGS]*F[^MNaGSted]*M(?=[^NaG]*M)")
_UNKNOWN_ATTENTION = re.compile(r"[RKJ][^MG?]*(\?[^MGN]*?)(?=[qy]*M)")
# A projection after a norm and after rope, or two after attention with no norm between them.
_LIKE_LATENT = re.compile("M[^AaGMN]*N[^AaG]*[RK][^AMaG]*M[^AMaGN]*A|A[qyw]*M[kqyw]*M[^MaLGt]*[Nr]")
# Latent attention has several projections, and one of them follows its second norm, if it has two.
_PLAIN_INPUT = re.compile("[^M]*M[kqwyz]*+(?:[NRK]|(?:M[kqwyz]*+)++N[^MIN]*+N)[^MI]*")
# In plain operators, the keys go down, to a norm, and up. The query may have done so before.
_SPELLED_OUT_LATENT = re.compile("N[wyz]*(?:M[kwyz]*N[Nwyz]*)?M[kwyz]*M[kwyz]*N[Nwyz]*M[kwyz]*A")
# Where the keys serve as the values, nothing expands them, and rope is undone after attention.
_ROPE_UNDONE = re.compile("[AQ][qyw]*R[qyw]*M[kqyw]*M[^MAQ]*[Nr]")
_GATED_LATENT = re.compile("[AQ][^MN]*M[kqyw]*g[^MN]*M")
_DISPLACED_EXPERTS = re.compile(
    "N[^AQLGda]{1,60}(?P<experts>d[^AQLMN]*G[^AQLMNc]*c+)(?=[^AQLMN]*[AQ])"
)
_WORKING = "AQLMGNrdcuxP"
_KEPT = 1024


class Labels(NamedTuple):
    modules: NDArray[np.uint8]
    layers: NDArray[np.int16]
    begins_late: bool = False
    """Whether the recording began within the step."""
    alike: frozenset[Hints] = ALL_HINTS
    """The hints that give these same labels."""

    def unplaced(self, roles: str) -> int:
        matmuls = np.frombuffer(roles.encode(), np.uint8) == ord("M")
        return int(np.count_nonzero(self.modules[matmuls] == CODES[OTHER]))


def label_step(roles: str, streams: bytes, hints: Hints) -> Labels:
    """For kernels in the order of their launches."""
    labels = _label_layers(settled(roles), streams, hints)
    name_cache(roles, labels.modules)
    return labels


def _label_layers(roles: str, streams: bytes, hints: Hints) -> Labels:
    if mixers := _mixers(roles):
        roles = with_drafts(roles, mixers[_vision_layers(roles, mixers) :])
    letters, lanes = (np.frombuffer(each, np.uint8) for each in (roles.encode(), streams))
    working = np.unique(lanes[_among(letters, _WORKING)])
    # A stream with only odd jobs, such as preparing the next batch, is no part of a layer.
    aside = ~np.isin(lanes, working) & _among(letters, "wy?zh")
    main = np.flatnonzero(~aside & (letters != ord("D")))
    together = _of_subsets(letters, lanes, [main], hints)
    mixing = np.unique(lanes[_among(letters, "AQL")])
    if len(mixing) == 2:
        # Two micro-batches may each have a stream of their own.
        own = [main[lanes[main] == lane] for lane in mixing]
        apart = _of_subsets(letters, lanes, [*own, main[~np.isin(lanes[main], mixing)]], hints)
        better = min(together, apart, key=lambda labels: _disorder(labels, roles))
        together = better._replace(alike=together.alike & apart.alike)
    _finish_on_own_streams(together, letters, lanes)
    return together


def _among(letters: NDArray[np.uint8], roles: str) -> NDArray[np.bool_]:
    """On arrays this short, `np.isin` takes eight times as long."""
    wanted = np.zeros(256, np.bool_)
    wanted[list(roles.encode())] = True
    return wanted[letters]


def _finish_on_own_streams(
    labels: Labels, letters: NDArray[np.uint8], lanes: NDArray[np.uint8]
) -> None:
    """Another stream's matmul may start between a split K and its sum."""
    finishes = letters == ord("k")
    for lane in np.unique(lanes[finishes]):
        matmuls = np.flatnonzero((lanes == lane) & _among(letters, "MG"))
        sums = np.flatnonzero((lanes == lane) & finishes)
        sums = sums[sums > matmuls.min(initial=len(letters))]
        finished = matmuls[np.searchsorted(matmuls, sums) - 1]
        near = (labels.layers[sums] == labels.layers[finished]) & (labels.layers[sums] >= 0)
        labels.modules[sums[near]] = labels.modules[finished[near]]


def _disorder(labels: Labels, roles: str) -> tuple[int, int]:
    """Matmuls with no place, and how unlike each other the layers are."""
    in_layers = (labels.layers >= 0) & (np.frombuffer(roles.encode(), np.uint8) == ord("M"))
    places = np.bincount(
        labels.layers[in_layers].astype(np.int64) * 256 + labels.modules[in_layers]
    )
    ups, downs = (int((labels.modules == CODES[name]).sum()) for name in ("qkv_proj", "o_proj"))
    return labels.unplaced(roles) + (ups % max(downs, 1) > 0), len(np.unique(places))


def _of_subsets(
    letters: NDArray[np.uint8],
    lanes: NDArray[np.uint8],
    subsets: Sequence[NDArray[np.intp]],
    hints: Hints,
) -> Labels:
    modules = np.where(letters == ord("D"), CODES["draft"], CODES[OTHER]).astype(np.uint8)
    modules[letters == ord("z")] = CODES["copy"]
    layers, begins_late = np.full(len(letters), NO_LAYER, np.int16), False
    same = ALL_HINTS
    for subset in subsets:
        places = _with_experts_in_place(letters[subset].tobytes().decode(), subset)
        roles, takes_turns = letters[places].tobytes().decode(), bool((places != subset).any())
        found = _of_sequence(roles, lanes[places].tobytes(), hints, takes_turns=takes_turns)
        modules[places], layers[places] = found.modules, found.layers
        begins_late, same = begins_late or found.begins_late, same & found.alike
    return Labels(modules, layers, begins_late, same)


def _with_experts_in_place(roles: str, places: NDArray[np.intp]) -> NDArray[np.intp]:
    """One micro-batch's experts may run between the other's projections and its attention."""
    ordered = places.copy()
    for found in _DISPLACED_EXPERTS.finditer(roles) if "d" in roles else ():
        own = slice(*found.span())
        ordered[own] = np.roll(places[own], len(found["experts"]))
    return ordered


def _of_sequence(roles: str, streams: bytes, hints: Hints, *, takes_turns: bool) -> Labels:
    roles = _with_mixers(roles)
    mixers = _mixers(roles)
    if not mixers or "M" not in roles:
        outside = Section.of(Place.OUTSIDE, sections.by_role_alone(roles))
        return Labels(*numbered([outside], one_part_to_a_layer=False)[:2])
    roles = _with_pipeline_only(roles, mixers)
    encoder = _vision_layers(roles, mixers)
    start = mixers[encoder - 1][1] if encoder else 0
    edges = [(start, start), *mixers[encoder:], (len(roles), len(roles))]
    own = [roles[slice(*each)] for each in mixers[encoder:]]
    befores, afters = (
        [None, *(each[-1] for each in own)],
        [*map(side_by_side.first_kind, own), None],
    )
    gaps = [
        Gap(roles[begins:ends], streams[begins:ends], *around)
        for ((_, begins), (ends, _)), *around in zip(pairwise(edges), befores, afters, strict=True)
    ]
    attention = _attention(roles, gaps)
    style = _style(roles, gaps, *attention.read_with(hints))
    found = list(_sections(gaps, own, style))
    if encoder:
        found[0] = Section.of(Place.OUTSIDE, ["vision"] * (start + len(found[0].modules)))
    # Two micro-batches show in every other gap that routes, and names that go astray in a few.
    without_experts = ["G" not in gap.roles for gap in gaps[1:-1] if "t" in gap.roles]
    routes_only = 4 * sum(without_experts) > len(without_experts)
    micro_batches = 2 if takes_turns or (style.grouped and routes_only) else 1
    modules, layers, is_open = numbered(
        found, one_part_to_a_layer=hints.one_part_to_a_layer, micro_batches=micro_batches
    )
    is_late = not encoder and bool(re.search("^[^M]*$|G|aq?M", gaps[0].roles))
    return Labels(modules, layers, is_late, alike(hints, attention, parts_are_open=is_open))


def _with_mixers(roles: str) -> str:
    """Attention that no name gives away is known by its place."""
    if _MIXER.search(roles):
        return roles
    roles = _SPELLED_OUT_ATTENTION.sub(lambda found: "A" * len(found[0]), roles)
    if "A" in roles:
        return roles
    return _UNKNOWN_ATTENTION.sub(lambda found: found[0].replace("?", "A"), roles)


def _mixers(roles: str) -> list[tuple[int, int]]:
    """Where each layer's attention kernels begin and end. A mixed step has two to a layer."""
    found: list[tuple[int, int]] = []
    for kernels in _MIXER.finditer(roles):
        if not found or _ANOTHER_LAYER.search(roles, found[-1][1], kernels.start()):
            found.append(kernels.span())
        elif (
            len(found) == 1
            and "M" not in roles[: found[0][0]]
            and "N" in roles[found[0][1] : kernels.start()]
        ):
            found[0] = kernels.span()  # the earlier one only prepared the batch
        else:
            found[-1] = (found[-1][0], kernels.end())
    return side_by_side.joined(roles, found)


def _with_pipeline_only(roles: str, mixers: Sequence[tuple[int, int]]) -> str:
    """Sends that come with many layers, or before experts, carry tokens or a KV cache."""
    sending = sum("P" in roles[start:stop] for (start, _), (stop, _) in pairwise(mixers))
    within_layers = 4 * sending > len(mixers) or re.search("P[^AQLP]*G", roles)
    return roles.replace("P", "x") if within_layers else roles


def _vision_layers(roles: str, mixers: Sequence[tuple[int, int]]) -> int:
    """An encoder runs before the language model, and its attention writes no KV cache.

    Where no write has a name, it is known by an MLP between its last layer and the embedding, or
    by the convolution that cuts the image into patches.
    """
    starts = [0, *(stop for _, stop in mixers)]
    layers = [roles[start:stop] for start, stop in pairwise(starts)]
    caches = [bool(re.search("[KJL]", layer)) for layer in layers]
    if any(caches):
        count = caches.index(True)
        return count if count >= 2 and all(caches[count:]) else 0
    count = next((at for at, layer in enumerate(layers) if at and "E" in layer), 0)
    closing = layers[count].partition("E")[0]
    is_merger = closing.count("a") == 2 and not re.search("[SG]", closing)
    if count >= 2 and is_merger:
        return count
    # A diffusion model has patches too, but no tokens to embed or to draw.
    if "C" not in layers[0] or len(layers) < 3 or not re.search("[ES]", roles):
        return 0
    # Its layers are alike, and the language model's are others.
    count = len(layers) - layers[::-1].index(layers[1])
    return count if 2 < count < len(layers) else 0


def _attention(roles: str, gaps: Sequence[Gap]) -> Attention:
    attending = sum(gap.after != "L" for gap in gaps)
    # After a plain input, a second matmul after attention is a gate.
    inputs = (re.split("G|a[^MGNr]*M", gap.roles)[-1] for gap in gaps if gap.after == "A")
    is_plain = re.fullmatch("[^M]*M[^M]*K[^M]*", gaps[0].roles) or (
        2 * sum(bool(_PLAIN_INPUT.fullmatch(each)) for each in inputs) >= attending
    )
    like_latent = max(len(each.findall(roles)) for each in (_LIKE_LATENT, _SPELLED_OUT_LATENT))
    return Attention(
        keys_are_values=2 * len(_ROPE_UNDONE.findall(roles)) >= attending,
        is_latent=bool(re.search("[QJ]", roles)),
        looks_latent=not is_plain and 2 * like_latent >= attending,
        may_be_latent="N" in gaps[0].roles.partition("M")[2],
    )


def _style(roles: str, gaps: Sequence[Gap], latent: bool, expands: bool) -> Style:
    counts = (input_matmuls(gap) for gap in gaps[1:-1] if gap.after == gaps[0].after)
    counted = next((count for count in counts if count), None)
    opening = re.split("G|aq?M", gaps[0].roles)[-1]
    norms = opening.partition("M")[0].count("N")
    gated = latent and bool(_GATED_LATENT.search(roles))
    return Style(latent, "G" in roles, counted or opening.count("M"), norms, expands, gated)


def _sections(gaps: Sequence[Gap], mixers: Sequence[str], style: Style) -> Iterator[Section]:
    for gap, mixer in zip(gaps, [*mixers, ""], strict=True):
        yield from cut(gap, style)
        if mixer:
            yield _mixer_section(mixer, latent=style.expands)


@lru_cache(_KEPT)
def _mixer_section(roles: str, *, latent: bool) -> Section:
    return Section.of(Place.WITHIN, side_by_side.mixer_modules(roles, latent=latent))
